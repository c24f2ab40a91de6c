"""The encoder of `erase`, and its adversary."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from privjax.layers.modes import is_training
from privjax.layers.networks import Mlp

_BOUND = 8.0
_BLOCK = 512
_FAR = 256.0
_BANDWIDTHS = (1.5, 4.0)  # Squared distances. Each step draws one from this range.


class Summary(NamedTuple):
    """What `Transport` takes for each row.

    Attributes:
      label: the predicted task label, one-hot; no columns without a task.
      probabilities: the predicted probabilities of the private classes. Never released.
      residual: the coordinates to keep, of about unit size.
      noise: the standard deviation of the release's noise, as one column.
      mixing: the weight of the penalty on neighbours that are alike in them, for each
        column of `probabilities`.
    """

    label: jax.Array
    probabilities: jax.Array
    residual: jax.Array
    noise: jax.Array
    mixing: jax.Array


class Transport(nn.Module):
    """Releases the predicted label, and the residual moved as little as the adversaries allow.

    The main penalty is the mean squared move. The least move that makes the residual independent
    of an attribute carries each of its classes to their Wasserstein barycentre. The penalty also
    makes the encoder's side of the game strongly convex in z, which keeps training steady.
    """

    width: int = 128

    @nn.compact
    def __call__(self, row: Summary) -> jax.Array:
        given = jnp.hstack([row.residual, row.label, 2 * row.probabilities])
        features = Mlp((self.width,) * 3, name="Mlp_0")(given)
        if row.label.shape[1]:  # A linear map of its own for each predicted class.
            gate = 2 * nn.Dense(self.width)(row.label)
            features = jnp.hstack([features, nn.Dense(self.width)(given) * gate])
        move = nn.Dense(row.residual.shape[1], kernel_init=nn.initializers.zeros)(features)
        # The signal is bounded, so that enough noise drowns it whatever the encoder has learned.
        signal = _BOUND * jnp.tanh((row.residual + move) / _BOUND)
        noise = row.noise * jax.random.normal(self.make_rng("noise"), move.shape)
        z = (signal + noise) / jnp.maximum(row.noise, 1)
        if is_training(self):
            self.sow("penalties", "move", jnp.mean(move**2))
            agreement = _neighbour_agreement(self.make_rng("dropout"), row, z)
            # Neighbours that disagree tell as much, to an attacker who reverses its guess.
            self.sow("penalties", "neighbours", jnp.abs(agreement) @ row.mixing.mean(axis=0))
        return jnp.hstack([row.label, z])


def _neighbour_agreement(key: jax.Array, row: Summary, z: jax.Array) -> jax.Array:
    """How well a row's soft nearest neighbours in z predict each of the attributes' probabilities.

    An encoder that faces only MLPs leaves small clusters that a neighbour search reads. This
    attacker has no parameters to fool. It looks within one predicted class and one block of the
    batch, so its cost is linear in the batch size.
    """
    narrow, wide = _BANDWIDTHS
    bandwidth = narrow * (wide / narrow) ** jax.random.uniform(key)

    def block(
        z: jax.Array, label: jax.Array, probabilities: jax.Array, tag: jax.Array
    ) -> jax.Array:
        class_mean = label.T @ probabilities / jnp.maximum(label.sum(axis=0), 1)[:, None]
        surprise = (probabilities - label @ class_mean) / jnp.sqrt(
            probabilities.mean(axis=0)[None] + 1e-3
        )
        # Minus the squared distance, up to a constant per row, and much less for another class.
        queries = jnp.hstack([2 * z, -jnp.ones_like(tag), _FAR * label]) / bandwidth
        keys = jnp.hstack([z, (z**2).sum(axis=1, keepdims=True), label])
        # No row is its own neighbour.
        closeness = jnp.where(tag != tag.T, queries @ keys.T, -1e9)
        # A softmax whose sum is taken by the next product: its gradient is then a product too.
        kernel = jnp.exp(closeness - jax.lax.stop_gradient(closeness).max(axis=1, keepdims=True))
        sums = kernel @ jnp.hstack([surprise, jnp.ones_like(tag)])
        return (sums[:, :-1] / sums[:, -1:] * surprise).mean(axis=0)

    size = min(len(z), _BLOCK)
    label = row.label if row.label.shape[1] else jnp.ones((len(z), 1))
    parts = (z, label, row.probabilities, row.residual[:, :1])
    blocks = (part[: len(z) // size * size].reshape(-1, size, part.shape[1]) for part in parts)
    return jax.vmap(block)(*blocks).mean(axis=0)


class QuadraticMlp(nn.Module):
    """An MLP's features, and quadratic forms of its input with coefficients for each class.

    Two groups of rows can have the same mean and differ in spread, differently in each class.
    An MLP learns that too slowly to be the adversary against it.

    Attributes:
      classes: the input starts with a one-hot class of this size, which may be 0.
      width: the forms cover this many of the columns after it.
    """

    hidden: tuple[int, ...]
    classes: int = 0
    width: int = 32
    forms: int = 2
    max_classes: int = 16  # Further classes share their coefficients.

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        kinds = min(max(self.classes, 1), self.max_classes)
        kind = jnp.argmax(x[:, : max(self.classes, 1)], axis=1) % kinds
        values = x[:, self.classes : self.classes + self.width]
        mapped = nn.Dense(kinds * self.forms * values.shape[1], kernel_init=nn.initializers.zeros)
        own = mapped(values).reshape(len(x), kinds, self.forms, -1)[jnp.arange(len(x)), kind]
        return jnp.hstack([Mlp(self.hidden)(x), (own * values[:, None]).sum(axis=2)])
