"""A quick audit of many encodings of the same rows, to choose among them."""

import itertools
from collections.abc import Callable, Iterable

import numpy as np

from privjax.attacks.attackers import NEIGHBOURS, mlp
from privjax.attacks.suite import AttackSuite, Fold, standardised
from privjax.data.dataset import Dataset

_MLP = mlp((64, 64))
_VALUES_PER_STACK, _MAX_STACK = 2**26, 16


def screen(
    encodings: Iterable[np.ndarray],
    dataset: Dataset,
    tested: int,
    seed: int,
    on_done: Callable[[int], object],
) -> list[tuple[float, float]]:
    """Each encoding's task accuracy and worst leak above the floor, on the last `tested` rows.

    The attackers are MLPs, which are trained for many encodings at once, and nearest neighbours.
    """
    scores = []
    for shape, alike in itertools.groupby(encodings, np.shape):
        size = int(np.clip(_VALUES_PER_STACK // np.prod(shape), 1, _MAX_STACK))
        while stack := list(itertools.islice(alike, size)):
            scores += _screen(stack, dataset, tested, seed)
            on_done(len(stack))
    return scores


def _screen(
    encodings: list[np.ndarray], dataset: Dataset, tested: int, seed: int
) -> list[tuple[float, float]]:
    label, private, count = dataset.label, list(dataset.private.values()), len(encodings)
    assert label
    tasks = list(label.parts.values())
    known, test = np.split(np.arange(len(dataset)), [-tested])
    for name, target in {"the label": label, **dataset.private}.items():
        if not (len(target.known(test)) and len(target.known(known))):
            raise ValueError(f"too few rows have a value for {name} to compare settings")

    # To the attackers, each encoding is a fold of one tall matrix.
    stack = np.concatenate([standardised(z) for z in encodings])
    suite = AttackSuite(stack, np.tile(dataset.groups, count), seed)
    folds = [Fold(known + start, test + start) for start in len(dataset) * np.arange(count)]
    labels = [np.tile(target.soft_labels[0], (count, 1)) for target in (*private, *tasks)]
    by_mlp = suite.run(_MLP, labels, folds)

    excess = []
    for target, *runs in zip(
        private, by_mlp, suite.run(NEIGHBOURS, labels[: len(private)], folds), strict=False
    ):
        rows, has = target.known(test), target.codes[test] >= 0
        scores = np.max([[target.score(run[has], rows) for run in each] for each in runs], axis=0)
        excess.append(scores - target.floor(label.codes, known, rows))
    merits = [
        [task.merit(run[task.codes[test] >= 0], known, task.known(test)) for run in runs]
        for task, runs in zip(tasks, by_mlp[len(private) :], strict=True)
    ]
    accuracy = np.mean(merits, axis=0).tolist()
    return list(zip(accuracy, np.max(excess, axis=0).tolist(), strict=True))
