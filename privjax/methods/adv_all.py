"""ADV-ALL, a baseline of PPSL.

Li, Baldwin and Cohn (2018), "Towards robust and privacy-preserving text representations", ACL.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp

from privjax.features.text import VOCABULARY, Reading
from privjax.game import Players
from privjax.layers.networks import Mlp
from privjax.methods.method import Gamma, Method
from privjax.methods.recipes import recipe
from privjax.optimizers import adamw
from privjax.packing import Packed


@recipe
def adv_all(*, gamma: Gamma = 1e-3, width: int = 300, learning_rate: float = 1e-3) -> Method:
    """A text CNN that is trained from scratch, against adversaries with one hidden layer.

        z = max over the text of relu(filters * embeddings)
        the encoder minimises L_task - sum_a gamma_a L_a

    Args:
      gamma: their lambda, as one number or by attribute name.
      width: the hidden layer of the head and of each adversary.
      learning_rate: of AdamW.

    Departures: it embeds the 9,998 commonest words, and reads a text's first 255.
    """
    players = Players(
        TextCnn(VOCABULARY),
        head=Mlp((width,)),
        adversary=Mlp((width,)),
        optimizer=adamw(learning_rate),
        adversary_optimizer=adamw(learning_rate),
    )
    return Method(players, gamma, steps=800, batch_size=64, reading=Reading("word"))


class TextCnn(nn.Module):
    """Word embeddings, ReLU filters of several widths, and a maximum over each text (Kim 2014).

    A filter starts at every word, and sees zeros beyond the end of the text.
    """

    vocabulary: int
    embedding: int = 50
    filters: int = 128
    widths: tuple[int, ...] = (3, 4, 5)

    @nn.compact
    def __call__(self, batch: Packed) -> jax.Array:
        owner, words = batch.sequence, nn.Embed(self.vocabulary, self.embedding)(batch.values)

        def later(by: int) -> jax.Array:
            following = jnp.pad(owner[:, by:], ((0, 0), (0, by)), constant_values=-1)
            return jnp.roll(words, -by, axis=1) * (following == owner)[..., None]

        window = jnp.dstack([later(by) for by in range(max(self.widths))]).reshape(owner.size, -1)
        maps = [nn.Dense(self.filters)(window[:, : n * self.embedding]) for n in self.widths]
        return nn.relu(jax.ops.segment_max(jnp.hstack(maps), owner.ravel(), len(batch.ends)))
