"""`privjax.embed_text`: running a text model over a corpus."""

import functools
import itertools
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from privjax import sharding
from privjax.data.cells import as_text
from privjax.data.containers import as_column, columns_of, is_table
from privjax.data.rows import allocate
from privjax.features.pretrained import TextModel, load_text_model
from privjax.layers.bert import Bert
from privjax.packing import Layout, Queue, power_of_two
from privjax.progress import progress_bar
from privjax.settings import DEFAULT_TEXT_MODEL, checked_dtype

_WINDOW = {"cpu": 8192}  # Texts that are tokenised and packed together.
_ACCELERATOR_WINDOW = 2048  # It stands idle during the first.
_LEAST_LENGTH = 64
_LEAST_TOKENS = 8  # Per text, which bounds how many a batch can hold.
_TOKENS_PER_DEVICE = {"cpu": 1024}  # A CPU is fastest when a batch stays in its cache.
_TOKENS_PER_ACCELERATOR = 32_768


def embed_text(
    texts: Any,
    model: str | os.PathLike[str] = DEFAULT_TEXT_MODEL,
    *,
    dtype: str = "bfloat16",
    progress: bool = False,
) -> np.ndarray:
    """One float32 vector per text, pooled and normalised as the model declares.

    Args:
      texts: a sequence of strings. A missing one counts as empty, and a long one is cut to the
        model's length, keeping its beginning.
      model: a name on the Hugging Face hub, or a folder, of a BERT, RoBERTa, XLM-R or DistilBERT
        model. One that declares no pooling gets the mean over its tokens.
      dtype: of the large matrix products' operands. "float32" agrees with PyTorch to 1e-4.
      progress: show a progress bar.
    """
    texts, dtype = as_texts(texts), checked_dtype(dtype)
    return embed_sentences(texts, load_text_model(model), dtype, progress)


def embed_sentences(
    texts: list[str], model: TextModel, dtype: str, progress: bool = False, unpacked: bool = False
) -> np.ndarray:
    """`embed_text`. With `unpacked`, no text affects even the rounding of another's vector."""
    vectors = allocate((len(texts), model.bert.width), np.float32)
    pool = functools.partial(_pooled, model.pooling, model.normalise)
    for batch, output in _run(model, texts, dtype, pool, progress, unpacked):
        starts = batch.layout.starts
        vectors[batch.layout.sequence[starts]] = output[starts.nonzero()[0], batch.segment[starts]]
    return vectors


def embed_tokens(
    texts: list[str], model: TextModel, dtype: str, progress: bool = False
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Batches of (which texts, their tokens' hidden states end to end)."""
    for batch, output in _run(model, texts, dtype, _hidden, progress, unpacked=False):
        yield batch.layout.sequence[batch.layout.starts], output[batch.segment >= 0]


def as_texts(values: Any) -> list[str]:
    if isinstance(values, str | bytes):
        raise ValueError("texts must be a sequence of strings, not one string")
    if is_table(values):
        columns = list(columns_of(values).values())
        if len(columns) != 1 or isinstance(values := columns[0], str):
            raise ValueError("texts must be one column of strings, not a table or a dictionary")
    if isinstance(values := as_column(values), set | frozenset):
        raise ValueError("texts must be in an order, and a set has none")
    values = values if isinstance(values, pd.Series | np.ndarray) else np.fromiter(values, object)
    if values.ndim != 1:
        raise ValueError(f"texts must have one string per row; got shape {values.shape}")
    return as_text(values).fillna("").tolist()


class _Batch(NamedTuple):
    """Packed tokens. `segment` counts the texts within each row, and is -1 for padding."""

    layout: Layout
    ids: np.ndarray
    segment: np.ndarray


def _run(
    model: TextModel,
    texts: list[str],
    dtype: str,
    finish: Callable[..., Any],
    progress: bool,
    unpacked: bool,
) -> Iterator[tuple[_Batch, np.ndarray]]:
    """Tokenising runs ahead, and two batches are in flight so that no core or device waits."""
    bert, params = model.bert.clone(dtype=dtype), model.on_devices(dtype)
    mesh = sharding.local_mesh()

    def run(batch: _Batch) -> tuple[_Batch, np.ndarray]:
        arrays = sharding.place((batch.ids, batch.layout.position, batch.segment), mesh, axis=0)
        return batch, np.asarray(finish(bert, params, *arrays))

    size = _WINDOW.get(jax.default_backend(), _ACCELERATOR_WINDOW)
    pack = functools.partial(_pack, model, texts, size, _unpacked_layouts if unpacked else _layouts)
    windows = sharding.prefetch(pack, range(0, len(texts), size), threads=2)
    batches = itertools.chain.from_iterable(windows)
    with progress_bar("embed", len(texts), progress) as bar:
        for batch, output in sharding.prefetch(run, batches, threads=2):
            yield batch, output
            bar.update(int(batch.layout.starts.sum()))


def _pack(
    model: TextModel,
    texts: list[str],
    size: int,
    lay_out: Callable[[np.ndarray], Iterator[Layout]],
    start: int,
) -> list[_Batch]:
    tokens = model.tokenize(texts[start : start + size])
    lengths = np.fromiter(map(len, tokens), int)
    flat, first = np.fromiter(itertools.chain(*tokens), np.int32), lengths.cumsum() - lengths

    def batch(layout: Layout) -> _Batch:
        sequence, used = layout.sequence, layout.sequence >= 0
        segment = np.where(used, layout.starts.cumsum(axis=1, dtype=np.int32) - 1, -1)
        ids = flat[first[sequence] + layout.position]
        return _Batch(layout._replace(sequence=np.where(used, start + sequence, -1)), ids, segment)

    return [batch(layout) for layout in lay_out(lengths)]


def _layouts(lengths: np.ndarray) -> Iterator[Layout]:
    """Batches of few shapes, since compiling one takes as long as embedding 10,000 tokens."""
    queue, count = Queue(lengths, _LEAST_TOKENS), sharding.local_mesh().size
    most = _most_tokens()
    tokens = min(most, power_of_two(np.maximum(lengths, 32).sum() / count + 0.99))
    least = min(_LEAST_LENGTH, tokens) if lengths.sum() > 16 * most else power_of_two(queue.longest)
    while queue:
        length = max(power_of_two(queue.longest), least, 32)
        yield queue.fill(count * max(tokens // length, 1), length)


def _unpacked_layouts(lengths: np.ndarray) -> Iterator[Layout]:
    """Each text in a row of its own, and in a batch whose shape follows from its own length."""
    padded = np.array([power_of_two(max(length, 32)) for length in lengths])
    for length in np.unique(padded):
        texts = np.flatnonzero(padded == length)
        queue = Queue(lengths[texts], least=length)
        while queue:
            layout = queue.fill(
                sharding.local_mesh().size * max(_most_tokens() // length, 1), length
            )
            yield layout._replace(sequence=np.append(texts, -1)[layout.sequence])


def _most_tokens() -> int:
    return _TOKENS_PER_DEVICE.get(jax.default_backend(), _TOKENS_PER_ACCELERATOR)


@functools.partial(jax.jit, static_argnums=0)
def _hidden(
    bert: Bert, params: Any, ids: jax.Array, position: jax.Array, segment: jax.Array
) -> jax.Array:
    # Accelerators round float32 operands unless told not to.
    with jax.default_matmul_precision("highest" if bert.dtype == "float32" else None):
        return jnp.asarray(bert.apply(params, ids, position, segment))


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _pooled(
    pooling: str,
    normalise: bool,
    bert: Bert,
    params: Any,
    ids: jax.Array,
    position: jax.Array,
    segment: jax.Array,
) -> jax.Array:
    """One vector per segment of each row."""
    hidden, count = _hidden(bert, params, ids, position, segment), ids.shape[1] // _LEAST_TOKENS
    counted = jnp.where(position == 0, segment, -1) if pooling == "cls" else segment
    members = jax.nn.one_hot(counted, count, axis=1, dtype=hidden.dtype)
    if pooling == "max":
        vectors = jax.vmap(jax.ops.segment_max, (0, 0, None))(hidden, counted, count)
    else:  # A GPU would add a scatter's terms in another order each time.
        vectors = jnp.matmul(members, hidden, precision="highest")
    counts = members.sum(axis=2, keepdims=True)
    vectors /= jnp.maximum(counts, 1) ** {"mean": 1, "mean_sqrt_len_tokens": 0.5}.get(pooling, 0)
    size = jnp.linalg.norm(vectors, axis=2, keepdims=True) if normalise else 1
    return vectors / jnp.maximum(size, 1e-12)
