"""Reading CSV and TSV. The header decides the delimiter, and only `"` quotes (RFC 4180).

Readers that detect the quoting or where the data begins lose rows when they guess wrong, and
lenient ones when a quote is never closed.
"""

import contextlib
import csv
import gzip
import io
import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TextIO

import chardet
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from privjax.data.cells import plain
from privjax.data.headers import MAX_TITLE_ROWS, Row, find_header, is_blank, split_header

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\N{INFORMATION SEPARATOR ONE}"  # For a file of one column.
_MAX_CELL_LENGTH = 2**24
_SAMPLED_ROWS = 100
_CELLS_PER_BATCH = 2**20


def read_delimited(
    path: Path, names: Collection[str], header: Sequence[str] = ()
) -> list[tuple[str, pa.ChunkedArray]]:
    """Each column's name and text, under the `header` or else the row with the most of `names`."""
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL_LENGTH))
    file = open_text(path)
    layouts = (_layout(file, delimiter, names, len(header)) for delimiter in _DELIMITERS)
    _, top, delimiter = max(layouts, key=lambda layout: layout[0])
    if not (top or header) and (columns := _plain_columns(file, delimiter)):
        return columns
    try:
        file.seek(0)
        return _columns(file, top, delimiter, header)
    except csv.Error as error:
        file.seek(0)
        with contextlib.suppress(csv.Error, ValueError):  # Spark and MySQL write \" for "".
            return _columns((line.replace('\\"', '""') for line in file), top, delimiter, header)
        raise ValueError(str(error)) from None


def as_series(text: pa.ChunkedArray, verbatim: bool, decimal: str) -> pd.Series:
    """Numbers, if every cell holds one or nothing and the column is not `verbatim`."""
    text = pc.utf8_trim_whitespace(text)
    text = pc.if_else(pc.equal(text, ""), None, text)
    if not (verbatim or (decimal != "." and pc.any(pc.match_substring(text, ".")).as_py())):
        digits = text if decimal == "." else pc.replace_substring(text, decimal, ".")
        whole = {pa.int64(): pd.Int64Dtype()} if text.null_count else {}
        for kind in (pa.int64(), pa.float64()):
            with contextlib.suppress(pa.ArrowInvalid):
                return digits.cast(kind).to_pandas(types_mapper=whole.get)
    return text.to_pandas().astype("string")


def open_text(path: Path) -> TextIO:
    content = (
        gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()
    )
    encoding = chardet.detect(content, max_bytes=len(content) + 1, prefer_superset=True)["encoding"]
    return io.TextIOWrapper(io.BytesIO(content), encoding or "utf-8", "replace", newline="")


def _layout(
    file: TextIO, delimiter: str, names: Collection[str], given: int
) -> tuple[tuple[int, ...], int, str]:
    """How well `delimiter` fits the first rows, where it puts the header, and what to split at.

    With a header of a `given` width, it is where the data begins.
    """
    file.seek(0)
    reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
    rows = list(itertools.islice(reader, _SAMPLED_ROWS))
    if given:
        top = next((at for at, row in enumerate(rows) if len(row) > 1), 0) if given > 1 else 0
        return (sum(len(row) == given for row in rows), sum(map(len, rows))), top, delimiter
    top, found = find_header(rows, names)
    top = top if found else _below_title(rows, top)
    if (width := len(rows[top])) == 1:
        return (found, 0, width), top, _NO_DELIMITER
    return (found, sum(len(row) == width for row in rows), width), top, delimiter


def _below_title(rows: list[list[str]], first: int) -> int:
    """With no name to go by, a title is a few lines of one cell above a wider, regular table.

    One of them may hold the delimiter, if a blank line sets the title apart.
    """
    widths = {index: len(row) for index, row in enumerate(rows) if not is_blank(row)}
    width = max(widths.values())
    top = next(index for index in widths if widths[index] == width)
    table = [widths[index] for index in widths if index >= top]
    apart = top > 0 and is_blank(rows[top - 1])
    regular = set(table) == {width} and len(table) > (1 if apart else top + 1)
    split = sum(len(row) - row.count("") > 1 for row in rows[:top])
    return top if regular and split <= apart and top <= MAX_TITLE_ROWS else first


def _plain_columns(file: TextIO, delimiter: str) -> list[tuple[str, pa.ChunkedArray]] | None:
    """By Arrow, many times as fast, if no row has a quote or could be blank or a header."""
    file.seek(0)
    line, content = file.readline(), file.buffer.getvalue()  # type: ignore[attr-defined]
    if file.encoding.lower().startswith(("utf-16", "utf-32")) or line.count('"') % 2:
        return None
    header = split_header(_rows([line], 0, delimiter), 0)[0]
    if len(header) < 2 or content.find(b'"', len(line.encode(file.encoding, "replace"))) >= 0:
        return None
    places = list(map(str, range(len(header))))
    try:
        columns = pyarrow.csv.read_csv(
            pa.py_buffer(content),
            pyarrow.csv.ReadOptions(
                block_size=_MAX_CELL_LENGTH,
                skip_rows=1,
                column_names=places,
                encoding=file.encoding,
            ),
            pyarrow.csv.ParseOptions(delimiter=delimiter),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(places, pa.large_string())),
        ).columns
    except (pa.ArrowInvalid, UnicodeError):
        return None
    first, second = (pc.utf8_lower(pc.utf8_trim(c, "\ufeff \t")) for c in columns[:2])
    names = pa.array([form(name) for name in header for form in (str.lower, plain)])
    blank = pc.and_(pc.equal(first, ""), pc.equal(second, ""))
    odd = blank, pc.is_in(first, names), pc.is_in(second, names)
    return (
        None
        if any(pc.any(rows).as_py() for rows in odd)
        else list(zip(header, columns, strict=True))
    )


def _columns(
    lines: Iterable[str], top: int, delimiter: str, given: Sequence[str]
) -> list[tuple[str, pa.ChunkedArray]]:
    numbered = _rows(lines, top, delimiter)
    if given:
        numbered, top = itertools.chain([(0, given)], itertools.islice(numbered, top, None)), 0
    header, rows = split_header(numbered, top)
    chunks: list[list[pa.Array]] = [[] for _ in header]
    while batch := list(itertools.islice(rows, 1 + _CELLS_PER_BATCH // len(header))):
        for column, cells in zip(chunks, zip(*batch, strict=True), strict=True):
            column.append(pa.array(cells, pa.large_string()))
    return [
        (n, pa.chunked_array(c, pa.large_string())) for n, c in zip(header, chunks, strict=True)
    ]


def _rows(lines: Iterable[str], top: int, delimiter: str) -> Iterator[tuple[int, Row]]:
    """Each row, with the number of its first line."""
    taken: list[str] = []

    def recorded() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line

    reader = csv.reader(recorded(), delimiter=delimiter, skipinitialspace=True, strict=True)
    widths, joined = set[int](), []
    for index in itertools.count():
        taken.clear()
        first = reader.line_num + 1
        try:
            row = next(reader)
        except StopIteration:
            break
        except csv.Error:
            # TSV and lists are often written without quoting, so "Great" coat stands as it is.
            if len(taken) > 1 or (delimiter not in ("\t", _NO_DELIMITER) and index >= top):
                raise _stray_quote(first) from None
            row = taken[0].rstrip("\r\n").split(delimiter)
        if index >= top and not is_blank(row):
            widths.update(line.count(delimiter) for line in taken)
            if len(taken) > (1 if delimiter == "\t" else 2):
                joined.append(first)
        yield first, row
    if joined and len(widths) == 1 and delimiter != _NO_DELIMITER:
        raise _stray_quote(joined[0])  # Every line is a whole row, so two stray quotes have met.


def _stray_quote(line: int) -> csv.Error:
    return csv.Error(
        f'a cell in line {line} begins with " and does not end with it. Put the cell in double '
        "quotes, and double those inside it."
    )
