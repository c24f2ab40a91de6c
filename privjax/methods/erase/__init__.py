"""The default method: keep the task, and as much else as can be kept without the attributes."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from privjax import sharding
from privjax.data.dataset import Dataset
from privjax.data.rows import Lazy
from privjax.data.scaling import Scaler
from privjax.game import Players
from privjax.methods.erase import codebook
from privjax.methods.erase.decoder import fit_decoder
from privjax.methods.erase.probes import fit_probes
from privjax.methods.erase.residual import fit_residual, prepare
from privjax.methods.erase.sample import Sample
from privjax.methods.erase.strength import ALLOWANCE, Strength
from privjax.methods.erase.transport import Row, Transport
from privjax.methods.method import Constants, Method, Params
from privjax.methods.recipes import recipe
from privjax.optimizers import adamw
from privjax.release.keyed import RowNoise
from privjax.training.trainer import Trainer

_MAX_ROUNDS, _STEPS_PER_ROUND, _MAX_MARGINS = 12, 200, 3
_BANDWIDTH = 0.06  # Of the keyed noise, as a share of a row's length.
_DEAD = 0.01  # Of the median feature's spread.
_BLOCK = 1024
_TERMS = 4  # So many uniform draws make one that is nearly Gaussian.
_MAX_ALLOWANCE_TO_RETRY = 0.02
_HARMLESS_ADVANTAGE, _CAUTIONS = 0.2, (1.2, 4)


@recipe
def erase(
    *, allowance: float = ALLOWANCE, width: int | None = None, keep_space: bool = False
) -> Method:
    """Release a predicted label, and the rest of the row moved until it hides the attributes.

        f = p(attributes | x) - what the label may tell              the row's lean
        r = the leading components of x, less what the label and f explain
        z = (label, transport(r + noise, f) + noise)                 so that E[f | z] = 0

    1. Probes, small classifiers, learn to predict the label and each attribute from x.
    2. The label is the likeliest one. Only if that reveals too much is it randomised.
    3. The encoder learns the least moves after which z says nothing of the lean.
    4. Fresh attackers are scored on held-out rows. While one gains more than `allowance`, the
       noise rises and training goes on.
    5. If people share their rows, z is rounded to a codebook. A linear map gives it x's geometry.

    Args:
      allowance: the balanced accuracy that attackers may gain. Negative goes below the floor.
      width: how many components r has, at most. By default that follows from the data.
      keep_space: release an estimate of x itself, in its columns and units, without the label.
    """
    optimizer = adamw(3e-3, weight_decay=0.1)
    players = Players(Transport(), optimizer=optimizer, adversary_steps=0)
    options: dict[str, Any] = {"allowance": allowance, "width": width, "keeps_space": keep_space}
    return Erase(players, task_weight=0.0, steps=750, **options)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Erase(Method):
    """Its `caution` is above 1 in a second try."""

    GATED = True

    allowance: float
    width: int | None
    caution: float = 1.0

    def harder(self, advantage: float) -> "Erase | None":
        """With more noise, unless the user has allowed a leak that audits find."""
        if self.allowance > _MAX_ALLOWANCE_TO_RETRY:
            return None
        caution = float(np.clip(advantage / _HARMLESS_ADVANTAGE, *_CAUTIONS))
        return dataclasses.replace(self, allowance=min(self.allowance, ALLOWANCE), caution=caution)

    def limits(self, constants: Constants) -> tuple[np.ndarray, np.ndarray]:
        return constants["low"], constants["high"]

    def preprocess(self, constants: Constants, x: jax.Array, key: jax.Array) -> Row:
        return prepare(constants, x, jax.random.uniform(key, (len(x), 1)))

    def apply(self, params: Params, x: Any, key: jax.Array, **options: Any) -> Any:
        uniform = jax.random.uniform(key, (len(x), _draws(params)))
        return self._encode(params, x, uniform, **options)

    def release(self, params: Params, x: Any, noise: RowNoise, **options: Any) -> Any:
        uniform = noise.uniform(_draws(params), params.constants["bandwidths"])
        return self._encode(params, x, uniform, **options)

    def postprocess(self, constants: Constants, z: jax.Array) -> jax.Array:
        return jnp.matmul(z, constants["slopes"], precision="highest") + constants["offset"]

    def fit(self, dataset: Dataset, trainer: Trainer) -> Params:
        from privjax.methods.erase.validation import Validation  # `transform` needs no sklearn.

        def cached(name: str, compute: Callable[[], Any]) -> Any:
            return trainer.checkpoints.cached(name, lambda: sharding.broadcast(compute()))

        seed = trainer.seed
        assert isinstance(seed, int)
        sample = Sample.of(dataset, seed)
        known, strength = sample.dataset, Strength.of(self.allowance, self.caution, sample.dataset)
        frozen = cached("probes", lambda: self._freeze(sample, dataset.scaler, strength, seed))
        strength = strength.with_first_noise(frozen)
        sample = sample.without_near_copies() if self.caution == 1 else sample
        validation = Validation.of(known, frozen | strength.constants, sample.fold, seed)

        game, weights = self.game_for(dataset), self.weights(list(dataset.private))
        training = dataset if isinstance(dataset.x, Lazy) else known
        steps, state = range(trainer.steps or self.steps), None

        def excess() -> np.float32:
            z = self._encoded(known, Params.of(constants, state), trainer)[1]  # type: ignore[arg-type]
            return validation.excess(z, strength.allowed, failures)

        for failures in range(_MAX_ROUNDS):
            constants = frozen | strength.constants
            batches = self.batches(training, constants, trainer, sample.training_rows)
            state = trainer.train(game, weights, batches, steps, state, last=False)
            # A user's number of steps is exact, so then only the noise rises.
            steps = range(steps.stop, steps.stop + (0 if trainer.steps else _STEPS_PER_ROUND))
            if (found := cached(f"check {failures}", excess)) <= strength.allowed:
                break
            strength = strength.raised(found)

        # A leak that was found is now just too small to see, so it gets a margin.
        # A person's rows together would still show it, so then there is one for each failure.
        for _ in range(min(failures, _MAX_MARGINS if strength.pooled > 1 else 1)):
            strength = strength.raised(0)
        constants = frozen | strength.constants
        batches = self.batches(training, constants, trainer)
        params = Params.of(constants, trainer.train(game, weights, batches, steps, state))
        constants, z = self._encoded(known, params, trainer)
        decoder = fit_decoder(z, known, constants, dataset.scaler, self.keeps_space)
        return params._replace(constants=constants | decoder)

    def _freeze(
        self, sample: Sample, scaler: Scaler | None, strength: Strength, seed: int
    ) -> Constants:
        """All that is settled before the encoder trains."""
        known = sample.dataset
        probes = fit_probes(known, sample.fold, seed)
        frozen = fit_residual(known, probes, strength, self.width, seed)
        bandwidths, allowed = _bandwidths(known.x, scaler), strength.allowed / self.caution
        size = codebook.size_needed(known, sample.fold, bandwidths, allowed, seed)
        return frozen | {"bandwidths": bandwidths, "codebook size": np.int32(size)}

    def _encoded(
        self, known: Dataset, params: Params, trainer: Trainer
    ) -> tuple[Constants, np.ndarray]:
        """The constants, with a codebook if one is needed, and what they would release."""
        constants = params.constants
        # Blocks of one size share a program, and bound the memory that the noise takes.
        rows = np.resize(np.arange(len(known)), (-(-len(known) // _BLOCK), _BLOCK))
        x, keys = np.asarray(known.x), jax.random.split(trainer.key, len(rows))
        placed = jax.device_put(params)
        parts = [_apply(self.unweighted, placed, x[part], keys[i]) for i, part in enumerate(rows)]
        z = np.concatenate(jax.device_get(parts))[: len(known)]
        if not constants["codebook size"]:
            return constants, z
        book = codebook.fit_codebook(z, constants, trainer.seed)  # type: ignore[arg-type]
        return constants | {"codebook": book}, np.asarray(codebook.rounded(book, z))

    def _encode(self, params: Params, x: jax.Array, uniform: jax.Array, **options: Any) -> Any:
        """With `mutable` among the `options`, it returns a pair as Flax does."""
        constants = params.constants
        terms = uniform[:, 1:].reshape(len(x), _TERMS, 2, -1).mean(axis=1)
        draws = (terms.swapaxes(0, 1) - 0.5) * (12 * _TERMS) ** 0.5
        # Accelerators would otherwise round operands, and rounding error can carry what was erased.
        with jax.default_matmul_precision("highest"):
            row = prepare(constants, x, uniform[:, :1])
            z = jnp.asarray(self.players.encoder.apply(params.encoder, row, draws))
            z = codebook.rounded(constants["codebook"], z) if "codebook" in constants else z
        return (z, {}) if options.get("mutable") else z


def _bandwidths(x: jax.Array, scaler: Scaler | None) -> np.ndarray:
    """Of the keyed noise, by feature. In a vector's dead units rounding outweighs the values."""
    bandwidths = np.full(x.shape[1], _BANDWIDTH * np.linalg.norm(np.asarray(x)) / len(x) ** 0.5)
    if scaler:
        dead = _DEAD * np.median(scaler.spread[scaler.spread > 0])
        bandwidths /= (scaler.spread / dead).clip(1e-3, 1) ** 2
    return bandwidths.astype(np.float32)


def _draws(params: Params) -> int:
    """One for the label, and the terms of two noises for each component."""
    return 1 + 2 * _TERMS * len(params.constants["signal"])


_apply = jax.jit(Erase.apply, static_argnums=0)
