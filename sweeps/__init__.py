"""The sweep format. Reading a sweep is quick; `plan`, which needs the tasks, loads torch."""

from .sweep import Search, Sweep, built_in_sweeps, read_sweep

__all__ = ["Search", "Sweep", "built_in_sweeps", "read_sweep"]
