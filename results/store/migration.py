"""Converts what earlier releases stored to the current format, in memory, as it is read.

No other module knows of those releases. Two of them wrote format 1: 0.1.0, and 0.2.0.dev0, which
added the journal. migration.json holds the facts that they did not store.
"""

import gzip
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from ...layers.errors import InputError
from .storage import Storage

FORMAT_VERSION = 2
UNKNOWN_DIGEST = "unknown"
"""Marks a model's component as a plugin whose digest cannot be compared with today's."""
_FACTS = json.loads(Path(__file__).with_name("migration.json").read_text("utf-8"))
_PENDING_DIRECTORY = "pending"


def get_added_key_values(task_name: str) -> dict[str, Any]:
    """Return, for each key that a release could leave out, the value that its trials then had.

    In migration.json, a task's null exempts it from a common key that it has always stored.
    """
    values = _FACTS["added_keys"] | _FACTS["added_keys_by_task"].get(task_name, {})
    return {key: value for key, value in values.items() if value is not None}


def migrate_trials(table: Any, header: dict[str, Any], source: str) -> tuple[Any, dict[str, Any]]:
    """Return a trials table and its `TaskInfo` by task. `header` is the table's metadata."""
    if _is_current(header, source):
        return table, header["tasks"]
    tasks = {name: migrate_task_info(info) for name, info in header["tasks"].items()}
    types = {field.name: field.type for field in table.schema}
    rows = [_migrate_row(row, types) for row in table.to_pylist()]
    return pa.Table.from_pylist(rows, pa.schema(types)), tasks


def migrate_task_info(info: dict[str, Any]) -> dict[str, Any]:
    """Convert a `TaskInfo` of format 1. Release 0.1.0 stored no roles, gradients or losses."""
    info = _FACTS["task_info"] | info
    info["components"] = info.pop("parts", info["components"])
    info.pop("implied", None)
    return info


def list_pending_entries(storage: Storage) -> Iterator[tuple[str, int]]:
    """Yield the name and time in µs of each trial that 0.1.0 had not yet copied to its tables."""
    for file in storage.list_files(_PENDING_DIRECTORY):
        if match := re.fullmatch(r"(\d+)\d{3}-\w+\.json", file.base_name):
            yield f"{_PENDING_DIRECTORY}/{file.base_name}", int(match[1])


def decode_entry(name: str, content: bytes) -> dict[str, Any]:
    """Return the fields of the `TrialResult` in the journal entry `name`, of any format."""
    is_pending = name.startswith(_PENDING_DIRECTORY)
    fields = dict(json.loads(content if is_pending else gzip.decompress(content)))
    if not _is_current(fields, name):
        types = dict(fields["types"])
        fields["row"] = _migrate_row(fields["row"], types)
        fields["types"] = {key: str(arrow_type) for key, arrow_type in types.items()}
        fields["task"] = migrate_task_info(fields["task"])
    fields.pop("format", None)
    return fields


def migrate_checkpoint(state: dict[str, Any]) -> dict[str, Any]:
    """Convert Adam's state from release 0.1.0, which stored one tuple for each parameter."""
    for optimizer in state["optimizers"]:
        if "param_groups" not in optimizer:
            optimizer["state"] = {
                index: dict(zip(("exp_avg", "exp_avg_sq", "step"), values, strict=True))
                for index, values in enumerate(optimizer["state"])
            }
    return state


def migrate_model(
    state: dict[str, Any], source: str, read_code_version: Callable[[], str]
) -> dict[str, Any]:
    """Return a saved model with weights for today's built-in components, and their versions.

    Format 1 stored the versions only in the trial's row. `read_code_version` returns that
    column, or "" if the row is gone.
    """
    if _is_current(state, source):
        return state
    config, weights = state["config"], state["model"]
    is_first_release = "layout" not in state
    code_version, components = read_code_version(), {}
    for key in ("task", "backbone", "representation"):
        pattern = rf" {re.escape(str(config[key]))}@(\d+)(?:\+(\w+))?"
        if match := re.search(pattern, code_version):
            digest = UNKNOWN_DIGEST if is_first_release and match[2] else match[2]
            components[key] = config[key], int(match[1]), digest
    if is_first_release:
        for (key, name), (convert_weights, version) in _WEIGHT_CONVERSIONS.items():
            if config[key] == name and components.get(key, (name, 1, None))[2] is None:
                convert_weights(weights)
                components[key] = name, version, None
    config = get_added_key_values(config["task"]) | config
    return {
        "config": config,
        "layout": state.get("layout"),
        "model": weights,
        "components": components,
    }


def _is_current(stored: dict[str, Any], source: str) -> bool:
    version = stored.get("format", 1)
    if version > FORMAT_VERSION:
        raise InputError(f"{source} has format {version}; upgrade rotbench to read it")
    return bool(version == FORMAT_VERSION)


def _migrate_row(row: dict[str, Any], types: dict[str, Any]) -> dict[str, Any]:
    """Give a row of 0.1.0 its missing keys and caveats, and add the new columns to `types`."""
    if row.get("rotbench_version") != "0.1.0":
        return row
    values = get_added_key_values(row["task"])
    if row["task"] == "modelnet-images":  # The keys that it ignores stay null.
        for key in ("narrow",) if row["views"] else ("unaligned", "normalisation", "max_angle"):
            del values[key]
    for key, value in values.items():
        is_text = types.setdefault(key, pa.scalar(value).type) in ("string", pa.string())
        if row.get(key) is None:
            row[key] = pa.scalar(value).cast(pa.string()).as_py() if is_text else value
    caveats = row["caveats"], _FACTS["caveats"].get(row["task"])
    return row | {"caveats": "\n".join(filter(None, caveats)) or None}


def _reorder_principal_axes(weights: dict[str, Any]) -> None:
    """Convert `pointnet-frames` from the axes (short, middle, long) to (long, short, middle).

    Its first network reads points in that frame, and outputs a 3 × 3 matrix whose rows are in
    that frame, then one vote weight. All its parameters are one vector, changed in place.
    """
    vector = weights["network.rough.weights"]
    input_weight = vector[: 32 * 3].view(32, 3)
    input_weight.copy_(input_weight[:, [2, 0, 1]])
    output_weight, output_bias = vector[-10 * 128 - 10 : -10].view(10, 128), vector[-10:]
    for tensor in (output_weight, output_bias):
        tensor.copy_(tensor[[6, 7, 8, 0, 1, 2, 3, 4, 5, 9]])


def _add_zero_origin(weights: dict[str, Any]) -> None:
    """Convert `relocalization`, which predicted positions from the origin of the scene."""
    weights["origin"] = next(iter(weights.values())).new_zeros(3)


_WEIGHT_CONVERSIONS = {
    ("backbone", "pointnet-frames"): (_reorder_principal_axes, 3),
    ("task", "relocalization"): (_add_zero_origin, 2),
}
"""By key and name: the conversion of weights from 0.1.0, and the version that it results in."""
