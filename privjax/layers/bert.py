"""The BERT encoder (Devlin et al. 2019), for inference on packed texts."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from privjax.kernels.attention import attend


class Bert(nn.Module):
    """Hidden states of BERT, RoBERTa, XLM-R or DistilBERT, which differ only in their tables.

    Several texts may share a row, and attend only to themselves. Token type embeddings are
    folded into the position table, since every token has type 0.

    Attributes:
      dtype: of the dense layers' operands. Sums and normalisation are float32, and so is attention
        unless cuDNN runs it.
    """

    vocabulary: int
    positions: int
    width: int
    inner_width: int
    heads: int
    depth: int
    epsilon: float = 1e-12
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, ids: jax.Array, position: jax.Array, segment: jax.Array) -> jax.Array:
        """All three have shape (rows, length); `segment` tells whose token each is."""
        x = nn.Embed(self.vocabulary, self.width, name="words")(ids)
        x += nn.Embed(self.positions, self.width, name="positions")(position)
        x = nn.LayerNorm(self.epsilon, name="norm")(x.reshape(-1, self.width))
        for index in range(self.depth):
            layer = _Layer(self.inner_width, self.heads, self.epsilon, self.dtype, name=f"{index}")
            x = layer(x, segment)
        return x.reshape(*ids.shape, self.width)


class _Layer(nn.Module):
    inner_width: int
    heads: int
    epsilon: float
    dtype: Any

    @nn.compact
    def __call__(self, x: jax.Array, segment: jax.Array) -> jax.Array:
        width = x.shape[1]
        qkv = self._dense("qkv", x, 3 * width).reshape(*segment.shape, 3, self.heads, -1)
        attended = attend(qkv, segment, self.dtype).reshape(x.shape)
        x = nn.LayerNorm(self.epsilon, name="mix_norm")(x + self._dense("mix", attended, width))
        inner = self._dense("up", x, self.inner_width)
        inner *= 0.5 + 0.5 * jax.lax.erf(
            inner * 0.5**0.5
        )  # Exact GELU; `erfc` takes twice as long.
        return nn.LayerNorm(self.epsilon, name="norm")(x + self._dense("down", inner, width))

    def _dense(self, name: str, x: jax.Array, outputs: int) -> jax.Array:
        kernel = self.param(f"{name}_kernel", nn.initializers.zeros, (outputs, x.shape[1]))
        bias = self.param(f"{name}_bias", nn.initializers.zeros, (outputs,))
        operands = x.astype(self.dtype), kernel.astype(self.dtype)
        return jnp.einsum("ti,oi->to", *operands, preferred_element_type=jnp.float32) + bias[None]
