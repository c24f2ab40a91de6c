"""Check the digits that privjax makes from MNIST against the official Morpho-MNIST test set.

python -m experiments.check_morpho --data_dir=DIR
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from absl import app, flags

import privjax
from privjax.datasets import morphology

DATA_DIR = flags.DEFINE_string("data_dir", None, "holds mnist/ and morpho_mnist/", required=True)
DIGITS = flags.DEFINE_integer("digits", 10_000, "how many test digits to compare")
_IMAGES = "t10k-images-idx3-ubyte.gz"


def main(argv: Sequence[str]) -> None:
    folder, count = Path(DATA_DIR.value), DIGITS.value
    digits = privjax.datasets.read_idx(folder / "mnist" / _IMAGES)[:count]
    parts = [morphology.plain_and_fractured(digits[i : i + 500], i) for i in range(0, count, 500)]
    ours = list(map(np.concatenate, zip(*parts, strict=True)))
    kinds = [folder / "morpho_mnist" / kind for kind in ("plain", "frac")]
    theirs = [privjax.datasets.read_idx(kind / _IMAGES)[:count] for kind in kinds]

    for kind, images in zip(kinds, ours, strict=True):
        official = pd.read_csv(kind / "t10k-morpho.csv")[:count]
        measured = pd.concat(
            [pd.DataFrame(morphology.measure(images[i : i + 500])) for i in range(0, count, 500)],
            ignore_index=True,
        )
        columns = {"our mean": measured.mean(), "official mean": official[measured.columns].mean()}
        print(
            kind.name,
            pd.DataFrame(columns | {"correlation": measured.corrwith(official).dropna()}),
            sep="\n",
        )

    # The classifier learns from our versions of half of the digits, and is tested on the rest.
    half, label = count // 2, np.repeat([0, 1], count // 2)
    known = np.concatenate([version[:half] for version in ours])
    model = privjax.fit(known, label, method=privjax.methods.original_bert(), audit=False)
    for name, versions in {"ours": ours, "official": theirs}.items():
        guess = model.predict(np.concatenate([version[-half:] for version in versions]))
        print(f"Fracture accuracy on {name}: {np.mean(guess == label):.4f}")


if __name__ == "__main__":
    app.run(main)
