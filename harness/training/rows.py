"""The columns of a trial's row, and the values that are known before it trains."""

import json
from typing import Any

from ...layers import Gradient, InputError, Loss
from ...results.store.schema import BASELINE_PREFIX, STORED_US, ComponentInfo, TaskInfo, TrialResult
from ...sweeps.sweep import SECTIONS
from ...sweeps.trial import Trial
from ...tasks import Role, Task
from ...tasks.core.keys import get_keys_with_role, get_value_type
from ...tasks.registry import Registry
from .failures import FailureCause

_ARROW_TYPES = {bool: "bool", int: "int64", float: "double", str: "string"}
_IDENTITY_TYPES = dict.fromkeys(("trial_id", "cell_id", "role"), "string")
_OUTCOME_TYPES = dict.fromkeys(("method", "status", "failure_cause", "error"), "string")
_RUN_TYPES = {
    **dict.fromkeys(("tau_final", "lam_final", "train_s", "step_ms", "peak_memory_mib"), "double"),
    **dict.fromkeys(
        ("steps_run", "replayed_steps", "resumed_at", "threads", "search_number", STORED_US),
        "int64",
    ),
    **dict.fromkeys(("device", "gpu_ids", "host", "node", "versions", "code_version"), "string"),
    **dict.fromkeys(("rotbench_version", "data_fingerprint", "data_counts", "caveats"), "string"),
    **dict.fromkeys(("test_fingerprint", "search_id", "search_params"), "string"),
    "search_scores": "list",
    "generated": "bool",
}


def validate_column_names(component: type[Task] | Gradient | Loss) -> None:
    """Raise InputError if a key or metric of `component` would overwrite another column."""
    if isinstance(component, type):
        names = [*component.Config.model_fields, *_list_metric_columns(component)]
    else:
        names = [key.name for key in component.keys]
    used_names = {*_IDENTITY_TYPES, *_OUTCOME_TYPES, *_RUN_TYPES, *SECTIONS}
    for name in names:
        if name.lower() in used_names:  # SQL ignores case.
            raise InputError(
                f"{component.name}: rotbench already uses the name {name!r}; rename it"
            )
        used_names.add(name.lower())


def build_blank_result(trial: Trial, registry: Registry) -> TrialResult:
    """Return a result with every column. Those that training fills are None."""
    task, proposal, dataset = registry.tasks[trial.config["task"]], trial.proposal, trial.dataset
    config = task.Config.from_stored(trial.config)
    components = registry.get_method_components(config)
    key_types = {key: get_value_type(task.Config, key) for key in task.Config.model_fields}
    key_types |= {key.name: key.type for each in components.values() for key in each.keys}
    types = (
        _IDENTITY_TYPES
        | {key: _ARROW_TYPES[key_type] for key, key_type in key_types.items()}
        | _OUTCOME_TYPES
        | dict.fromkeys(_list_metric_columns(task), "double")
        | _RUN_TYPES
    )
    row: dict[str, Any] = dict.fromkeys(types)
    for key, value in trial.config.items():
        needs_json = not isinstance(value, str | None) and types[key] == "string"
        row[key] = json.dumps(value) if needs_json else value
    row |= {
        "trial_id": trial.trial_id,
        "cell_id": trial.cell_id,
        "role": trial.role,
        "method": registry.get_method_label(config),
        "code_version": str(trial.code_version),
        "data_fingerprint": dataset.fingerprint,
        # A search trial is scored on a validation split, and never sees the test data.
        "test_fingerprint": None if proposal else dataset.test_fingerprint,
        "data_counts": json.dumps(dict(dataset.counts)) if dataset.counts else None,
        "caveats": "\n".join([*dataset.caveats, *config.list_caveats()]) or None,
        "generated": dataset.generated,
        "search_id": trial.search_id,
        "search_number": proposal and proposal.number,
        "search_params": proposal and json.dumps(proposal.params),
    }
    info = TaskInfo(
        keys=list(key_types),
        test_keys=list(get_keys_with_role(task, Role.TEST_SET)),
        training_keys=list(get_keys_with_role(task, Role.TRAINING_DATA)),
        method_keys=list(get_keys_with_role(task, Role.METHOD)),
        components={key: {c.name: _describe_component(c)} for key, c in components.items()},
        metrics=[
            {"name": m.name, "label": m.label, "higher_is_better": m.higher_is_better}
            for m in task.metrics
        ],
        ranked_by=task.ranked_by,
    )
    return TrialResult(row, types, info, {}, {})


def build_failed_result(
    trial: Trial, registry: Registry, cause: FailureCause, error: str
) -> TrialResult:
    result = build_blank_result(trial, registry)
    result.row |= {"status": "failed", "failure_cause": cause, "error": error}
    return result


def _list_metric_columns(task: type[Task]) -> list[str]:
    return [prefix + metric.name for prefix in ("", BASELINE_PREFIX) for metric in task.metrics]


def _describe_component(component: Gradient | Loss) -> ComponentInfo:
    return ComponentInfo(
        label=component.label.replace("{}", "").strip("- ") or component.name,
        baselines=list(component.baselines),
        defaults=dict(component.values),
        symbols={key.name: key.symbol for key in component.keys if key.symbol},
        pinned=dict(component.pinned),
    )
