"""The encoders of the built-in methods."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from privjax.layers.mask import GumbelTopK
from privjax.layers.modes import is_training
from privjax.layers.networks import Mlp

_BOUND = 8.0
_BLOCK = 512
_FAR = 256.0
_GAIN = 8.0  # Under heavy noise only saturated values get through.
_BANDWIDTHS = (1.5, 4.0)  # Squared distances. Each step draws one from this range.


class Selective(nn.Module):
    """L2X: a selector network picks each row's features, and a dense layer encodes those."""

    mask: GumbelTopK
    width: int
    selector_width: int = 64

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        mask = self.mask(Mlp((self.selector_width,), x.shape[1], name="selector")(x))
        self.sow("intermediates", "selection", mask)
        return jnp.tanh(nn.Dense(self.width, name="code")(x * mask))


class Bottleneck(nn.Module):
    """An MLP into `width` units in [-1, 1], under Gaussian noise.

    With `levels`, each unit is rounded to that many values and the release has no noise.
    """

    width: int
    noise: float
    levels: int | None = None

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = nn.Dropout(0.2, deterministic=not is_training(self))(x)
        z = jnp.tanh(Mlp((128,), self.width)(x))
        if self.levels:
            step = 2 / (self.levels - 1)
            rounded = jnp.round((z + 1) / step) * step - 1
            if not is_training(self):
                return rounded
            z += jax.lax.stop_gradient(rounded - z)
        return z + self.noise * jax.random.normal(self.make_rng("noise"), z.shape)


class Projection(nn.Module):
    """A linear map, under dropout, to `width` values that saturate smoothly at L1 norm 1."""

    width: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = nn.Dropout(0.1, deterministic=not is_training(self))(x)
        z = nn.Dense(self.width, kernel_init=nn.initializers.normal(0.01))(x) * _GAIN
        norm = jnp.abs(z).sum(axis=1, keepdims=True) + 1e-6
        return z * (jnp.tanh(norm) / norm)


class Code(nn.Module):
    """`reader`, then `layers` dense layers, the last of `width` units in [-1, 1] under noise."""

    reader: nn.Module
    layers: int
    width: int
    noise: float
    hidden: int = 128
    dropout: float = 0.5

    @nn.compact
    def __call__(self, x: Any) -> jax.Array:
        x = nn.Dropout(self.dropout, deterministic=not is_training(self))(self.reader(x))
        z = jnp.tanh(Mlp((self.hidden,) * (self.layers - 1), self.width)(x))
        return z + self.noise * jax.random.normal(self.make_rng("noise"), z.shape)


class Summary(NamedTuple):
    """What `Transport` takes for each row.

    Attributes:
      label: the predicted task label, one-hot; no columns without a task.
      suspicion: the predicted probabilities of the private classes. Never released.
      rest: the coordinates to keep, of about unit size.
      noise: the standard deviation of the release's noise, as one column.
      mixing: the weight of the penalty on neighbours that are suspected alike, for each
        column of `suspicion`.
    """

    label: jax.Array
    suspicion: jax.Array
    rest: jax.Array
    noise: jax.Array
    mixing: jax.Array


class Transport(nn.Module):
    """Releases the predicted label, and the rest moved as little as the adversaries allow.

    The main penalty is the mean squared move. The least move that makes the rest independent of an
    attribute carries each of its classes to their Wasserstein barycentre. The penalty also makes
    the encoder's side of the game strongly convex in z, which keeps training steady.
    """

    width: int = 128

    @nn.compact
    def __call__(self, row: Summary) -> jax.Array:
        given = jnp.hstack([row.rest, row.label, 2 * row.suspicion])
        features = Mlp((self.width,) * 3)(given)
        if row.label.shape[1]:  # A linear map of its own for each predicted class.
            gate = 2 * nn.Dense(self.width)(row.label)
            features = jnp.hstack([features, nn.Dense(self.width)(given) * gate])
        move = nn.Dense(row.rest.shape[1], kernel_init=nn.initializers.zeros)(features)
        # The signal is bounded, so that enough noise drowns it whatever the encoder has learned.
        signal = _BOUND * jnp.tanh((row.rest + move) / _BOUND)
        noise = row.noise * jax.random.normal(self.make_rng("noise"), move.shape)
        z = (signal + noise) / jnp.maximum(row.noise, 1)
        if is_training(self):
            self.sow("penalties", "move", jnp.mean(move**2))
            agreement = _neighbour_agreement(self.make_rng("dropout"), row, z)
            self.sow("penalties", "neighbours", agreement @ row.mixing.mean(axis=0))
        return jnp.hstack([row.label, z])


def _neighbour_agreement(key: jax.Array, row: Summary, z: jax.Array) -> jax.Array:
    """How well a row's soft nearest neighbours in z predict each of the scouts' suspicions.

    An encoder that faces only MLPs leaves small clusters that a neighbour search reads. This
    attacker has no parameters to fool. It looks within one predicted class and one block of the
    batch, so its cost is linear in the batch size.
    """
    narrow, wide = _BANDWIDTHS
    bandwidth = narrow * (wide / narrow) ** jax.random.uniform(key)

    def block(z: jax.Array, label: jax.Array, suspicion: jax.Array, mark: jax.Array) -> jax.Array:
        class_mean = label.T @ suspicion / jnp.maximum(label.sum(axis=0), 1)[:, None]
        surprise = (suspicion - label @ class_mean) / jnp.sqrt(suspicion.mean(axis=0)[None] + 1e-3)
        # Minus the squared distance, up to a constant per row, and much less for another class.
        queries = jnp.hstack([2 * z, -jnp.ones_like(mark), _FAR * label]) / bandwidth
        keys = jnp.hstack([z, (z**2).sum(axis=1, keepdims=True), label])
        # No row is its own neighbour.
        closeness = jnp.where(mark != mark.T, queries @ keys.T, -1e9)
        # A softmax whose sum is taken by the next product: its gradient is then a product too.
        kernel = jnp.exp(closeness - jax.lax.stop_gradient(closeness).max(axis=1, keepdims=True))
        sums = kernel @ jnp.hstack([surprise, jnp.ones_like(mark)])
        return (sums[:, :-1] / sums[:, -1:] * surprise).mean(axis=0)

    size = min(len(z), _BLOCK)
    label = row.label if row.label.shape[1] else jnp.ones((len(z), 1))
    parts = (z, label, row.suspicion, row.rest[:, :1])
    blocks = (part[: len(z) // size * size].reshape(-1, size, part.shape[1]) for part in parts)
    return jax.vmap(block)(*blocks).mean(axis=0)
