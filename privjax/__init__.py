"""Learn encodings that hide named attributes, and audit them with fresh attackers."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from privjax import game, layers, methods
    from privjax.audits.audit import audit
    from privjax.audits.report import Report
    from privjax.fitting import fit
    from privjax.model.model import Model, load
    from privjax.sweeping import sweep

__all__ = ["Model", "Report", "audit", "fit", "game", "layers", "load", "methods", "sweep"]

# Names load on first use, so that `privjax --help` does not wait for JAX.
_HOMES = {
    "Model": "model.model",
    "Report": "audits.report",
    "audit": "audits.audit",
    "fit": "fitting",
    "load": "model.model",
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
