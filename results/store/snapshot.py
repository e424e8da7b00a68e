"""A directory's trials at one moment: those of its table, and the newer ones of its journal."""

from collections.abc import Iterator, Set
from dataclasses import replace
from functools import reduce
from typing import Any

import pyarrow as pa

from ...layers.errors import InputError
from .journal import build_long_table, build_trials_table, find_latest_entries, read_entry
from .migration import migrate_trials
from .parquet import PartitionedTable, concatenate_tables, match_trial_ids, read_table
from .schema import STORED_US, TRIALS, TaskInfo, merge_task_infos, parse_metadata
from .storage import Storage

_NO_TRIALS = pa.schema({"trial_id": "string", "status": "string", STORED_US: "int64"}).empty_table()


class Snapshot:
    """`ended` has the ids of trials that did not fail, and `unpublished` those not in the table."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self.tasks: dict[str, TaskInfo] = {}
        self.has_table, table = storage.exists(TRIALS), _NO_TRIALS
        if self.has_table:
            table = read_table(storage, TRIALS)
            source = f"{storage}/{TRIALS}"
            table, self.tasks = migrate_trials(table, parse_metadata(table.schema, source), source)
            table = concatenate_tables([table, _NO_TRIALS])
        # The journal is listed after the table is read, so that it is never the older of the two.
        self.entries = find_latest_entries(storage)
        precedence = _get_precedence(table)
        newer = [e for key, e in self.entries.items() if e[:2] > precedence.get(key, (False, -1))]
        self.unpublished = {entry.trial_id for entry in newer}
        if newer:
            results = [replace(read_entry(storage, e), curves={}, errors={}) for e in newer]
            infos = ({result.row["task"]: result.task} for result in results)
            self.tasks = reduce(merge_task_infos, infos, self.tasks)
            others = [table.filter(~match_trial_ids(self.unpublished))] if self.has_table else []
            table = concatenate_tables([*others, build_trials_table(results)])
        self.trials: Any = table
        self.ended = {key for key, (has_ended, _) in _get_precedence(table).items() if has_ended}

    @classmethod
    def read_validated(cls, storage: Storage) -> "Snapshot":
        """Return a snapshot. Raise InputError if the trials table is lost and no journal has it."""
        snapshot = cls(storage)
        curves = PartitionedTable(storage, "curves")
        if not snapshot.has_table and curves.read_trial_ids() - find_latest_entries(storage).keys():
            raise InputError(f"{storage}/{TRIALS} is missing; restore it, or use another directory")
        return snapshot

    def iterate_rows(self, table: PartitionedTable, trial_ids: Set[str]) -> Iterator[Any]:
        """Yield the rows of `table` for `trial_ids` in chunks, from the journal if necessary."""
        remaining = self.ended & trial_ids
        for rows in table.iterate_rows(remaining - self.unpublished):
            remaining -= set(rows["trial_id"].unique().to_pylist())
            yield rows
        if lost_ids := remaining - self.entries.keys():
            raise make_lost_trials_error(self.storage, lost_ids)
        for trial_id in sorted(remaining):
            yield build_long_table(table.name, read_entry(self.storage, self.entries[trial_id]))


def make_lost_trials_error(storage: Storage, trial_ids: Set[str]) -> InputError:
    return InputError(
        f"{storage} lacks a file of curves.parquet or errors.parquet, with the rows of "
        f"{len(trial_ids)} trial(s) such as {min(trial_ids)}. Copy the entire directory, run "
        "their sweep again, or remove them with `rotbench remove`."
    )


def _get_precedence(trials: Any) -> dict[str, tuple[bool, int]]:
    """Return each trial's (has_ended, stored_us), which compares with a journal `Entry`."""
    columns = (trials[name].to_pylist() for name in _NO_TRIALS.column_names)
    return {key: (status != "failed", us or 0) for key, status, us in zip(*columns, strict=True)}
