"""Where each data set's files are, and the columns that they give."""

import dataclasses
import gzip
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from privjax.data.images import decode
from privjax.data.paths import local_path
from privjax.datasets import morphology
from privjax.datasets.trustpilot import COUNTRIES, read_trustpilot

Splits = dict[str, dict[str, Any]]
_DIGITS_PER_TASK = 500


@dataclasses.dataclass(frozen=True)
class Source:
    """`patterns` name every file under the user's folder that `read` may use."""

    patterns: tuple[str, ...]
    read: Callable[[Path], Splits]


def _need(folder: Path, pattern: str, origin: str) -> list[Path]:
    if not (found := sorted(folder.glob(pattern))):
        raise FileNotFoundError(f"there is no {folder / pattern}. Put it there from {origin}")
    return found


def _morpho_mnist(folder: Path) -> Splits:
    splits = {}
    for split, prefix in {"train": "train", "test": "t10k"}.items():
        versions, label = _digits(folder, prefix)
        images, number = np.concatenate(versions), np.tile(np.arange(len(label)), 2)
        slants = {"slant": morphology.biswas_slant(images), "shear": morphology.shear(images)}
        splits[split] = {
            "image": images,
            "label": np.tile(label, 2),
            "fracture": np.repeat(["plain", "fractured"], len(label)),
            **{n: morphology.SLANT_CLASSES[morphology.slant_class(s)] for n, s in slants.items()},
            "digit": np.char.add(f"{split} ", number.astype(str)),
        }
    return splits


def _digits(folder: Path, prefix: str) -> tuple[list[np.ndarray], np.ndarray]:
    """The official plain and fractured digits if both are there, or else ones made from MNIST."""
    images, labels = f"{prefix}-images-idx3-ubyte.gz", f"{prefix}-labels-idx1-ubyte.gz"
    official = [folder / "morpho_mnist" / kind / images for kind in ("plain", "frac")]
    if all(file.exists() for file in official):
        origin = "https://github.com/dccastro/Morpho-MNIST"
        [file] = _need(folder, f"morpho_mnist/plain/{labels}", origin)
        return list(map(read_idx, official)), read_idx(file)
    origin = "https://github.com/cvdfoundation/mnist"
    digits, label = (read_idx(*_need(folder, f"mnist/{name}", origin)) for name in (images, labels))
    tasks = (
        delayed(morphology.plain_and_fractured)(digits[start : start + _DIGITS_PER_TASK], start)
        for start in range(0, len(digits), _DIGITS_PER_TASK)
    )
    return list(map(np.concatenate, zip(*Parallel(n_jobs=-1)(tasks), strict=True))), label


def read_idx(path: str | Path) -> np.ndarray:
    """A gzipped array of bytes in MNIST's format."""
    path = local_path(path)
    try:
        content = gzip.decompress(path.read_bytes())
        shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
        return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)
    except (OSError, EOFError, ValueError, IndexError) as error:
        raise ValueError(f"{path} is not a whole gzipped IDX file: {error}") from None


def _ham10000(folder: Path) -> Splits:
    origin = "https://doi.org/10.7910/DVN/DBW86T"
    frame = pd.read_csv(*_need(folder, "ham10000/HAM10000_metadata.csv", origin))
    with tempfile.TemporaryDirectory() as unpacked:
        for archive in (*folder.glob("ham10000/*.zip"), *folder.glob("ham10000/*.tar.gz")):
            safe = {} if archive.suffix == ".zip" else {"filter": "data"}
            shutil.unpack_archive(archive, unpacked, **safe)  # type: ignore[arg-type]
        places = (Path(unpacked), folder / "ham10000")
        files = {path.stem: path for place in places for path in place.rglob("*.jpg")}
        if lacking := [name for name in frame.image_id if name not in files]:
            raise FileNotFoundError(
                f"{folder / 'ham10000'} lacks {len(lacking):,} images, such as {lacking[0]}.jpg. "
                f"Put them, or their archives, there from {origin}"
            )
        images = decode([files[name] for name in frame.image_id], channels=3)
    age = pd.cut(frame.age, [-1, 30, 60, 200], labels=["up to 30", "31 to 60", "over 60"])
    sex = frame.sex.where(frame.sex != "unknown")
    columns = {"label": frame.dx, "age": age, "sex": sex, "lesion": frame.lesion_id}
    return {"train": {"image": images} | columns}


def _trustpilot(paper: Any, countries: tuple[str, ...]) -> Source:
    patterns = tuple(f"trustpilot/{country}.*jsonl" for country in countries)
    origin = "https://bitbucket.org/lowlands/release (WWW2015/data), unzipped"

    def read(folder: Path) -> Splits:
        files = [file for pattern in patterns for file in _need(folder, f"{pattern}*", origin)[:1]]
        return {"train": dict(read_trustpilot(files, paper).items())}

    return Source(tuple(f"{pattern}*" for pattern in patterns), read)


SOURCES = {
    "morpho_mnist": Source(("mnist/*.gz", "morpho_mnist/*/*.gz"), _morpho_mnist),
    "ham10000": Source(("ham10000/**/*",), _ham10000),
    "trustpilot_biswas": _trustpilot("biswas", ("united_states",)),
    "trustpilot_alnasser": _trustpilot("alnasser", COUNTRIES),
}
