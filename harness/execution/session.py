"""The state of one invocation: it creates jobs, and stores their results."""

import os
import sys
import time
import uuid
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

import pandas as pd

from ...layers.errors import InputError
from ...results.analysis import labels
from ...results.store.schema import WEIGHTS, TrialResult, get_weights_name
from ...results.store.sidecars import record_versions
from ...results.store.snapshot import make_lost_trials_error
from ...results.store.storage import open_storage
from ...results.store.writing import Store
from ...sweeps import Sweep
from ...sweeps.plan import Plan, plan_sweep
from ...sweeps.trial import Trial
from ...tasks import Backbone, Role
from ...tasks.core.keys import get_keys_with_role
from ...tasks.core.metrics import get_score_sign
from ..console import stderr_console
from ..training.checkpoints import get_checkpoint_name
from ..training.failures import FailureCause
from ..training.job import Artifacts, Job
from ..training.monitor import ProgressUpdate
from ..training.rows import validate_column_names
from .event_writer import EventWriter
from .progress import ProgressDisplay
from .resources import ResourceRequest, Resources
from .trial_queue import Row, TrialQueue

_PUBLISH_INTERVAL_S = 2.0


@dataclass(frozen=True)
class RunOptions:
    request: ResourceRequest = field(default_factory=ResourceRequest)
    checkpoint_interval_s: float = 60.0
    keep_weights: bool = False
    step_timeout_s: float = 3600.0


class Session:
    """Tracks a plan's trials. It stores results only inside its `with` block."""

    def __init__(
        self, plan: Plan, store: Store, stored_rows: dict[str, Row], options: RunOptions
    ) -> None:
        self.name, self.registry, self.options = plan.name, plan.resolver.registry, options
        self._store, self.storage = store, store.storage
        self.has_started = False
        self._weights = {f"{WEIGHTS}/{file.base_name}" for file in self.storage.list_files(WEIGHTS)}
        self.queue = TrialQueue(plan, stored_rows, self._is_reusable)
        lost_ids = store.lost_trial_ids - {trial.trial_id for trial in self.queue.ready}
        if lost_ids and not plan.searches:
            raise make_lost_trials_error(self.storage, lost_ids)
        self.progress = ProgressDisplay(self.queue, self.storage)
        self._marker_name = f".run-{uuid.uuid4().hex}"
        self._rotbench_version = metadata.version("rotbench")
        self._next_publish_time = 0.0
        cells = _select_cell_representatives(plan)
        self._swept_keys = _find_swept_keys(cells)
        self._code_versions = {str(trial.code_version) for trial in cells}
        self._event_writers: dict[str, EventWriter] = {}
        for row in self.queue.finished.values():
            self._add_score(row)

    def __enter__(self) -> "Session":
        self.storage.write(self._marker_name, b"")
        record_versions(self.storage, dict.fromkeys(self._code_versions, time.time_ns() // 1000))
        self._store.publish()
        return self

    def __exit__(self, error_type: type | None, *details: object) -> None:
        self.storage.delete(self._marker_name)
        self._store.publish()
        self.progress.save_state("ended" if error_type is None else "stopped")

    def validate_writable(self) -> None:
        try:
            self.storage.write(self._marker_name, b"")
            self.storage.delete(self._marker_name)
        except OSError as error:
            raise InputError(f"{error}; give another --out") from None

    def validate_resources(self, nodes: list[Resources]) -> None:
        """Raise InputError if a ready trial fits on none of `nodes`."""
        for backbone in {self.get_backbone(trial) for trial in self.queue.ready}:
            self.options.request.resolve(backbone, nodes)

    def get_backbone(self, trial: Trial) -> Backbone:
        return self.registry.get_backbone(trial.config["backbone"])

    def create_job(self, trial: Trial, resources: Resources) -> Job:
        self.has_started = True
        config = self.registry.tasks[trial.config["task"]].Config.from_stored(trial.config)
        label = self._format_label(self.registry.get_method_label(config), trial.config)
        label += f" search={trial.proposal.number}" if trial.proposal else f" seed={config.seed}"
        writer = EventWriter(self.storage, label, trial.trial_id)
        self._event_writers.setdefault(trial.trial_id, writer)
        return Job(
            trial,
            thread_count=resources.cpus,
            use_gpu=resources.gpus > 0,
            output_location=self.storage.location,
            marker_name=self._marker_name,
            checkpoint_interval_s=self.options.checkpoint_interval_s,
            keep_weights=self.options.keep_weights,
            step_timeout_s=self.options.step_timeout_s,
        )

    def record_update(self, update: ProgressUpdate) -> None:
        # A trial has no writer if its result overtook this update.
        if writer := self._event_writers.get(update.trial_id):
            writer.add_update(update)
            self.progress.record_heartbeat(update.trial_id, writer.label, update.step)

    def record_result(self, result: TrialResult, artifacts: Artifacts) -> None:
        """Store `result` durably, and advance the queue."""
        row, trial_id = result.row, result.row["trial_id"]
        if row["failure_cause"] is FailureCause.UNUSABLE_GPU:
            raise InputError(row["error"])  # Every other trial on that node would fail too.
        row["rotbench_version"] = self._rotbench_version
        for name, content in artifacts.items():
            self.storage.write(name, content)
        self._store.commit(result)
        if row["status"] != "failed":
            self.storage.delete(get_checkpoint_name(trial_id))
            self._add_score(row)
        # The queue keeps every row until the run ends, and most strings recur in all of them.
        self.queue.record_row({_intern_string(k): _intern_string(v) for k, v in row.items()})
        self.progress.record_completion(trial_id)
        points = list(zip(*result.curves.values(), strict=True))
        self._event_writers.pop(trial_id).add_curves(points, 0)

    def refresh_outputs(self) -> None:
        """Update the tables and the progress display, if their intervals have elapsed."""
        start_time = time.monotonic()
        if start_time >= self._next_publish_time:
            self._store.publish()
            # Rewriting the tables takes at most 5% of the run's time.
            duration_s = time.monotonic() - start_time
            self._next_publish_time = start_time + max(_PUBLISH_INTERVAL_S, 20 * duration_s)
        self.progress.refresh()

    def _is_reusable(self, row: Row) -> bool:
        needs_weights = self.options.keep_weights and row["role"] == "final"
        lacks_weights = needs_weights and get_weights_name(row["trial_id"]) not in self._weights
        return row["status"] != "failed" and not lacks_weights

    def _add_score(self, row: Row) -> None:
        if row["role"] == "final":
            task = self.registry.tasks[row["task"]]
            keys = "task", *get_keys_with_role(task, Role.TEST_SET)
            fingerprint = row.get("test_fingerprint") or row["data_fingerprint"]
            test_set = repr([fingerprint, *map(row.get, keys)])
            label, sign = self._format_label(row["method"], row), get_score_sign(task)
            self.progress.add_score(test_set, row["cell_id"], label, sign, row[task.ranked_by])

    def _format_label(self, method: str, values: Row) -> str:
        settings = [f"{k}={values[k]}" for k in self._swept_keys if values.get(k) is not None]
        return " ".join([method, *settings])


def open_session(sweep: Sweep, out: str | os.PathLike[str] | None, options: RunOptions) -> Session:
    """Plan the sweep and read the results in `out`, by default runs/NAME. Write nothing."""
    if out is None and (Path(sweep.name).name != sweep.name or sweep.name in ("", "..")):
        raise InputError(f"name {sweep.name!r} cannot be a directory; change it or pass --out")
    store = Store(open_storage(out or Path("runs", sweep.name)))
    stored_rows = store.read_rows()
    plan = plan_sweep(sweep)
    registry = plan.resolver.registry
    for component in (*registry.tasks.values(), *registry.configurable_components):
        validate_column_names(component)
    for notice in plan.notices:
        stderr_console.print(notice)
    return Session(plan, store, stored_rows, options)


def _select_cell_representatives(plan: Plan) -> list[Trial]:
    """Return one trial per `cell_id`."""
    trials = *plan.trials, *(search.cell for search in plan.searches)
    return list({trial.cell_id: trial for trial in trials}.values())


def _find_swept_keys(cells: list[Trial]) -> list[str]:
    """Return the keys that distinguish cells of one method, for the progress labels."""
    settings = pd.DataFrame(cell.config for cell in cells).drop(columns=["seed", "data"])
    return labels.find_varying_keys(labels.format_settings(settings))


def _intern_string(value: Any) -> Any:
    return sys.intern(value) if type(value) is str else value
