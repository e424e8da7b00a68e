"""Four writers without a lock are killed at random, while readers run concurrently."""

import itertools
import multiprocessing
import random
import time
from contextlib import nullcontext

import pytest

from rotbench.results import load
from rotbench.results.store import parquet
from rotbench.results.store.parquet import read_table
from rotbench.results.store.storage import Storage, open_storage
from rotbench.results.store.writing import Store

from .support import make_result, serve_object_store


def write_until_killed(location, seeds, commit_markers):
    Storage.lock, parquet._MAX_ROWS_PER_PART = lambda self: nullcontext(), 8
    store = Store(open_storage(location))
    for seed in seeds:
        store.commit(make_result(seed=seed))
        (commit_markers / str(seed)).touch()
        store.publish()
    time.sleep(100)


def run_racing_writers(location, commit_markers, kill_count):
    """Return the number of stored trials. Half of each writer's trials overlap another's."""
    context = multiprocessing.get_context("forkserver")
    rng = random.Random(0)
    first_seeds = itertools.count(0, 5)
    context.set_forkserver_preload([__name__])

    def start_writer():
        seeds = range(first := next(first_seeds), first + 10)
        writer = context.Process(
            target=write_until_killed, args=(location, seeds, commit_markers), daemon=True
        )
        writer.start()
        return writer

    def assert_consistent():
        committed = {f"a{path.name}" for path in commit_markers.iterdir()}
        counts = load(location).query("SELECT trial_id, count(*) AS n FROM errors GROUP BY ALL")
        assert committed <= set(counts.trial_id) and set(counts.n) == {2}
        return sorted(counts.trial_id)

    Store(open_storage(location)).commit(make_result())
    writers = [start_writer() for _ in range(4)]
    try:
        for _ in range(kill_count):
            assert_consistent()
            killed_writer = writers.pop(rng.randrange(4))
            assert killed_writer.exitcode is None
            killed_writer.kill()
            writers.append(start_writer())
    finally:
        for writer in writers:
            writer.kill()
            writer.join()
    Store(storage := open_storage(location)).publish()
    stored = assert_consistent()
    assert sorted(read_table(storage, "trials.parquet")["trial_id"].to_pylist()) == stored
    parts = (read_table(storage, name) for name in storage.list_names("curves.parquet"))
    curve_ids = [trial_id for part in parts for trial_id in part["trial_id"].to_pylist()]
    assert sorted(curve_ids) == sorted(stored * 2)
    return len(stored)


@pytest.mark.parametrize("storage", ["disk", "s3"])
@pytest.mark.slow
def test_every_trial_is_stored_once_and_no_read_fails(tmp_path, storage):
    (commit_markers := tmp_path / "committed").mkdir()
    with (
        serve_object_store() if storage == "s3" else nullcontext(str(tmp_path / "run")) as location
    ):
        assert (
            run_racing_writers(location, commit_markers, kill_count=8 if storage == "s3" else 20)
            > 8
        )


def test_object_changed_during_read_is_read_again(monkeypatch):
    with serve_object_store() as location:
        Store(storage := open_storage(location)).commit(make_result())
        Store(storage).publish()
        read, calls = Storage.read, itertools.count()
        monkeypatch.setattr(
            Storage, "read", lambda *args: read(*args)[: None if next(calls) % 2 else 99]
        )
        assert len(load(location).query("FROM curves")) == 2
