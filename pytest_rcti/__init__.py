"""Meter pytest benchmarks, and report what robustness costs in carbon."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .api import compare, load
    from .direction import lower_is_better
    from .measurement.block import measure

__all__ = ["compare", "load", "lower_is_better", "measure"]

# Every pytest run imports this package, so each name is imported on first use.
_LAZY_IMPORTS = {
    "compare": ".api",
    "load": ".api",
    "lower_is_better": ".direction",
    "measure": ".measurement.block",
}


def __getattr__(name: str) -> object:
    if name not in _LAZY_IMPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY_IMPORTS[name], __name__), name)
