"""Reads and writes checksummed parquet tables, in one file or partitioned by trial."""

import re
from collections.abc import Iterable, Iterator, Sequence, Set
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from .schema import LONG_TABLE_SCHEMAS, TaskInfo, build_metadata
from .storage import Storage

_MAX_ROWS_PER_PART = 200_000
_PART_NAME = re.compile(r"part-(\d{19})\.parquet$")
_REMEDY = (
    "Restore it from a copy. Or move it out of the directory: the next run then rebuilds it "
    "from journal/, and trains the trials that the journal lacks."
)


def read_table(storage: Storage, name: str, columns: list[str] | None = None) -> Any:
    def parse(content: bytes) -> Any:
        file = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True)
        return file.read(columns)

    return storage.parse(name, parse, _REMEDY)


def write_table(
    storage: Storage, name: str, table: Any, tasks: dict[str, TaskInfo] | None = None
) -> None:
    sink, table = pa.BufferOutputStream(), table.replace_schema_metadata(build_metadata(tasks))
    pq.write_table(table, sink, compression="zstd", write_page_checksum=True)
    storage.write(name, sink.getvalue().to_pybytes())


def match_trial_ids(trial_ids: Iterable[str]) -> Any:
    return pc.field("trial_id").isin(pa.array(list(trial_ids), pa.string()))


def concatenate_tables(tables: Sequence[Any]) -> Any:
    """Concatenate all rows and columns. A column that mixes in strings or booleans becomes text."""
    fields = [field for table in tables for field in table.schema]
    booleans = {field.name for field in fields if field.type == pa.bool_()}
    text = {field.name for field in fields if field.type == pa.string()}
    text |= {field.name for field in fields if field.name in booleans and field.type != pa.bool_()}
    schemas = [
        pa.schema([f.with_type(pa.string()) if f.name in text else f for f in table.schema])
        for table in tables
    ]
    return pa.concat_tables(map(pa.Table.cast, tables, schemas), promote_options="permissive")


class PartitionedTable:
    """The table `curves` or `errors`: a directory of part files that each hold complete trials.

    A trial is read from the first file that contains it. Files with other names sort last.
    """

    def __init__(self, storage: Storage, name: str) -> None:
        self.storage, self.name = storage, name
        self._cache: dict[str, tuple[Any, frozenset[str]]] = {}  # By file: its stamp and its ids.

    def read_trial_ids(self) -> set[str]:
        return set().union(*self._index_files().values())

    def iterate_rows(self, trial_ids: Set[str]) -> Iterator[Any]:
        """Yield the rows of `trial_ids`, one table per file, with each trial once."""
        pending = set(trial_ids)
        for file, stamp in self._read_stamps().items():
            cached_stamp, file_ids = self._cache.get(file, (None, pending))
            if cached_stamp == stamp and pending.isdisjoint(file_ids):
                continue
            rows = read_table(self.storage, file)
            file_ids = _get_trial_ids(rows)
            self._cache[file] = stamp, file_ids
            yield rows if file_ids <= pending else rows.filter(match_trial_ids(file_ids & pending))
            pending -= file_ids

    def replace(self, trial_ids: Set[str], rows: Any = None) -> None:
        """Replace the rows of `trial_ids`. A trial stays in its file, so its update is atomic."""
        rows = LONG_TABLE_SCHEMAS[self.name].empty_table() if rows is None else rows
        ids_by_file = self._index_files()
        for file, file_ids in ids_by_file.items():
            if stale_ids := file_ids & trial_ids:
                new_rows = rows.filter(match_trial_ids(stale_ids))
                self._write(file, pa.concat_tables([self._read_except(file, stale_ids), new_rows]))
                rows = rows.filter(~match_trial_ids(stale_ids))
        if rows.num_rows or not ids_by_file:
            self._append(rows, list(filter(_PART_NAME.search, ids_by_file)))

    def drop_duplicates(self) -> None:
        """Drop later copies of a trial, which racing writers and file sync tools leave."""
        earlier_ids: set[str] = set()
        for file, file_ids in self._index_files().items():
            if duplicate_ids := file_ids & earlier_ids:
                self._write(file, self._read_except(file, duplicate_ids))
            earlier_ids |= file_ids

    def _append(self, rows: Any, parts: list[str]) -> None:
        """Extend the last part under the same name, so that readers never see a file vanish."""
        number = int(_PART_NAME.findall(parts[-1])[0]) if parts else 0
        if parts and (last := read_table(self.storage, parts[-1])).num_rows < _MAX_ROWS_PER_PART:
            # Another writer may just have added the same trials.
            rows = pa.concat_tables([last.filter(~match_trial_ids(_get_trial_ids(rows))), rows])
        elif parts:
            number += 1
        self._write(f"{self.name}.parquet/part-{number:019}.parquet", rows)

    def _index_files(self) -> dict[str, frozenset[str]]:
        """Return the trial ids in each file. Reading a new or changed file also validates it."""
        stamps = self._read_stamps()
        for file, stamp in stamps.items():
            if file not in self._cache or self._cache[file][0] != stamp:
                self._cache[file] = stamp, _get_trial_ids(read_table(self.storage, file))
        return {file: self._cache[file][1] for file in stamps}

    def _read_stamps(self) -> dict[str, Any]:
        """Return each file's stamp, which is its size and modification time, in reading order."""
        directory = f"{self.name}.parquet"
        files = [info for info in self.storage.list_files(directory) if info.extension == "parquet"]
        files.sort(key=lambda info: not _PART_NAME.match(info.base_name))
        return {f"{directory}/{info.base_name}": (info.size, info.mtime_ns) for info in files}

    def _read_except(self, file: str, trial_ids: Set[str]) -> Any:
        return read_table(self.storage, file).filter(~match_trial_ids(trial_ids))

    def _write(self, file: str, rows: Any) -> None:
        self._cache.pop(file, None)
        write_table(self.storage, file, rows)


def _get_trial_ids(rows: Any) -> frozenset[str]:
    return frozenset(rows["trial_id"].unique().to_pylist())
