"""Alnasser (2022), Table 4.1 and Fig. 4.3-4.10: epochs, alpha, and the client's layers.

python -m experiments.ppsl --dataset=trustpilot_alnasser --data_dir=DIR --out=DIR

One process gives the same model as a client and a server, so no server is started. The figures
have one seed.
"""

from experiments.study import Study, launch

PAPERS = {"alpha": 0.5, "l2": 0.01, "sgd": True, "noise": 0.0, "learning_rate": 0.1}
METHODS = {
    "ADV-ALL": ("adv_all", {}, {}),
    "Original": ("ppsl", {"alpha": 0.0}, {}),
    "PPSL": ("ppsl", {}, {}),
    "PPSL, the dissertation's settings": ("ppsl", PAPERS, {"batch_size": 32, "steps": 2400}),
}
CURVES = {"epochs": (2, 5, 10, 20), "alpha": (0.125, 0.5, 2.0, 8.0), "layers": (2, 4, 6, 10)}
_BATCH_SIZE = 64


def ppsl(study: Study) -> None:
    rows = [
        {"method": name} | study.run(recipe, settings, seed, **options)
        for name, (recipe, settings, options) in METHODS.items()
        for seed in study.seeds
    ]
    study.table("results", rows, ["method"])

    def point(setting: str, value: float) -> dict[str, object]:
        if setting != "epochs":
            return study.run("ppsl", {setting: value}, 0)
        steps = int(value * study.case.train.sum() / _BATCH_SIZE)
        return study.run("ppsl", {}, 0, steps=steps + -steps % 50, batch_size=_BATCH_SIZE)

    for setting, values in CURVES.items():
        rows = [{"method": "PPSL", setting: v} | point(setting, v) for v in study.values(values)]
        table = study.table(setting, rows, ["method", setting])
        study.plot(setting, table, setting, ["A_S{}", "leak_{}"], log=setting == "alpha")


if __name__ == "__main__":
    launch(ppsl)
