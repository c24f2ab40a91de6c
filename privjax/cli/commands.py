"""What each command does. Output paths are checked before any long work."""

import signal
import sys
import threading
from pathlib import Path
from typing import Any

import jax
import pandas as pd
from absl.flags import FlagValues

import privjax
from privjax.audits.leak import Verdict
from privjax.audits.report import Report
from privjax.cli.inputs import decimal, read_features, read_inputs, setting_values
from privjax.data.files import array_writer, read_table
from privjax.data.output import check_free, staged, to_csv
from privjax.methods.recipes import from_recipe
from privjax.model import formats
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
    check_free((Path(options.out, n) for n in formats.FILES + Report.FILES), options.overwrite)
    checkpoints, server = Path(options.out, "checkpoints"), _server(options)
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
    write = array_writer(Path(options.out))
    check_free([Path(options.out)], options.overwrite)
    model = privjax.load(options.model, text_model=options.text_model)
    model.check_release(options.allow_leak)
    z = model.transform(read_features(options, model), progress=True, allow_leak=options.allow_leak)
    write(z)
    spent = "" if model.epsilon is None else f" This spends epsilon {model.epsilon:.3f} per row."
    print(f"Wrote {len(z):,} rows of {z.shape[1]} values to {options.out}.{spent}")


def predict(options: FlagValues) -> None:
    check_free([Path(options.out)], options.overwrite)
    model = privjax.load(options.model, text_model=options.text_model)
    x, server = read_features(options, model), _server(options)
    chances = model.predict_proba(x, server=server, allow_leak=options.allow_leak)
    assert model.classes is not None
    best = {"prediction": model.classes[chances.argmax(axis=1)], "probability": chances.max(axis=1)}
    with staged(Path(options.out)) as place:
        place.write_bytes(to_csv(pd.DataFrame(best)))
    print(f"Wrote {len(chances):,} predictions to {options.out}.")


def audit(options: FlagValues) -> None:
    if options.out:
        check_free((Path(options.out, name) for name in Report.FILES), options.overwrite)
    data = read_inputs(options)
    z = read_table(options.encoding, decimal=decimal(options))
    model = options.text_model or DEFAULT_TEXT_MODEL
    x = data.x | {
        name: privjax.embed_text(data.x[name], model, progress=True) for name in data.text
    }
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

    check_free((Path(options.out, name) for name in Sweep.FILES), options.overwrite)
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
