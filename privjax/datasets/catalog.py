"""Loading a data set by name through tensorflow-datasets, which is imported only then."""

import contextlib
import hashlib
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import platformdirs
from flax.traverse_util import flatten_dict

from privjax.data.paths import local_path
from privjax.data.table import Table
from privjax.datasets.sources import SOURCES


def load(name: str, data_dir: str | Path | None = None) -> Table:
    """All rows of a data set by column, with a column `split` that names each one's split.

    Args:
      name: "morpho_mnist", "ham10000", "trustpilot_biswas", "trustpilot_alnasser", or any name in
        the TFDS catalogue.
      data_dir: for those four, the folder with the user's downloads. What is built from them is
        cached until they change. For any other name, TFDS's own `data_dir`.
    """
    import tensorflow_datasets as tfds

    data_dir = data_dir and local_path(data_dir)
    tfds.display_progress_bar(sys.stderr.isatty())
    with contextlib.redirect_stdout(sys.stderr):
        splits = _own(name, data_dir) if name in SOURCES else _catalogued(name, data_dir)
    rows = [
        flatten_dict(row | {"split": split}, sep="/")
        for split, source in splits.items()
        for row in source.__getitems__(range(len(source)))
    ]
    if not rows:
        raise ValueError(f"the data set {name} has no rows")
    return {key: _column(key, [row[key] for row in rows]) for key in rows[0]}


def _own(name: str, data_dir: str | Path | None) -> dict[str, Any]:
    import tensorflow_datasets as tfds

    from privjax.datasets.builders import BUILDERS

    if data_dir is None or not (folder := Path(data_dir).absolute()).is_dir():
        raise FileNotFoundError(f"{name} needs --data_dir, a folder of downloads; got {data_dir}")
    files = sorted(file for pattern in SOURCES[name].patterns for file in folder.glob(pattern))
    stamp = repr([(file, file.stat().st_size, file.stat().st_mtime_ns) for file in files])
    key = hashlib.sha256(stamp.encode()).hexdigest()[:16]
    cache = platformdirs.user_cache_path("privjax") / "datasets" / key
    builder = BUILDERS[name](data_dir=cache, file_format="array_record")
    config = tfds.download.DownloadConfig(manual_dir=folder, try_download_gcs=False)
    builder.download_and_prepare(download_config=config)
    return builder.as_data_source()


def _catalogued(name: str, data_dir: str | Path | None) -> dict[str, Any]:
    import tensorflow_datasets as tfds

    config = {"download_config": tfds.download.DownloadConfig(try_download_gcs=False)}
    try:
        return tfds.data_source(
            name,
            data_dir=data_dir,
            builder_kwargs={"file_format": "array_record"},
            download_and_prepare_kwargs=config,
        )
    except tfds.core.DatasetNotFoundError:
        raise ValueError(
            f"TFDS has no data set {name!r}; privjax adds {', '.join(SOURCES)}"
        ) from None
    except (ImportError, tfds.download.DownloadError) as error:
        raise OSError(f"TFDS cannot prepare {name}: {str(error).splitlines()[0]}") from None


def _column(name: str, values: list[Any]) -> Any:
    if isinstance(values[0], bytes | str):
        texts = [value.decode() if isinstance(value, bytes) else value for value in values]
        return pd.Series([text or None for text in texts], dtype="string", name=name)
    if len({np.shape(value) for value in values}) > 1:
        return pd.Series(np.fromiter(values, object), name=name)
    return np.stack(values) if np.ndim(values[0]) else pd.Series(np.array(values), name=name)
