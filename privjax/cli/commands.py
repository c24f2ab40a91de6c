"""What each command does. Output paths are checked before any long work."""

from pathlib import Path

from absl.flags import FlagValues

import privjax
from privjax.audits.report import Report
from privjax.cli import digits
from privjax.cli.inputs import decimal, read_inputs, setting_values
from privjax.data.output import check_free
from privjax.data.tables import array_writer, read_table
from privjax.methods.method import from_recipe
from privjax.model import storage


def demo(options: FlagValues) -> None:
    print(digits.demo())


def fit(options: FlagValues) -> None:
    values = setting_values(options)
    if several := [name for name in values if len(values[name]) > 1]:
        raise ValueError(f"fit takes one value of --{several[0]}; privjax sweep tries several")
    method = from_recipe(options.method, {name: value for name, (value,) in values.items()})
    check_free((Path(options.out, n) for n in storage.FILES + Report.FILES), options.overwrite)
    data = read_inputs(options)
    model = privjax.fit(
        data.x,
        data.y,
        data.private,
        method=method,
        groups=data.groups,
        seed=options.seed,
        steps=options.steps,
        batch_size=options.batch_size,
        audit=options.audit,
        progress=True,
    )
    model.save(options.out, overwrite=options.overwrite)
    print(model.report or "Not audited.")
    print(f"\nSaved in {options.out}. Keep it private, and share only what transform writes.")


def transform(options: FlagValues) -> None:
    write = array_writer(Path(options.out))
    check_free([Path(options.out)], options.overwrite)
    model = privjax.load(options.model)
    names = {column.name for column in model.columns}
    text = [column.name for column in model.columns if column.categories is not None]
    z = model.transform(read_table(Path(options.data), names.__contains__, text, decimal(options)))
    write(z)
    print(f"Wrote {len(z):,} rows of {z.shape[1]} values to {options.out}.")


def audit(options: FlagValues) -> None:
    if options.out:
        check_free((Path(options.out, name) for name in Report.FILES), options.overwrite)
    data = read_inputs(options)
    report = privjax.audit(
        read_table(Path(options.encoding), decimal=decimal(options)),
        data.private,
        data.y,
        x=data.x or None,
        groups=data.groups,
        seen=data.seen,
        seed=options.seed,
        progress=True,
    )
    if options.out:
        report.save(options.out, overwrite=options.overwrite)
    print(report)


def sweep(options: FlagValues) -> None:
    from privjax.sweeping import Sweep

    check_free((Path(options.out, name) for name in Sweep.FILES), options.overwrite)
    grid, data = setting_values(options), read_inputs(options)
    result = privjax.sweep(
        data.x,
        data.y,
        data.private,
        method=options.method,
        grid=grid,
        groups=data.groups,
        seed=options.seed,
        steps=options.steps,
        batch_size=options.batch_size,
        progress=True,
    )
    result.save(options.out, overwrite=options.overwrite)
    print(result)
