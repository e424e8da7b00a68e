"""The exceptions that a run raises once training has begun. This module loads no torch."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..results import Results


class RunStopped(RuntimeError):
    """The run stopped early. Finished trials are stored, and a rerun resumes from them."""


class TrialsFailed(RunStopped):
    """Some trials failed. `results` holds every trial, with tracebacks in the column `error`."""

    def __init__(self, message: str, results: "Results") -> None:
        super().__init__(message)
        self.results = results
