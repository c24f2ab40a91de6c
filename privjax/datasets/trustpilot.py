"""The TrustPilot reviews of Hovy, Johannsen and Søgaard (2015), as each paper prepares them."""

import ast
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from privjax.data.paths import local_path

COUNTRIES = ("denmark", "france", "united_kingdom", "united_states")
_REVIEWS_PER_COUNTRY = 10_000
_COLUMNS = ["user", "text", "rating", "sex", "age", "country"]


def read_trustpilot(
    files: Iterable[str | Path], paper: Literal["biswas", "alnasser"] | None = None
) -> pd.DataFrame:
    """One row per review: `user`, `text`, `rating`, `sentiment`, `sex`, `age` and `country`.

    Args:
      files: those of the original release, with one user per line as a Python literal. A file's
        name, up to its first dot, is its country.
      paper: keep only complete rows, and prepare them as that paper does. "biswas" takes the
        United States, with ages up to 35 and above. "alnasser" takes up to 10,000 reviews from each
        of four countries, with ages under 35, 35 to 45 and over 45.
    """
    frame = pd.DataFrame(
        [row for file in files for row in _reviews(local_path(file))], columns=_COLUMNS
    )
    frame["sentiment"] = (frame.rating > 3).map({True: "positive", False: "negative"})
    frame["sentiment"] = frame.sentiment.where(frame.rating.notna())
    if paper is None:
        return frame
    frame = frame[frame.text != ""].dropna().astype({"rating": int})
    if paper == "biswas":
        frame = frame[frame.country == "united_states"]
        ages = np.where(frame.age <= 35, "up to 35", "over 35")
    elif paper == "alnasser":
        shuffled = frame[frame.country.isin(COUNTRIES)].sample(frac=1, random_state=0)
        frame = shuffled.groupby("country").head(_REVIEWS_PER_COUNTRY).sort_index()
        ages = np.select([frame.age < 35, frame.age <= 45], ["under 35", "35 to 45"], "over 45")
    else:
        raise ValueError(f'paper must be "biswas", "alnasser" or None; got {paper!r}')
    return frame.assign(age=ages).reset_index(drop=True)


def _reviews(path: Path) -> Iterator[tuple[Any, ...]]:
    country = path.name.split(".")[0].lower()
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(file, start=1):
            try:
                user = ast.literal_eval(line.strip() or "{}")
                name = f"{country} {user.get('user_id') or f'line {number}'}"
                for review in user.get("reviews") or ():
                    yield name, *_review(user, review), country
            except (SyntaxError, ValueError, TypeError, AttributeError) as error:
                raise ValueError(
                    f"{path}, line {number}, is not a user's record: {error}"
                ) from None


def _review(user: dict[str, Any], review: dict[str, Any]) -> tuple[Any, ...]:
    """The text, rating, sex and age at the time of writing."""
    text = review.get("text") or []
    text = text if isinstance(text, str) else " ".join(filter(None, text))
    age = float((review.get("date") or "nan")[:4]) - float(user.get("birth_year") or "nan")
    sex = user.get("gender") if user.get("gender") in ("F", "M") else None
    return text.strip(), float(review.get("rating") or "nan"), sex, age if age > 0 else np.nan
