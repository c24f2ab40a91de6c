import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from privjax.layers import GumbelTopK, gumbel_top_k, hard_top_k, mask

FEATURES, K, DRAWS = 24, 8, 20_000


@functools.partial(jax.jit, static_argnums=(0, 3))
def masks_and_gradients(sample, key, logits, temperature):
    """Independent draws of the kept mask, and of the gradient of a fixed function of it."""
    probe = jax.random.normal(jax.random.key(7), logits.shape)

    def draw(key):
        def score(logits):
            relaxed = sample(key, logits[None], K, temperature)[0]
            kept = jnp.where(relaxed >= jnp.sort(relaxed)[-K], relaxed, 0)
            return kept @ probe, kept

        gradient, kept = jax.grad(score, has_aux=True)(logits)
        return jnp.concatenate([kept, kept**2, kept > 0.5, gradient])

    return jax.vmap(draw)(jax.random.split(key, DRAWS))


def largest_gap_in_standard_errors(a, b):
    error = np.sqrt((a.var(axis=0) + b.var(axis=0)) / DRAWS) + 2e-4
    return np.abs((a.mean(axis=0) - b.mean(axis=0)) / error).max()


@pytest.mark.parametrize("temperature", [0.05, 0.1, 0.3])
@pytest.mark.parametrize("peak", [0.0, 1.0, 4.0])
def test_race_has_the_direct_forms_distribution(temperature, peak):
    logits = peak * jax.random.normal(jax.random.key(0), (FEATURES,))
    direct = masks_and_gradients(mask.sample_direct, jax.random.key(1), logits, temperature)
    race = masks_and_gradients(mask.sample_race, jax.random.key(2), logits, temperature)
    assert largest_gap_in_standard_errors(direct, race) < 4.5


def test_that_comparison_notices_a_wrong_temperature():
    logits = jnp.zeros(FEATURES)
    direct = masks_and_gradients(mask.sample_direct, jax.random.key(1), logits, 0.1)
    race = masks_and_gradients(mask.sample_race, jax.random.key(2), logits, 0.3)
    assert largest_gap_in_standard_errors(direct, race) > 10


def test_rows_that_share_noise_follow_their_own_logits():
    logits = 2 * jax.random.normal(jax.random.key(0), (3, FEATURES))
    keys = jax.random.split(jax.random.key(1), DRAWS)
    direct, race = (
        jax.jit(jax.vmap(lambda key, f=f: f(key, logits, K, 0.1).ravel()))(keys)
        for f in (mask.sample_direct, mask.sample_race)
    )
    assert largest_gap_in_standard_errors(direct, race) < 4.5


@pytest.mark.parametrize("features,k", [(1, 1), (5, 5), (7, 3), (100, 1), (257, 100)])
@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_mask_is_finite_and_has_at_most_k_entries(features, k, dtype):
    spread = jnp.array([0, 1, 30, 1e4])[:, None]
    logits = (spread * jax.random.normal(jax.random.key(features), (4, features))).astype(dtype)

    @jax.jit
    def run(logits):
        sample, vjp = jax.vjp(lambda v: gumbel_top_k(jax.random.key(k), v, k), logits)
        return sample, vjp(sample)[0]

    sample, gradient = run(logits)
    assert np.isfinite(gradient.astype(jnp.float32)).all()
    assert ((sample >= 0) & (sample <= 1)).all()
    assert set(np.count_nonzero(sample, axis=1)) <= set(range(1, k + 1))


@pytest.mark.parametrize("draw", [0.0, 1.0])
def test_extreme_uniform_draws_stay_finite(monkeypatch, draw):
    monkeypatch.setattr(jax.random, "uniform", lambda key, shape: jnp.full(shape, draw))
    race = jax.jit(lambda v: mask.sample_race(jax.random.key(0), v, K, 0.1).sum())
    assert np.isfinite(jax.tree.leaves(jax.value_and_grad(race)(jnp.zeros((1, FEATURES))))[1]).all()


@pytest.mark.parametrize("seed", range(5))
def test_hard_mask_is_a_stable_top_k(seed):
    rng = np.random.default_rng(seed)
    logits, k = rng.integers(-3, 4, (16, 20)).astype(np.float32), int(rng.integers(1, 21))
    expected = np.zeros_like(logits)
    np.put_along_axis(expected, np.argsort(-logits, kind="stable")[:, :k], 1, axis=1)
    np.testing.assert_array_equal(hard_top_k(jnp.asarray(logits), k), expected)


def test_module_keeps_floor_of_tau_d_and_is_hard_only_at_release():
    module, logits, key = GumbelTopK(0.29, hard=True), jnp.zeros((1, 100)), jax.random.key(0)
    assert module.apply({}, logits).sum() == 29
    assert 0 < module.apply({}, logits, rngs={"noise": key, "dropout": key}).sum() < 29


def test_memory_grows_with_the_features_and_not_with_their_square():
    def scratch_bytes(features):
        sample = jax.grad(lambda v: gumbel_top_k(jax.random.key(0), v, features // 2).sum())
        compiled = jax.jit(sample).lower(jnp.zeros((64, features))).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    assert scratch_bytes(2048) < 10 * scratch_bytes(256)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="k must be between 1 and the 4"):
        gumbel_top_k(jax.random.key(0), jnp.zeros((1, 4)), 5)
    with pytest.raises(ValueError, match="temperature"):
        gumbel_top_k(jax.random.key(0), jnp.zeros((1, 4)), 2, 0.0)
