"""Biswas et al.'s grid of tau and gamma, scored by their protocol on validation rows."""

import dataclasses
import itertools
from typing import Any

import privjax
from experiments import scoring
from experiments.study import Study

TAUS, GAMMAS = (0.2, 0.4, 0.6, 0.8), (0.1, 0.2, 0.3, 0.4)
_VALIDATION_SHARE = 0.2
_ROWS = 25_000


def recipes(study: Study) -> list[str]:
    return ["lr_tfidf"] * study.case.is_text + ["mt", "l2x", "l2x_mt"]


def grid(study: Study, recipe: str) -> list[dict[str, Any]]:
    """Each point's settings and scores. The test rows take no part."""

    def compute() -> list[dict[str, Any]]:
        case = study.case if recipe == "lr_tfidf" else study.features(0)
        case = case[case.train & case.share(_ROWS / case.train.sum(), seed=3)]
        case = dataclasses.replace(case, train=~case.share(_VALIDATION_SHARE, seed=4))
        known, axes = case[case.train], {}
        if recipe != "mt":
            axes["tau"] = study.values(TAUS)
        if recipe.endswith("mt"):
            pairs = itertools.product(study.values(GAMMAS), repeat=case.private.shape[1])
            axes["gamma"] = [
                dict(zip(case.private, p, strict=True)) for p in pairs if sum(p) < 0.99
            ]
        points = [
            dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())
        ]
        methods = [getattr(privjax.methods, recipe)(**point) for point in points]
        models = privjax.fit_many(known.x, known.y, known.private, methods=methods, **study.options)
        scores = (scoring.score(model, case, 0, audit=False) for model in models)
        return [{"settings": point} | score for point, score in zip(points, scores, strict=True)]

    return study.cached(["grid", recipe], compute)
