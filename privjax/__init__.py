"""Learn encodings that hide named attributes, and audit them with fresh attackers."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from privjax import datasets, game, layers, methods, metrics, split
    from privjax.audits.audit import audit
    from privjax.audits.report import Report
    from privjax.data.files import read_table
    from privjax.data.known import numeric
    from privjax.estimator import PrivacyEncoder
    from privjax.features.embedding import embed_text
    from privjax.fitting.fit import fit
    from privjax.fitting.many import fit_many
    from privjax.model.model import Model, load
    from privjax.sweeping import sweep

__all__ = [
    "Model",
    "PrivacyEncoder",
    "Report",
    "audit",
    "datasets",
    "embed_text",
    "fit",
    "fit_many",
    "game",
    "layers",
    "load",
    "methods",
    "metrics",
    "numeric",
    "read_table",
    "split",
    "sweep",
]

# Names load on first use, so that `privjax --help` does not wait for JAX.
_HOMES = {
    "Model": "model.model",
    "PrivacyEncoder": "estimator",
    "Report": "audits.report",
    "audit": "audits.audit",
    "embed_text": "features.embedding",
    "fit": "fitting.fit",
    "fit_many": "fitting.many",
    "load": "model.model",
    "numeric": "data.known",
    "read_table": "data.files",
    "sweep": "sweeping",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"privjax.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"privjax.{name}")
    raise AttributeError(f"module 'privjax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
