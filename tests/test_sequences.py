"""Networks over packed sequences against the same networks over one sequence at a time."""

import chex
import jax
import jax.numpy as jnp
import numpy as np

from privjax.data.sequences import Sequences
from privjax.layers.gru import BiGru
from privjax.methods.adv_all import TextCnn

LENGTHS, ROWS = np.array([1, 7, 3, 20, 2]), np.array([3, 0, 1, 1, 4, 2])


def packed(values):
    sequences = Sequences(values, LENGTHS.cumsum() - LENGTHS, LENGTHS)
    singles = [values[sequences.first[row] :][: LENGTHS[row]] for row in ROWS]
    return jax.tree.map(lambda a: a[0], sequences.batches(ROWS[None])), singles


def plain_gru(params, tokens):
    params, finals = params["params"], []
    gates = tokens @ params["input"]["kernel"] + params["input"]["bias"][None]
    for way, inputs in enumerate([gates[:, :12], gates[::-1, 12:]]):

        def step(state, x, way=way):
            h = state @ params["kernel"][way]
            reset, keep = jax.nn.sigmoid(x[:8] + h[:8]).reshape(2, 4)
            new = jnp.tanh(x[8:] + reset * (h[8:] + params["bias"][way, 0]))
            return keep * state + (1 - keep) * new, None

        finals.append(jax.lax.scan(step, jnp.zeros(4), inputs)[0])
    return jnp.hstack(finals)


def test_the_gru_and_its_gradient_ignore_padding_and_neighbours():
    rng = np.random.default_rng(0)
    batch, singles = packed(rng.normal(size=(LENGTHS.sum(), 5)).astype(np.float32))
    batch.values[batch.sequence < 0] = 100
    params = BiGru(4).init(jax.random.key(0), batch)
    params = jax.tree.map(lambda a: a + 0.3 * rng.normal(size=a.shape).astype("f4"), params)
    direction = rng.normal(size=(len(ROWS), 8)).astype(np.float32)

    def with_gradient(forward):
        value, pullback = jax.vjp(forward, params)
        return value, pullback(direction)

    ours = jax.jit(lambda: with_gradient(lambda p: BiGru(4).apply(p, batch)))()
    plain = jax.jit(
        lambda: with_gradient(lambda p: jnp.stack([plain_gru(p, s) for s in singles]))
    )()
    chex.assert_trees_all_close(ours, plain, atol=1e-5)


def test_the_text_cnn_is_a_convolution_over_each_text_alone():
    batch, singles = packed(np.random.default_rng(0).integers(9, size=LENGTHS.sum()))
    network = TextCnn(9, embedding=4, filters=6, widths=(2, 3))
    z, params = network.init_with_output(jax.random.key(0), batch)
    params = jax.device_get(params["params"])
    for row, words in zip(z, singles, strict=True):
        text = np.pad(params["Embed_0"]["embedding"][words], ((0, 2), (0, 0)))
        windows = [[text[at : at + n].ravel() for at in range(len(words))] for n in (2, 3)]
        maps = [np.array(w) @ params[f"Dense_{i}"]["kernel"] for i, w in enumerate(windows)]
        np.testing.assert_allclose(row, np.maximum(np.hstack(maps).max(axis=0), 0), atol=1e-5)


def test_a_batch_of_unusually_long_rows_gets_more_packed_rows():
    lengths = np.array([30, *[1] * 999])
    sequences = Sequences(np.arange(lengths.sum()), lengths.cumsum() - lengths, lengths)
    batch = sequences.batches(np.zeros((1, 16), int))
    assert np.bincount(batch.sequence[batch.sequence >= 0]).tolist() == [30] * 16
