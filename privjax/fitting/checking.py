"""Auditing a fitted model, and fitting it again to hide harder if it leaks."""

import dataclasses
import itertools

import numpy as np

from privjax import sharding
from privjax.audits.folds import audited_rows
from privjax.audits.full import audit_dataset
from privjax.audits.report import Report
from privjax.data.dataset import Dataset
from privjax.fitting.identity import Identity, noise_key
from privjax.model.model import Model
from privjax.training.checkpoints import Checkpoints
from privjax.training.trainer import Trainer

_SELECTION_SHOWN = 20
_NO_BETTER = 0.75  # A second try that leaks this share of the first's is not worth what it loses.


def audit_model(
    model: Model, features: Dataset, seen: np.ndarray, held: np.ndarray, seed: int, progress: bool
) -> Report:
    """Audit on the `held` rows. Attackers also learn from those `seen` in fitting."""
    rows = audited_rows(features, seen, held, seed)
    part = features.take(rows)
    encoded, x = part.with_rows(model.encode(part.x)), part.x.vectors()
    x = model.pipeline.scale(x) if len(model.columns) > 1 else x  # Each has units of its own.
    report = audit_dataset(encoded, x, np.isin(rows, seen), seed, progress)
    selection = itertools.islice(model.selection(features.x[held]).items(), _SELECTION_SHOWN)
    return dataclasses.replace(report, selection=dict(selection), epsilon=model.epsilon)


def hide_harder(
    model: Model,
    dataset: Dataset,
    features: Dataset,
    held: np.ndarray,
    trainer: Trainer,
    identity: Identity,
) -> Model:
    """`model`, or if it leaks and its method can hide harder, a second try.

    The `held` rows have now steered the fit, so they join the training rows, and as many others
    are held out. There is no third try: one of many would pass by luck.
    """
    if not model.method.GATED:
        return model
    seed = trainer.seed
    assert model.report and isinstance(seed, int)
    first, rows = model.report, np.arange(len(dataset))
    # In twentieths, so that rounding on another device seldom changes the second try.
    advantage = float(sharding.broadcast(np.ceil(np.float32(20 * first.advantage)))) / 20
    if not (method := advantage and model.method.harder(advantage)):
        return model
    others = np.setdiff1d(rows, held)
    fresh = dataset.hold_out(others, seed, len(held) / len(others))[1]
    train, identity = np.setdiff1d(rows, fresh), identity | {"second try": repr(advantage)}
    folder = trainer.checkpoints.folder and trainer.checkpoints.path(f"second try {advantage:g}")
    with Checkpoints(folder, identity) as kept:
        trainer = dataclasses.replace(trainer, checkpoints=kept, name="second fit")
        pipeline = model.pipeline
        if dataset.image:  # Their network has learned from the rows that are now held out.
            pipeline, features, training = pipeline.fit(dataset, train, trainer)
        else:
            pipeline, training = pipeline.fit_scaler(features.x, dataset, train)
        params = method.fit(training, trainer)
    harder = Model.of(model.method, params, pipeline, dataset, noise_key(identity))
    second = audit_model(harder, features, train, fresh, seed, trainer.progress)
    if sharding.broadcast(np.bool_(second.advantage > _NO_BETTER * first.advantage)):
        note = "A second fit hid harder, and leaked about as much on other rows. This is the first."
        return model.with_report(dataclasses.replace(first, second_try=note))
    note = (
        f"A first fit leaked ({'; '.join(first.leaks)}). This is the second, which hides harder "
        "and keeps less, and it was audited on other held-out rows."
    )
    return harder.with_report(dataclasses.replace(second, second_try=note))
