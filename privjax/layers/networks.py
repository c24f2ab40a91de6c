"""The plain network that most players are made of."""

import flax.linen as nn
import jax


def is_training(module: nn.Module) -> bool:
    """Whether `module` runs in a training step.

    An encoder may draw from two random streams. "noise" exists in training and at release;
    "dropout" exists in training only.
    """
    return module.has_rng("dropout")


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
        return nn.Dense(self.classes, name="logits")(self.trunk(x))
