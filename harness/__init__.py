"""Runs sweeps and trials, from Python or the command line, and loads their models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import RunStopped, TrialsFailed

if TYPE_CHECKING:
    from .api import dry_run, run, train
    from .training.saved_models import load_model

__all__ = ["RunStopped", "TrialsFailed", "dry_run", "load_model", "run", "train"]


def __getattr__(name: str) -> Any:
    """Import lazily, so that commands that train nothing never load torch."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module_name = ".training.saved_models" if name == "load_model" else ".api"
    return getattr(import_module(module_name, __name__), name)
