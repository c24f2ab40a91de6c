import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from privjax import sharding
from privjax.data.rows import Lazy
from privjax.game import Batch, Game, Players, Weights
from privjax.losses import cross_entropy
from privjax.training import trainer as loop
from privjax.training.batches import Batches
from privjax.training.checkpoints import Checkpoints
from privjax.training.trainer import Trainer

GAME = Game(Players(nn.Dense(4)), classes=3, attributes=(2, 3))
WEIGHTS = Weights(jnp.array(0.5), jnp.array([0.2, 0.3]))


@pytest.fixture
def batch(toy):
    return jax.tree.map(lambda a: jnp.asarray(a[:64]), Batch(toy.x, toy.y, (toy.sex, toy.region)))


def test_missing_values_are_left_out_of_the_loss():
    logits, target = jax.random.normal(jax.random.key(0), (4, 3)), jnp.array([2, -1, 0, -1])
    expected = optax.softmax_cross_entropy_with_integer_labels(logits[::2], target[::2]).mean()
    np.testing.assert_allclose(cross_entropy(logits, target), expected, rtol=1e-6)
    assert cross_entropy(logits, jnp.full(4, -1), balanced=True) == 0


def test_balanced_loss_ignores_how_common_a_class_is():
    logits, target, repeated = jnp.array([[1.0, 0], [3, 1]]), jnp.arange(2), jnp.array([0, 0, 0, 1])
    balanced = cross_entropy(logits[repeated], target[repeated], balanced=True)
    np.testing.assert_allclose(balanced, cross_entropy(logits, target), rtol=1e-6)


def test_encoder_descends_the_signed_objective_and_adversaries_their_own_loss(batch):
    before = GAME.init(jax.random.key(0), batch)
    after, _ = GAME.step(before, batch, WEIGHTS)

    def attack(adversaries, z):
        parts = zip(GAME.adversaries, adversaries, batch.private, strict=True)
        return jnp.stack([cross_entropy(net.apply(p, z), values) for net, p, values in parts])

    def objective(encoder):
        z = GAME.players.encoder.apply(encoder, batch.x)
        task = cross_entropy(GAME.head.apply(before.head.params, z), batch.label)
        return WEIGHTS.task * task - WEIGHTS.private @ attack(after.adversaries.params, z)

    # After one step, Adam's first moment is a tenth of the gradient.
    taken = optax.tree.scale(10, optax.tree.get(after.encoder.opt_state, "mu"))
    chex.assert_trees_all_close(taken, jax.grad(objective)(before.encoder.params), atol=1e-5)
    z = GAME.players.encoder.apply(before.encoder.params, batch.x)
    assert (attack(after.adversaries.params, z) < attack(before.adversaries.params, z)).all()


def test_weights_can_be_vmapped(batch):
    state = GAME.init(jax.random.key(0), batch)
    both = jax.tree.map(lambda w: jnp.stack([0 * w, w]), WEIGHTS)
    swept, _ = jax.jit(jax.vmap(GAME.step, (None, None, 0)))(state, batch, both)
    alone, _ = GAME.step(state, batch, WEIGHTS)
    second = jax.tree.map(lambda leaf: leaf[1], swept.encoder)
    chex.assert_trees_all_close(second, alone.encoder, atol=1e-6)


def train(data, steps, state=None, rows=range(64), weights=WEIGHTS, **options):
    trainer = Trainer(mesh=sharding.single_device_mesh(), **options)
    batches = Batches(data, np.array(rows), 16, trainer.mesh)
    return trainer.train(GAME, weights, batches, range(steps), state)


def test_a_run_takes_exactly_its_steps_however_it_is_cut(batch):
    whole, parts = train(batch, 57), train(batch, 57, train(batch, 7))
    assert whole.step == 57
    chex.assert_trees_all_close(whole.encoder, parts.encoder, atol=1e-6)


def test_other_rows_and_weights_compile_nothing_and_unlisted_rows_are_never_read(batch):
    train(batch, 100)
    compiled, poisoned = loop._scan._cache_size(), batch._replace(x=batch.x.at[:40].set(jnp.nan))
    train(poisoned, 100, rows=range(40, 64), weights=optax.tree.scale(2, WEIGHTS), seed=1)
    assert loop._scan._cache_size() == compiled


@pytest.mark.parametrize("seconds,waits", [(0, [50, 100, 150, 170]), (1e9, [50, 170])])
def test_calls_are_queued_for_a_time_and_all_are_logged(
    batch, monkeypatch, tmp_path, seconds, waits
):
    monkeypatch.setattr(loop, "_SECONDS_BETWEEN_WAITS", seconds)
    seen = []
    monkeypatch.setattr(Checkpoints, "maybe_save", lambda *a: seen.append(int(a[-1].step)))
    train(batch, 170, logdir=tmp_path)
    assert seen == waits
    assert next(tmp_path.iterdir()).read_bytes().count(b"fit/task") == 4


def test_batches_drawn_on_the_device_are_those_that_a_stream_reads(batch):
    lazy = batch._replace(x=Lazy(np.asarray(batch.x).__getitem__, batch.x.shape))
    states = [train(data, 57, rows=range(3, 64, 2)) for data in (batch, lazy)]
    chex.assert_trees_all_close(*states, atol=1e-5)


def test_divergence_is_an_error(batch):
    with pytest.raises(FloatingPointError, match="diverged"):
        train(batch._replace(x=batch.x * 1e38), 50)
