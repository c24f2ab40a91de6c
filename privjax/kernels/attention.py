"""Self-attention within each of the sequences that share a packed row."""

import jax
import jax.numpy as jnp

_MASKED = -1e9


def attend(qkv: jax.Array, segment: jax.Array, dtype: jax.typing.DTypeLike) -> jax.Array:
    """Each token's attention over the tokens of its own segment.

    Args:
      qkv: queries, keys and values, of shape (rows, length, 3, heads, head width).
      segment: shape (rows, length).
      dtype: what the operands may be rounded to.

    Returns:
      Shape (rows, length, heads, head width).
    """
    bias = jnp.where(segment[:, None, :, None] == segment[:, None, None, :], 0, _MASKED)
    if jnp.dtype(dtype) == jnp.bfloat16 and _cudnn_takes(qkv.shape[-1]):
        return _by_cudnn(qkv.astype(dtype), bias.astype(dtype))
    return _by_xla(qkv, bias)


def _cudnn_takes(head_width: int) -> bool:
    """Its fused attention needs an NVIDIA GPU from Ampere on, and heads of certain widths."""
    device = jax.local_devices()[0]
    ampere = "cuda" in device.client.platform_version and float(device.compute_capability) >= 8
    return ampere and head_width % 8 == 0 and head_width <= 128


def _by_cudnn(qkv: jax.Array, bias: jax.Array) -> jax.Array:
    query, key, value = jnp.unstack(qkv, axis=2)
    return jax.nn.dot_product_attention(query, key, value, bias, implementation="cudnn")


def _by_xla(qkv: jax.Array, bias: jax.Array) -> jax.Array:
    """With heads first and the division last, XLA fuses this on a CPU; `softmax` is 3x slower."""
    query, key, value = qkv.transpose(2, 0, 3, 1, 4)
    scores = (query * query.shape[-1] ** -0.5) @ key.swapaxes(2, 3) + bias
    weights = jnp.exp(scores - scores.max(axis=-1, keepdims=True))
    return (weights @ value / weights.sum(axis=-1, keepdims=True)).swapaxes(1, 2)
