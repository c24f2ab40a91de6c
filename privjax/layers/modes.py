"""How any Flax module runs: in training or at release, and in which number type."""

import contextlib
import inspect
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax.numpy as jnp


def is_training(module: nn.Module) -> bool:
    """Whether `module` runs in a training step.

    An encoder may draw from two random streams. "noise" exists in training and at release;
    "dropout" exists in training only.
    """
    return module.has_rng("dropout")


def passing_mode(train: bool) -> contextlib.AbstractContextManager[Any]:
    """While tracing, tell every module that needs to know whether this is training.

    That is an outermost module with a `train` argument, an inner one that lacks a value for it,
    and a `Dropout` or `BatchNorm` whose mode is left open. At release `BatchNorm` always uses its
    running averages, since no row may affect another.
    """

    def intercept(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        if context.method_name != "__call__":
            return call(*args, **kwargs)
        module = context.module
        signature = inspect.signature(getattr(module, "nnx_class", type(module)).__call__)
        given = signature.bind_partial(module, *args, **kwargs).arguments
        if isinstance(module, nn.BatchNorm | nn.Dropout):
            name = "deterministic" if isinstance(module, nn.Dropout) else "use_running_average"
            forced = not train and isinstance(module, nn.BatchNorm)
            if given.get(name) is None and (getattr(module, name) is None or forced):
                object.__setattr__(module, name, not train)  # A bound copy, not the user's module.
        elif "train" in signature.parameters and "train" not in given:
            required = signature.parameters["train"].default is signature.empty
            if required or not isinstance(module.parent, nn.Module):
                kwargs = kwargs | {"train": train}
        return call(*args, **kwargs)

    return nn.intercept_methods(intercept)


def computing_in(dtype: str) -> contextlib.AbstractContextManager[Any]:
    """While tracing, run every dense and convolutional layer in `dtype`, whoever built it.

    Parameters and what passes between layers stay float32, and so do masks, noise and losses.
    """

    def intercept(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        if not (
            isinstance(context.module, nn.Dense | nn.Conv) and context.method_name == "__call__"
        ):
            return call(*args, **kwargs)
        object.__setattr__(context.module, "dtype", dtype)
        return call(*args, **kwargs).astype(jnp.float32)

    return contextlib.nullcontext() if dtype == "float32" else nn.intercept_methods(intercept)
