"""The README's examples, as they are written there. The demo has a test of its own."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from privjax.cli.main import main

README = (Path(__file__).parents[1] / "README.md").read_text("utf-8")


def test_the_python_example_proves_its_claim():
    [code] = re.findall(r"```python\n(.*?)```", README, re.DOTALL)
    exec(code, names := {})  # It asserts what it claims.
    assert names["z"].shape[0] == 1797


def test_the_commands_run(hub, reviews, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = {"review": reviews.x, "rating": reviews.y, "sex": reviews.sex, "author": np.arange(600)}
    pd.DataFrame(table).to_csv("reviews.csv", index=False)
    pd.DataFrame(table).review[:7].to_csv("new.csv", index=False)
    for command in re.findall(r"^privjax (.*)", README, re.MULTILINE):
        main(command.split())
    assert len(np.load("z.npy")) == 7
