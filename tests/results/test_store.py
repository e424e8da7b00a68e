"""Storing trials: retries, crashes and concurrent access."""

import io
import itertools
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pandas as pd
import pyarrow.parquet as pq
import pytest

from rotbench.results import load, merge
from rotbench.results.store import parquet
from rotbench.results.store.storage import open_storage
from rotbench.results.store.writing import Store

from .support import make_result, read_tables, store_results


def read_atomically(*paths):
    """Read each file once. Given a path, pandas opens it twice and may mix two versions."""
    return pd.concat([pd.read_parquet(io.BytesIO(path.read_bytes())) for path in paths])


def assert_stored_scores(directory, scores):
    trials, curves, errors = read_tables(directory)
    assert dict(zip(trials.trial_id, trials.median_deg, strict=True)) == scores
    assert len(trials) == len(scores)
    for table in (curves, errors):
        assert sorted(zip(table.trial_id, table.value, strict=True)) == sorted(
            [*scores.items()] * 2
        )


def test_pandas_and_duckdb_read_tables_with_added_columns(tmp_path):
    store_results(tmp_path, make_result())
    store_results(tmp_path, make_result("b", extra="new"))
    assert read_tables(tmp_path)[0].extra.tolist()[1] == "new"
    assert duckdb.execute(
        f"SELECT count(*) FROM '{tmp_path}/errors.parquet/*.parquet'"
    ).fetchone() == (4,)


def test_key_may_change_type(tmp_path):
    numeric = make_result("b", width=3)
    numeric.types["width"] = "int64"
    store_results(tmp_path, numeric)
    store_results(tmp_path, make_result(width="wide"), numeric)
    assert sorted(read_tables(tmp_path)[0].width) == ["3", "wide"]


def test_retry_replaces_trial_but_failure_never_replaces_result(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_MAX_ROWS_PER_PART", 2)
    store_results(tmp_path, make_result(status="failed"), make_result("b"))
    store_results(tmp_path, make_result(score=1.0), make_result(status="failed"))
    store_results(tmp_path, make_result("b", score=2.0), make_result(status="failed"))
    assert_stored_scores(tmp_path, {"a0": 1, "b0": 2})


def test_crash_during_publish_loses_and_duplicates_nothing(tmp_path):
    for crash_at in range(3):
        directory = tmp_path / str(crash_at)
        store_results(directory, make_result())
        store, calls = Store(open_storage(directory)), itertools.count()
        store.commit(make_result("b"))
        store.commit(make_result("c"))

        def inject_crash(action, calls=calls, crash_at=crash_at):
            return lambda *args: 1 / 0 if next(calls) == crash_at else action(*args)

        store.storage.write, store.storage.delete = map(
            inject_crash, (store.storage.write, store.storage.delete)
        )
        with pytest.raises(ZeroDivisionError):
            store.publish()
        assert set(Store(open_storage(directory)).read_rows()) == {"a0", "b0", "c0"}
        assert load(directory).query("SELECT count(*) AS n FROM curves").n[0] == 6
        store_results(directory)
        assert_stored_scores(directory, {"a0": 5, "b0": 5, "c0": 5})


def test_concurrent_writers_and_readers_share_directory(tmp_path):
    store_results(tmp_path, make_result())
    with ThreadPoolExecutor(3) as pool:
        writers = [
            pool.submit(store_results, tmp_path, make_result(cell, seed))
            for seed in range(15)
            for cell in "aab"
        ]
        while not all(writer.done() for writer in writers):
            trials = read_atomically(tmp_path / "trials.parquet")
            curves = read_atomically(*tmp_path.glob("curves.parquet/*.parquet"))
            assert set(trials.trial_id) <= set(curves.trial_id) and not curves.duplicated().any()
            assert load(tmp_path).query("SELECT max(value) AS top FROM errors").top[0] == 5
    assert not any(writer.exception() for writer in writers)
    assert_stored_scores(tmp_path, {f"{cell}{seed}": 5 for cell in "ab" for seed in range(15)})


def test_loaded_results_ignore_later_writes(tmp_path):
    store_results(tmp_path, make_result())
    loaded, sql = load(tmp_path), "SELECT sum(value) AS total FROM errors"
    assert loaded.query(sql).total[0] == 10
    store_results(tmp_path, make_result(score=1.0), make_result("b", score=2.0))
    assert loaded.query(sql).total[0] == 10 and load(tmp_path).query(sql).total[0] == 6


def test_directories_merge_by_trial_id(tmp_path):
    target, source = tmp_path / "one", tmp_path / "two"
    store_results(target, make_result("a"), make_result("b", status="failed"), make_result("c"))
    store_results(
        source,
        make_result("a"),
        make_result("b"),
        make_result("c", status="failed"),
        make_result("d"),
    )
    counts = load(target, source).query("SELECT trial_id, count(*) AS n FROM errors GROUP BY ALL")
    assert dict(counts.values) == dict.fromkeys(["a0", "b0", "c0", "d0"], 2)
    assert merge(source, target) == 2
    assert_stored_scores(target, dict.fromkeys(["a0", "b0", "c0", "d0"], 5))


def test_foreign_and_newer_files_are_rejected_and_unchanged(tmp_path):
    store_results(tmp_path, make_result())
    table = pq.read_table(path := tmp_path / "trials.parquet")
    for metadata, message in (
        ({}, "not written by rotbench"),
        ({"rotbench": '{"format": 9}'}, "upgrade"),
    ):
        pq.write_table(table.replace_schema_metadata(metadata), path)
        with pytest.raises(ValueError, match=message):
            store_results(tmp_path, make_result("b"))
        assert pq.read_table(path).num_rows == 1
