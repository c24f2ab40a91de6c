"""Many devices, many processes, interruptions and data on disk: none changes the model."""

import signal
import socket

import chex
import jax
import numpy as np
import pandas as pd
import pytest

import privjax
from privjax import methods
from privjax.cli.main import main
from privjax.data.dataset import Dataset
from privjax.data.rows import Lazy
from privjax.features.featurizer import Context
from privjax.training import batches, checkpoints, trainer
from tests.conftest import assert_same_weights, finish, wait_for

TOY_ROWS = 1501
FIT = "fit --data=a.csv --vectors=x.npy --label=y --private=sex --batch_size=66 --noaudit"
# The command line, with any memory-mapped matrix streaming and a checkpoint after every call.
EAGER = """
import sys
import privjax.training.checkpoints, privjax.features.pipeline, privjax.training.trainer
from privjax.cli.main import main
privjax.training.checkpoints.SECONDS_BETWEEN_SAVES = privjax.features.pipeline.MEMORY_BYTES = 0
privjax.training.trainer._SECONDS_BETWEEN_WAITS = 0
main(sys.argv[1:])
"""


@pytest.fixture
def fit(toy, tmp_path):
    """The Python form of FIT, whose files it writes."""
    pd.DataFrame({"y": toy.y, "sex": toy.sex}).to_csv(tmp_path / "a.csv", index=False)
    np.save(tmp_path / "x.npy", toy.x)

    def fit(method, x=toy.x, **options):
        options = {"method": method, "batch_size": 66, "audit": False} | options
        return privjax.fit(x, toy.y, {"sex": toy.sex}, **options)

    return fit


def test_four_devices_give_the_results_of_one(fit, launch, toy, reviews, tiny_bert, tmp_path):
    work = f"""
import numpy as np, pandas as pd, privjax
from privjax import methods
x, table, texts = np.load("x.npy"), pd.read_csv("a.csv"), {reviews.x[:101]}
known, options = (table.y, {{"sex": table.sex}}), dict(batch_size=66, steps=50)
results = {{"text": privjax.embed_text(texts, {str(tiny_bert)!r}, dtype="float32")}}
for method in (methods.bottleneck(), methods.l2x_mt(temperature=1.0), methods.adv_all()):
    rows = np.resize(texts, len(x)) if method.name == "adv_all" else x
    model = privjax.fit(rows, *known, method=method, audit=False, **options)
    results[method.name] = model.predict_proba(rows[:37])
sweep = privjax.sweep(x, *known, method="mt", grid={{"gamma": [0, 0.1, 0.2]}}, **options)
results["sweep"] = np.stack([point.model.transform(x[:5]) for point in sweep.points])
np.savez(f"{{privjax.sharding.local_mesh().size}}.npz", **results)
"""
    for devices in (1, 4):
        finish(launch("-c", work, devices=devices))
    one, four = (dict(np.load(tmp_path / f"{devices}.npz")) for devices in (1, 4))
    chex.assert_trees_all_close(one, four, atol=1e-3)


def test_the_step_under_pmap_is_the_step_on_the_whole_batch(launch):
    script = """
import dataclasses, chex, jax, numpy as np
from privjax import methods
from privjax.game import Batch
rng, method = np.random.default_rng(0), methods.mt(width=4)
game, weights = method.game(3, [2]), method.weights(["sex"])
game = dataclasses.replace(game, players=dataclasses.replace(game.players, balanced=True))
batch = Batch(rng.normal(size=(32, 5)), rng.integers(-1, 3, 32), (rng.integers(-1, 2, 32),))
whole = state = game.init(jax.random.key(0), batch)
state = jax.pmap(lambda _: state)(np.arange(4))
parts = jax.tree.map(lambda a: a.reshape(4, 8, *a.shape[1:]), batch)
step = jax.pmap(dataclasses.replace(game, axis_name="rows").step, "rows", in_axes=(0, 0, None))
for _ in range(3):
    whole, expected = jax.jit(game.step)(whole, batch, weights)
    state, losses = step(state, parts, weights)
last = jax.tree.map(lambda a: np.asarray(a)[3], (state[2:], losses))
chex.assert_trees_all_close(last, jax.device_get((whole[2:], expected)), atol=1e-5)
print("equal")
"""
    assert finish(launch("-c", script, devices=4)) == "equal\n"


@pytest.mark.parametrize("recipe,steps", [("bottleneck", 100), ("erase", 5)])
def test_two_processes_give_the_model_of_one(fit, launch, toy, tmp_path, recipe, steps):
    with socket.create_server(("127.0.0.1", 0)) as free:
        hosts = [f"--coordinator=127.0.0.1:{free.getsockname()[1]}", "--processes=2"]
    command = [
        "-c",
        EAGER,
        *FIT.split(),
        f"--method={recipe}",
        f"--steps={steps}",
        "--out=m",
        *hosts,
    ]
    processes = [launch(*command, f"--process_id={index}") for index in (0, 1)]
    assert ["Saved in" in finish(process) for process in processes] == [True, False]
    alone = fit(getattr(methods, recipe)(), steps=steps)
    together = privjax.load(tmp_path / "m")
    assert np.abs(together.transform(toy.x) - alone.transform(toy.x)).mean() < 2e-3
    # Where a gradient is about zero, rounding decides the direction of a whole step of Adam.
    assert_same_weights(together, alone, atol=0.02 if recipe == "erase" else 1e-4)


def test_clusters_are_detected_only_when_asked(monkeypatch):
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda *a, **k: calls.append((a, k)))
    monkeypatch.setattr("privjax.cli.commands.fit", lambda options: None)
    for flags in ("", "--detect_cluster", "--coordinator=127.0.0.1:1 --processes=2 --process_id=1"):
        main(f"fit --data=a --out=b {flags}".split())
    bound = {"cluster_detection_method": "deactivate", "coordinator_bind_address": "127.0.0.1:1"}
    assert calls == [((None, None, None), {}), (("127.0.0.1:1", 2, 1), bound)]


def test_a_killed_run_resumes_to_the_same_model_on_other_devices(fit, launch, tmp_path):
    command = ["-c", EAGER, *FIT.split(), "--method=mt", "--width=4", "--steps=1500", "--out=m"]

    def folders(in_progress):
        names = (path.name for path in tmp_path.glob("m/checkpoints/fit/[0-9]*"))
        return [int(name.split(".")[0]) for name in names if ("tmp" in name) == in_progress]

    for number, in_progress, after in [(signal.SIGKILL, True, 200), (signal.SIGTERM, False, 600)]:
        process = launch(*command)
        wait_for(lambda i=in_progress, a=after: max(folders(i), default=0) > a, process)
        process.send_signal(number)
        assert process.wait() == -number
    refused = launch(*command, "--gamma=0.2")
    assert "these differ from it: method" in refused.communicate()[1]
    finish(launch(*command, "--logdir=log", devices=2))
    assert_same_weights(privjax.load(tmp_path / "m"), fit(methods.mt(width=4), steps=1500), 1e-4)
    assert not (tmp_path / "m/checkpoints").exists()
    [log] = (tmp_path / "log").iterdir()
    assert 0 < log.read_bytes().count(b"fit/task") < 900 // 50  # It did not start anew.


@pytest.mark.parametrize("step", [500, 850])
def test_erase_resumes_in_any_round(fit, toy, tmp_path, monkeypatch, step):
    monkeypatch.setattr(checkpoints, "SECONDS_BETWEEN_SAVES", 0.2)
    monkeypatch.setattr(trainer, "_SECONDS_BETWEEN_WAITS", 0)
    maybe_save, whole = checkpoints.Checkpoints.maybe_save, fit(methods.erase())

    def interrupted(kept, name, now, state):
        maybe_save(kept, name, now, state)
        if now == step and kept.folder:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoints.Checkpoints, "maybe_save", interrupted)
        fit(methods.erase(), checkpoints=tmp_path / "kept")
    with pytest.raises(ValueError, match="differ from it: data"):
        fit(methods.erase(), toy.x[::-1], checkpoints=tmp_path / "kept")
    assert_same_weights(fit(methods.erase(), checkpoints=tmp_path / "kept"), whole)


def test_checkpoints_do_not_go_among_other_files(fit, tmp_path):
    with pytest.raises(FileExistsError, match="holds other files"):
        fit(methods.lr(), checkpoints=tmp_path)


@pytest.mark.parametrize("layout", ["npy", "vectors", "scalars"])
def test_rows_on_disk_stream_to_the_same_model(fit, toy, tmp_path, monkeypatch, layout):
    expected = fit(methods.leace(), steps=100)
    for module in ("features.pipeline", "data.parquet", "data.rows"):
        monkeypatch.setattr(f"privjax.{module}.MEMORY_BYTES", 1000)
    monkeypatch.setattr("privjax.data.rows._VALUES_PER_BLOCK", 1200)
    monkeypatch.setattr("privjax.release.chunks._VALUES_PER_CHUNK", {jax.default_backend(): 400})
    frame = pd.DataFrame({"x": list(toy.x)} if layout == "vectors" else toy.x)
    frame.rename(columns=str).to_parquet(tmp_path / "x.parquet", row_group_size=400)
    x = privjax.read_table(tmp_path / ("x.npy" if layout == "npy" else "x.parquet"))
    assert all(isinstance(values, np.memmap) for values in x.values())

    sizes, read = [], Lazy.__getitem__
    monkeypatch.setattr(Lazy, "__getitem__", lambda *a: sizes.append(len(r := read(*a))) or r)
    monkeypatch.setattr(batches, "_STREAMED_VALUES_PER_CALL", 5000)
    model = fit(methods.leace(), x, steps=100)
    z = model.transform(x)
    assert isinstance(z, np.memmap)
    assert max(sizes) < 400
    np.testing.assert_allclose(z, expected.transform(toy.x), atol=1e-4)
    np.testing.assert_allclose(model.predict_proba(x), expected.predict_proba(toy.x), atol=1e-4)


def test_token_features_of_a_large_corpus_lie_on_disk(reviews, tiny_bert, monkeypatch):
    monkeypatch.setattr("privjax.data.rows.MEMORY_BYTES", 1000)
    column = methods.ppsl().reading.column("text", reviews.x, str(tiny_bert))
    assert isinstance(column.transform(reviews.x, Context()).x[::2].values, np.memmap)


def test_a_sweep_compiles_once_per_shape_and_gives_the_separate_fits(toy):
    options, before = {"steps": 50, "batch_size": 30}, trainer._scan._cache_size()
    grid = {"width": [3, 5], "gamma": [0.1, 0.3]}
    result = privjax.sweep(
        toy.x, toy.y, toy.private, method="mt", grid=grid, seeds=[0, 1], **options
    )
    assert [(*p.settings.values(), p.seed) for p in result.points[:3]] == [
        (3, 0.1, 0),
        (3, 0.1, 1),
        (3, 0.3, 0),
    ]

    inputs = Dataset.of(toy.x, toy.y, toy.private)
    rows = inputs.hold_out(inputs.hold_out(np.arange(len(toy.x)), 0)[0], 0)[0]
    known = toy.x[rows], toy.y[rows], {name: v[rows] for name, v in toy.private.items()}
    # Besides the two stacks: a stack of attackers for each width, and two for the last audit.
    assert trainer._scan._cache_size() - before <= 2 + 2 + 2
    for point in result.points[-3:]:
        alone = privjax.fit(
            *known, method=point.model.method, seed=point.seed, audit=False, **options
        )
        assert_same_weights(point.model, alone)


def test_bfloat16_changes_little_and_stores_float32(fit):
    exact, rounded = (fit(methods.l2x_mt(), steps=200, dtype=d) for d in ("float32", "bfloat16"))
    assert {leaf.dtype.name for leaf in jax.tree.leaves(rounded.params)} == {"float32"}
    apart = jax.tree.map(lambda a, b: np.abs(a - b).max(), exact.params.head, rounded.params.head)
    assert_same_weights(fit(rounded.method, steps=200), exact, atol=0)
    assert 0 < max(jax.tree.leaves(apart)) < 0.1


def test_the_command_line_writes_a_trace_and_caches_programs(fit, launch, tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    finish(
        launch("-m", "privjax", *FIT.split(), "--method=lr", "--steps=50", "--out=m", "--profile=t")
    )
    assert list(tmp_path.glob("t/**/*.xplane.pb"))
    assert list(tmp_path.glob("cache/privjax/compiled/*scan*"))
