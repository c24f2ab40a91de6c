"""Alnasser (2022), Table 3.2 and Fig. 3.2-3.3, and a curve over epsilon.

python -m experiments.dp_bert --dataset=trustpilot_alnasser_stars --data_dir=DIR --out=DIR
"""

from experiments.study import Study, launch

FORMS = {"DP-BERT, whole vector": {"project": False}, "DP-BERT, projected": {}}
ALPHAS, EPSILONS = (0.125, 0.25, 1.0, 2.0, 4.0), (0.5, 1.0, 3.0, 8.0, 20.0)


def dp_bert(study: Study) -> None:
    rows = [{"method": "ORIGINAL_BERT"} | study.run("original_bert", {}, s) for s in study.seeds]
    for name, form in FORMS.items():
        rows += [{"method": name} | study.run("dp_bert", form, seed) for seed in study.seeds]
    study.table("results", rows, ["method"])

    for setting, values in {"alpha": ALPHAS, "epsilon": EPSILONS}.items():
        rows = [
            {"method": "DP-BERT, projected", setting: value}
            | study.run("dp_bert", {setting: value}, seed)
            for value in study.values(values)
            for seed in study.seeds
        ]
        table = study.table(setting, rows, ["method", setting])
        study.plot(setting, table, setting, ["F1_{}", "leak_{}"], log=True)


if __name__ == "__main__":
    launch(dp_bert)
