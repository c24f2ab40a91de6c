"""TFDS builders that need no TensorFlow. They read the folder given as `manual_dir`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import tensorflow_datasets as tfds

from privjax.datasets.sources import SOURCES


class PrivjaxBuilder(tfds.core.GeneratorBasedBuilder):
    """A missing value is stored as empty text."""

    VERSION = tfds.core.Version("1.0.0")
    MANUAL_DOWNLOAD_INSTRUCTIONS = "docs/experiments.md in privjax says which files go where."
    SOURCE: ClassVar[str]
    TEXT: ClassVar[tuple[str, ...]]
    ARRAYS: ClassVar[dict[str, tuple[tuple[int, ...], Any]]]

    def _info(self) -> Any:
        # `features.Image` would need TensorFlow.
        features = {
            n: tfds.features.Tensor(shape=s, dtype=d, encoding="bytes" if s else "none")
            for n, (s, d) in self.ARRAYS.items()
        }
        features |= {name: tfds.features.Text() for name in self.TEXT}
        features = tfds.features.FeaturesDict(features)
        return tfds.core.DatasetInfo(builder=self, features=features, disable_shuffling=True)

    def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
        splits = SOURCES[self.SOURCE].read(Path(dl_manager.manual_dir))
        return {name: self._generate_examples(columns) for name, columns in splits.items()}

    def _generate_examples(self, columns: dict[str, Any]) -> Iterator[tuple[int, dict[str, Any]]]:
        values = {n: np.asarray(columns[n], dtype) for n, (_, dtype) in self.ARRAYS.items()}
        values |= {n: pd.Series(columns[n]).astype("string").fillna("").tolist() for n in self.TEXT}
        for index, row in enumerate(zip(*values.values(), strict=True)):
            yield index, dict(zip(values, row, strict=True))


class PrivjaxMorphoMnist(PrivjaxBuilder):
    """MNIST's digits, plain and fractured. `slant` is Biswas et al.'s, `shear` the set's own."""

    SOURCE, TEXT = "morpho_mnist", ("fracture", "slant", "shear", "digit")
    ARRAYS: ClassVar = {"image": ((28, 28), np.uint8), "label": ((), np.int64)}


class PrivjaxHam10000(PrivjaxBuilder):
    """Skin lesions (Tschandl, Rosendahl and Kittler 2018) at 28 x 28, labelled by diagnosis."""

    SOURCE, TEXT = "ham10000", ("label", "age", "sex", "lesion")
    ARRAYS: ClassVar = {"image": ((28, 28, 3), np.uint8)}


class PrivjaxTrustpilotBiswas(PrivjaxBuilder):
    """TrustPilot reviews from the United States."""

    SOURCE, TEXT = "trustpilot_biswas", ("user", "text", "sentiment", "sex", "age", "country")
    ARRAYS: ClassVar = {"rating": ((), np.int64)}


class PrivjaxTrustpilotAlnasser(PrivjaxTrustpilotBiswas):
    """TrustPilot reviews from four countries."""

    SOURCE = "trustpilot_alnasser"


BUILDERS = {
    builder.SOURCE: builder
    for builder in (
        PrivjaxMorphoMnist,
        PrivjaxHam10000,
        PrivjaxTrustpilotBiswas,
        PrivjaxTrustpilotAlnasser,
    )
}
