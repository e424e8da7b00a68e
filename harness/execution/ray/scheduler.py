"""Assigns resources to trials, and groups them into rounds that each run on one Tuner."""

import pickle
from functools import cache

from ....results.store.schema import TrialResult
from ....sweeps.trial import Trial
from ...console import stderr_console
from ...training.failures import FailureCause
from ...training.job import Artifacts
from ...training.rows import build_failed_result
from ..resources import Resources
from ..session import Session

MAX_TRIALS_PER_ROUND = 2000
"""Tune scans all its trials at every event, so a long sweep is split over several Tuners."""


class Scheduler:
    """Allocates each trial's resources, and doubles them for a cell that ran out of memory.

    A round holds trials with the same `resources`. `error` is the exception that stopped it.
    """

    def __init__(self, session: Session, nodes: list[Resources]) -> None:
        self.session, self._nodes = session, nodes
        self._increases: dict[tuple[str, Resources], Resources] = {}
        self._resolve = cache(lambda backbone: session.options.request.resolve(backbone, nodes))
        self._running: dict[str, Trial] = {}
        self.error: BaseException | None = None

    def start_round(self) -> None:
        self.resources = self._get_allocation(self.session.queue.ready[0])
        self.slot_count = sum(self.resources.count_slots(node) for node in self._nodes)
        self.is_round_finished = False
        self._started_count = 0

    def suggest_config(self, tune_id: str) -> dict[str, bytes] | None:
        """Return the round's next trial as a Tune config, or None if no trial is ready."""
        trial = self._pop_trial() if self._started_count < MAX_TRIALS_PER_ROUND else None
        if trial is None:
            self.is_round_finished = not self._running
            return None
        self._running[tune_id] = trial
        self._started_count += 1
        # A larger allocation must not add threads, since the thread count affects the results.
        requested = self._resolve(self.session.get_backbone(trial))
        return {"job": pickle.dumps(self.session.create_job(trial, requested))}

    def complete_trial(self, tune_id: str, payload: bytes) -> None:
        if trial := self._running.pop(tune_id, None):
            self._handle_result(trial, *pickle.loads(payload))

    def fail_trial(self, tune_id: str, cause: FailureCause, message: str) -> None:
        if trial := self._running.pop(tune_id, None):
            result = build_failed_result(trial, self.session.registry, cause, message)
            self._handle_result(trial, result, {})

    def _get_allocation(self, trial: Trial) -> Resources:
        resources = self._resolve(self.session.get_backbone(trial))
        while (trial.cell_id, resources) in self._increases:
            resources = self._increases[trial.cell_id, resources]
        return resources

    def _pop_trial(self) -> Trial | None:
        ready = self.session.queue.ready
        for index, trial in enumerate(ready):
            if self._get_allocation(trial) == self.resources:
                del ready[index]
                return trial
        return None

    def _handle_result(self, trial: Trial, result: TrialResult, artifacts: Artifacts) -> None:
        """Requeue `trial` if a retry can remove its failure cause. Otherwise store `result`."""
        cause, method = result.row["failure_cause"], result.row["method"]
        if cause and cause.needs_more_memory and (more := self.resources.double_share(self._nodes)):
            self._increases[trial.cell_id, self.resources] = more
            self.session.queue.ready.append(trial)
            stderr_console.print(f"{method} ran out of memory; it will retry with {more}.")
        elif cause is FailureCause.STAGE_LOCKED:
            self.session.queue.ready.append(trial)
        else:
            self.session.record_result(result, artifacts)
