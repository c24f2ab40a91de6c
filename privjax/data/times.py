"""Dates, times and durations, in any type or spelling."""

import numpy as np
import pandas as pd

from privjax.data.cells import as_text, mostly, without_gaps

_DATE = r"(?i)\d{4}-\d\d\b|\d+(?:-\d\d?-|/\d\d?/|\.\d\d?\.)\d|\d*[-\s]*[a-z]{3,9}[-.,\s]+\w"
_DURATION = r"(?:-?\d+ days?,? ?\+?)?(?:\d+:\d\d(?::\d\d(?:\.\d+)?)?)?"
_TWO_WAYS = r"^(\d\d?)([-/.])(\d\d?)[-/.](\d{4}|\d\d)\b"
_YEAR = r".*(?:\d{4}|\d[-/. ]\w+[-/. ]\d\d\b)"
_SAMPLED = 200


def holds_times(column: pd.Series) -> bool:
    """Whether most cells are dates, times or durations. Categories never are."""
    if isinstance(column.dtype, pd.CategoricalDtype) or pd.api.types.is_numeric_dtype(column):
        return False
    present = column.dropna()
    text = without_gaps(as_text(present.iloc[:: 1 + len(present) // _SAMPLED]).str.strip())
    return len(text) > 0 and mostly(_parse(text, None).notna().sum(), len(text))


def day_first(column: pd.Series, usual: bool | None = None) -> bool | None:
    """Whether 01/02/2024 is in February: as other cells show, else as is `usual`.

    It is None if no cell is written so.

    >>> day_first(pd.Series(["02/03/1990", "13/03/1990"]))
    True
    """
    if column.dtype.kind in "mM":
        return usual
    text = pd.Series(as_text(column).dropna().unique()).str.strip()
    text = text[text.str.match(_TWO_WAYS)]
    parts = text.str.extract(_TWO_WAYS)
    first, second = (parts[at].astype(int) for at in (0, 2))
    early, late = text[first > 12], text[second > 12]
    if len(early) and len(late):
        raise ValueError(
            f"column {column.name!r} has the day first in {early.iloc[0]!r}, and the month first "
            f"in {late.iloc[0]!r}. Write its dates one way."
        )
    if len(early) or len(late):
        return len(early) > 0
    if len(text) and (parts[1] == ".").all():  # Nobody writes the month first between dots.
        return True
    if usual is None and (first != second).any():
        raise ValueError(
            f"in column {column.name!r}, {text[first != second].iloc[0]!r} may have the day or the "
            "month first. Pass --date_order=dmy or mdy, or write it as YYYY-MM-DD."
        )
    return usual


def year_first(text: pd.Series, dayfirst: bool) -> pd.Series:
    """`text`, with the dates that read two ways as YYYY/MM/DD. Years 69 to 99 are in the 1900s."""
    for century, years in (("19", "69|[7-9]\\d"), ("20", "\\d\\d")):
        pattern = rf"^(\d\d?[-/.]\d\d?[-/.])({years})\b"
        text = text.str.replace(pattern, rf"\g<1>{century}\2", regex=True)
    return text.str.replace(_TWO_WAYS, r"\4/\3/\1" if dayfirst else r"\4/\1/\3", regex=True)


def as_times(column: pd.Series, dayfirst: bool | None) -> pd.Series:
    """Points in time in UTC. A duration, or a time of day, counts from the start of 1970."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind == "M":
        return column
    codes, distinct = pd.factorize(column)
    text = without_gaps(as_text(pd.Series(distinct)).str.strip())
    times = _parse(text, bool(dayfirst))
    for index in times.index[times.isna()][:1]:
        raise ValueError(
            f"column {column.name!r} holds dates, but data row {np.argmax(codes == index) + 1} has "
            f"{text[index]!r}. Correct it, or name the column in --categorical or --drop."
        )
    return times.reindex(codes).set_axis(column.index).rename(column.name)


def as_days(times: pd.Series) -> np.ndarray:
    """Since the start of 1970, and NaN where one is missing."""
    return (times.to_numpy("M8[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "D")


def _parse(text: pd.Series, dayfirst: bool | None) -> pd.Series:
    """NaT for what is no time. Without `dayfirst`, either order will do."""
    lasts = text.str.fullmatch(_DURATION)
    dated = text[text.str.match(_DATE) & text.str.match(_YEAR) & ~lasts]
    dated = dated if dayfirst is None else year_first(dated, dayfirst)
    dates = pd.to_datetime(dated, errors="coerce", utc=True, format="mixed").dt.tz_localize(None)
    spans = text[lasts].str.replace(r"^(\d+:\d\d)$", r"\1:00", regex=True)
    spans = pd.to_timedelta(spans, errors="coerce") + pd.Timestamp(0)
    return pd.concat([dates.astype("M8[us]"), spans.astype("M8[us]")]).reindex(text.index)
