"""Reading Parquet: one file, or many parts as one table."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from privjax.data.containers import as_column, check_distinct
from privjax.data.paths import is_remote
from privjax.data.rows import MEMORY_BYTES, on_disk
from privjax.data.table import Table
from privjax.data.vectors import from_lists, is_vectors

_BATCH = 8192


def read_parquet(paths: Sequence[Any], root: Any) -> Table:
    """Folders such as `sex=f` between the `root` and a part give columns, as in Hive."""
    system = paths[0].fs if is_remote(paths[0]) else None
    names = [path.path if system else str(path.absolute()) for path in paths]
    metadata = [pq.read_metadata(name, filesystem=system) for name in names]
    schemas = [each.schema.to_arrow_schema() for each in metadata]
    check_distinct(schemas[0].names)
    for path, schema in zip(paths, schemas, strict=True):
        if odd := set(schema.names) ^ set(schemas[0].names):
            raise ValueError(f"only one of {paths[0]} and {path} has the column {min(odd)!r}")
    options: dict[str, Any] = {"filesystem": system}
    if root is not None:
        options["partitioning"] = "hive"
        options["partition_base_dir"] = root.path if system else str(root.absolute())
    folders = [f for f in ds.dataset(names, **options).schema if f.name not in schemas[0].names]
    schema = pa.unify_schemas([*schemas, pa.schema(folders)], promote_options="permissive")

    groups = [each.row_group(at) for each in metadata for at in range(each.num_row_groups)]
    values = sum(group.column(i).num_values for group in groups for i in range(group.num_columns))
    spilled = {}
    if 4 * values > MEMORY_BYTES:
        files = [pq.ParquetFile(name, filesystem=system, pre_buffer=False) for name in names]
        spilled = _spill(files, [field for field in schema if field not in folders])
    index = (schemas[0].pandas_metadata or {}).get("index_columns", [])
    columns = [name for name in schema.names if name not in index]
    rest = ds.dataset(names, schema, **options).to_table([n for n in columns if n not in spilled])
    return {n: spilled[n] if n in spilled else as_column(rest[n]) for n in columns}


def _spill(files: Sequence[pq.ParquetFile], fields: Sequence[pa.Field]) -> Table:
    """The columns of floats and of vectors, copied batch by batch into temporary files."""
    count, start = sum(file.metadata.num_rows for file in files), 0
    floats = [field for field in fields if pa.types.is_floating(field.type)]
    vectors = [
        f.name for f in fields if is_vectors(f.type) and pa.types.is_floating(f.type.value_type)
    ]
    table = {}
    if floats:
        dtype = np.result_type(*(field.type.to_pandas_dtype() for field in floats))
        matrix = on_disk((len(floats), count), dtype)
        table = dict(zip((field.name for field in floats), matrix, strict=True))
    columns = [*table, *vectors]
    for batch in (b for file in files for b in file.iter_batches(_BATCH, columns=columns)):
        for name in columns:
            values = batch[name]
            values = (
                from_lists(values) if name in vectors else values.to_numpy(zero_copy_only=False)
            )
            if name not in table:
                table[name] = on_disk((count, *values.shape[1:]), values.dtype)
            table[name][start : start + len(batch)] = values if values.size else np.nan
        start += len(batch)
    return table
