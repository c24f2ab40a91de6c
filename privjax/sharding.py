"""Data parallelism: one mesh axis, along which rows are spread and all else is copied."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

_A = TypeVar("_A")
_B = TypeVar("_B")


_owner = functools.cache(os.getpid)


def check_not_forked() -> None:
    """JAX's threads do not survive a fork, so work that is handed to them would never end."""
    if _owner() != os.getpid():
        raise RuntimeError(
            "privjax cannot run in a process that was forked after its parent had used it. Start "
            'workers with multiprocessing.get_context("spawn"), or use threads.'
        )


def global_mesh() -> Mesh:
    """All devices of all processes. Every process must make the same calls on it."""
    check_not_forked()
    return Mesh(jax.devices(), "rows")


def local_mesh() -> Mesh:
    """This process's devices."""
    check_not_forked()
    return Mesh(jax.local_devices(), "rows")


def single_device_mesh() -> Mesh:
    """This process's first device."""
    return Mesh(jax.local_devices()[:1], "rows")


def along(mesh: Mesh, axis: int | None) -> NamedSharding:
    """Split along `axis`, or copied to every device if that is None."""
    spec = PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, "rows")
    return NamedSharding(mesh, spec)


def place(tree: Any, mesh: Mesh, axis: int | None = None) -> Any:
    """Put arrays that every process has on `mesh`."""
    sharding = along(mesh, axis)
    if not mesh.is_multi_process:
        return jax.device_put(tree, sharding)
    return jax.tree.map(
        lambda a: jax.make_array_from_callback(np.shape(a), sharding, np.asarray(a).__getitem__),
        tree,
    )


def have_room(size: int, on_disk: bool = False) -> bool:
    """Whether each device can hold so many bytes. One in the host's memory takes none from disk."""
    limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    return size < limit / 4 if limit else not on_disk


def place_share(read: Callable[[np.ndarray], Any], index: np.ndarray, mesh: Mesh, axis: int) -> Any:
    """`read(index)` split along `axis`, with each process reading only its own part."""
    sharding = along(mesh, axis)
    parts: Any = sharding.addressable_devices_indices_map(index.shape).values()
    own = np.concatenate(
        [index[part] for part in sorted(parts, key=lambda p: p[axis].start or 0)], axis
    )
    return jax.make_array_from_process_local_data(sharding, read(own))


def broadcast(value: _A) -> _A:
    """The first process's arrays, so that all processes take the same branch."""
    return multihost_utils.broadcast_one_to_all(value) if jax.process_count() > 1 else value


def prefetch(function: Callable[[_A], _B], items: Iterable[_A], threads: int = 1) -> Iterator[_B]:
    """`map`, with the next results being prepared in threads while this one is used."""
    with ThreadPoolExecutor(threads) as pool:
        pending = []
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.pop(0).result()
        yield from (future.result() for future in pending)
