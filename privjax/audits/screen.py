"""A quick audit of many encodings of the same rows, to choose among them."""

import itertools
from collections.abc import Callable, Iterable

import numpy as np

from privjax.attacks.attackers import NEIGHBOURS
from privjax.attacks.probe import Probe
from privjax.attacks.suite import AttackSuite, Fold
from privjax.data.dataset import Dataset
from privjax.data.splits import split
from privjax.data.targets import Target

_PROBE = Probe((64, 64))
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
    assert dataset.label
    known, test = np.split(np.arange(len(dataset.groups)), [-tested])
    suites = [AttackSuite(z, dataset.groups, [Fold(known, known, test)], seed) for z in encodings]
    stack = np.stack([suite.z for suite in suites])
    train, check = split(np.random.default_rng(seed), known, dataset.groups, len(known) / 8)

    def logits(target: Target) -> np.ndarray:
        params = _PROBE.fit(seed, stack, target, train, check)
        return _PROBE.predict(params, stack, target.known(test))

    def excess(target: Target, label: Target) -> np.ndarray:
        rows = target.known(test)
        by_mlp = [target.score(e, rows) for e in logits(target) - np.log(target.prior(train))]
        by_neighbours = [target.score(s.run(NEIGHBOURS, target).evidence, rows) for s in suites]
        return np.maximum(by_mlp, by_neighbours) - target.floor(label.codes, known, rows)

    for name, target in {"the label": dataset.label, **dataset.private}.items():
        if not (len(target.known(test)) and len(target.known(train))):
            raise ValueError(f"too few rows have a value for {name} to compare settings")
    truth = dataset.label.codes[dataset.label.known(test)]
    accuracy = (logits(dataset.label).argmax(axis=2) == truth).mean(axis=1)
    worst = np.max([excess(target, dataset.label) for target in dataset.private.values()], axis=0)
    return list(zip(accuracy.tolist(), worst.tolist(), strict=True))
