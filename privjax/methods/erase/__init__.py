"""The default method: keep the task, and as much else as can be kept without the attributes."""

import dataclasses
import functools
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from privjax import sharding
from privjax.data.dataset import Dataset
from privjax.data.rows import Lazy, sample
from privjax.game import Players, State, Weights
from privjax.methods.erase.networks import QuadraticMlp, Summary, Transport
from privjax.methods.erase.preprocessing import fit_summary, impute, summarise, with_tails
from privjax.methods.method import Constants, Method, Params
from privjax.methods.recipes import recipe
from privjax.optimizers import Variables, adamw
from privjax.training.trainer import Trainer

if TYPE_CHECKING:
    from privjax.methods.erase.validation import Validation

_ALLOWANCE = 0.005
_NOISE = 0.35  # In the first round, against coordinates of unit mean square.
_MIXING = 3.0  # The first round's weight on neighbours whose attributes are predicted alike.
_MAX_ROUNDS = 20
_MAX_ALLOWANCE_TO_RETRY = 0.02
_HARMLESS_ADVANTAGE, _CAUTIONS = 0.05, (2, 6)  # A leak falls about as the noise rises.
_STEPS_PER_ROUND = 300
_ROWS_WANTED = (4000, 20_000)  # As many labelled rows as there are rows, within these bounds.


@recipe
def erase(*, allowance: float = _ALLOWANCE, width: int = 32) -> Method:
    """Release a predicted label, and the residual of the row made independent of the attributes.

        r = the leading components of x, less what the probes' predictions explain
        z = (predicted label, r + move(r) + noise)
        the encoder minimises |move|^2 + agreement of neighbours in z - sum_a gamma_a L_a

    1. Probes, small classifiers, learn to predict the label and each attribute from x.
    2. In the game, the encoder moves r as little as it can, until adversaries that also see the
       predicted label learn nothing more from it, and neither do neighbours.
    3. Fresh attackers are scored on held-out rows. While one gains more than `allowance` over
       the label floor, the noise and that attribute's weights rise and the game goes on.
    4. The noise gains a margin for each round that failed, and the last steps use all rows.

    The game cannot touch the predicted label, so hiding costs the task nothing. Only when that
    label itself reveals more than is allowed is it sampled, at the lowest temperature that will do.

    Args:
      allowance: the balanced accuracy that attackers may gain. Negative goes below the floor.
      width: how many components r has, at most.
    """
    players = Players(
        Transport(),
        adversary=QuadraticMlp((128, 128)),
        # Momentum widens the circles that the players run in. Strong decay keeps the adversaries
        # from memorising rows, which the encoder would answer by throwing information away.
        optimizer=adamw(3e-3, momentum=0.0),
        adversary_optimizer=adamw(3e-3, momentum=0.0, weight_decay=0.8),
        balanced=True,
        chained=True,
        warmup=300,
        window=200,
    )
    return Erase(players, 4.0, 0.0, steps=1100, batch_size=512, allowance=allowance, width=width)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Erase(Method):
    """Its `caution` is above 1 in a second try, and multiplies the noise."""

    GATED = True

    allowance: float
    width: int
    caution: float = 1.0

    def harder(self, advantage: float) -> "Erase | None":
        """With more noise and less allowed, unless the user has allowed a leak that audits find."""
        if self.allowance > _MAX_ALLOWANCE_TO_RETRY:
            return None
        caution = float(np.clip(advantage / _HARMLESS_ADVANTAGE, *_CAUTIONS))
        return dataclasses.replace(self, allowance=min(self.allowance, 0), caution=caution)

    def configure(self, classes: int) -> Players:
        """Tell the adversary how many of z's columns are the predicted label."""
        adversary = self.players.adversary.clone(classes=classes)
        return dataclasses.replace(self.players, adversary=adversary)

    def preprocess(self, constants: Constants, x: jax.Array, key: jax.Array) -> Summary:
        return summarise(constants, x, key)

    def fit(self, dataset: Dataset, trainer: Trainer) -> Params:
        from privjax.methods.erase.validation import Validation  # `transform` needs no sklearn.

        # Only the game streams. The probes and the checks use as many rows as fit in memory.
        seed = trainer.seed
        assert isinstance(seed, int)
        dataset = with_tails(dataset) if self.caution > 1 else dataset
        streams, rows = isinstance(dataset.x, Lazy), sample(dataset.x, seed)
        known = dataset.take(rows) if streams else dataset
        held = Validation.of(known.with_rows(jax.device_put(known.x[:])), self.allowance, seed)
        cached, groups = trainer.checkpoints.cached, dataset.groups
        summary = cached("front", lambda: sharding.broadcast(fit_summary(held, self.width)))
        others = np.setdiff1d(np.flatnonzero(~np.isin(groups, groups[rows[held.test]])), rows)
        train = np.concatenate([rows[held.train], others])

        schedule, game = _Schedule.of(self, dataset), self.game_for(dataset)
        dataset = impute(dataset, summary, train).with_rows(
            dataset.x if streams else held.dataset.x
        )
        steps, state = range(trainer.steps or self.steps), None
        for failures in range(_MAX_ROUNDS):
            constants = summary | schedule.constants()
            batches = self.batches(dataset, constants, trainer, train)
            state = trainer.train(game, schedule.weights, batches, steps, state, last=False)
            check = functools.partial(self._leaking, held, constants, state, trainer.key, failures)
            leaking = cached(f"round {failures}", check)
            # A user's number of steps is exact, so then only the noise rises.
            steps = range(steps.stop, steps.stop + (0 if trainer.steps else _STEPS_PER_ROUND))
            if not leaking.any() or failures + 1 == _MAX_ROUNDS:
                break
            schedule = dataclasses.replace(schedule, leaks=(*schedule.leaks, leaking))

        constants = summary | schedule.constants(final=True)
        batches = self.batches(dataset, constants, trainer)
        return Params.of(constants, trainer.train(game, schedule.weights, batches, steps, state))

    def _leaking(
        self, held: "Validation", constants: Constants, state: State, key: jax.Array, failures: int
    ) -> np.ndarray:
        """For each attribute, whether fresh attackers find it in what would be released now."""
        given = self.inputs(held.dataset.x, constants, key)
        z = _encode(self.players, given, *jax.device_get((state.encoder.variables, state.key)))
        found = held.leaking(np.asarray(z), np.asarray(given.label), failures)
        return sharding.broadcast(np.array([name in found for name in held.dataset.private], "f4"))


@functools.partial(jax.jit, static_argnums=0)
def _encode(players: Players, given: Summary, variables: Variables, key: jax.Array) -> Any:
    return players.encoder.apply(variables, given, rngs={"noise": key})


@dataclasses.dataclass(frozen=True)
class _Schedule:
    """How hard the game hides, after the rounds that have failed so far.

    A leaking attribute's weights rise first, up to where more would unsettle the game. The noise
    starts slowly, and in the end drowns everything but the label.

    Attributes:
      first: the method's own weights.
      sizes: how many classes each attribute has.
      ease: below 1 for an allowance above the default.
      leaks: for each failed round, which attributes leaked.
    """

    first: Weights
    sizes: list[int]
    ease: float
    noise: float
    leaks: tuple[np.ndarray, ...] = ()

    @classmethod
    def of(cls, method: Erase, dataset: Dataset) -> "_Schedule":
        """The noise starts higher if few rows have an attribute's value.

        Then neither the game nor the held-out check sees what an attacker with more labels would.
        """
        ease = _ALLOWANCE / max(method.allowance, _ALLOWANCE)
        labelled = min((target.codes >= 0).sum() for target in dataset.private.values())
        caution = max(np.clip(len(dataset), *_ROWS_WANTED) / max(labelled, 1), 1) ** (2 / 3)
        weights = method.weights(list(dataset.private))
        return cls(weights, dataset.sizes[1], ease, _NOISE * method.caution * caution * ease**0.5)

    @property
    def failed(self) -> np.ndarray:
        return sum(self.leaks, np.zeros(len(self.sizes), np.float32))

    @property
    def weights(self) -> Weights:
        gamma = self.first.private * self.ease * np.minimum(1.4**self.failed, 3)
        return self.first._replace(private=gamma)

    def constants(self, final: bool = False) -> Constants:
        """A leak that was found is now just too small to see, so the `final` noise has a margin."""
        failures, mixing = len(self.leaks), _MIXING * self.ease * np.minimum(2**self.failed, 16)
        noise = self.noise * 1.04 ** (failures**1.5) * 1.1 ** (final * min(failures, 4))
        return {"noise": np.float32(noise), "mixing": np.repeat(mixing, self.sizes)}
