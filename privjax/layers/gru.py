"""A bidirectional GRU that turns each sequence of a packed batch into one vector."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from privjax.packing import Packed


class BiGru(nn.Module):
    """The final states of a forward and a backward GRU (Cho et al. 2014), joined.

    The state is reset wherever a sequence starts, so neither padding nor neighbours reach it. The
    equations are PyTorch's, in which the reset gate acts after the recurrent product.
    """

    width: int

    @nn.compact
    def __call__(self, batch: Packed) -> jax.Array:
        length, width = batch.sequence.shape[1], self.width
        inputs = nn.Dense(6 * width, name="input")(batch.values.astype(jnp.float32))
        forward, backward = jnp.split(inputs.swapaxes(0, 1), 2, axis=2)
        owner = jnp.stack([batch.sequence.T, batch.sequence.T[::-1]], axis=1)
        carries = jnp.concatenate([jnp.zeros_like(owner[:1], bool), owner[1:] == owner[:-1]])

        init = nn.initializers.lecun_normal(batch_axis=0)
        kernel = self.param("kernel", init, (2, width, 3 * width))
        bias = self.param("bias", nn.initializers.zeros, (2, 1, width))
        gates = jnp.stack([forward, backward[::-1]], axis=1)
        states = _gru(kernel, bias, gates, carries[..., None].astype(jnp.float32))

        row, time = jnp.divmod(batch.ends, length)
        final = states[time[:, 1], 0, row[:, 1]], states[length - 1 - time[:, 0], 1, row[:, 0]]
        return jnp.hstack(final)


def _cell(state: jax.Array, inputs: jax.Array, hidden: jax.Array, bias: jax.Array) -> jax.Array:
    (reset, keep, new), (by_reset, by_keep, by_new) = (
        jnp.split(a, 3, -1) for a in (inputs, hidden)
    )
    candidate = jnp.tanh(new + jax.nn.sigmoid(reset + by_reset) * (by_new + bias))
    return candidate + jax.nn.sigmoid(keep + by_keep) * (state - candidate)


@jax.custom_vjp
def _gru(kernel: jax.Array, bias: jax.Array, gates: jax.Array, carries: jax.Array) -> jax.Array:
    """All states, of shape (time, direction, row, width)."""

    def step(state: jax.Array, now: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        state *= now[1]
        state = _cell(state, now[0], state @ kernel, bias)
        return state, state

    return jax.lax.scan(step, jnp.zeros((*gates.shape[1:3], kernel.shape[1])), (gates, carries))[1]


def _gru_forward(*arguments: jax.Array) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    states = _gru(*arguments)
    return states, (*arguments, states)


def _gru_backward(saved: tuple[jax.Array, ...], direct: jax.Array) -> tuple[Any, ...]:
    """Only the state's gradient goes through the loop. All else is done for all times at once.

    The cell works unit by unit, so pulling ones back through it gives its whole Jacobian.
    """
    kernel, bias, gates, carries, states = saved
    before = jnp.roll(states, 1, axis=0) * carries
    hidden = jnp.einsum("tdlw,dwg->tdlg", before, kernel)
    pullback = jax.vjp(_cell, before, gates, hidden, bias[None])[1]
    by_state, _, by_hidden, _ = pullback(jnp.ones_like(states))
    transposed = kernel.swapaxes(1, 2)

    def step(later: jax.Array, now: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        total = later + now[0]
        return (total * now[1] + (jnp.tile(total, 3) * now[2]) @ transposed) * now[3], total

    steps = direct, by_state, by_hidden, carries
    totals = jax.lax.scan(step, jnp.zeros_like(states[0]), steps, reverse=True)[1]
    _, gates, hidden, bias = pullback(totals)
    return jnp.einsum("tdlw,tdlg->dwg", before, hidden), bias[0], gates, None


_gru.defvjp(_gru_forward, _gru_backward)
