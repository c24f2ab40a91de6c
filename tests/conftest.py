import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import chex
import jax
import numpy as np
import pytest
import safetensors.numpy
import threadpoolctl

jax.config.update("jax_numpy_rank_promotion", "raise")

_WORDS = "good great fine bad awful poor she her he him the a dress fit was very not"
WORDS = _WORDS.split()


def pytest_configure(config):
    """Tests and their subprocesses share compiled programs, and leave the user's cache alone."""
    if (worker := os.environ.get("PYTEST_XDIST_WORKER")) and hasattr(os, "sched_setaffinity"):
        # With cores of its own, a worker's thread pools do not spin against the others'.
        cores, count = sorted(os.sched_getaffinity(0)), int(os.environ["PYTEST_XDIST_WORKER_COUNT"])
        own = cores[int(worker[2:]) % count :: count] or cores
        os.sched_setaffinity(0, own)
        os.environ["OMP_NUM_THREADS"] = str(len(own))
        threadpoolctl.threadpool_limits(len(own))
    # Most of the tests' time is compilation, of which LLVM's last optimisations take a fifth.
    os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1")
    if "PRIVJAX_TEST_CACHE" not in os.environ:
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ["PRIVJAX_TEST_CACHE"] = folder.name
    folder = os.environ["PRIVJAX_TEST_CACHE"]
    os.environ.setdefault("HF_HOME", str(Path.home() / ".cache/huggingface"))
    os.environ["XDG_CACHE_HOME"] = folder
    settings = {
        "jax_compilation_cache_dir": str(Path(folder, "jax")),
        "jax_persistent_cache_min_compile_time_secs": 0.1,
        "jax_compilation_cache_max_size": 2**32,  # With a limit, writes take a lock.
    }
    for name, value in settings.items():
        os.environ[name.upper()] = str(value)
        jax.config.update(name, value)


@pytest.fixture(scope="module")
def toy(request):
    """Three task classes, two attributes and a side factor, mixed into twelve features."""
    rng, rows = np.random.default_rng(0), getattr(request.module, "TOY_ROWS", 3000)
    y, sex, region = (
        rng.integers(3, size=rows),
        rng.integers(2, size=rows),
        rng.integers(3, size=rows),
    )
    side = rng.normal(size=rows)
    factors = np.column_stack([3 * np.eye(3)[y], 3 * sex, 2 * np.eye(3)[region], 1.5 * side])
    x = factors @ np.linalg.qr(rng.normal(size=(12, 8)))[0].T + 0.5 * rng.normal(size=(rows, 12))
    private = {"sex": sex, "region": region}
    return SimpleNamespace(x=x.astype(np.float32), y=y, side=side, private=private, **private)


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets that PRIVJAX_TEST_DATA names."""
    if not (folder := os.environ.get("PRIVJAX_TEST_DATA")):
        pytest.skip("PRIVJAX_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def hub():
    if not os.environ.get("PRIVJAX_TEST_HUB"):
        pytest.skip("PRIVJAX_TEST_HUB is not set, so no model is downloaded")


@pytest.fixture(scope="session")
def reviews():
    """Short texts whose words tell their sentiment and their writer's sex."""
    rng = np.random.default_rng(0)
    y, sex = rng.integers(2, size=(2, 600))
    texts = [
        " ".join(
            rng.permutation(
                [
                    rng.choice(WORDS[3 * a : 3 * a + 3]),
                    WORDS[6 + 2 * b + n % 2],
                    *rng.choice(WORDS[10:], n),
                ]
            )
        )
        for a, b, n in zip(y, sex, rng.integers(5, size=600), strict=True)
    ]
    return SimpleNamespace(x=texts, y=y, sex=sex, private={"sex": sex})


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    return write_bert(tmp_path_factory.mktemp("bert"))


def write_bert(folder, seed=0, **config):
    """A BERT of two small layers with random weights, saved as Hugging Face saves one."""
    rng, width, inner = np.random.default_rng(seed), 32, 48
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    tables = {"word": len(vocabulary), "position": 40, "token_type": 2}
    tensors = {
        f"embeddings.{name}_embeddings.weight": rng.normal(size=(rows, width))
        * (1 if name == "word" else 0.2)
        for name, rows in tables.items()
    }
    dense = {f"attention.self.{name}": (width, width) for name in ("query", "key", "value")}
    dense |= {"attention.output.dense": (width, width), "output.dense": (width, inner)}
    dense |= {"intermediate.dense": (inner, width)}
    norms = ["embeddings"]
    for layer in ("encoder.layer.0", "encoder.layer.1"):
        norms += [f"{layer}.attention.output", f"{layer}.output"]
        for name, shape in dense.items():
            tensors[f"{layer}.{name}.weight"] = rng.normal(size=shape) / shape[1] ** 0.5
            tensors[f"{layer}.{name}.bias"] = 0.1 * rng.normal(size=shape[0])
    for name in norms:
        tensors[f"{name}.LayerNorm.weight"] = 1 + 0.1 * rng.normal(size=width)
        tensors[f"{name}.LayerNorm.bias"] = 0.1 * rng.normal(size=width)
    folder.mkdir(exist_ok=True)
    tensors = {name: array.astype(np.float32) for name, array in tensors.items()}
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    shape = {"model_type": "bert", "num_hidden_layers": 2, "num_attention_heads": 4}
    (folder / "config.json").write_text(json.dumps(shape | config))
    (folder / "vocab.txt").write_text("\n".join(vocabulary))
    return folder


@pytest.fixture
def launch(tmp_path):
    """Starts Python processes in a temporary folder, and kills what is left of them."""
    started = []

    def start(*arguments, devices=1):
        flags = f"{os.environ['XLA_FLAGS']} --xla_force_host_platform_device_count={devices}"
        environment = os.environ | {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": flags}
        environment["PYTHONPATH"] = str(Path(__file__).parents[1])
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = [sys.executable, *map(str, arguments)]
        started.append(subprocess.Popen(command, cwd=tmp_path, env=environment, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def finish(process):
    output, errors = process.communicate(timeout=400)
    assert process.returncode == 0, errors[-3000:]
    return output


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, f"it ended too soon: {process.communicate()[1][-3000:]}"
        time.sleep(0.002)


def assert_same_weights(first, second, atol=1e-5):
    chex.assert_trees_all_close(first.params, second.params, atol=atol, rtol=1e-4)
