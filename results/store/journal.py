"""The journal: one immutable, uniquely named file for each stored trial.

No writer can overwrite another's file, so the journal needs no lock. The tables are a faster copy
of the journal, and any row that they lack is read from it.
"""

import gzip
import itertools
import json
import re
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from .migration import FORMAT_VERSION, decode_entry, list_pending_entries
from .parquet import concatenate_tables
from .schema import LONG_TABLE_SCHEMAS, STORED_US, TrialResult
from .storage import Storage

JOURNAL = "journal"
_ENTRY_NAME = re.compile(rf"{JOURNAL}/(?P<id>\w+)-(?P<us>\d+)-(?P<outcome>ended|failed)\.json\.gz")
_SURROGATE = re.compile("[\ud800-\udfff]")
_REMEDY = "Restore it from a copy, or move it out of the directory to train that trial again."


class Entry(NamedTuple):
    """A journal file. A trial's greatest entry is current: the latest, preferring ended ones."""

    has_ended: bool
    stored_us: int
    trial_id: str
    name: str


def add_entry(storage: Storage, result: TrialResult, stored_us: int | None = None) -> None:
    stored_us = time.time_ns() // 1000 if stored_us is None else stored_us
    outcome = "failed" if result.row["status"] == "failed" else "ended"
    text = json.dumps(vars(result) | {"format": FORMAT_VERSION}, ensure_ascii=False)
    # A file name that is not UTF-8 contains surrogates, which parquet cannot store.
    content = gzip.compress(_SURROGATE.sub(_escape_surrogate, text).encode(), compresslevel=3)
    storage.write(f"{JOURNAL}/{result.row['trial_id']}-{stored_us}-{outcome}.json.gz", content)


def list_entries(storage: Storage) -> list[Entry]:
    matches = filter(None, map(_ENTRY_NAME.fullmatch, storage.list_names(JOURNAL)))
    entries = [Entry(m["outcome"] == "ended", int(m["us"]), m["id"], m[0]) for m in matches]
    for name, stored_us in list_pending_entries(storage):
        row = _read_result(storage, name).row
        entries.append(Entry(row["status"] != "failed", stored_us, row["trial_id"], name))
    return entries


def find_latest_entries(storage: Storage) -> dict[str, Entry]:
    return {entry.trial_id: entry for entry in sorted(list_entries(storage))}


def read_entry(storage: Storage, entry: Entry) -> TrialResult:
    result = _read_result(storage, entry.name)
    result.row[STORED_US], result.types[STORED_US] = entry.stored_us, "int64"
    return result


def build_trials_table(results: Sequence[TrialResult]) -> Any:
    tables = []
    for types, group in itertools.groupby(results, lambda result: result.types):
        fields = {
            key: pa.list_(pa.float64()) if name == "list" else pa.type_for_alias(name)
            for key, name in types.items()
        }
        tables.append(pa.Table.from_pylist([result.row for result in group], pa.schema(fields)))
    return concatenate_tables(tables)


def build_long_table(table_name: str, result: TrialResult) -> Any:
    schema, columns = LONG_TABLE_SCHEMAS[table_name], getattr(result, table_name)
    columns = columns | {"trial_id": [result.row["trial_id"]] * len(columns.get("value", []))}
    return pa.table({name: columns.get(name, []) for name in schema.names}, schema)


def _escape_surrogate(surrogate: re.Match[str]) -> str:
    return rf"\\x{ord(surrogate[0]) % 256:02x}"


def _read_result(storage: Storage, name: str) -> TrialResult:
    return storage.parse(name, lambda raw: TrialResult(**decode_entry(name, raw)), _REMEDY)
