"""Helpers that store small results through the real writer."""

import json
import logging
from contextlib import contextmanager

import pandas as pd
from pyarrow import fs

from rotbench.results.store.migration import migrate_task_info
from rotbench.results.store.schema import TrialResult
from rotbench.results.store.storage import open_storage
from rotbench.results.store.writing import Store

SPECIAL_CHARACTERS = "=<b>&_%{$\\frac|'*x*$</script>"
TASK = migrate_task_info(
    {
        "keys": ["task", "category", "representation", "gradient", "tau", "lr", "seed"],
        "test_keys": ["category"],
        "metrics": [{"name": "median_deg", "label": "Median error (°)", "higher_is_better": False}],
        "ranked_by": "median_deg",
    }
)  # The migration adds the built-in gradients and losses.


def make_result(cell="a", seed=0, score=5.0, **changes):
    row = {
        **{"trial_id": f"{cell}{seed}", "cell_id": cell, "role": "final", "task": "pointcloud"},
        **{"category": "chair", "representation": "9d", "gradient": "rpmg", "tau": None},
        **{"lr": 0.1, "seed": seed, "method": "RPMG-9D", "status": "done", "error": None},
        **{"median_deg": score, "data_fingerprint": "f", "generated": False, "search_id": None},
        **{"code_version": "1", "device": "cpu", "versions": "v"},
    } | changes
    types = dict.fromkeys(row, "string") | {"lr": "double", "median_deg": "double"}
    types |= {"seed": "int64", "generated": "bool"}
    if row["status"] == "failed":
        return TrialResult(row | {"median_deg": None, "error": "Boom"}, types, TASK, {}, {})
    shared = {"split": ["test"] * 2, "value": [score] * 2}
    curves = shared | {"step": [0, 1], "metric": ["median_deg"] * 2}
    errors = shared | {"sample": ["x", "y"], "metric": ["angle_deg"] * 2}
    return TrialResult(row, types, TASK, curves, errors)


def store_results(directory, *results):
    store = Store(open_storage(directory))
    for result in results:
        store.commit(result)
    store.publish()


def write_interrupted_run(directory):
    """Store a stopped run with special characters in its names, and diverged and failed trials."""
    settings = {"category": SPECIAL_CHARACTERS, "generated": True}
    store_results(
        directory,
        *(make_result("a", seed, score, **settings) for seed, score in enumerate([8.0, 9.0, 10.0])),
        make_result("b", 0, 2.0, method=f"_{SPECIAL_CHARACTERS}", **settings),
        make_result("b", 1, 180.0, method=f"_{SPECIAL_CHARACTERS}", status="diverged", **settings),
        make_result("b", 2, method=f"_{SPECIAL_CHARACTERS}", status="failed", **settings),
        make_result("c", 0, 10.0, method="Lone", **settings),
        make_result("d", 0, method="Lost", status="failed", **settings),
    )
    progress = {"state": "stopped", "total": 12, "finished": 6, "failed": 2, "updated": 0}
    (directory / "progress.json").write_text(json.dumps(progress))
    return directory


def read_tables(directory):
    return [
        pd.read_parquet(directory / f"{name}.parquet") for name in ("trials", "curves", "errors")
    ]


@contextmanager
def serve_object_store():
    """Start an S3 server on the loopback interface, and yield the URI of a directory on it."""
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel("ERROR")
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        port = server.get_host_and_port()[1]
        options = f"scheme=http&region=us-east-1&endpoint_override=127.0.0.1:{port}"
        # All moto servers in a process share their objects, so the path contains the port.
        location = f"s3://key:secret@bucket/{port}/run?{options}"
        fs.FileSystem.from_uri(f"{location}&allow_bucket_creation=true")[0].create_dir("bucket")
        yield location
    finally:
        server.stop()
