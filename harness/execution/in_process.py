"""Trains a session's trials sequentially in this process, without Ray."""

import math
import signal
import time
from dataclasses import replace

from ...sweeps.trial import Trial
from ..console import format_duration, stderr_console
from ..training.job import run_job
from ..training.monitor import ProgressUpdate
from .resources import Resources
from .session import Session
from .signals import handle_signals

_PRINT_INTERVAL_S = 10


def run_in_process(session: Session, machine: Resources) -> None:
    """Train each trial with the threads and the device that a sweep on `machine` would use."""
    with handle_signals([signal.SIGTERM], signal.default_int_handler), session:
        while session.queue.ready:
            trial = session.queue.ready.popleft()
            resources = session.options.request.resolve(session.get_backbone(trial), [machine])
            # The watchdog is disabled, since it would terminate the caller's process.
            job = replace(session.create_job(trial, resources), step_timeout_s=None)
            printer = _StepPrinter(session, trial)
            session.record_result(*run_job(job, session.registry.plugins, printer))
            session.refresh_outputs()


class _StepPrinter:
    """Prints a progress line for each new score, and otherwise every `_PRINT_INTERVAL_S`."""

    def __init__(self, session: Session, trial: Trial) -> None:
        self._session = session
        self._metric = session.registry.tasks[trial.config["task"]].ranked_by
        self._curve_key = [trial.split, self._metric]
        self._first_update: tuple[int, float] | None = None
        self._last_print_time = -math.inf

    def __call__(self, update: ProgressUpdate) -> None:
        self._session.record_update(update)
        self._session.progress.write_heartbeat()
        if not update.step:
            return
        now = time.monotonic()
        self._first_update = self._first_update or (update.step, now)
        scores = [(step, value) for step, *key, value in update.points if key == self._curve_key]
        if not scores and now - self._last_print_time < _PRINT_INTERVAL_S:
            return
        self._last_print_time = now
        fields = [f"Step {update.step:,} of {update.total_steps:,}: loss {update.batch_loss:.4g}"]
        fields += [f"{self._metric} {value:.2f} at step {step:,}" for step, value in scores[-1:]]
        first_step, first_time = self._first_update
        if update.step > first_step:
            step_s = (now - first_time) / (update.step - first_step)
            remaining_s = step_s * (update.total_steps - update.step)
            fields.append(f"about {format_duration(remaining_s)} left")
        stderr_console.print(", ".join(fields))
