"""Summaries of per-sample errors."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Metric:
    """A summary of a trial's errors, which becomes a column of the results.

    Args:
        name: the column name, with its unit, such as "median_deg".
        label: its heading in tables.
        error: the key of `Errors.values` that it reads.
        reduce: maps those values (N,) to one number.
        higher_is_better: true for a metric such as an accuracy.
    """

    name: str
    label: str
    error: str
    reduce: Callable[[np.ndarray], Any]
    higher_is_better: bool = False


def make_accuracy_metric(degrees: int) -> Metric:
    """Return the metric for the percentage of angles strictly below `degrees`."""
    return Metric(
        f"acc_{degrees}",
        f"Within {degrees}° (%)",
        "angle_deg",
        lambda angles: 100 * np.mean(angles < degrees),
        higher_is_better=True,
    )


ANGLE_METRICS = (
    Metric("mean_deg", "Mean error (°)", "angle_deg", np.mean),
    Metric("median_deg", "Median error (°)", "angle_deg", np.median),
    make_accuracy_metric(1),
    make_accuracy_metric(3),
    make_accuracy_metric(5),
)
"""The default metrics: the mean and median of `angle_deg`, and three accuracies."""

MAX_ANGLE_METRIC = Metric("max_deg", "Largest error (°)", "angle_deg", np.max)


@dataclass(frozen=True)
class Errors:
    """The per-sample errors that `Task.evaluate` returns.

    Args:
        samples: a name for each of the N samples, the same in every trial.
        values: an array (N,) for each error name, such as "angle_deg".
        groups: optionally each sample's group, such as its category, which is also scored alone.
        draw: optionally maps a sample's index to a uint8 image (H, W, 3) of its prediction,
            about 128 pixels high. The report shows the typical sample and the worst.
    """

    samples: Sequence[str]
    values: Mapping[str, np.ndarray]
    groups: Sequence[str] = ()
    draw: Callable[[int], np.ndarray] | None = None


def get_score_sign(task: Any) -> int:
    """Return the factor, 1 or -1, that makes the task's ranking metric a score to minimize."""
    metric = next(metric for metric in task.metrics if metric.name == task.ranked_by)
    return -1 if metric.higher_is_better else 1
