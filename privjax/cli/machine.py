"""Setting up the process for a command: other hosts, the compilation cache and the profiler."""

import contextlib
from collections.abc import Iterator

import jax
import platformdirs
from absl.flags import FlagValues

_CACHE_BYTES = 2**30


@contextlib.contextmanager
def prepared(options: FlagValues) -> Iterator[None]:
    if "coordinator" in options:
        _join_hosts(options)
    if options.cache and not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        jax.config.update(
            "jax_compilation_cache_dir", str(platformdirs.user_cache_path("privjax") / "compiled")
        )
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    with contextlib.ExitStack() as stack:
        if "profile" in options and options.profile:
            settings = jax.profiler.ProfileOptions()
            settings.python_tracer_level = 0
            stack.enter_context(jax.profiler.trace(options.profile, profiler_options=settings))
        yield


def _join_hosts(options: FlagValues) -> None:
    """JAX probes for clusters and cloud metadata unless told not to, so only a flag allows it."""
    given = [options.coordinator, options.processes, options.process_id]
    if options.detect_cluster:
        jax.distributed.initialize(*given)
    elif any(value is not None for value in given):
        if None in given or not 0 <= options.process_id < options.processes:
            raise ValueError(
                "several processes need --coordinator=HOST:PORT, --processes=N and a --process_id "
                "from 0 to N - 1, or else --detect_cluster"
            )
        jax.distributed.initialize(
            options.coordinator,
            options.processes,
            options.process_id,
            cluster_detection_method="deactivate",
            coordinator_bind_address=options.coordinator,
        )
