"""What lets a killed fit go on: orbax checkpoints of the game, and results worth keeping."""

import contextlib
import shutil
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import jax
from flax import serialization
from jax.experimental import multihost_utils

from privjax import sharding
from privjax.data.output import staged
from privjax.data.paths import local_path
from privjax.game import State

SECONDS_BETWEEN_SAVES = 2.0
RUN = "run.msgpack"
_FORMAT = {"format": "2"}  # The first had no number.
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
        self.folder = None if folder is None else local_path(folder).absolute()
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
            return serialization.msgpack_restore((self.folder / f"{name}.msgpack").read_bytes())
        value = compute()
        if self.folder:
            self._write(self.path(f"{name}.msgpack"), value)
        return value

    def restore(self, stage: str, state: State) -> State:
        """The last saved state of `stage`, on the devices of `state`, or else `state`."""
        if stage not in self._kept or self._manager(stage).latest is None:
            return state
        saved = self._manager(stage).load_checkpointables(None, {"state": _arrays(state)})["state"]
        leaves, tree = jax.tree.flatten(state)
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
            self._save(stage, step, state).wait()

    def path(self, name: str) -> Path:
        """A place in the folder, which is made and marked as this run's."""
        assert self.folder
        if not (self.folder / RUN).exists():
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._write(self.folder / RUN, self._run)
        return self.folder / name

    def _save(self, stage: str, step: int, state: State) -> Any:
        manager = self._manager(stage)
        manager.wait()
        if manager.latest is None or manager.latest.step < step:
            manager.save_checkpointables_async(step, {"state": _arrays(state)}, force=True)
        self._saved_at = time.monotonic()
        return manager

    def _manager(self, stage: str) -> Any:
        if stage not in self._managers:
            from orbax.checkpoint import v1

            policy = v1.training.preservation_policies.LatestN(1)
            self._managers[stage] = self.enter_context(
                v1.training.Checkpointer(
                    self.path(stage), preservation_policy=policy, cleanup_tmp_directories=True
                )
            )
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
            with staged(path) as place:
                place.write_bytes(serialization.msgpack_serialize(value))


def discard(folder: Path) -> None:
    """Delete `folder` if it holds checkpoints, and its parent if that is then empty."""
    if jax.process_index() == 0 and (folder / RUN).exists():
        shutil.rmtree(folder)
        with contextlib.suppress(OSError):
            folder.parent.rmdir()


def _arrays(state: State) -> dict[str, jax.Array]:
    """orbax refuses arrays of size zero."""
    return {str(index): leaf for index, leaf in enumerate(jax.tree.leaves(state)) if leaf.size}
