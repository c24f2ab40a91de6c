"""The release of `erase` in version 0.1.0, so that its saved models keep their encodings."""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from privjax.game import Players
from privjax.layers.networks import Classifier, Mlp
from privjax.methods.method import Constants, Method

_BOUND, _MARGIN_WEIGHT, _WIDTH, _PROBE_WIDTH = 8.0, 0.3, 128, 256


def first_erase(manifest: Mapping[str, Any], constants: Constants) -> Method | None:
    """The method of a saved model, if it is that `erase`."""
    if manifest["method"] != "erase" or "probes" in constants:
        return None
    return _FirstErase(Players(_Encoder())).named("erase", manifest["settings"])


class _FirstErase(Method):
    def fit(self, *_: Any) -> Any:
        raise ValueError("this is the erase of version 0.1.0; fit methods.erase() instead")

    def preprocess(self, constants: Constants, x: jax.Array, key: jax.Array) -> Any:
        def logits(params: Any) -> jax.Array:
            network = Classifier(Mlp((_PROBE_WIDTH,)), len(params["params"]["bias"]))
            return jnp.asarray(network.apply(params, x))

        chances = jnp.hstack([jax.nn.softmax(logits(p)) for p in constants["private"].values()])
        label = x[:, :0]
        if "label" in constants:
            own = logits(constants["label"])
            gumbel = constants["temperature"] * jax.random.gumbel(key, own.shape, mode="low")
            label = jax.nn.one_hot(jnp.argmax(own + gumbel, 1), own.shape[1])
            others = jax.nn.logsumexp(own, axis=1, where=label == 0, keepdims=True)
            x = jnp.hstack([x, _MARGIN_WEIGHT * ((own * label).sum(1, keepdims=True) - others)])
        residual = x @ constants["basis"] - jnp.hstack([label, chances]) @ constants["explained"]
        return label, chances, residual, constants["noise"]


class _Encoder(nn.Module):
    @nn.compact
    def __call__(self, row: tuple[jax.Array, ...]) -> jax.Array:
        label, chances, residual, noise = row
        given = jnp.hstack([residual, label, 2 * chances])
        features = Mlp((_WIDTH,) * 3, name="Mlp_0")(given)
        if label.shape[1]:
            gate = 2 * nn.Dense(_WIDTH)(label)
            features = jnp.hstack([features, nn.Dense(_WIDTH)(given) * gate])
        signal = _BOUND * jnp.tanh((residual + nn.Dense(residual.shape[1])(features)) / _BOUND)
        z = signal + noise * jax.random.normal(self.make_rng("noise"), signal.shape)
        return jnp.hstack([label, z / jnp.maximum(noise, 1)])
