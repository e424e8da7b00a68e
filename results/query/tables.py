"""Reads the tables of one or several results directories."""

import copy
from collections.abc import Sequence
from functools import cached_property, reduce
from typing import Any, Self

import pyarrow as pa

from ...layers.errors import InputError
from ..store.costs import build_costs_table, read_costs
from ..store.parquet import concatenate_tables
from ..store.schema import COST_SCHEMA, STORED_US, TRIALS, TaskInfo, merge_task_infos
from ..store.sidecars import read_versions
from ..store.snapshot import Snapshot
from ..store.storage import Storage

# The analysis reads these columns. A directory may lack some, or all if it holds only costs.
_REQUIRED_COLUMNS = pa.schema(
    dict.fromkeys(("trial_id", "cell_id", "role", "task", "method", "status"), "string")
    | {"failure_cause": "string"}
    | dict.fromkeys(("search_id", "search_params", "data_counts", "caveats"), "string")
    | dict.fromkeys(("data_fingerprint", "test_fingerprint", "rotbench_version"), "string")
    | {"seed": "int64", "step_ms": "double", "train_s": "double", "threads": "int64"}
    | {"code_version": "string", STORED_US: "int64"}
)


def _select_latest_rows(trials: Any) -> list[int]:
    """Return the index of each trial's last row. A failed row never replaces an earlier one."""
    statuses, selected = trials["status"].to_pylist(), {}
    for index, trial_id in enumerate(trials["trial_id"].to_pylist()):
        if trial_id not in selected or statuses[index] != "failed":
            selected[trial_id] = index
    return sorted(selected.values())


class ResultTables:
    """The stored tables of one or several directories, which the analysis reads."""

    def __init__(self, storages: Sequence[Storage]) -> None:
        if not storages:
            raise InputError("no results directory was named; name the --out of a run")
        self.storages = list({str(storage): storage for storage in storages}.values())
        self._cost_rows = [read_costs(storage) for storage in self.storages]
        self._snapshots = [Snapshot.read_validated(storage) for storage in self.storages]
        for snapshot, costs in zip(self._snapshots, self._cost_rows, strict=True):
            if not (snapshot.has_table or snapshot.entries or costs):
                raise InputError(
                    f"{snapshot.storage} holds no results ({TRIALS}); name the --out of a run"
                )
        task_infos = (snapshot.tasks for snapshot in self._snapshots)
        self.tasks: dict[str, TaskInfo] = reduce(merge_task_infos, task_infos)
        tables = [snapshot.trials for snapshot in self._snapshots]
        origins = [index for index, table in enumerate(tables) for _ in range(table.num_rows)]
        trials = concatenate_tables([*tables, _REQUIRED_COLUMNS.empty_table()])
        indices = pa.array(_select_latest_rows(trials), pa.int64())
        self._trials = trials.take(indices)
        self._origins = pa.array(origins, pa.int64()).take(indices)

    @property
    def trials(self) -> Any:
        """One row per trial, as a pandas DataFrame."""
        return self._trials.to_pandas()

    @property
    def costs(self) -> Any:
        """One row per repeat of a cost measurement, as a pandas DataFrame."""
        return self._costs.to_pandas()

    def where(self, condition: str | None = None, /, **values: Any) -> Self:
        """Select the trials that meet an SQL `condition` and match `values`, single or listed."""
        trials = self.trials
        if condition is not None:
            trials = trials[trials.trial_id.isin(self._database.select_trial_ids(condition))]
        for key, value in values.items():
            if key not in trials:
                raise InputError(f"trials have no column {key!r}; they have {', '.join(trials)}")
            allowed = value if isinstance(value, list | set | tuple | range) else [value]
            trials = trials[trials[key].isin(allowed) | (trials[key].isna() & (None in allowed))]
        selected, indices = copy.copy(self), pa.array(trials.index, pa.int64())
        selected._trials = self._trials.take(indices)
        selected._origins = self._origins.take(indices)
        vars(selected).pop("_database", None)
        return selected

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> Any:
        """Run DuckDB SQL, and return the result as a pandas DataFrame."""
        return self._database.query(sql, parameters)

    @cached_property
    def code_versions(self) -> list[str]:
        """The code versions, from the least to the most recently run."""
        used, trials = read_versions(*self.storages), self.trials.dropna(subset="code_version")
        stored = trials.fillna({STORED_US: 0}).groupby("code_version", sort=False)[STORED_US].max()
        return sorted(stored.index, key=lambda version: used.get(version, stored[version]))

    @cached_property
    def _costs(self) -> Any:
        """The cost table. Its column `folder` separates the measurements of different machines."""
        rows = [row | {"folder": n} for n, rows in enumerate(self._cost_rows, 1) for row in rows]
        empty = COST_SCHEMA.append(pa.field("folder", pa.int64())).empty_table()
        return concatenate_tables([empty, build_costs_table(rows)])

    @cached_property
    def _database(self) -> Any:
        from .database import Database

        return Database(self._trials, self._costs, self._snapshots, self._origins)
