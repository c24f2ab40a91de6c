"""Numbers as people write them: with either decimal mark, in groups, as money or as percentages."""

from collections.abc import Iterable

import pandas as pd

from privjax.data.cells import mostly, without_gaps

_OTHER = {".": ",", ",": "."}
_FORMS = {
    mark: rf"[-+]?(?:(?:[1-9][0-9]{{0,2}}(?:[{other} '’][0-9]{{3}})+|[0-9]+)(?:[{mark}][0-9]*)?"
    rf"|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?"
    for mark, other in _OTHER.items()
}
_CURRENCY = "[$€£¥₹]"
_SAMPLED = 1000


def decimal_mark(columns: Iterable[pd.Series]) -> str | None:
    """The mark that a file's text columns show, if any shows one and none shows the other."""
    marks = set()
    for column in columns:
        digits = _bare(without_gaps(column[:_SAMPLED]))
        fitting = [mark for mark, form in _FORMS.items() if digits.str.fullmatch(form).all()]
        marks |= set(fitting) if len(fitting) == 1 else set()
    return marks.pop() if len(marks) == 1 else None


def as_numbers(column: pd.Series, given: str | None, usual: str | None) -> pd.Series | None:
    """Text as numbers, or None if it mostly holds something else.

    The decimal mark is the `given` one, else the one that fits all cells, else the file's `usual`.

    >>> as_numbers(pd.Series(["1.234,5", "(2,25)"], dtype="string"), None, None).tolist()
    [1234.5, -2.25]
    """
    present = without_gaps(column)
    if len(present) > _SAMPLED and not _bare(present[:_SAMPLED]).str.match(r"[-+.,]*\d").any():
        return None
    digits = _bare(present)
    fits = {mark: digits.str.fullmatch(form) for mark, form in _FORMS.items()}
    if not mostly((fits["."] | fits[","]).sum(), len(present)):
        return None
    mark = given or max(fits, key=lambda mark: (fits[mark].sum(), mark == (usual or ".")))
    if not fits[mark].all():
        row = fits[mark].idxmin()
        raise ValueError(
            f"column {column.name!r} looks numeric, but data row {row + 1} has {present[row]!r}. "
            "Correct it, or name the column in --categorical or --drop."
        )
    if not (given or usual) and fits[","].all() and fits["."].all():
        for cell in present[digits.str.contains(",")][:1]:
            raise ValueError(
                f"in column {column.name!r}, the comma of {cell!r} may mark decimals or thousands. "
                "Pass --decimal=, or --decimal=. to say which mark is the decimal one."
            )
    if sum(present.str.contains(sign, regex=False).any() for sign in _CURRENCY[1:-1]) > 1:
        raise ValueError(f"column {column.name!r} holds amounts in several currencies")
    digits = digits.str.replace(f"[{_OTHER[mark]} '’]", "", regex=True).str.replace(mark, ".")
    if (percent := present.str.endswith("%")).any():
        digits = digits.mask(percent, digits + "e-2")
    return _parsed(digits).reindex(column.index).rename(column.name)


def _parsed(digits: pd.Series) -> pd.Series:
    """Arrow's parser rounds correctly, and pandas' own does not."""
    whole = digits.str.fullmatch(r"-?\d{1,18}|-?[1-8]\d{18}").all()
    kind, result = ("int64", "Int64") if whole else ("float64", "float64")
    return digits.astype("string[pyarrow]").astype(f"{kind}[pyarrow]").astype(result)


def _bare(text: pd.Series) -> pd.Series:
    """Without units, and with a plain minus in front."""
    text = text.str.normalize("NFKC").str.replace("−", "-")
    text = text.str.replace(rf"\s*{_CURRENCY}\s*|\s*%$", "", regex=True)
    return text.str.replace(r"^\((.+)\)$", r"-\1", regex=True).str.replace(
        r"^([\d., ]+)-$", r"-\1", regex=True
    )
