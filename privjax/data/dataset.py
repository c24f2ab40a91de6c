"""Checked rows, with the task label, the private attributes and the group of each."""

import dataclasses
import itertools
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from privjax.data import images, known, rows
from privjax.data.containers import check_row_order, is_frame, is_table
from privjax.data.copies import copied_attributes
from privjax.data.kinds import surveyed
from privjax.data.problems import Problems
from privjax.data.repeats import join_repeats
from privjax.data.roles import role_names
from privjax.data.scaling import Scaler
from privjax.data.splits import split
from privjax.data.table import AllColumns, as_table, count_rows
from privjax.data.targets import Target

Names = str | Collection[str]

HELD_OUT_SHARE = 0.2
MAX_HELD_OUT_ROWS = 20_000
MAX_COMBINATIONS = 64


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Rows, and what is known about each.

    Attributes:
      x: from `of`, the feature columns by name, with images decoded. Later stages put their own
        form of the rows in its place: scaled features for a method, an encoding for an audit.
      groups: each row's group, numbered from 0. A lone row is a group of its own.
      text: which of the columns hold raw text.
      image: which hold images.
      scaler: what made `x` of the user's rows, if it is scaled and they are one column of vectors.
      left_out: the columns that cannot be features, with the reason for each.
      withheld: the names of the columns that hold an attribute or a copy of one.

    >>> dataset = Dataset.of(np.eye(3), ["no", "yes", "no"], {"sex": ["f", None, "m"]})
    >>> dataset.label.codes.tolist(), dataset.private["sex"].codes.tolist()
    ([0, 1, 0], [0, -1, 1])
    """

    x: Any
    label: Target | None
    private: dict[str, Target]
    groups: np.ndarray
    text: tuple[str, ...] = ()
    image: tuple[str, ...] = ()
    scaler: Scaler | None = None
    left_out: dict[str, Any] = dataclasses.field(default_factory=dict)
    withheld: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        x: Any,
        y: Any = None,
        private: Any = None,
        groups: Any = None,
        text: Names = (),
        image: Names = (),
        keep_copies: bool = False,
    ) -> "Dataset":
        """From the arguments of `privjax.fit`. Everything is matched by position."""
        check_row_order(x=x, y=y, private=private, groups=groups)
        table = as_table(x, role_names(y, private, groups))
        text, image = ((n,) if isinstance(n, str) else tuple(n) for n in (text, image))
        if not (is_table(x) or text or image):
            [(name, values)] = table.items()
            image = (name,) if images.looks_like_images(values) else ()
            text = (name,) if values.ndim == 1 and not image else ()
        if missing := [name for name in (*text, *image) if name not in table]:
            raise ValueError(f"x has no feature column {missing[0]!r}; it has {list(table)}")
        problems, count = Problems(), count_rows(table)
        chosen = not (is_frame(x) or isinstance(x, AllColumns))
        with problems.noted():
            table, kinds = surveyed(table, {*text, *image}, chosen)
        with problems.noted():
            label, attributes, people = known.encode(count, y, private, groups)
        problems.check()
        if image and y is None:
            raise ValueError("images need a task label, on which their CNN is trained")
        left_out = {name: kind.value for name, kind in kinds.items() if not kind.is_feature}
        usable = {name: kind for name, kind in kinds.items() if kind.is_feature}
        usable = usable if is_table(x) and not keep_copies else {}
        copies = copied_attributes(table, usable, attributes, people)
        left_out |= {name: f"copies the private {of!r}" for name, of in copies.items()}
        if not (table := {name: table[name] for name in table if name not in left_out}):
            reasons = "; ".join(f"{name!r} {why}" for name, why in left_out.items())
            raise ValueError(f"no feature columns are left: {reasons}")
        table |= {name: images.decode(table[name]) for name in image}
        withheld = tuple(dict.fromkeys([*role_names(None, private, None), *copies]))
        return cls(table, label, attributes, people, text, image, None, left_out, withheld)

    def __len__(self) -> int:
        return len(self.groups)

    @property
    def sizes(self) -> tuple[int, list[int]]:
        """How many classes the label has, 0 if there is none, and each attribute."""
        return self.label.size if self.label else 0, [t.size for t in self.private.values()]

    def with_rows(self, x: Any) -> "Dataset":
        """The same people, with another form of their rows."""
        return Dataset(x, self.label, self.private, self.groups)

    def take(self, which: np.ndarray) -> "Dataset":
        """Some of the rows, once they are a matrix or sequences."""
        private = {name: target.take(which) for name, target in self.private.items()}
        groups = np.unique(self.groups[which], return_inverse=True)[1]
        return Dataset(
            rows.take(self.x, which), self.label and self.label.take(which), private, groups
        )

    def for_audit(self, *matrices: np.ndarray) -> "Dataset":
        """With rows that repeat one another in one group, so that no split parts them.

        They are looked for in each of the `matrices`, or else in the columns of `x`.
        """
        groups = self.groups
        for name, target in self.private.items():
            if target.names_groups(groups):
                raise ValueError(
                    f"each value of {name!r} belongs to one group, and a group is held out whole, "
                    "so no attacker could learn it. Leave out the groups to attack it on other "
                    "rows of the same people."
                )
        for columns in [[matrix] for matrix in matrices] or [self.x.values()]:
            groups = join_repeats(groups, columns, self.private.values(), bool(self.text))
        return dataclasses.replace(self, groups=groups)

    def hold_out(
        self, among: np.ndarray, seed: int, share: float = HELD_OUT_SHARE
    ) -> tuple[np.ndarray, np.ndarray]:
        """Split some row numbers into those to fit on, and whole groups to audit on."""
        size = min(share * len(among), MAX_HELD_OUT_ROWS)
        kept, held = split(np.random.default_rng([seed, 1]), among, self.groups, size)
        if not len(held):
            raise ValueError("all rows are in one group, so none can be held out for the audit")
        return kept, held

    def pairs(self) -> dict[tuple[str, str], Target]:
        """The combination of every two attributes that have few enough values together."""
        pairs = {}
        for (first, a), (second, b) in itertools.combinations(self.private.items(), 2):
            both = (a.codes >= 0) & (b.codes >= 0)
            codes, cells = pd.factorize(np.where(both, a.codes * b.size + b.codes, np.nan), True)
            if 2 <= len(cells) <= MAX_COMBINATIONS:
                pairs[first, second] = Target(codes.astype(np.int32), cells)
        return pairs
