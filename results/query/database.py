"""Exposes the stored tables to DuckDB."""

import shutil
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ...layers.errors import InputError
from ..published import load_published_scores
from ..store.parquet import PartitionedTable
from ..store.schema import LONG_TABLE_SCHEMAS
from ..store.snapshot import Snapshot
from .sql import quote_literal

# DuckDB raises an error for the standard deviation of an infinite value, where pandas gives NaN.
_STATISTICS_MACROS = """
CREATE MACRO _sd(x) AS
    CASE WHEN isfinite(sum(x)) THEN stddev_samp(CASE WHEN isfinite(x) THEN x END) END;
CREATE MACRO ci95(x) AS _half_width(_sd(x), count(x));
CREATE MACRO t_test(x) AS _p_value(avg(x), _sd(x), count(x));
"""


class Database:
    def __init__(self, trials: Any, costs: Any, sources: Sequence[Snapshot], origins: Any) -> None:
        """Register the tables. `origins` holds, for each trial, its index in `sources`."""
        self._unopened = set(LONG_TABLE_SCHEMAS)
        self._sources = [
            (snapshot, set(trials["trial_id"].filter(pc.equal(origins, index)).to_pylist()))
            for index, snapshot in enumerate(sources)
        ]
        self._connection = duckdb.connect(config={"autoinstall_known_extensions": False})
        self._connection.register("trials", trials)
        self._connection.register("costs", costs)
        self._connection.register("published", pa.Table.from_pandas(load_published_scores()))
        self._connection.create_function("_half_width", _compute_half_width)
        self._connection.create_function("_p_value", _compute_p_value)
        self._connection.execute(_STATISTICS_MACROS)

    def query(self, sql: str, parameters: Sequence[Any]) -> Any:
        try:
            for name in [name for name in self._unopened if name in sql.lower()]:
                self._create_view(name)
                self._unopened.remove(name)
            return self._connection.execute(sql, parameters).df()
        except duckdb.Error as error:
            raise InputError(
                f"{error}\nThe tables are trials, curves, errors, costs and published."
            ) from None

    def select_trial_ids(self, condition: str) -> list[str]:
        try:
            selected = self._connection.table("trials").filter(condition)
            return [trial_id for (trial_id,) in selected.select("trial_id").fetchall()]
        except duckdb.Error as error:
            raise InputError(
                f"{error}\nA condition is SQL on the table trials, such as \"method = '6D'\"."
            ) from None

    def _create_view(self, table: str) -> None:
        """Expose a validated copy, since DuckDB reopens a file that a run may be replacing."""
        directory = tempfile.mkdtemp(prefix="rotbench-")
        weakref.finalize(self, shutil.rmtree, directory, ignore_errors=True)
        path, schema = Path(directory, f"{table}.parquet"), LONG_TABLE_SCHEMAS[table]
        with pq.ParquetWriter(path, schema, write_statistics=["trial_id"]) as writer:
            for snapshot, trial_ids in self._sources:
                stored_table = PartitionedTable(snapshot.storage, table)
                for rows in snapshot.iterate_rows(stored_table, trial_ids):
                    writer.write_table(rows.cast(schema))
        source = f"read_parquet({quote_literal(path)}, hive_partitioning = false)"
        self._connection.execute(f"CREATE VIEW {table} AS FROM {source}")


def _compute_half_width(sd: float, count: float) -> float:
    from .. import statistics  # It imports scipy, which most queries do not need.

    return float(statistics.compute_half_width(sd, count))


def _compute_p_value(mean: float, sd: float, count: float) -> float:
    from .. import statistics

    return float(statistics.compute_p_value(mean, sd, count))
