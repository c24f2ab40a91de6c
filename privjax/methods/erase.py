"""The default method: keep the task, and as much else as can be kept without the attributes."""

import dataclasses
import functools
import itertools
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from privjax import sharding
from privjax.attacks.probe import Probe
from privjax.data.rows import Lazy, blocks, sample
from privjax.game import Players, State, Weights
from privjax.kernels.gram import gram
from privjax.layers.encoders import Summary, Transport
from privjax.layers.networks import QuadraticMlp
from privjax.methods.job import Constants, Fitted, Job
from privjax.methods.method import Method, recipe
from privjax.optimizers import Variables, adamw

if TYPE_CHECKING:
    from privjax.methods.validation import Validation

_SCOUT = Probe((256,), jitter=0.4, weight_decay=0.1)
_ADVERSARY = QuadraticMlp((128, 128))
_ALLOWANCE = 0.005
_NOISE = 0.35  # In the first round, against coordinates of unit mean square.
_MIXING = 3.0  # The first round's weight on neighbours that are suspected alike.
_MAX_ROUNDS = 20
_STEPS_PER_ROUND = 300
_ROWS_WANTED = (4000, 20_000)  # As many labelled rows as there are rows, within these bounds.
_WHITENING = 0.7  # 0 leaves the components' variances as they are, and 1 makes them equal.
_WHITENING_WITHOUT_LABEL = 0.2  # The strong components then carry what a label would.
_MARGIN_WEIGHT = 0.3
_ROWS_PER_PRODUCT = 2**16


@recipe
def erase(*, allowance: float = _ALLOWANCE, width: int = 32) -> Method:
    """Release a predicted label, and the rest of the row made independent of the attributes.

    1. Scouts, small classifiers, learn to predict the label and each attribute from x.
    2. What their predictions explain is subtracted from x. The `width` leading principal
       components of the remainder are the rest.
    3. In the game, the encoder moves the rest as little as it can, under noise, until adversaries
       that also see the predicted label learn nothing more from it, and neither do neighbours.
    4. Fresh attackers are scored on held-out rows. While one gains more than `allowance` over
       the label floor, the noise and that attribute's weights rise and the game goes on.
    5. The noise gains a margin for each round that failed, and the last steps use all rows.

    The game cannot touch the predicted label, so hiding costs the task nothing. Only when that
    label itself reveals more than is allowed is it sampled, at the lowest temperature that will do.
    """
    players = Players(
        Transport(),
        adversary=_ADVERSARY,
        # Momentum widens the circles that the players run in. Strong decay keeps the adversaries
        # from memorising rows, which the encoder would answer by throwing information away.
        optimizer=adamw(3e-3, momentum=0.0),
        window=200,
        adversary_optimizer=adamw(3e-3, momentum=0.0, weight_decay=0.8),
        balanced=True,
        chained=True,
        warmup=300,
    )
    plan = functools.partial(_plan, allowance=allowance, width=width)
    return Method(
        players,
        gamma=4.0,
        task_weight=0.0,
        steps=1100,
        batch_size=512,
        front=_front,
        plan=plan,
        tailor=_tailor,
    )


def _tailor(players: Players, classes: int) -> Players:
    """Tell the adversary how many of z's columns are the predicted label."""
    return dataclasses.replace(players, adversary=_ADVERSARY.clone(classes=classes))


def _front(constants: Constants, x: jax.Array, key: jax.Array) -> Summary:
    label, suspicion, values = _scout(constants, x, key)
    rest = values @ constants["basis"] - jnp.hstack([label, suspicion]) @ constants["explained"]
    noise, mixing = (jnp.tile(constants[name], (len(x), 1)) for name in ("noise", "mixing"))
    return Summary(label, suspicion, rest, noise, mixing)


def _scout(constants: Constants, x: jax.Array, key: jax.Array) -> tuple[jax.Array, ...]:
    """The predicted label, the attributes' probabilities, and x beside the label's log odds."""
    scouts = constants["private"].values()
    suspicion = jnp.hstack([jax.nn.softmax(_SCOUT.logits(params, x)) for params in scouts])
    if "label" not in constants:
        return x[:, :0], suspicion, x
    logits = _SCOUT.logits(constants["label"], x)
    choice = jnp.argmax(logits + constants["temperature"] * jax.random.gumbel(key, logits.shape), 1)
    label = jax.nn.one_hot(choice, logits.shape[1])
    others = jax.nn.logsumexp(logits, axis=1, where=label == 0, keepdims=True)
    margin = (logits * label).sum(axis=1, keepdims=True) - others
    return label, suspicion, jnp.hstack([x, _MARGIN_WEIGHT * margin])


@dataclasses.dataclass(frozen=True)
class _Pressure:
    """How hard the game hides, after the rounds that have failed so far.

    A leaking attribute's weights rise first, up to where more would unsettle the game. The noise
    starts slowly, and in the end drowns everything but the label.

    Attributes:
      ease: below 1 for an allowance above the default.
      leaks: for each failed round, which attributes leaked.
    """

    job: Job
    ease: float
    noise: float
    leaks: tuple[np.ndarray, ...] = ()

    @property
    def failed(self) -> np.ndarray:
        return sum(self.leaks, np.zeros(len(self.job.targets.private), np.float32))

    @property
    def weights(self) -> Weights:
        gamma = self.job.weights.private * self.ease * np.minimum(1.4**self.failed, 3)
        return self.job.weights._replace(private=gamma)

    def constants(self, final: bool = False) -> Constants:
        """A leak that was found is now just too small to see, so the `final` noise has a margin."""
        failures, mixing = len(self.leaks), _MIXING * self.ease * np.minimum(2**self.failed, 16)
        noise = self.noise * 1.04 ** (failures**1.5) * 1.1 ** (final * min(failures, 4))
        return {"noise": np.float32(noise), "mixing": np.repeat(mixing, self.job.game.attributes)}


def _plan(job: Job, allowance: float, width: int) -> Fitted:
    from privjax.methods.validation import Validation  # `transform` need not wait for sklearn.

    # Only the game streams. The scouts and the checks use as many rows as fit in memory.
    rows, stage, groups = sample(job.x, job.seed), job.stage, job.targets.groups
    known = job.on_device(rows)
    held = Validation.of(known.targets, allowance, job.seed)
    front = stage.checkpoints.cached("front", lambda: _fit_front(known, held, width))
    others = np.setdiff1d(np.flatnonzero(~np.isin(groups, groups[rows[held.test]])), rows)
    train = np.concatenate([rows[held.train], others])

    ease = _ALLOWANCE / max(allowance, _ALLOWANCE)
    pressure = _Pressure(job, ease, _NOISE * _caution(job) * ease**0.5)
    job, state = _fill_gaps(job, front, train), None
    job = job if isinstance(job.x, Lazy) else dataclasses.replace(job, x=known.x)
    extra = 0 if job.exact else _STEPS_PER_ROUND
    for until in itertools.count(job.steps, extra):
        constants, failures = front | pressure.constants(), len(pressure.leaks)
        trainer = job.trainer(constants, train)
        state = stage.train(
            trainer, state or stage.start(trainer, job.key), pressure.weights, until
        )
        check = functools.partial(_leaking, known, held, constants, state, failures)
        leaking = stage.checkpoints.cached(f"round {failures}", check)
        if not leaking.any() or failures + 1 == _MAX_ROUNDS:
            break
        pressure = dataclasses.replace(pressure, leaks=(*pressure.leaks, leaking))

    assert state is not None
    constants = front | pressure.constants(final=True)
    trainer = job.trainer(constants, np.arange(len(job.x)))
    return Fitted.of(
        constants, stage.conclude(trainer, state, pressure.weights, until, until + extra)
    )


def _leaking(
    job: Job, held: "Validation", constants: Constants, state: State, failures: int
) -> np.ndarray:
    """For each attribute, whether fresh attackers find it in what would be released now."""
    given, (params, key) = (
        job.inputs(constants),
        jax.device_get((state.encoder.variables, state.key)),
    )
    z = _encode(job.game.players, params, given, key)
    found = held.leaking(np.asarray(z), np.asarray(given.label), failures)
    return sharding.broadcast(np.array([name in found for name in job.targets.private], np.float32))


@functools.partial(jax.jit, static_argnums=0)
def _encode(players: Players, params: Variables, given: Summary, key: jax.Array) -> Any:
    return players.encoder.apply(params, given, rngs={"noise": key})


def _fit_front(job: Job, held: "Validation", width: int) -> Constants:
    scouts = _fit_scouts(job, held)
    return sharding.broadcast(scouts | _fit_basis(job, scouts, held.train, width))


def _fit_scouts(job: Job, held: "Validation") -> Constants:
    x, label = job.x, job.targets.label
    scouts = {
        f"{index:04}": _SCOUT.fit(job.key, x, target, held.train, held.test)
        for index, target in enumerate(job.targets.private.values())
    }
    if label is None:
        return {"private": scouts}
    scout = _SCOUT.fit(job.key, x, label, held.train, held.test)
    temperature = held.temperature(_SCOUT.predict(scout, x, np.arange(len(x))))
    return {"private": scouts, "label": scout, "temperature": np.float32(temperature)}


def _fit_basis(job: Job, constants: Constants, rows: np.ndarray, width: int) -> Constants:
    """The leading components of what the scouts' predictions leave unexplained.

    They are partly whitened: the noise then spares the strong ones without drowning the weak.
    """
    parts = -(-len(rows) // _ROWS_PER_PRODUCT)
    rows = rows[: len(rows) - len(rows) % parts]  # Parts of one size share a compilation.
    designs = (_design(constants, job.x, job.key, part) for part in np.split(rows, parts))
    moments, classes = functools.reduce(np.add, map(gram, designs)) / len(rows), job.game.classes
    known = classes + sum(job.game.attributes)
    cross = moments[:known, known:]
    slopes = np.linalg.pinv(moments[:known, :known], rcond=1e-6, hermitian=True) @ cross
    variance, axes = np.linalg.eigh(moments[known:, known:] - cross.T @ slopes)
    width = int(np.clip((variance > 1e-6 * variance[-1]).sum(), 1, width))
    variance, axes = np.maximum(variance[::-1][:width], 1e-6), axes[:, ::-1][:, :width]
    gain = variance ** (-(_WHITENING if classes else _WHITENING_WITHOUT_LABEL) / 2)
    basis = axes * gain / np.sqrt(np.mean(variance * gain**2))
    return {"basis": basis.astype(np.float32), "explained": (slopes @ basis).astype(np.float32)}


@jax.jit
def _design(constants: Constants, x: jax.Array, key: jax.Array, rows: jax.Array) -> jax.Array:
    return jnp.hstack(_scout(constants, x[rows], key))


def _caution(job: Job) -> float:
    """How much more noise to start with when few rows have an attribute's value.

    Then neither the game nor the held-out check sees what an attacker with more labels would.
    """
    labelled = min((target.codes >= 0).sum() for target in job.targets.private.values())
    return max(np.clip(len(job.x), *_ROWS_WANTED) / max(labelled, 1), 1) ** (2 / 3)


def _fill_gaps(job: Job, constants: Constants, rows: np.ndarray) -> Job:
    """Let the scouts guess the missing attribute values, for the game only.

    Otherwise the encoder learns to fool the adversaries on the labelled rows and on no others.
    """
    private = dict(job.targets.private)
    for (name, target), scout in zip(private.items(), constants["private"].values(), strict=True):
        if (missing := target.codes < 0).any():
            prior = np.log(target.prior(rows))
            logits = (_SCOUT.predict(scout, x, np.arange(len(x))) for x in blocks(job.x))
            guesses = [(part - prior).argmax(1) for part in logits]
            codes = np.where(missing, np.concatenate(guesses), target.codes).astype(np.int32)
            private[name] = dataclasses.replace(target, codes=codes)
    return dataclasses.replace(job, targets=dataclasses.replace(job.targets, private=private))
