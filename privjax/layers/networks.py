"""The plain network that most players are made of."""

import flax.linen as nn
import jax
import jax.numpy as jnp


class Mlp(nn.Module):
    """ReLU layers of the `hidden` widths, then a linear layer if `outputs` is set.

    `Mlp()` is the identity.
    """

    hidden: tuple[int, ...] = ()
    outputs: int | None = None

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for width in self.hidden:
            x = nn.relu(nn.Dense(width)(x))
        return x if self.outputs is None else nn.Dense(self.outputs)(x)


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
        slots = min(max(self.classes, 1), self.max_classes)
        slot = jnp.argmax(x[:, : max(self.classes, 1)], axis=1) % slots
        values = x[:, self.classes : self.classes + self.width]
        mapped = nn.Dense(slots * self.forms * values.shape[1], kernel_init=nn.initializers.zeros)
        own = mapped(values).reshape(len(x), slots, self.forms, -1)[jnp.arange(len(x)), slot]
        return jnp.hstack([Mlp(self.hidden)(x), (own * values[:, None]).sum(axis=2)])


class Classifier(nn.Module):
    """Class logits: one linear layer over what `trunk` computes."""

    trunk: nn.Module
    classes: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = self.trunk(x)
        # One row per class: for few classes, its gradient takes a third of the time of `Dense`'s.
        shape, init = (self.classes, x.shape[1]), nn.initializers.lecun_normal(1, 0)
        bias = self.param("bias", nn.initializers.zeros, (self.classes,))
        return x @ self.param("rows", init, shape).T + bias[None]
