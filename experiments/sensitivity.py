"""Biswas et al. (2022), Fig. 5 and 6: F_S over tau and over gamma, on validation rows.

It shares its grid with `experiments.compare` if both have the same --out.
"""

import pandas as pd
from matplotlib.figure import Figure

from experiments import tuning
from experiments.study import Study, launch


def sensitivity(study: Study) -> None:
    points = pd.json_normalize(
        [{"method": r} | point for r in tuning.recipes(study) for point in tuning.grid(study, r)]
    ).rename(columns=lambda name: name.removeprefix("settings."))
    points.round(4).to_csv(study.out / "grid.csv", index=False)

    figure = Figure((4.5, 3.4), layout="constrained")
    axes = figure.subplots()
    points.groupby(["tau", "method"]).F_S.max().unstack().plot(ax=axes, marker="o")
    axes.axhline(points[points.method == "mt"].F_S.max(), color="grey", ls="--", label="mt")
    axes.set(ylabel="F_S, at the best gamma")
    axes.legend()
    figure.savefig(study.out / "tau.png", dpi=120)

    figure = Figure((8, 3.4), layout="constrained")
    gammas = [f"gamma.{name}" for name in study.case.private][:2]
    for axes, method in zip(figure.subplots(1, 2), ("mt", "l2x_mt"), strict=True):
        best = points[points.method == method].groupby(gammas).F_S.max()
        (best.unstack() if len(gammas) > 1 else best).plot(ax=axes, marker="o")
        axes.set(title=method, ylabel="F_S, at the best tau")
    figure.savefig(study.out / "gamma.png", dpi=120)
    print(points.pivot_table("F_S", "method", points.tau.fillna(1), "max").round(4))


if __name__ == "__main__":
    launch(sensitivity)
