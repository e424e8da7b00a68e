"""The stored format: file names, table schemas and metadata."""

import json
from dataclasses import dataclass
from typing import Any, TypedDict

import pyarrow as pa

from ...layers.errors import InputError
from .migration import FORMAT_VERSION

TRIALS = "trials.parquet"
COSTS = "costs.parquet"
WEIGHTS = "weights"
STORED_US = "stored_us"
"""The column with the time at which a trial was stored, in microseconds since 1970."""
BASELINE_PREFIX = "constant_"
"""Prefixed to a metric's name, it names the column with the constant baseline's score."""
_VALUE_FIELDS = {"metric": "string", "value": "double"}
LONG_TABLE_SCHEMAS = {
    "curves": pa.schema({"trial_id": "string", "step": "int64", "split": "string"} | _VALUE_FIELDS),
    "errors": pa.schema(dict.fromkeys(("trial_id", "split", "sample"), "string") | _VALUE_FIELDS),
}
COST_SCHEMA = pa.schema(
    dict.fromkeys(("scope", "task", "backbone"), "string")
    | {"batch_size": "int64"}
    | dict.fromkeys(("representation", "gradient", "method"), "string")
    | {"repeat": "int64"}
    | dict.fromkeys(("forward_ms", "backward_ms", "peak_memory_mib"), "double")
    | {"device": "string", "threads": "int64", "versions": "string"}
)


class MetricInfo(TypedDict):
    name: str
    label: str
    higher_is_better: bool


class ComponentInfo(TypedDict):
    """The description of a gradient or a loss that a report needs."""

    label: str
    baselines: list[str]
    defaults: dict[str, Any]  # The default of each of its keys.
    symbols: dict[str, str]
    pinned: dict[str, float]


class TaskInfo(TypedDict):
    """The description of a task that lets a report work without the task's code."""

    keys: list[str]
    test_keys: list[str]
    training_keys: list[str]
    method_keys: list[str]
    components: dict[str, dict[str, ComponentInfo]]  # By key and name, as in ["gradient"]["rpmg"].
    metrics: list[MetricInfo]
    ranked_by: str


@dataclass
class TrialResult:
    row: dict[str, Any]
    types: dict[str, str]  # Each column's Arrow type, which a null value does not determine.
    task: TaskInfo
    curves: dict[str, list[Any]]
    errors: dict[str, list[Any]]


def get_weights_name(trial_id: str) -> str:
    return f"{WEIGHTS}/{trial_id}.pt"


def parse_data_counts(text: Any) -> dict[str, Any]:
    """Parse the column `data_counts`, which is null if the task counted nothing."""
    return dict(json.loads(text)) if isinstance(text, str) else {}


def build_metadata(tasks: dict[str, TaskInfo] | None = None) -> dict[str, str]:
    return {"rotbench": json.dumps({"format": FORMAT_VERSION, "tasks": tasks or {}})}


def parse_metadata(schema: Any, source: str) -> dict[str, Any]:
    """Return what `build_metadata` stored with the table at `source`."""
    if b"rotbench" not in (schema.metadata or {}):
        raise InputError(f"{source} was not written by rotbench; name another directory")
    return dict(json.loads(schema.metadata[b"rotbench"]))


def merge_task_infos(old: dict[str, TaskInfo], new: dict[str, TaskInfo]) -> dict[str, TaskInfo]:
    """Merge by task. Keep keys that a plugin has dropped, as they distinguish its old trials."""
    merged = old | new
    for name in old.keys() & new.keys():
        merged[name] = new[name].copy()
        merged[name]["keys"] = list(dict.fromkeys(new[name]["keys"] + old[name]["keys"]))
        previous, current = old[name]["components"], new[name]["components"]
        merged[name]["components"] = {
            key: previous.get(key, {}) | current.get(key, {}) for key in previous | current
        }
    return merged
