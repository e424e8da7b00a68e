"""Every use of a private or undocumented Ray API.

pyproject.toml pins Ray to one minor release for these. Check them when raising that pin.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import ray._private.node
import ray._private.state
from ray.air.execution._internal.actor_manager import RayActorManager
from ray.exceptions import OutOfMemoryError, RayActorError
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler


def disable_api_server() -> None:
    """Disable the API server, which probes cloud metadata addresses even with no dashboard."""
    ray._private.node.Node.start_api_server = lambda self, **kwargs: None  # type: ignore[method-assign]


def get_node_groups() -> list[tuple[dict[str, float], int]]:
    """Return the resources and maximum count, or -1, of each node type of the autoscaler."""
    config = ray._private.state.state.get_cluster_config()
    groups = config.node_group_configs if config else ()
    return [(dict(group.resources), group.max_count) for group in groups]


def exit_tuner() -> None:
    """Exit `Tuner.fit` from a callback, with an exception that `fit` propagates.

    After a `Stopper`, the public alternative, Tune would save and reload every trial.
    """
    raise RuntimeError("the round has finished")


@contextmanager
def track_oom_kills() -> Iterator[None]:
    """Fail only the Tune trial whose worker Ray's memory monitor kills, and set `was_oom_killed`.

    Tune does not expect Ray's OutOfMemoryError, and would abort `fit` without naming the trial.
    """
    handle_task_failure, handle_error = RayActorManager._actor_task_failed, Trial.handle_error

    def convert_to_actor_error(manager: Any, tracked_actor_task: Any, exception: Exception) -> None:
        if isinstance(exception, OutOfMemoryError):
            cause, exception = exception, RayActorError(error_msg=str(exception))
            exception.__cause__ = cause
        handle_task_failure(manager, tracked_actor_task, exception)

    def flag_oom_kill(trial: Any, exc: Any = None) -> None:
        if isinstance(getattr(exc, "__cause__", None) or exc, OutOfMemoryError):
            trial.was_oom_killed = True
            trial.max_failures = 0  # A restart with the same resources would be killed again.
        handle_error(trial, exc)

    with (
        patch.object(RayActorManager, "_actor_task_failed", convert_to_actor_error),
        patch.object(Trial, "handle_error", flag_oom_kill),
    ):
        yield


class WorkerPreservingScheduler(FIFOScheduler):
    """A FIFO scheduler that skips the trials whose worker is still starting.

    Tune would assign the freed worker to such a trial and kill the starting one. With trials
    shorter than a worker's startup, a slot would then stay empty for the whole sweep.
    """

    def __init__(self, slot_count: int) -> None:
        super().__init__()
        self._slot_count = slot_count

    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        live = tune_controller.get_live_trials()
        pending = [
            trial
            for trial in tune_controller.get_trials()
            if trial in live and trial.status == "PENDING"
        ]
        starting_count = self._slot_count - sum(trial.status == "RUNNING" for trial in live) - 1
        return pending[max(0, min(starting_count, len(pending) - 1))] if pending else None
