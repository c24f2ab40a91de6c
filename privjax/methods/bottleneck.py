"""A narrow code that keeps the task and little else."""

from privjax.game import Players
from privjax.layers.encoders import Bottleneck
from privjax.layers.networks import Mlp
from privjax.methods.method import Gamma, Method
from privjax.methods.recipes import recipe
from privjax.optimizers import adamw


@recipe
def bottleneck(
    *,
    gamma: Gamma = 1.0,
    width: int = 8,
    noise: float = 0.5,
    levels: int | None = None,
    learning_rate: float = 2e-3,
) -> Method:
    """A bounded, noisy code against class-balanced MLP adversaries that also see the label.

    With `levels`, the code has at most `levels ** width` values and no noise at release, and the
    report certifies a bound on every possible attacker. Fewer values give a tighter bound.
    """
    players = Players(
        Bottleneck(width, noise, levels),
        adversary=Mlp((64, 64)),
        optimizer=adamw(learning_rate, weight_decay=0.1),
        adversary_optimizer=adamw(2 * learning_rate, momentum=0.5),
        balanced=True,
        given_label=True,
        chained=True,
        warmup=300,
    )
    return Method(players, gamma)
