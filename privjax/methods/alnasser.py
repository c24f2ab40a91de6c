"""DP-BERT, PPSL and their baselines (Alnasser 2022)."""

import dataclasses

from privjax.features.text import VOCABULARY, Reading
from privjax.game import Players
from privjax.layers.encoders import Code, Projection
from privjax.layers.laplace import Laplace
from privjax.layers.networks import Mlp
from privjax.layers.sequences import BiGru, TextCnn
from privjax.methods.method import Gamma, Method
from privjax.methods.recipes import recipe
from privjax.optimizers import adamw
from privjax.optimizers import sgd as plain_sgd


@dataclasses.dataclass(frozen=True)
class DpBert(Method):
    width: int | None = None

    def configure(self, classes: int) -> Players:
        encoder = self.players.encoder.clone(inner=Projection(self.width or (classes + 1) // 2))
        return dataclasses.replace(self.players, encoder=encoder)


@recipe
def dp_bert(
    *,
    epsilon: float = 3.0,
    alpha: float = 1.0,
    l2: float = 1e-3,
    draws: int = 4,
    project: bool = True,
    width: int | None = None,
    learning_rate: float = 2e-3,
) -> Method:
    """Eq. 3.2-3.8: a sentence vector under Laplace noise, with a learned epsilon up to `epsilon`.

    The encoder minimises `L_task - alpha * mean_t L_t + l2 * |params|^2 / 2` over `draws` noise
    draws. Unlike the dissertation's, the vector is clipped to L1 norm 1, which makes each release
    differentially private.

    The budget is shared among the values released, and over a whole vector it leaves noise alone.
    So the vector is first projected to `width` values, by default one per two task classes.
    `project=False` is the dissertation's form.
    """
    if width and not project:
        raise ValueError("width does not apply with project=False, which keeps the whole vector")

    players = Players(
        Laplace(Mlp(), epsilon, draws),
        adversary=Mlp((32,)),
        optimizer=adamw(learning_rate, l2=l2),
        adversary_optimizer=adamw(2 * learning_rate, momentum=0.5),
        adversary_steps=int(alpha > 0),
        balanced=True,
        given_label=True,
        draws=draws,
        balanced_task=True,
    )
    if not project:
        return Method(players, alpha, steps=1500, averaged=True)
    return DpBert(players, alpha, steps=1500, averaged=True, width=width)


@recipe
def original_bert(*, l2: float = 1e-3, learning_rate: float = 2e-3) -> Method:
    """`dp_bert` without noise or adversaries: the vector as it is. It hides nothing."""
    players = Players(Mlp(), optimizer=adamw(learning_rate, l2=l2), adversary_steps=0)
    return Method(players, steps=1500, keeps_space=True)


@recipe
def ppsl(
    *,
    alpha: float = 0.5,
    l2: float = 1e-4,
    layers: int = 2,
    width: int = 8,
    noise: float = 0.5,
    sgd: bool = False,
    learning_rate: float = 1e-3,
) -> Method:
    """Eq. 4.1-4.7: frozen token features, a bidirectional GRU and `layers` client layers.

    The head, with one hidden layer, is the server's. `alpha=0` is the baseline "Original". The
    dissertation has `l2=0.01, sgd=True, noise=0`, and batches of 32.
    """
    optimizer = (plain_sgd if sgd else adamw)(learning_rate, l2=l2)
    players = Players(
        Code(BiGru(64), layers, width, noise),
        head=Mlp((64,)),
        adversary=Mlp((64, 64)),
        optimizer=optimizer,
        adversary_optimizer=optimizer if sgd else adamw(2 * learning_rate, momentum=0.5),
        adversary_steps=int(alpha > 0),
        balanced=True,
        given_label=True,
    )
    reading = Reading("token")
    return Method(players, alpha, steps=1200, batch_size=64, averaged=True, reading=reading)


@recipe
def adv_all(*, gamma: Gamma = 1e-3, width: int = 300, learning_rate: float = 1e-3) -> Method:
    """Li, Baldwin and Cohn (2018): a text CNN trained from scratch, against one-layer MLPs.

    `gamma` is their lambda, and `width` is the hidden layer of the head and each adversary.
    """
    players = Players(
        TextCnn(VOCABULARY),
        head=Mlp((width,)),
        adversary=Mlp((width,)),
        optimizer=adamw(learning_rate),
        adversary_optimizer=adamw(learning_rate),
    )
    return Method(players, gamma, steps=800, batch_size=64, reading=Reading("word"))
