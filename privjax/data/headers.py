"""Telling a header from the title above it and the data below it, in text files and sheets."""

import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from privjax.data.cells import plain

Row = Sequence[Any]
"""Cells, with "" for an empty one."""

MAX_TITLE_ROWS = 20
_JOINED = "If two tables were joined, give both the same columns in the same order."


def find_header(rows: Sequence[Row], names: Collection[str]) -> tuple[int, int]:
    """The place of the first row that holds the most of `names`, and how many it holds."""
    wanted = set(map(plain, names))
    found = [
        -1 if is_blank(row) else len(wanted.intersection(_names(row)))
        for row in rows[: MAX_TITLE_ROWS + 1]
    ]
    if max(found, default=-1) < 0:
        raise ValueError("it has no header")
    return found.index(max(found)), max(found)


def split_header(rows: Iterable[tuple[int, Row]], top: int) -> tuple[list[str], Iterator[Row]]:
    """The names in the row at `top`, and the data below. `rows` come with their line numbers.

    Nothing is passed over but a title, blank rows and repeats of the header.
    """
    rows = iter(rows)
    *title, (_, header) = itertools.islice(rows, top + 1)
    _check_title(title, _names(header))
    names = [str(cell).strip() or f"column{index}" for index, cell in enumerate(header)]
    return names, _lone_column(rows) if len(header) == 1 else _data(rows, _names(header))


def is_blank(row: Row) -> bool:
    return row.count("") == len(row) or (len(row) == 1 and str(row[0]).isspace())


def _check_title(title: list[tuple[int, Row]], header: list[str]) -> None:
    """Refuse a title that is a table: one with a header of its own, or with full rows."""
    lines = [line for line, row in title if len(row) - row.count("") >= max(len(header), 3)][:-1]
    for (line, row), (_, below) in itertools.pairwise(title):
        cells = _names(re.split(r"[,;\t|]", ",".join(map(str, row)).replace('"', "")))
        if not is_blank(below) and _shared(cells, header) > len(set(cells) - {""}) / 2:
            lines.append(line)
    if lines:
        raise ValueError(f"line {min(lines)} begins a table above the header. {_JOINED}")


def _data(rows: Iterator[tuple[int, Row]], header: list[str]) -> Iterator[Row]:
    known = set(header) - {""}
    for line, row in rows:
        if is_blank(row):
            continue
        if not known.isdisjoint(_names(row[:2])):
            if _names(row) == header:
                continue
            if _shared(_names(row), header) > max(len(row) / 2, 1):
                raise ValueError(f"line {line} is a second header, unlike the first. {_JOINED}")
        if len(row) != len(header):
            raise ValueError(
                f"the number of fields is {len(header)} in the header, but {len(row)} in line "
                f"{line}. A cell that holds the delimiter needs double quotes. {_JOINED}"
            )
        yield row


def _lone_column(rows: Iterator[tuple[int, Row]]) -> Iterator[Row]:
    """An empty line before the last value is a row with a missing value."""
    empty = 0
    for line, row in rows:
        if len(row) > 1:
            raise ValueError(f"the header has one field, but line {line} has {len(row)}")
        if row:
            yield from [[""]] * empty
            yield row
        empty = 0 if row else empty + 1


def _names(row: Row) -> list[str]:
    return [plain(str(cell).removeprefix("\ufeff").strip('"')) for cell in row]


def _shared(cells: list[str], header: list[str]) -> int:
    return len(set(cells).intersection(header) - {""})
