"""Execution on Ray Tune. No other package imports Ray."""

from .connection import connect_to_cluster
from .driver import run_with_ray

__all__ = ["connect_to_cluster", "run_with_ray"]
