"""Biswas et al. (2022), Table 2, with privjax's own methods beside theirs.

python -m experiments.compare --dataset=morpho_mnist --data_dir=DIR --out=DIR
"""

from typing import Any

from absl import flags

from experiments import tuning
from experiments.study import Study, launch

TUNE = flags.DEFINE_bool("tune", True, "choose tau and gamma on validation rows, not from Table 2")
ONLY = flags.DEFINE_list("methods", None, "the recipes to run, if not all")

NAMES = {"lr": "LR", "lr_tfidf": "LR-TFIDF", "mt": "MT", "l2x": "L2X", "l2x_mt": "L2X-MT"}
OURS = ("leace", "bottleneck", "erase")
# Table 2's tau and gammas for each recipe. Other text data takes TrustPilot's.
PUBLISHED = {
    "morpho_mnist": {"mt": (None, 0.2, 0.2), "l2x": (0.4,), "l2x_mt": (0.4, 0.4, 0.1)},
    "ham10000": {"mt": (None, 0.3, 0.2), "l2x": (0.2,), "l2x_mt": (0.6, 0.4, 0.4)},
    "text": {"lr_tfidf": (0.2,), "mt": (None, 0.4, 0.4), "l2x": (0.2,), "l2x_mt": (0.6, 0.1, 0.1)},
}


def settings(study: Study, recipe: str) -> dict[str, Any]:
    if recipe not in tuning.recipes(study):
        return {}
    if TUNE.value:
        return max(tuning.grid(study, recipe), key=lambda point: point["F_S"])["settings"]
    tau, *gammas = PUBLISHED.get(study.dataset.removesuffix("_shear"), PUBLISHED["text"])[recipe]
    gamma = dict(zip(study.case.private, [*gammas, 0.1], strict=False))
    return ({"tau": tau} if tau else {}) | ({"gamma": gamma} if gammas else {})


def compare(study: Study) -> None:
    rows = []
    for recipe in ONLY.value or ("lr", *tuning.recipes(study), *OURS):
        chosen = settings(study, recipe)
        names = {"method": NAMES.get(recipe, recipe), "settings": str(chosen)}
        rows += [names | study.run(recipe, chosen, seed) for seed in study.seeds]
    table = study.table("results", rows, ["method", "settings"])
    study.plot("results", table, "method", ["A_S{}", "leak_{}"])


if __name__ == "__main__":
    launch(compare)
