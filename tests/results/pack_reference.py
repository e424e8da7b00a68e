"""Replaces results/reference with the trials and costs of the given results directories.

python -m tests.results.pack_reference DIRECTORY...

It omits host names and paths, and the visualizations, which contain samples of the data.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from rotbench.results import merge
from rotbench.results.store.storage import REFERENCE

PARQUET_OPTIONS = {"compression": "zstd", "compression_level": 19, "write_page_checksum": True}


def replace_column(table, name, values):
    column = pa.array(values, table.schema.field(name).type)
    return table.set_column(table.column_names.index(name), name, column)


def pack_results(merged):
    trials = pq.read_table(merged / "trials.parquet")
    trials = replace_column(
        trials, "data", [p and Path(p).name for p in trials["data"].to_pylist()]
    )
    for name in ("host", "node"):
        trials = replace_column(trials, name, [None] * len(trials))
    shutil.rmtree(REFERENCE)
    REFERENCE.mkdir()
    pq.write_table(trials, REFERENCE / "trials.parquet", **PARQUET_OPTIONS)
    shutil.copy(merged / "costs.parquet", REFERENCE)
    for part in merged.glob("*.parquet/*.parquet"):
        (target := REFERENCE / part.relative_to(merged)).parent.mkdir(exist_ok=True)
        rows = pq.read_table(part)
        # Rounding to float32 halves the compressed size.
        rows = replace_column(rows, "value", rows["value"].to_numpy().astype("f4").astype("f8"))
        names = [name for name in rows.column_names if name != "value"]
        pq.write_table(
            rows, target, use_dictionary=names, use_byte_stream_split=["value"], **PARQUET_OPTIONS
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for directory in sys.argv[1:]:
            merge(directory, scratch)
        pack_results(Path(scratch))
