"""Moves trials between results directories: `merge` and `remove`."""

import hashlib
import os
import time
from collections.abc import Iterator, Set
from typing import Any

import pyarrow as pa

from ..layers.errors import InputError
from .query.tables import ResultTables
from .store.costs import read_costs, store_costs
from .store.journal import add_entry, read_entry
from .store.parquet import match_trial_ids
from .store.schema import STORED_US, WEIGHTS, TrialResult, get_weights_name
from .store.sidecars import VISUALIZATIONS, get_visualizations_name, read_versions, record_versions
from .store.snapshot import Snapshot, make_lost_trials_error
from .store.storage import Storage, is_in_package, locate, open_storage
from .store.writing import Store, split_into_batches

Location = str | os.PathLike[str]
_TRIAL_FILES = {WEIGHTS: get_weights_name, VISUALIZATIONS: get_visualizations_name}


def merge(source: Location, into: Location) -> int:
    """Copy the trials, models, visualizations and costs that `into` lacks from `source`.

    Args:
        source, into: results directories or URIs. `source` is only read.

    Returns:
        The number of trials that were added.
    """
    origin, target = locate(source), open_storage(into)
    trial_ids = set(ResultTables([origin]).trials.trial_id)
    count = _copy_trials(origin, target, trial_ids) if trial_ids else 0
    # The column `source` separates the timings of different machines.
    source_id = hashlib.sha256(str(origin).encode()).hexdigest()[:8]
    if str(origin) != str(target) and (costs := read_costs(origin)):
        store_costs([row | {"source": row.get("source") or source_id} for row in costs], target)
    return count


def remove(location: Location, where: str) -> str | None:
    """Move trials, with their curves, errors and models, to a new directory under `removed/`.

    Args:
        location: a results directory or URI.
        where: a condition in SQL on the table `trials`.

    Returns:
        That new directory, which `merge` restores; None if no trial meets the condition.
    """
    storage = locate(location)
    if is_in_package(storage):
        raise InputError(f"{location} ships with rotbench; merge it into another directory first")
    if not (trial_ids := set(ResultTables([storage]).where(where).trials.trial_id)):
        return None
    removed = storage.open_subdirectory(time.strftime("removed/%Y%m%d-%H%M%S", time.gmtime()))
    _copy_trials(storage, removed, trial_ids - _find_lost_trials(storage))
    Store(storage).delete_trials(trial_ids)
    for trial_id in trial_ids:
        for get_name in _TRIAL_FILES.values():
            storage.delete(get_name(trial_id))
    return str(removed)


def _copy_trials(source: Storage, target: Storage, trial_ids: Set[str]) -> int:
    snapshot, store = Snapshot(source), Store(target)
    rows = store.read_rows()
    failed_ids = {trial_id for trial_id, row in rows.items() if row["status"] == "failed"}
    new_ids = (trial_ids - rows.keys()) | (trial_ids & failed_ids & snapshot.ended)
    if lost_ids := new_ids & _find_lost_trials(source):
        raise make_lost_trials_error(source, lost_ids)
    for directory, get_name in _TRIAL_FILES.items():
        missing_names = set(source.list_names(directory)) - set(target.list_names(directory))
        for name in missing_names.intersection(map(get_name, trial_ids)):
            target.write(name, source.read(name))
    if versions := read_versions(source):
        latest = read_versions(source, target)
        record_versions(target, {version: latest[version] for version in versions})
    for result in _read_results(snapshot, new_ids):
        add_entry(target, result, result.row[STORED_US] or 0)
    store.publish()
    return len(new_ids)


def _find_lost_trials(storage: Storage) -> set[str]:
    store = Store(storage)
    store.read_rows()
    return store.lost_trial_ids


def _read_results(snapshot: Snapshot, trial_ids: Set[str]) -> Iterator[TrialResult]:
    """Yield each trial's result from the journal, or else from the tables."""
    for trial_id in trial_ids & snapshot.entries.keys():
        yield read_entry(snapshot.storage, snapshot.entries[trial_id])
    trials = snapshot.trials.filter(match_trial_ids(trial_ids - snapshot.entries.keys()))
    rows = {row["trial_id"]: row for row in trials.to_pylist()}
    types = {f.name: "list" if pa.types.is_list(f.type) else str(f.type) for f in trials.schema}
    tables = Store(snapshot.storage).long_tables
    for batch in split_into_batches(list(rows)):
        curves, errors = (_group_by_trial(snapshot.iterate_rows(t, set(batch))) for t in tables)
        for trial_id in batch:
            row = rows[trial_id]
            task = snapshot.tasks[row["task"]]
            yield TrialResult(row, types, task, curves.get(trial_id, {}), errors.get(trial_id, {}))


def _group_by_trial(chunks: Iterator[Any]) -> dict[str, dict[str, list[Any]]]:
    columns_by_trial = {}
    for chunk in chunks:
        rows, start = chunk.sort_by("trial_id"), 0
        for group in rows["trial_id"].value_counts().to_pylist():
            trial_rows = rows.slice(start, group["counts"]).drop_columns("trial_id")
            columns_by_trial[group["values"]] = trial_rows.to_pydict()
            start += group["counts"]
    return columns_by_trial
