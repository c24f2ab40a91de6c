"""Running attacks side by side, and gathering their evidence by attribute."""

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import joblib
import numpy as np
from threadpoolctl import threadpool_limits

from privjax import sharding
from privjax.attacks.attackers import LINEAR, label_alone
from privjax.attacks.suite import Attack, AttackSuite
from privjax.audits.folds import Folds, Scheme
from privjax.audits.measures import Evidence, Sample
from privjax.audits.verdicts import Attacked
from privjax.data.dataset import Dataset
from privjax.data.targets import Target
from privjax.progress import progress_bar

Submit = Callable[..., Future]


@contextlib.contextmanager
def workers(progress: bool) -> Iterator[Submit]:
    """Threads for attacks, so that one compiles or grows trees while another has the device."""
    sharding.check_not_forked()
    pool = ThreadPoolExecutor(joblib.cpu_count())
    with threadpool_limits(1, "blas"), progress_bar("audit", 0, progress) as bar:

        def submit(*work: Any) -> Future:
            bar.total += 1
            future = pool.submit(*work)
            future.add_done_callback(lambda _: bar.update())
            return future

        try:
            yield submit
        finally:
            pool.shutdown(cancel_futures=True)


class Auditor:
    """Attacks on one encoding, over the same folds. The rows of `dataset` are the encoding."""

    def __init__(self, dataset: Dataset, folds: Folds, seed: int, submit: Submit) -> None:
        self.dataset, self.folds, self._submit = dataset, folds, submit
        self.suite = AttackSuite(dataset.x, dataset.groups, seed)
        self._started: dict[str, Future] = {}

    def start(
        self,
        attack: Attack,
        targets: Mapping[Any, Target],
        schemes: Sequence[Scheme] = (Scheme.ALL,),
    ) -> None:
        """Have `attack` learn the `targets` under each of the `schemes`, in the background."""
        self._started[attack.name] = self._submit(self._run, attack, targets, schemes)

    def start_floor(self, targets: Mapping[Any, Target]) -> None:
        label = self.dataset.label.codes if self.dataset.label else 0 * self.dataset.groups
        self._floor = self._submit(self._run, label_alone(label), targets, list(Scheme))

    def evidence(self, key: Hashable, seen: bool = False) -> dict[str, Evidence]:
        """By attacker, on a target's unseen rows or else its `seen` ones. It has all rows."""
        own, runs = Scheme.SEEN if seen else Scheme.ALL, {}
        linear_first = sorted(self._started.items(), key=lambda run: run[0] != LINEAR.name)
        for scheme, suffix in ((own, ""), (Scheme.UNSEEN, " on unseen rows")):
            for name, future in linear_first:
                if found := future.result().get((key, scheme)):
                    runs[name + suffix] = found
        return runs

    def floor(self, key: Hashable, seen: bool = False) -> Evidence:
        return self._floor.result()[key, Scheme.SEEN if seen else Scheme.ALL]

    def attacked(
        self,
        name: str,
        target: Target,
        evidence: Mapping[str, Evidence],
        floor: Evidence,
        seen: bool = False,
        by_class: bool = True,
    ) -> Attacked:
        """Evidence for all rows, cut down to those that are scored."""
        rows = target.known(np.flatnonzero(self.folds.seen == seen))
        groups = np.unique(self.dataset.groups[rows], return_inverse=True)[1]
        ratios = self.folds.training_ratio(seen)
        sample = Sample(target.take(rows), groups, self.folds.part[rows], *ratios)
        take = functools.partial(map_evidence, lambda by_row: by_row[rows])
        scored = {attacker: take(each) for attacker, each in evidence.items()}
        return Attacked(name, sample, scored, take(floor), by_class * max(self.suite.rank, 1))

    def _run(
        self, attack: Attack, targets: Mapping[Any, Target], schemes: Sequence[Scheme]
    ) -> dict[tuple[Hashable, Scheme], Evidence]:
        folds = [(scheme, fold) for scheme in schemes for fold in self.folds.folds(scheme)]
        parts = [(key, labels) for key, t in targets.items() for labels in t.soft_labels]
        runs = self.suite.run(attack, [labels for _, labels in parts], [f for _, f in folds])
        found: dict[tuple[Hashable, Scheme], Evidence] = {}
        for (key, labels), by_fold in zip(parts, runs, strict=True):
            whole = {scheme: np.zeros_like(labels) for scheme in dict(folds)}
            for (scheme, fold), evidence in zip(folds, by_fold, strict=True):
                whole[scheme][fold.test] = evidence
            found |= {(key, s): (*found.get((key, s), ()), each) for s, each in whole.items()}
        return found


def map_evidence(function: Callable[..., np.ndarray], *evidence: Evidence) -> Evidence:
    return tuple(map(function, *evidence))
