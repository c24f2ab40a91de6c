import gzip
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import privjax
from privjax.cli.main import main

FIT = "fit --label=y --private=sex --group=person --method=mt --width=4 --steps=50"


def run(command):
    main(command.split())


def changed(command, flags):
    """`command` with `flags` in place of its own of those names."""
    by_name = {word.partition("=")[0]: word for word in command.split()}
    replaced = {word.partition("=")[0] for word in flags.split()}
    return " ".join([*(word for name, word in by_name.items() if name not in replaced), flags])


@pytest.fixture(autouse=True)
def table(toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame(toy.x[:, :3].astype(float).round(3), columns=["a", "b", "c"]).assign(
        country=np.array(["NA", "DK", "a, b"])[toy.region],
        y=np.array(["x", "y", "z"])[toy.y],
        sex=np.array(["f", "m"])[toy.sex],
        person=np.arange(3000) // 2,
    )
    table.to_csv("table.csv", index=False)
    return table


def test_fit_transform_audit(table, tmp_path, capsys):
    run(f"{FIT} --data=table.csv --out=model")
    assert "Task accuracy" in capsys.readouterr().out
    model = privjax.load("model")
    assert [column.name for column in model.columns] == ["a", "b", "c", "country"]

    table[["country", "c", "b", "a"]].to_csv("new.csv", index=False)
    for name, read in {
        "z.npy": np.load,
        "z.csv": pd.read_csv,
        "z.parquet": pd.read_parquet,
    }.items():
        run(f"transform --model=model --data=new.csv --out={name}")
        np.testing.assert_allclose(read(name), model.transform(table), atol=1e-6)

    with pytest.raises(SystemExit, match="3"):
        run("audit --data=table.csv --encoding=z.npy --private=sex --out=r --fail_on_leak")
    assert json.loads((tmp_path / "r/report.json").read_bytes())["private"]["sex"]["rows"] == 3000


def save_gzipped(table, path):
    path.write_bytes(gzip.compress(table.to_csv(index=False).encode()))


@pytest.mark.parametrize(
    "name,save,flags",
    [
        ("t.parquet", lambda t, p: t.to_parquet(p), ""),
        ("t.csv.gz", save_gzipped, ""),
        ("t[1].csv", lambda t, p: t.to_csv(p, index=False, sep="\t", lineterminator="\r\n"), ""),
        ("t.csv", lambda t, p: t.to_csv(p, index=False, encoding="utf-8-sig"), ""),
        ("t.csv", lambda t, p: t.to_csv(p, index=False, sep=";", decimal=","), ""),
        ("t.csv", lambda t, p: t.rename_axis("id").to_csv(p), ""),
        ("t.npz", lambda t, p: np.savez(p, **{k: np.array(v.tolist()) for k, v in t.items()}), ""),
    ],
)
def test_every_form_of_a_table_gives_the_same_model(table, tmp_path, name, save, flags):
    save(table, tmp_path / name)
    run(f"{FIT} --noaudit --data=table.csv --out=clean")
    run(f"{FIT} --noaudit --data={name} --out=other {flags}")
    clean, other = (privjax.load(folder).transform(table) for folder in ("clean", "other"))
    np.testing.assert_array_equal(other, clean)


def test_an_archives_features_are_its_matrices(toy, tmp_path):
    np.savez("t.npz", embedding=toy.x, y=toy.y, sex=toy.sex, region=toy.region)
    (tmp_path / "flags").write_text("--data=t.npz\n--label=y\n--private=sex\n--gamma=sex=0.3\n")
    run("fit --flagfile=flags --method=mt --steps=50 --noaudit --out=model")
    model = privjax.load("model")
    assert [(column.name, column.width) for column in model.columns] == [("embedding", 12)]
    assert model.method.settings["gamma"] == {"sex": 0.3}


def test_sweep_writes_every_point_and_one_choice(tmp_path):
    run(f"{FIT.replace('fit', 'sweep')} --data=table.csv --gamma=0,0.9 --out=sweep")
    points = pd.read_csv("sweep/sweep.csv")
    assert points.gamma.tolist() == [0, 0.9]
    assert points.chosen.tolist() == (points.excess == points.excess.min()).tolist()
    assert "gamma=0.9" in (tmp_path / "sweep/report.html").read_text("utf-8")


@pytest.mark.parametrize(
    "flags,edit,message",
    [
        ("--private=sx", None, "no column 'sx'; it has 'sex'"),
        ("--data=gone.csv", None, "there is no file gone.csv"),
        ("--tau=0.4", None, "tau does not apply to the method mt"),
        ("--gamma=1", None, "the gammas sum to 1"),
        ("--gamma=a", None, "--gamma takes numbers"),
        ("--gamma=sex=0.1,sex=0.2", None, "--gamma gives 'sex' two weights"),
        ("--private=sex,sex", None, "'sex' is given two roles"),
        ("--gamma=0.1,0.2", None, "fit takes one value"),
        ("--gamma=0.1 --gamma 0.2", None, "fit takes one value of --gamma"),
        ("--label=y --label=sex", None, "fit takes one value of --label"),
        ("--audit --noaudit", None, "fit takes one value of --audit"),
        ("--method=best", None, "there is no method 'best'"),
        ("--port=1", None, "Unknown command line flag 'port'"),
        ("--features=a,sex", None, "'sex' is given two roles"),
        ("--features=a,Sex", lambda t: t.assign(Sex=t.sex), "'Sex' is given two roles"),
        ("", lambda t: t.assign(Sex=t.y), "'sex' and 'Sex' differ"),
        ("--learning_rate=1e30", None, "diverged"),
        ("--out=nosuch://bucket/model", None, "nosuch://bucket/model is an address"),
        ("--profile=memory://bucket/trace", None, "is an address"),
        ("--out=~no-such-user/model", None, "names no user's home folder"),
        ("--out=table.csv", None, "table.csv is a file"),
        ("", lambda t: t.assign(sex="f"), "only the value 'f'"),
        ("", lambda t: t.assign(a=["inf", *t.a[1:]]), "'a' has infinite"),
        ("", lambda t: t.assign(a=["1,5", *t.a[1:]]), "data row 1 has '1,5'"),
        ("--features=mail", lambda t: t.assign(mail=t.index.map("u{}@x".format)), "no feature col"),
        ("", lambda t: t.assign(day="01/02/2024"), "in column 'day'.* --date_order"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(table, tmp_path, flags, edit, message):
    if edit:
        edit(table).to_csv("table.csv", index=False)
    with pytest.raises(SystemExit, match=message) as stop:
        run(changed(f"{FIT} --data=table.csv --out=model", flags))
    assert "\n" not in stop.value.code
    assert [path.name for path in tmp_path.iterdir()] == ["table.csv"]


@pytest.mark.parametrize(
    "command,expected",
    [
        ("fit --private=sex --private age,race --private=sex", {"private": ["sex", "age", "race"]}),
        ("fit --drop=a --text=b --drop=c --text=d", {"drop": ["a", "c"], "text": ["b", "d"]}),
        ("fit --gamma=sex=0.1 --gamma=age=0.2", {"gamma": ["sex=0.1", "age=0.2"]}),
        ("fit --seed=1 --seed=01", {"seed": 1}),
        (
            "fit --flagfile=flags --private=age --tau=0.4",
            {"private": ["sex", "age"], "tau": ["0.4"]},
        ),
        ("fit --flagfile flags --label=z", {"label": "z"}),
        (
            "sweep --flagfile=flags --tau=0.4 --seeds=0 --seeds=1",
            {"tau": ["0.2", "0.4"], "seeds": ["0", "1"]},
        ),
    ],
)
def test_list_flags_accumulate_and_others_override_a_flag_file(monkeypatch, command, expected):
    Path("flags").write_text("--private=sex\n--label=y\n--tau=0.2\n")
    parsed = []
    monkeypatch.setattr(f"privjax.cli.commands.{command.split()[0]}", parsed.append)
    run(f"{command} --data=table.csv --out=model")
    assert {name: parsed[0][name].value for name in expected} == expected


def test_a_tilde_is_the_home_folder(table, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(home := tmp_path / "home"))
    home.mkdir()
    table.to_csv(home / "new.csv", index=False)
    run(f"{FIT} --noaudit --data=~/new.csv --out=~/model --logdir=~/log")
    run("transform --model=~/model --data=~/new.csv --out=~/z.npy")
    privjax.load("~/model").save("~/copy")
    assert {path.name for path in home.iterdir()} == {"new.csv", "model", "log", "z.npy", "copy"}
    assert not (tmp_path / "~").exists()
    privjax.load("~/model").save("./~/model")
    assert (tmp_path / "~/model/model.json").exists()


@pytest.mark.parametrize("address", ["nosuchscheme://bucket/a", Path("nosuchscheme://bucket/a")])
def test_python_refuses_an_address_too(toy, address, tmp_path):
    for call in (
        privjax.load(Path(__file__).parent / "saved/format1/mt").save,
        privjax.Report(None, None, {}, {}).save,
        privjax.load,
        privjax.read_table,
        lambda path: privjax.embed_text(["a"], path),
        lambda path: privjax.fit(toy.x, toy.y, toy.private, checkpoints=path),
        lambda path: privjax.fit(toy.x, toy.y, toy.private, logdir=path),
        lambda path: privjax.split.serve(path).__enter__(),
    ):
        with pytest.raises(ValueError, match="is an address"):
            call(address)
    assert [path.name for path in tmp_path.iterdir()] == ["table.csv"]


def test_transform_does_not_overwrite_its_input(tmp_path):
    before = (tmp_path / "table.csv").read_bytes()
    with pytest.raises(SystemExit, match="exists"):
        run("transform --model=model --data=table.csv --out=table.csv")
    assert (tmp_path / "table.csv").read_bytes() == before


def test_help_does_not_load_jax():
    code = (
        "import sys, privjax.cli.main as m; m.main(['fit', '--help']); print('jax' in sys.modules)"
    )
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "--private" in output
    assert output.endswith("False\n")


def test_demo_shows_that_raw_leaks_and_the_default_does_not(capsys):
    run("demo")
    rows = {line.split()[0]: line for line in capsys.readouterr().out.splitlines()[-3:]}
    assert list(rows) == ["raw", "l2x_mt", "erase"]
    assert rows["raw"].endswith("leaks")
    assert not rows["erase"].endswith("leaks")


def test_adult_as_published(real_data):
    header = "age,work,weight,education,years,marital,job,role,race,sex,gain,loss,hours,land,income"
    data = f"--data={real_data}/adult/adult.data.gz --columns={header}"
    run(f"fit {data} --label=income --private=sex --out=model")
    report = privjax.load("model").report
    assert report.private["sex"].raw > 0.8
    assert report.private["sex"].excess < 0.03
    assert report.task.accuracy > report.raw_task.accuracy - 0.01
