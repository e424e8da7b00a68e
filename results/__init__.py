"""Stores, queries and reports results. Needs neither torch nor Ray."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ..layers.errors import InputError
from .loading import Results, load
from .maintenance import merge, remove
from .store.storage import locate, report_folder

if TYPE_CHECKING:
    from .analysis.overview import experiments
    from .frames import (
        ablation,
        against_published,
        by_group,
        compare,
        leaderboard,
        ranks,
        steps_to_target,
    )

__all__ = [
    "InputError",
    "Results",
    "ablation",
    "against_published",
    "by_group",
    "compare",
    "experiments",
    "leaderboard",
    "load",
    "locate",
    "merge",
    "ranks",
    "remove",
    "report_folder",
    "steps_to_target",
]


def __getattr__(name: str) -> Any:
    """Import the analysis lazily, so that workers that store results load no pandas or scipy."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(".frames", __name__), name)
