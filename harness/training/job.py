"""Runs one trial in this process, and converts its outcome or exception to a `TrialResult`."""

import socket
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch

from ...layers.errors import InputError
from ...results.store.schema import BASELINE_PREFIX, TrialResult, get_weights_name
from ...results.store.sidecars import get_visualizations_name
from ...results.store.storage import open_storage
from ...sweeps.identity import get_code_version, inspect_data
from ...sweeps.search.cell_search import build_asha_pruner
from ...sweeps.trial import Trial
from ...tasks import Task
from ...tasks.core.capabilities import SelfContained
from ...tasks.core.metrics import get_score_sign
from ...tasks.plugins.code_fingerprint import reject_unhashed_imports
from ...tasks.registry import Plugin, Registry, load_registry
from . import process
from .checkpoints import Checkpointer
from .evaluation import render_visualizations
from .failures import FailureCause, classify_exception
from .monitor import Monitor, ProgressUpdate
from .rows import build_blank_result, build_failed_result
from .saved_models import serialize_model
from .stage_cache import NO_TIMEOUT
from .trainer import Pruner, TrainingOutcome, find_heads, get_ranking_scores, train_task

_STAGE_LOCK_TIMEOUT_S = 20
"""A sweep's trial waits this long for a shared stage, and then releases its GPU to the next."""
Artifacts = dict[str, bytes]
"""The files to store with a result, by name."""


@dataclass(frozen=True)
class Job:
    """A trial and the options that a worker needs to run it, as picklable data."""

    trial: Trial
    thread_count: int
    use_gpu: bool
    output_location: str
    marker_name: str
    """A file in `output_location`. A worker saves checkpoints there only if it sees this file."""
    checkpoint_interval_s: float
    keep_weights: bool
    step_timeout_s: float | None = None
    """The process exits if no step completes within this time."""


def run_job(
    job: Job,
    plugins: tuple[Plugin, ...] = (),
    send_update: Callable[[ProgressUpdate], object] = lambda update: None,
) -> tuple[TrialResult, Artifacts]:
    """Train the job's trial. If it raises, return a result with the status "failed"."""
    device_name = "cuda" if job.use_gpu else "cpu"
    registry = load_registry(plugins)
    monitor = Monitor(job.trial.trial_id, send_update, job.step_timeout_s)
    try:
        device = process.select_device(job.use_gpu)
        device_name = process.get_device_name(device)
        with reject_unhashed_imports(registry.plugin_directories):
            result, artifacts = _train_trial(job, registry, device, monitor)
    except (Exception, SystemExit) as error:
        cause = classify_exception(error)
        # An unusable GPU stops the sweep, which prints the message and stores no row.
        message = str(error) if cause is FailureCause.UNUSABLE_GPU else traceback.format_exc()
        result, artifacts = build_failed_result(job.trial, registry, cause, message), {}
    finally:
        monitor.disarm_watchdog()
    result.row |= {
        "device": device_name,
        "threads": job.thread_count,
        "host": socket.gethostname(),
        "versions": process.describe_versions(),
    }
    return result, artifacts


def _train_trial(
    job: Job, registry: Registry, device: torch.device, monitor: Monitor
) -> tuple[TrialResult, Artifacts]:
    trial = job.trial
    process.configure_process(job.thread_count, device, trial.config["compile"])
    task = registry.build_task(trial.config, device, trial.split)
    _validate_node_data(task, trial, registry)
    checkpointer = None
    with suppress(OSError):  # A worker that cannot access the output trains without checkpoints.
        if (storage := open_storage(job.output_location)).exists(job.marker_name):
            checkpointer = Checkpointer(storage, trial.trial_id, job.checkpoint_interval_s)
    monitor.report_start()
    monitor.arm_watchdog()
    pruner = _build_pruner(task, trial)
    timeout_s = _STAGE_LOCK_TIMEOUT_S if job.use_gpu and job.step_timeout_s else NO_TIMEOUT
    with process.configure_determinism(device, task.config.deterministic) as caveats:
        outcome = train_task(task, trial.code_version, checkpointer, pruner, monitor, timeout_s)
    result = build_blank_result(trial, registry)
    result.row["caveats"] = "\n".join(filter(None, [result.row["caveats"], *caveats])) or None
    result.row["resumed_at"] = checkpointer and checkpointer.resumed_at
    _fill_result(result, task, outcome)
    return result, _build_artifacts(job, task, outcome) if trial.role == "final" else {}


def _build_artifacts(job: Job, task: Task, outcome: TrainingOutcome) -> Artifacts:
    artifacts, trial, model = {}, job.trial, outcome.model
    if job.keep_weights:
        artifacts[get_weights_name(trial.trial_id)] = serialize_model(trial, task, model)
    if outcome.status == "done" and (images := render_visualizations(task, model, outcome.errors)):
        artifacts[get_visualizations_name(trial.trial_id)] = images
    return artifacts


def _validate_node_data(task: Task, trial: Trial, registry: Registry) -> None:
    """Raise InputError unless this node has the driver's data and pretrained weights."""
    node = f"node {socket.gethostname()}"
    fingerprint = trial.dataset.fingerprint
    try:
        if not isinstance(task, SelfContained):
            fingerprint = inspect_data(type(task), task.config, task.split).fingerprint
        code_version = get_code_version(registry, task.config)
    except (ValueError, OSError) as error:
        raise InputError(
            f"{node} cannot read the data; copy it to the same path there. {error}"
        ) from None
    if fingerprint != trial.dataset.fingerprint:
        raise InputError(
            f"{node} has different data at {task.config.data}: fingerprint {fingerprint}, but the "
            f"driver's is {trial.dataset.fingerprint}. Make the copies identical and rerun."
        )
    if code_version != trial.code_version:
        raise InputError(
            f"{node} has code version {code_version}, but the driver's is {trial.code_version}. "
            "Make the pretrained weights identical and rerun."
        )


def _build_pruner(task: Task, trial: Trial) -> Pruner:
    if trial.proposal is None:
        return lambda scores: False
    should_prune = build_asha_pruner(trial.proposal.previous_curves)
    return lambda scores: bool(should_prune(_to_minimized_scores(task, scores)))


def _to_minimized_scores(task: Task, scores: list[float]) -> list[float]:
    return [get_score_sign(task) * score for score in scores]


def _fill_result(result: TrialResult, task: Task, outcome: TrainingOutcome) -> None:
    history = outcome.history
    result.row |= outcome.metrics | {
        "status": outcome.status,
        "steps_run": history.steps,
        "replayed_steps": history.replayed_steps,
        "train_s": history.train_s,
        "step_ms": 1000 * history.train_s / (history.steps - history.skipped_steps),
        "peak_memory_mib": process.read_peak_memory_mib(task.device),
    }
    for name, value in outcome.baseline_metrics.items():
        result.row[BASELINE_PREFIX + name] = value
    if task.split == "validation":
        result.row["search_scores"] = _to_minimized_scores(task, get_ranking_scores(task, history))
    if heads := find_heads(outcome.model):
        result.row["tau_final"], result.row["lam_final"] = heads[-1].current_steps()
    error_rows = [
        (split, str(sample), name, value)
        for split, errors in {**outcome.details, task.split: outcome.errors}.items()
        for name, values in errors.values.items()
        for sample, value in zip(errors.samples, values.tolist(), strict=True)
    ]
    result.curves = _rows_to_columns(history.curves, "step", "split", "metric", "value")
    result.errors = _rows_to_columns(error_rows, "split", "sample", "metric", "value")


def _rows_to_columns(rows: Sequence[tuple[Any, ...]], *names: str) -> dict[str, list[Any]]:
    return dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))
