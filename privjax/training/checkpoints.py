"""What lets a killed fit go on: orbax checkpoints of the game, and results worth keeping."""

import contextlib
import errno
import logging
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import jax
from flax import serialization
from jax.experimental import multihost_utils

from privjax import sharding
from privjax.data.output import staged
from privjax.data.paths import any_path, is_remote
from privjax.data.rows import reserve
from privjax.game import State

SECONDS_BETWEEN_SAVES = 2.0
RUN = "run.msgpack"
_FORMAT = {"format": "2"}  # The first had no number.
_OVERHEAD = 2**18
_NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
_T = TypeVar("_T")


class Checkpoints(contextlib.ExitStack):
    """The progress of one run, kept in `folder`. Without a folder nothing is kept.

    A resumed fit runs all its code again. Training skips the steps that the restored state has
    taken, and `cached` skips other work. The folder is not touched until there is progress.
    """

    def __init__(
        self,
        folder: str | Path | None = None,
        run: Mapping[str, str] | None = None,
        old_run: Callable[[Path, dict[str, str]], list[str]] | None = None,
    ) -> None:
        """`run` identifies all that decides the result. Another run's folder is refused.

        `old_run` names what differs for a folder in the first format, which is then upgraded.
        """
        super().__init__()
        self.folder = None if folder is None else any_path(folder).absolute()
        self._run, self._kept = {**(run or {}), **_FORMAT}, set()
        self._managers: dict[str, Any] = {}
        self._saved_at = time.monotonic()
        if self.folder and self.folder.exists():
            self._kept = {path.name for path in self.folder.iterdir() if path.name[0] != "."}
            self._check(self.folder, old_run)
        if self.folder and jax.process_count() > 1:
            multihost_utils.sync_global_devices("no process writes before all have looked")
        if self.folder and self._kept:
            self._write(self.folder / RUN, self._run)

    def cached(self, name: str, compute: Callable[[], _T]) -> _T:
        """The earlier result of `compute`, if any. It may nest arrays, strings and numbers."""
        if self.folder and f"{name}.msgpack" in self._kept:
            return read(self.folder / f"{name}.msgpack")
        value = compute()
        if self.folder:
            self._write(self.path(f"{name}.msgpack"), value)
        return value

    def restore(self, stage: str, state: State) -> State:
        """The last saved state of `stage`, on the devices of `state`, or else `state`."""
        if not self.folder or not {stage, f"{stage}.state"} & self._kept:
            return state
        leaves, tree = jax.tree.flatten(state)
        if f"{stage}.state" in self._kept:
            saved = read(self.folder / f"{stage}.state")
            saved = sharding.place(saved, leaves[0].sharding.mesh)
        else:
            with _reading(self.folder / stage):
                if (manager := self._manager(stage)).latest is None:
                    return state
                saved = manager.load_checkpointables(None, {"state": _arrays(state)})["state"]
        return jax.tree.unflatten(tree, [saved.get(str(i), leaf) for i, leaf in enumerate(leaves)])

    def maybe_save(self, stage: str, step: int, state: State) -> None:
        """Save `state` in the background, if the last save was a while ago."""
        if self.folder and sharding.broadcast(
            time.monotonic() - self._saved_at > SECONDS_BETWEEN_SAVES
        ):
            self._save(stage, step, state)

    def save_and_wait(self, stage: str, step: int, state: State) -> None:
        """Save `state`, and wait until it is on disk."""
        if self.folder:
            self._save(stage, step, state, wait=True)

    def path(self, name: str) -> Path:
        """A place in the folder, which is made and marked as this run's."""
        assert self.folder
        if not (self.folder / RUN).exists():
            if not is_remote(self.folder):
                self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                self.folder.chmod(0o700)
            self._write(self.folder / RUN, self._run)
        return self.folder / name

    def _save(self, stage: str, step: int, state: State, wait: bool = False) -> None:
        """Every process has the whole state, so a bucket gets it from the first, as one object."""
        if is_remote(self.folder):
            self._write(self.path(f"{stage}.state"), jax.device_get(_arrays(state)))
        else:
            with _writing(self.path(stage)):
                # A save that runs out of room prints from threads that cannot be silenced.
                with tempfile.TemporaryFile(dir=self.folder) as file:
                    reserve(file, _OVERHEAD + sum(a.nbytes for a in jax.tree.leaves(state)))
                (manager := self._manager(stage)).wait()
                if manager.latest is None or manager.latest.step < step:
                    manager.save_checkpointables_async(step, {"state": _arrays(state)}, force=True)
                if wait:
                    manager.wait()
        self._saved_at = time.monotonic()

    def _manager(self, stage: str) -> Any:
        if stage not in self._managers:
            from orbax.checkpoint import v1

            policy = v1.training.preservation_policies.LatestN(1)
            self.enter_context(_quiet())
            self._managers[stage] = manager = v1.training.Checkpointer(
                self.path(stage), preservation_policy=policy, cleanup_tmp_directories=True
            )
            self.callback(_writing(self.path(stage))(manager.close))
        return self._managers[stage]

    def _check(
        self, folder: Path, old_run: Callable[[Path, dict[str, str]], list[str]] | None
    ) -> None:
        if self._kept and RUN not in self._kept:
            raise FileExistsError(f"{folder} holds other files, so checkpoints cannot go there")
        saved = self.cached(Path(RUN).stem, dict) if self._kept else self._run
        changed = [name for name, part in self._run.items() if saved.get(name) != part]
        if changed := old_run(folder, saved) if old_run and "format" not in saved else changed:
            raise ValueError(
                f"{folder} holds an unfinished run, and these differ from it: "
                f"{', '.join(changed)}. Restore them to go on, or delete that folder to start anew."
            )

    def _write(self, path: Path, value: Any) -> None:
        if jax.process_index() == 0:
            with staged(path, private=True) as place:
                place.write_bytes(serialization.msgpack_serialize(value))


def discard(folder: Path) -> None:
    """Delete `folder` if it holds checkpoints, and its parent if that is then empty."""
    if jax.process_index() == 0 and (folder / RUN).exists():
        if is_remote(folder):
            return folder.fs.rm(folder.path, recursive=True)  # type: ignore[attr-defined]
        shutil.rmtree(folder)
        with contextlib.suppress(OSError):
            folder.parent.rmdir()


def read(file: Path) -> Any:
    with _reading(file):
        return serialization.msgpack_restore(file.read_bytes())


@contextlib.contextmanager
def _reading(place: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # orbax and msgpack raise a dozen kinds.
        raise ValueError(
            f"the checkpoint {place} is damaged ({_cause(error)}). "
            f"Delete {place.parent} to start anew."
        ) from None


@contextlib.contextmanager
def _writing(place: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise OSError(f"cannot write the checkpoint {place}: {_cause(error)}") from None


def _cause(error: Exception) -> str:
    text = " ".join(str(error).split()) or type(error).__name__
    return next((os.strerror(n) for n in _NO_ROOM if os.strerror(n) in text), text[:120])


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """orbax logs the traceback of a failure in each of its threads, and then raises it too."""

    def wanted(record: logging.LogRecord) -> bool:
        return "orbax" not in record.pathname

    logging.getLogger("absl").addFilter(wanted)
    try:
        yield
    finally:
        logging.getLogger("absl").removeFilter(wanted)


def _arrays(state: State) -> dict[str, jax.Array]:
    """orbax refuses arrays of size zero."""
    return {str(index): leaf for index, leaf in enumerate(jax.tree.leaves(state)) if leaf.size}
