"""Stores what `rotbench cost` measures. As with trials, the table is a copy of a journal."""

import time
import uuid
from typing import Any

import pyarrow as pa

from ...layers.errors import InputError
from .journal import JOURNAL
from .parquet import read_table, write_table
from .schema import COST_SCHEMA, COSTS
from .storage import Storage

Row = dict[str, Any]
_COST_JOURNAL = f"{JOURNAL}/costs"
_OUTPUTS = ("repeat", "forward_ms", "backward_ms", "peak_memory_mib", "versions", "method")


def read_costs(storage: Storage) -> list[Row]:
    """Return the cost rows. A later measurement replaces an earlier one with the same settings."""
    names = storage.list_names(_COST_JOURNAL, ".parquet")
    rows_by_settings: dict[Any, list[Row]] = {}
    for name in [COSTS, *names] if storage.exists(COSTS) else names:
        table = read_table(storage, name)
        if missing := ", ".join(key for key in COST_SCHEMA.names if key not in table.column_names):
            raise InputError(f"{storage}/{name} lacks {missing}; run `rotbench cost` again")
        repeats: dict[Any, list[Row]] = {}
        for row in table.to_pylist():
            settings = {(k, v) for k, v in row.items() if k not in _OUTPUTS and v is not None}
            repeats.setdefault(frozenset(settings), []).append(row)
        rows_by_settings |= repeats
    return [row for rows in rows_by_settings.values() for row in rows]


def store_costs(rows: list[Row], storage: Storage) -> None:
    name = f"{_COST_JOURNAL}/{time.time_ns()}-{uuid.uuid4().hex[:8]}.parquet"
    write_table(storage, name, build_costs_table(rows))
    write_table(storage, COSTS, build_costs_table(read_costs(storage)))


def build_costs_table(rows: list[Row]) -> Any:
    columns = dict.fromkeys(key for row in rows for key in row)
    return pa.table({key: [row.get(key) for row in rows] for key in columns})
