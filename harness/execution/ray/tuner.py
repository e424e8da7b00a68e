"""The adapters between a session and Ray Tune: trainable, searcher and callback.

Tune only places trials and restarts dead workers. Its records are not used, because they lag
behind and cannot be extended with a sweep: only the store says which trials are finished.
"""

import contextlib
import io
import os
import pickle
import shutil
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.search import Searcher
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ...training.failures import FailureCause
from ...training.job import run_job
from ...training.monitor import ProgressUpdate
from ...training.process import release_memory
from ..resources import Resources
from ..session import Session
from .private import WorkerPreservingScheduler, exit_tuner, track_oom_kills
from .scheduler import Scheduler

MAX_RESTARTS = 5
_POLL_INTERVAL_S = 0.25


def run_on_cluster(
    session: Session, nodes: list[Resources], temp_directory: Path, poll: Callable[[], None]
) -> None:
    """Run rounds until no trial is ready. `poll` is called often, and may raise to stop."""
    os.environ.update(
        TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1",
        TUNE_DISABLE_SIGINT_HANDLER="1",
        TUNE_DISABLE_STRICT_METRIC_CHECKING="1",
        TUNE_GLOBAL_CHECKPOINT_S=str(10**9),
        RAY_AIR_NEW_OUTPUT="0",
    )
    scheduler, channel = Scheduler(session, nodes), _UpdateChannel(session)
    # These parameters are sent once per worker, not per trial, since a plugin may hold data.
    plugins = session.registry.plugins
    trainable = tune.with_parameters(TrialWorker, plugins=plugins, buffer=channel.buffer)
    callback = _SchedulerCallback(scheduler, channel.receive_updates, poll)
    while session.queue.ready:
        scheduler.start_round()
        os.environ["TUNE_MAX_PENDING_TRIALS_PG"] = str(scheduler.slot_count)
        try:
            # Tune prints even with verbose=0.
            with contextlib.redirect_stdout(io.StringIO()), track_oom_kills():
                _build_tuner(trainable, scheduler, callback, temp_directory / "tune").fit()
        except Exception:
            if not (scheduler.error or scheduler.is_round_finished):
                raise
        if scheduler.error:
            raise scheduler.error
        if not scheduler.is_round_finished:
            raise RuntimeError("Ray Tune returned before its trials had finished")
        shutil.rmtree(temp_directory / "tune", ignore_errors=True)
        release_memory()


class TrialWorker(tune.Trainable):
    """Runs a whole trial per step. Pickling keeps Tune from copying or flattening the payloads."""

    def setup(self, config: dict[str, Any], plugins: Any = (), buffer: Any = None) -> None:
        self._plugins, self._buffer = plugins, buffer
        self._needs_replacement = False

    def step(self) -> dict[str, Any]:
        if self._needs_replacement:
            os._exit(1)  # Tune then restarts this trial in a new worker.
        job = pickle.loads(self.config["job"])
        result, artifacts = run_job(job, self._plugins, self._send_update)
        cause = result.row["failure_cause"]
        self._needs_replacement = cause is not None and cause.needs_new_worker
        result.row["node"] = ray.get_runtime_context().get_node_id()[:12]
        result.row["gpu_ids"] = ",".join(map(str, ray.get_gpu_ids())) or None
        return {"done": True, "payload": pickle.dumps((result, artifacts))}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def _send_update(self, update: ProgressUpdate) -> None:
        # As bytes, the update passes through the buffer's actor without importing torch there.
        self._buffer.put.remote(pickle.dumps(update))


class _UpdateChannel:
    """Carries progress updates from workers, which may share no file system with the driver.

    Neither side blocks on the buffer's actor, which Ray kills first when memory runs low.
    """

    def __init__(self, session: Session) -> None:
        class Buffer:  # A local class is pickled by value, so its actor does not import torch.
            def __init__(self) -> None:
                self.updates: list[bytes] = []

            def put(self, update: bytes) -> None:
                self.updates.append(update)

            def drain(self) -> list[bytes]:
                updates, self.updates = self.updates, []
                return updates

        node_id = ray.get_runtime_context().get_node_id()
        options: dict[str, Any] = {"num_cpus": 0, "max_restarts": -1, "max_task_retries": -1}
        options["scheduling_strategy"] = NodeAffinitySchedulingStrategy(node_id, soft=True)
        actor_class: Any = ray.remote(Buffer)
        self.buffer = actor_class.options(**options).remote()
        self._session, self._future = session, self.buffer.drain.remote()
        self._next_poll_time = 0.0

    def receive_updates(self) -> None:
        if time.monotonic() >= self._next_poll_time:
            self._next_poll_time = time.monotonic() + _POLL_INTERVAL_S
            if ray.wait([self._future], timeout=0)[0]:
                for update in ray.get(self._future):
                    self._session.record_update(pickle.loads(update))
                self._future = self.buffer.drain.remote()


class _SchedulerSearcher(Searcher):
    """Suggests the round's trials to Tune."""

    def __init__(self, scheduler: Scheduler) -> None:
        super().__init__()
        self._scheduler = scheduler

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its Tuner, but the scheduler is live state of the driver.

    def suggest(self, trial_id: str) -> Any:
        config = self._scheduler.suggest_config(trial_id)
        return Searcher.FINISHED if self._scheduler.is_round_finished else config

    def on_trial_complete(self, *args: Any, **kwargs: Any) -> None:
        """Do nothing, since `_SchedulerCallback` stores the results."""

    def save(self, checkpoint_path: str) -> None:
        """Create the file that Tune expects. The store holds all the state."""
        Path(checkpoint_path).touch()


class _SchedulerCallback(tune.Callback):
    """Passes Tune's results and errors to the scheduler, and calls `pollers` between events."""

    def __init__(self, scheduler: Scheduler, *pollers: Callable[[], None]) -> None:
        self._scheduler, self._pollers = scheduler, pollers

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        # Without `pop`, Tune would keep every trial's payload until the round ends.
        self._try_call(self._scheduler.complete_trial, trial.trial_id, result.pop("payload"))

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        if getattr(trial, "was_oom_killed", False):
            cause = FailureCause.OUT_OF_MEMORY
            summary = "Ray killed its worker because the node ran out of memory."
        else:
            cause = FailureCause.WORKER_DIED
            summary = (
                f"Its worker died {MAX_RESTARTS + 1} times: it crashed, or completed no step for "
                f"{self._scheduler.session.options.step_timeout_s:g} s (--step-timeout)."
            )
        message = f"{trial.get_error() or ''}\n{summary}"
        self._try_call(self._scheduler.fail_trial, trial.trial_id, cause, message)

    def on_step_end(self, iteration: int, trials: Any, **info: Any) -> None:
        for poll in self._pollers:
            self._try_call(poll)
        if self._scheduler.error or self._scheduler.is_round_finished:
            exit_tuner()

    def _try_call(self, function: Callable[..., None], *args: Any) -> None:
        """Store any exception for later, since Tune would wrap it or attribute it to a trial."""
        try:
            function(*args)
        except (Exception, KeyboardInterrupt) as error:
            self._scheduler.error = self._scheduler.error or error


def _build_tuner(trainable: Any, scheduler: Scheduler, callback: Any, storage_path: Path) -> Any:
    resources = {"cpu": scheduler.resources.cpus, "gpu": scheduler.resources.gpus}
    return tune.Tuner(
        tune.with_resources(trainable, resources),
        tune_config=tune.TuneConfig(
            search_alg=_SchedulerSearcher(scheduler),
            scheduler=WorkerPreservingScheduler(scheduler.slot_count),
            num_samples=-1,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name=uuid.uuid4().hex[:8],
            storage_path=str(storage_path),
            verbose=0,
            progress_reporter=tune.CLIReporter(),  # The notebook reporter would clear the cell.
            callbacks=[callback],
            failure_config=tune.FailureConfig(max_failures=MAX_RESTARTS),
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        ),
    )
