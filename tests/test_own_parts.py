"""Researchers' own optimizers and modules go through the same step."""

import pickle

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest

import privjax
from privjax import methods
from privjax.data.dataset import Dataset
from privjax.data.targets import Target
from privjax.game import Batch, Game, Players, Weights
from privjax.layers import Mlp
from privjax.training.trainer import Trainer

TOY_ROWS = 600


class Normalised(nn.Module):
    @nn.compact
    def __call__(self, x, train=False):
        x = nn.BatchNorm(not train, momentum=0.9)(nn.Dense(8)(x) + 5)
        return nn.Dropout(0.1, deterministic=not train)(x)


class Inner(Normalised):
    def __call__(self, x, train):
        return super().__call__(x, train)


def from_nnx():
    nnx = pytest.importorskip("flax.nnx", exc_type=Exception)

    class Encoder(nnx.Module):
        def __init__(self, rngs):
            self.dense, self.norm = (
                nnx.Linear(12, 8, rngs=rngs),
                nnx.BatchNorm(8, momentum=0.9, rngs=rngs),
            )

        def __call__(self, x, train):
            return self.norm(self.dense(x) + 5, use_running_average=not train)

    return nnx.bridge.to_linen(Encoder)


ENCODERS = {
    "train argument": Normalised,
    "nested": lambda: nn.Sequential([nn.tanh, Inner()]),
    "mode left open": lambda: nn.Sequential(
        [nn.Dense(8), lambda x: x + 5, nn.BatchNorm(momentum=0.9), nn.Dropout(0.1)]
    ),
    "fixed to training": lambda: nn.Sequential(
        [nn.Dense(8), lambda x: x + 5, nn.BatchNorm(False, momentum=0.9)]
    ),
    "nnx": from_nnx,
}


@pytest.mark.parametrize("name", ENCODERS)
def test_batch_statistics_are_learned_kept_and_used_at_release(toy, tmp_path, name):
    method = methods.Method(Players(ENCODERS[name](), optimizer=optax.adamw(1e-2)), gamma=0.1)
    model = privjax.fit(toy.x, toy.y, toy.private, method=method, steps=200, audit=False)
    model.save(tmp_path)
    z = privjax.load(tmp_path, method=method).transform(toy.x)
    assert np.abs(z.mean(axis=0)).max() < 1  # With the initial statistics it would be about 5.
    assert (z != 0).all()  # No dropout.
    assert (model.predict(toy.x) == toy.y).mean() > 0.9


@pytest.mark.parametrize(
    "optimizer",
    [optax.sgd(0.1), optax.chain(optax.clip(1), optax.adam(optax.linear_schedule(0.1, 0, 9)))],
    ids=["no step count", "two step counts"],
)
def test_any_optax_transformation_updates_the_players(toy, optimizer):
    game = Game(Players(nn.Dense(4), optimizer=optimizer, adversary_optimizer=optimizer), 3, (2,))
    batch = Batch(toy.x, toy.y, (toy.sex,))
    step, weights = jax.jit(game.step), Weights(np.float32(1), np.zeros(1, "f4"))
    state, first = step(game.init(jax.random.key(0), batch), batch, weights)
    for _ in range(5):
        state, last = step(state, batch, weights)
    assert last.task < first.task - 0.1
    assert last.private < first.private


class Amounts(Target):
    @staticmethod
    def loss(outputs, values, balanced, mean):
        return ((outputs[:, 0] - values) ** 2).mean()


def test_a_target_brings_its_own_loss(toy):
    method, side = methods.mt(width=4, learning_rate=0.01), Amounts(np.float32(toy.side), [""])
    dataset = Dataset(toy.x, side, {"sex": Target(toy.sex, np.arange(2))}, np.arange(TOY_ROWS))
    params = method.fit(dataset, Trainer(steps=300))
    predicted = method.game(1).head.apply(
        params.head, method.apply(params, toy.x, jax.random.key(0))
    )
    assert np.mean((predicted[:, 0] - toy.side) ** 2) < 0.2 * toy.side.var()


def test_methods_pickle():
    by_hand = methods.Method(Players(Mlp((4,))))
    assert pickle.loads(pickle.dumps(by_hand)) == by_hand
    assert pickle.loads(pickle.dumps(methods.bottleneck(gamma={"a": 0.2}))) == methods.bottleneck(
        gamma={"a": 0.2}
    )
