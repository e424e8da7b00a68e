"""Writes results so that no crash or concurrent writer loses or duplicates a trial.

`commit` adds a trial to the journal. `publish` copies the journal to the tables, and is idempotent.
One writer may overwrite another's update of a table, so each checks again after it has written.
"""

from collections.abc import Iterator, Set
from typing import Any

import pyarrow as pa

from .journal import add_entry, build_long_table, list_entries, read_entry
from .parquet import PartitionedTable, match_trial_ids, write_table
from .schema import LONG_TABLE_SCHEMAS, TRIALS, TrialResult
from .snapshot import Snapshot
from .storage import Storage

_TRIALS_PER_BATCH = 200
_MAX_PUBLISH_PASSES = 5
"""A concurrent writer can add entries indefinitely, and it publishes those itself."""


class Store:
    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self.long_tables = [PartitionedTable(storage, name) for name in LONG_TABLE_SCHEMAS]
        self.lost_trial_ids: set[str] = set()
        """The trials that `read_rows` omitted because their curves or errors are lost."""

    def read_rows(self) -> dict[str, dict[str, Any]]:
        """Return the row of every completely stored trial, by id, and validate the table files."""
        snapshot = Snapshot.read_validated(self.storage)
        self.lost_trial_ids = self._find_incomplete(snapshot) - snapshot.entries.keys()
        rows = snapshot.trials.filter(~match_trial_ids(self.lost_trial_ids)).to_pylist()
        return {row["trial_id"]: row for row in rows}

    def _find_incomplete(self, snapshot: Snapshot) -> set[str]:
        """Return the ids of ended trials whose curves or errors are not in the tables."""
        return set().union(*(snapshot.ended - table.read_trial_ids() for table in self.long_tables))

    def commit(self, result: TrialResult) -> None:
        add_entry(self.storage, result)

    def publish(self) -> None:
        with self.storage.lock():
            for _ in range(_MAX_PUBLISH_PASSES):
                if not self._publish_once():
                    break

    def delete_trials(self, trial_ids: Set[str]) -> None:
        """Delete trials in an order such that a crash leaves each one complete or unlisted."""
        self.publish()
        with self.storage.lock():
            for entry in sorted(list_entries(self.storage)):
                if entry.trial_id in trial_ids:
                    self.storage.delete(entry.name)
            snapshot = Snapshot(self.storage)
            remaining_rows = snapshot.trials.filter(~match_trial_ids(trial_ids))
            self._write_long_tables(snapshot, snapshot.unpublished)
            write_table(self.storage, TRIALS, remaining_rows, snapshot.tasks)
            for table in self.long_tables:
                table.replace(trial_ids)

    def _publish_once(self) -> bool:
        """Copy pending journal entries to the tables, and return whether there were any."""
        snapshot = Snapshot(self.storage)
        recoverable_ids = self._find_incomplete(snapshot) & snapshot.entries.keys()
        pending_ids = snapshot.unpublished | recoverable_ids
        self._write_long_tables(snapshot, pending_ids)
        for table in self.long_tables:
            table.drop_duplicates()
        if snapshot.unpublished:  # This comes last, so that any reader finds each row's curves.
            write_table(self.storage, TRIALS, snapshot.trials, snapshot.tasks)
        return bool(pending_ids)

    def _write_long_tables(self, snapshot: Snapshot, trial_ids: Set[str]) -> None:
        ordered_ids = [trial_id for trial_id in snapshot.entries if trial_id in trial_ids]
        for batch in split_into_batches(ordered_ids):
            results = [read_entry(self.storage, snapshot.entries[trial_id]) for trial_id in batch]
            for table in self.long_tables:
                chunks = [build_long_table(table.name, result) for result in results]
                table.replace(snapshot.ended.intersection(batch), pa.concat_tables(chunks))


def split_into_batches(trial_ids: list[str]) -> Iterator[list[str]]:
    """Yield batches of ids, which bound the number of trials whose errors are in memory."""
    for start in range(0, len(trial_ids), _TRIALS_PER_BATCH):
        yield trial_ids[start : start + _TRIALS_PER_BATCH]
