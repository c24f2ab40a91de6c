"""What each command does. Output paths are checked before any long work."""

import contextlib
import signal
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from absl.flags import FlagValues

import privjax
from privjax.audits.leak import Verdict
from privjax.audits.report import Report
from privjax.cli.inputs import read_features, read_inputs, setting_values
from privjax.cli.options import INPUTS, LOCAL
from privjax.data.encodings import encoding_writer
from privjax.data.files import read_table
from privjax.data.output import check_free, staged, to_csv
from privjax.data.paths import any_path, files_at
from privjax.methods.recipes import from_recipe
from privjax.model import formats
from privjax.model.carrying import carried
from privjax.settings import DEFAULT_TEXT_MODEL
from privjax.split import Server
from privjax.training.checkpoints import discard

STATUS = {Verdict.LEAKS: 3, Verdict.UNCLEAR: 4}


def demo(options: FlagValues) -> None:
    from privjax.cli import digits

    print(digits.demo())


def fit(options: FlagValues) -> None:
    if options.fail_on_leak and not options.audit:
        raise ValueError("--fail_on_leak needs the audit; leave out --noaudit")
    values = setting_values(options)
    if several := [name for name in values if len(values[name]) > 1]:
        raise ValueError(f"fit takes one value of --{several[0]}; privjax sweep tries several")
    method = from_recipe(options.method, {name: value for name, (value,) in values.items()})
    out = _out(options, formats.FILES + Report.FILES)
    checkpoints, server = out / "checkpoints", _server(options)
    try:
        model = privjax.fit(
            **_training(options),
            method=method,
            audit=options.audit,
            server=server,
            checkpoints=checkpoints if options.checkpoints else None,
            logdir=options.logdir,
        )
    except FloatingPointError:
        discard(checkpoints)  # Resuming would only diverge again.
        raise
    if jax.process_index() == 0:
        model.save(options.out, overwrite=options.overwrite)
        discard(checkpoints)
        print(model.report or "Not audited.")
        advice = (
            "It leaks, so transform will refuse to use it unless you pass --allow_leak."
            if model.gated
            else "Keep it private, and share only what transform writes."
        )
        print(f"\nSaved in {options.out}. {advice}")
    _exit_by_verdict(options, model.report)


def transform(options: FlagValues) -> None:
    write = encoding_writer(_out(options), bool(options.carry))
    model = privjax.load(options.model, text_model=options.text_model)
    model.check_release(options.allow_leak)
    x = read_features(options, model, options.carry)
    beside = carried(x, options.carry, [*model.private, *model.withheld])
    write(z := model.transform(x, progress=True, allow_leak=options.allow_leak), beside)
    spent = "" if model.epsilon is None else f" This spends epsilon {model.epsilon:.3f} per row."
    print(f"Wrote {len(z):,} rows of {z.shape[1]} values to {options.out}.{spent}")


def predict(options: FlagValues) -> None:
    out = _out(options)
    model = privjax.load(options.model, text_model=options.text_model)
    x, server = read_features(options, model), _server(options)
    if model.outputs:
        names = [output.name for output in model.outputs]
        best = pd.DataFrame(
            model.predict(x, server=server), columns=names if names[1:] else ["prediction"]
        )
    else:
        chances = model.predict_proba(x, server=server, allow_leak=options.allow_leak)
        best = pd.DataFrame({"prediction": np.asarray(model.classes)[chances.argmax(axis=1)]})
        best["probability"] = chances.max(axis=1)
    with staged(out) as place:
        place.write_bytes(to_csv(best))
    print(f"Wrote {len(best):,} predictions to {options.out}.")


def audit(options: FlagValues) -> None:
    if options.out:
        _out(options, Report.FILES)
    data = read_inputs(options)
    z = read_table(options.encoding, decimal=options.decimal)
    model = options.text_model or DEFAULT_TEXT_MODEL
    x = data.x
    x |= {name: privjax.embed_text(x[name], model, progress=True) for name in data.text}
    report = privjax.audit(
        z,
        data.private,
        data.y,
        x=x or None,
        groups=data.groups,
        seen=data.seen,
        seed=options.seed,
        progress=True,
    )
    if options.out:
        report.save(options.out, overwrite=options.overwrite)
    print(report)
    _exit_by_verdict(options, report)


def sweep(options: FlagValues) -> None:
    from privjax.sweeping import Sweep

    _out(options, Sweep.FILES)
    if not all(seed.isdigit() for seed in options.seeds or ()):
        raise ValueError(f"--seeds takes whole numbers; got {','.join(options.seeds)!r}")
    grid, seeds = setting_values(options), options.seeds and list(map(int, options.seeds))
    result = privjax.sweep(**_training(options), method=options.method, grid=grid, seeds=seeds)
    if jax.process_index() == 0:
        result.save(options.out, overwrite=options.overwrite)
        print(result)


def serve(options: FlagValues) -> None:
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    with privjax.split.serve(
        options.out,
        options.port,
        host=options.host,
        token=_token(options),
        certificate=options.certificate,
        key=options.key,
        patience=options.patience,
    ) as address:
        print(f"Serving on {address}", flush=True)
        stop.wait()


def _out(options: FlagValues, names: Sequence[str] = ()) -> Path:
    """`--out`, once it is certain that it, or the files `names` in it, may be written."""
    out, inputs = any_path(options.out), []
    for key in (*INPUTS, *LOCAL):
        if key in options and options[key].value:
            path = any_path(options[key].value)
            inputs += [
                path,
                *(path / name for name in formats.FILES + Report.FILES if key == "model"),
            ]
            with contextlib.suppress(FileNotFoundError):  # Reading it will say so.
                inputs += files_at(path) if key in ("data", "encoding") else []
    check_free([out / name for name in names] or [out], options.overwrite, inputs)
    return out


def _exit_by_verdict(options: FlagValues, report: Report | None) -> None:
    if options.fail_on_leak and report and report.verdict in STATUS:
        sys.exit(STATUS[report.verdict])


def _training(options: FlagValues) -> dict[str, Any]:
    """The arguments that `fit` and `sweep` share."""
    data = read_inputs(options)
    named = {name: getattr(data, name) for name in ("x", "y", "private", "groups", "text", "image")}
    named |= {name: options[name].value for name in ("seed", "steps", "batch_size", "dtype")}
    return named | {"text_model": options.text_model or DEFAULT_TEXT_MODEL, "progress": True}


def _server(options: FlagValues) -> Server | None:
    names = [n for n in ("token_file", "ca", "patience", "local_share") if n in options]
    if not options.server:
        if given := [name for name in names if options[name].present]:
            raise ValueError(f"--{given[0]} applies only with --server")
        return None
    return Server(options.server, _token(options), **{n: getattr(options, n) for n in names[1:]})


def _token(options: FlagValues) -> str | None:
    return options.token_file and Path(options.token_file).read_text("utf-8-sig").strip()
