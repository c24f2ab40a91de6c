"""Nothing is lost or exposed: by a kill, a full disk, a fork or a careless path."""

import resource
import signal
import sys
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pytest
from fsspec.implementations.dirfs import DirFileSystem
from fsspec.implementations.local import LocalFileSystem

import privjax
from privjax.cli.main import main
from privjax.data import output
from privjax.data.rows import on_disk
from privjax.training.checkpoints import Checkpoints
from tests.conftest import finish

FIT = "fit --label=y --private=sex --method=mt --width=4 --steps=50 --noaudit"


def run(command):
    main(command.split())


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def fit(toy, **options):
    options = {"method": privjax.methods.mt(width=4), "steps": 50, "audit": False} | options
    return privjax.fit(toy.x[:, :3], toy.y, {"sex": toy.sex}, **options)


@pytest.fixture
def table(toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame(toy.x[:, :3], columns=list("abc")).assign(y=toy.y, sex=toy.sex)
    table.to_csv("t.csv", index=False)
    return table


@pytest.fixture
def small_disk():
    """Call it with a size, beyond which no file can grow."""
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.getsignal(signal.SIGXFSZ)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    yield lambda size: resource.setrlimit(resource.RLIMIT_FSIZE, (size or limits[0], limits[1]))
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    signal.signal(signal.SIGXFSZ, handler)


def test_models_and_checkpoints_are_readable_by_their_owner_only(toy, tmp_path):
    (tmp_path / "kept").mkdir(0o755)
    fit(toy, checkpoints=tmp_path / "kept").save(tmp_path / "model")
    paths = [*tmp_path.iterdir(), *(tmp_path / "model").iterdir(), tmp_path / "kept/run.msgpack"]
    assert [path.stat().st_mode & 0o077 for path in paths] == [0] * 5


@pytest.mark.parametrize(
    "command",
    [
        "transform --model=model --data=t.csv --out=t.csv",
        "transform --model=model --data=link.csv --out=./t.csv",
        "transform --model=model --data=t*.csv --out=t.csv",
        "predict --model=model --data=t.csv --out=model/model.json",
    ],
)
def test_an_output_never_replaces_an_input(table, command):
    run(f"{FIT} --data=t.csv --out=model")
    Path("link.csv").symlink_to("t.csv")
    with pytest.raises(SystemExit, match="is an input"):
        run(f"{command} --overwrite")
    assert privjax.load("model").transform(pd.read_csv("t.csv")).shape == (3000, 4)


@pytest.mark.parametrize("renames", [0, 1])
def test_a_kill_leaves_the_old_model_or_the_new_one(toy, tmp_path, monkeypatch, renames):
    models, rename, done = [fit(toy, seed=seed) for seed in (0, 1)], output._rename, []
    models[0].save(tmp_path)

    def dying(*paths):
        if len(done) == renames:
            raise KeyboardInterrupt
        done.append(rename(*paths))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(output, "_rename", dying)
        models[1].save(tmp_path, overwrite=True)
    x = toy.x[:5, :3]
    np.testing.assert_array_equal(privjax.load(tmp_path).transform(x), models[renames].transform(x))
    models[0].save(tmp_path, overwrite=True)
    assert names_in(tmp_path) == ["arrays.npz", "model.json"]


def test_a_full_disk_names_the_place_and_keeps_the_old_model(toy, tmp_path, small_disk):
    old, new = fit(toy), fit(toy, seed=1)
    old.save(tmp_path)
    small_disk((tmp_path / "arrays.npz").stat().st_size - 1)
    with pytest.raises(OSError, match=r"cannot write .*/arrays\.npz: File too large"):
        new.save(tmp_path, overwrite=True)
    with pytest.raises(OSError, match=r"cannot write 4 MB in .*TMPDIR"):
        on_disk((10**6,), np.float32)
    small_disk(None)
    np.testing.assert_array_equal(privjax.load(tmp_path).noise_key, old.noise_key)
    assert names_in(tmp_path) == ["arrays.npz", "model.json"]


def test_a_full_disk_under_the_checkpoints_is_one_line(table, launch):
    code = (
        "import resource, privjax.cli.main as m; "
        f"resource.setrlimit(resource.RLIMIT_FSIZE, (10**5, 10**5)); m.main({FIT.split()} + "
        "['--data=t.csv', '--out=model', '--nocache'])"
    )
    errors = launch("-W", "ignore", "-c", code).communicate(timeout=200)[1]
    assert errors.splitlines()[-1].startswith("privjax: cannot write the checkpoint")
    assert "Traceback" not in errors


@pytest.mark.parametrize("pattern", ["run.msgpack", "fit/**/*"])
def test_a_damaged_checkpoint_is_one_line(toy, tmp_path, pattern):
    fit(toy, checkpoints=tmp_path)
    for file in filter(Path.is_file, list(tmp_path.glob(pattern))):
        file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    with pytest.raises(ValueError, match=f"^the checkpoint {tmp_path}.* is damaged .* anew.$"):
        fit(toy, checkpoints=tmp_path)


def test_a_forked_worker_gets_an_error(launch):
    code = f"""
import multiprocessing, numpy, privjax
model = privjax.load({str(Path(__file__).parent / "saved/format1/mt")!r})
privjax.sharding.local_mesh()
with multiprocessing.get_context("fork").Pool(1) as pool:
    try:
        pool.apply_async(eval, ["__import__('__main__').model.transform([[0]])"]).get(60)
    except RuntimeError as error:
        print(error)
"""
    assert "forked" in finish(launch("-c", code))


@pytest.fixture(params=["gs", "s3"])
def bucket(request, monkeypatch, tmp_path_factory):
    """An address whose scheme is served from a local folder."""
    scheme, root = request.param, str(tmp_path_factory.mktemp("store"))

    class Store(DirFileSystem):
        protocol, cachable, sep = scheme, False, "/"

        def __init__(self, **options):
            super().__init__(root, LocalFileSystem(auto_mkdir=True))

    for library in ("gcsfs", "s3fs"):  # So that no mistake can reach a real store.
        monkeypatch.setitem(sys.modules, library, None)
    for name in {scheme, "gcs"}:
        monkeypatch.setitem(sys.modules["fsspec.registry"]._registry, name, Store)
    assert isinstance(fsspec.filesystem(scheme), Store)
    return f"{scheme}://bucket"


def test_data_models_and_results_in_a_bucket(table, bucket):
    for part in (0, 1):
        with fsspec.open(f"{bucket}/t/part-{part}.parquet", "wb") as file:
            table[1500 * part :][:1500].to_parquet(file)
    run(f"{FIT} --data={bucket}/t --out={bucket}/model")
    run(f"transform --model={bucket}/model --data={bucket}/t/*.parquet --out={bucket}/z.npy")
    with fsspec.open(f"{bucket}/z.npy") as file:
        np.testing.assert_array_equal(
            np.load(file), privjax.load(f"{bucket}/model").transform(table)
        )
    assert names_in(Path()) == ["t.csv"]
    assert len(fsspec.open_files(f"{bucket}/model/**")) == 2


def test_checkpoints_in_a_bucket_resume(toy, bucket, monkeypatch):
    first = fit(toy, checkpoints=f"{bucket}/kept")
    monkeypatch.setattr("privjax.training.trainer._scan", None)
    again = fit(toy, checkpoints=f"{bucket}/kept")
    np.testing.assert_array_equal(again.transform(toy.x[:, :3]), first.transform(toy.x[:, :3]))
    with pytest.raises(ValueError, match="unfinished run"):
        Checkpoints(f"{bucket}/kept", {"seed": "other"})
