"""The plain network that most players are made of."""

import flax.linen as nn
import jax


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
