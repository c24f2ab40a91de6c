"""Attacks on all of one person's rows together."""

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from privjax.attacks.attackers import LINEAR, MLP
from privjax.audits.auditor import Auditor, Submit, map_evidence
from privjax.audits.folds import Scheme
from privjax.audits.measures import Evidence
from privjax.audits.verdicts import Attacked
from privjax.data.dataset import Dataset
from privjax.data.targets import Target


class Pooled:
    """Adds up the evidence from a group's rows, and attacks the mean of its rows afresh.

    Attributes:
      private: by group, those attributes that most groups have one value of.
    """

    def __init__(self, rows: Auditor, submit: Submit) -> None:
        groups, z = rows.dataset.groups, rows.suite.z
        _, first, sizes = np.unique(groups, return_index=True, return_counts=True)
        # Copies of one row tell no more than it does.
        varied = len(first) < len(z) and (z != z[first[groups]]).any()
        shared = {n: _by_group(t, groups) for n, t in rows.dataset.private.items() if varied}
        self.private = {name: target for name, target in shared.items() if target}
        if not self.private:
            return
        self._sum = csr_array((np.ones(len(z), np.float32), (groups, np.arange(len(z)))))
        people = Dataset(self._sum @ z / sizes[:, None], None, self.private, np.arange(len(first)))
        self._means = Auditor(people, rows.folds.take(first), rows.suite.seed, submit)
        self._means.start(LINEAR, self.private, list(Scheme))
        self._means.start(MLP, self.private)

    def attacked(
        self, name: str, evidence: dict[str, Evidence], floor: Evidence, seen: bool
    ) -> Attacked:
        """From the attackers' `evidence` on single rows, and the label's."""
        pooled = {f"{a}, averaged": e for a, e in self._means.evidence(name, seen).items()}
        pooled |= {f"{attacker}, summed": self._summed(e) for attacker, e in evidence.items()}
        return self._means.attacked(name, self.private[name], pooled, self._summed(floor), seen)

    def _summed(self, evidence: Evidence) -> Evidence:
        """Scaled to the size of one row's, so that no probability rounds to 1."""
        people, rows = self._sum.shape
        return map_evidence(lambda by_row: self._sum @ by_row * (people / rows), evidence)


def _by_group(target: Target, groups: np.ndarray) -> Target | None:
    """Each group's commonest class, unless most groups of several rows have several classes."""
    rows = pd.DataFrame({"group": groups, "code": target.codes})
    counts = rows.groupby(["group", "code"]).code.transform("size") * (rows.code >= 0)
    typical = counts.groupby(groups).idxmax().to_numpy()
    known = np.bincount(groups, target.codes >= 0)
    mixed = counts.to_numpy()[typical] < known
    return None if mixed.sum() > (known > 1).sum() / 2 else target.take(typical)
