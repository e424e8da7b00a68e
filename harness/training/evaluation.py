"""Evaluation of a model: per-sample errors, metrics, and images of selected predictions."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from PIL import Image
from torch import nn

from ...layers.errors import InputError
from ...results.store import sidecars
from ...tasks import Errors, Stage, SupportsConstantBaseline, Task
from ...tasks.core.constant_baseline import evaluate_mean_label
from ...tasks.core.devices import set_matmul_precision
from .history import Evaluation, History

_WEBP_QUALITIES = (75, 40, 10)


def evaluate_model(
    task: Task, model: nn.Module, history: History, sample_limit: int | None = None
) -> Evaluation:
    """Evaluate `model` and extend the curves. The task may stop after `sample_limit` samples."""
    task.curve_limit = sample_limit
    errors = _compute_errors(task, model)
    task.curve_limit = None
    return errors, _record_metrics(task, errors, history, history.steps)


def evaluate_constant_baseline(task: Task, model: nn.Module, stage: Stage) -> dict[str, float]:
    """Return the metrics of the task's constant baseline, or {} if it has none."""
    with set_matmul_precision("float32"):
        if isinstance(task, SupportsConstantBaseline):
            errors = task.evaluate_constant_baseline(model, stage)
        else:
            errors = evaluate_mean_label(task, model, stage)
    return _compute_metrics(task, errors.values) if errors else {}


def record_worst_scores(
    task: Task, model: nn.Module, history: History, evaluation_steps: Sequence[int]
) -> Evaluation:
    """Record the worst errors at each remaining step, so that divergence improves no mean."""
    errors = _compute_errors(task, model)
    values = {name: np.full(len(errors.samples), v) for name, v in task.worst_errors.items()}
    worst = replace(errors, values=values)
    remaining_steps = [step for step in evaluation_steps if step >= history.steps]
    metrics = [_record_metrics(task, worst, history, step) for step in remaining_steps]
    return worst, metrics[-1]


def render_visualizations(task: Task, model: nn.Module, errors: Errors) -> bytes | None:
    """Return a file with images of the median and the worst sample, if the task draws any."""
    if errors.draw is None:
        return None
    error_name = next(metric.error for metric in task.metrics if metric.name == task.ranked_by)
    values = errors.values[error_name]
    order = np.argsort(values, kind="stable").tolist()
    indices = {"Typical": order[len(order) // 2], "Worst": order[-1]}
    model.eval()
    with torch.no_grad():
        images = {label: errors.draw(index) for label, index in indices.items()}
    for quality in _WEBP_QUALITIES:
        visualizations = []
        for label, index in indices.items():
            sample, value = str(errors.samples[index]), float(values[index])
            webp = _encode_webp(images[label], quality)
            visualizations.append(sidecars.Visualization(label, sample, error_name, value, webp))
        content = sidecars.serialize_visualizations(visualizations)
        if len(content) <= sidecars.MAX_VISUALIZATION_BYTES:
            return content
    return None


def _encode_webp(pixels: np.ndarray, quality: int) -> str:
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "webp", quality=quality)
    return base64.b64encode(buffer.getvalue()).decode()


def _compute_errors(task: Task, model: nn.Module) -> Errors:
    """Return `task.evaluate(model)`, with non-finite errors replaced by the worst value."""
    model.eval()
    with torch.no_grad(), set_matmul_precision("float32"):
        errors = task.evaluate(model)
    model.train()
    finite_values = {}
    for name, values in errors.values.items():
        if np.shape(values) != (len(errors.samples),):
            raise InputError(
                f"{task.name}.evaluate must return one value per sample, but {name!r} has shape "
                f"{np.shape(values)} for {len(errors.samples)} samples"
            )
        finite_values[name] = np.where(np.isfinite(values), values, task.worst_errors[name])
    return replace(errors, values=finite_values)


def _record_metrics(task: Task, errors: Errors, history: History, step: int) -> dict[str, float]:
    """Append the overall and per-group metrics to the curves, and return the overall ones."""
    metrics = _compute_metrics(task, errors.values)
    history.curves += [(step, task.split, *item) for item in metrics.items()]
    groups, group_indices = np.unique(np.asarray(errors.groups, str), return_inverse=True)
    for index, group in enumerate(groups):
        if group:
            subset = {name: v[group_indices == index] for name, v in errors.values.items()}
            items = _compute_metrics(task, subset).items()
            history.curves += [(step, f"{task.split}/{group}", *item) for item in items]
    return metrics


def _compute_metrics(task: Task, values: Mapping[str, np.ndarray]) -> dict[str, float]:
    return {metric.name: float(metric.reduce(values[metric.error])) for metric in task.metrics}
