"""A quick audit of many encodings of the same rows, to choose among them."""

import itertools
from collections.abc import Callable, Iterable

import jax
import numpy as np

from privjax import metrics
from privjax.attackers import Panel, Trial
from privjax.data.splits import split
from privjax.data.targets import Target, Targets
from privjax.probes import Probe

_PROBE = Probe((64, 64))
_VALUES_PER_STACK, _MAX_STACK = 2**26, 16


def screen(
    encodings: Iterable[np.ndarray],
    targets: Targets,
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
            scores += _screen(stack, targets, tested, seed)
            on_done(len(stack))
    return scores


def _screen(
    encodings: list[np.ndarray], targets: Targets, tested: int, seed: int
) -> list[tuple[float, float]]:
    assert targets.label
    known, test = np.split(np.arange(len(targets.groups)), [-tested])
    panels = [Panel(z, targets.groups, [Trial(known, known, test)], seed) for z in encodings]
    stack, key = np.stack([panel.z for panel in panels]), jax.random.key(np.uint32(seed))
    train, check = split(np.random.default_rng(seed), known, targets.groups, len(known) / 8)

    def logits(target: Target) -> np.ndarray:
        params = _PROBE.fit(key, stack, target, train, check)
        return _PROBE.predict(params, stack, target.known(test))

    def excess(target: Target, label: Target) -> np.ndarray:
        rows = target.known(test)

        def score(evidence: np.ndarray) -> float:
            return metrics.balanced_accuracy(evidence.argmax(axis=1), target.codes[rows])

        by_mlp = map(score, logits(target) - np.log(target.prior(train)))
        by_neighbours = (
            score(p.attack(target, ["neighbours"])["neighbours"].evidence) for p in panels
        )
        floor = score(target.evidence_from(label.codes, known)[rows])
        chance = 1 / len(np.unique(target.codes[rows]))
        return np.maximum(list(by_mlp), list(by_neighbours)) - max(floor, chance)

    for name, target in {"the label": targets.label, **targets.private}.items():
        if not (len(target.known(test)) and len(target.known(train))):
            raise ValueError(f"too few rows have a value for {name} to compare settings")
    truth = targets.label.codes[targets.label.known(test)]
    accuracy = (logits(targets.label).argmax(axis=2) == truth).mean(axis=1)
    worst = np.max([excess(target, targets.label) for target in targets.private.values()], axis=0)
    return list(zip(accuracy.tolist(), worst.tolist(), strict=True))
