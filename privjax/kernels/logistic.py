"""Multinomial logistic regression, for many targets at once."""

import jax
import jax.numpy as jnp

from privjax.kernels.gram import Spectrum
from privjax.losses import SoftLabels


@jax.jit
def logistic_regression(
    x: jax.Array, labels: SoftLabels, bias: jax.Array, spectrum: Spectrum, iterations: int
) -> jax.Array:
    """Every row's probabilities, learned from the labelled ones under a standard normal prior.

    The cross-entropy's Hessian is at most half the Gram matrix of x, whatever the weights and the
    labelled rows are (Böhning 1992). So one preconditioner serves every target, and Nesterov's
    method needs no line search.

    Args:
      x: with centred columns.
      bias: to start from.
      spectrum: of x. Directions that it leaves out take the step of its last one.
    """
    known = labels.spread(labels.total(labels.values))
    (values, axes), rest = spectrum, 1 / (spectrum.values[-1] + 1)
    gains = (1 / (values / 2 + 1) - rest)[:, None]

    def step(turn: jax.Array, carry: tuple) -> tuple:
        _, last, (weights, bias) = carry
        probabilities = jnp.exp(labels.log_softmax(x @ weights + bias[None]))
        error = probabilities * known - labels.values
        gradient = x.T @ error + weights
        move = rest * gradient + axes @ (gains * (axes.T @ gradient))
        now = weights - move, bias - 2 * error.mean(axis=0)
        ahead = jax.tree.map(lambda a, b: a + turn / (turn + 3) * (a - b), now, last)
        return probabilities, now, ahead

    start = jnp.zeros((x.shape[1], len(bias)), x.dtype), bias
    with jax.default_matmul_precision("highest"):
        return jax.lax.fori_loop(0, iterations, step, (known, start, start))[0]
