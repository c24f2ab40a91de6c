"""Logistic regression with scikit-learn's objective and solver, and its gradient on a device."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

_CLASS_PADDING = 16  # Targets with about as many classes share one compilation.


def logistic_regression(
    x: jax.Array, codes: np.ndarray, train: np.ndarray, test: np.ndarray, iterations: int
) -> np.ndarray:
    """Learn `codes` on the `train` rows, and give the `test` rows' probabilities.

    There is a column for each class among the training rows, in order. All rows of `x` go through
    every product, so that one program serves any choice of them.
    """
    classes, index = np.unique(codes[train], return_inverse=True)
    target = np.full(len(x), -1, np.int32)
    target[train] = index
    placed, shape = jax.device_put(target), (len(classes), x.shape[1] + 1)
    # For two classes scikit-learn penalises the difference of their weights.
    penalty = np.append(np.full(x.shape[1], (1 + (len(classes) == 2)) / len(train)), 0)

    def evaluate(weights: np.ndarray) -> tuple[jax.Array, ...]:
        padded = np.zeros((len(classes) + -len(classes) % _CLASS_PADDING, shape[1]), np.float32)
        padded[: len(classes)], padded[len(classes) :, -1] = weights, -1e9
        return _loss(padded, x, placed)

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(shape)
        loss, gradient = jax.device_get(evaluate(weights)[:2])
        gradient = gradient[: len(classes)] + penalty * weights
        return loss + (penalty * weights**2).sum() / 2, gradient.ravel()

    options = {"maxiter": iterations, "maxls": 50, "gtol": 1e-4, "ftol": 64 * np.finfo(float).eps}
    best = minimize(
        objective, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B", options=options
    )
    logits = np.asarray(evaluate(best.x.reshape(shape))[2])
    return softmax(logits[test, : len(classes)], axis=1)


@jax.jit
def _loss(weights: jax.Array, x: jax.Array, target: jax.Array) -> tuple[jax.Array, ...]:
    """The mean cross-entropy where `target` is not -1, its gradient, and all rows' logits."""

    def loss(weights: jax.Array) -> tuple[jax.Array, jax.Array]:
        logits = jnp.matmul(x, weights[:, :-1].T, precision="highest") + weights[None, :, -1]
        truth = jax.nn.one_hot(target, len(weights))
        return -(truth * jax.nn.log_softmax(logits)).sum() / truth.sum(), logits

    (value, logits), gradient = jax.value_and_grad(loss, has_aux=True)(weights)
    return value, gradient, logits
