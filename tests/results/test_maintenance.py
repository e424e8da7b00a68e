"""`remove`, `merge` and `--where`."""

import itertools
import shlex
import shutil
from pathlib import Path

import pytest

from rotbench.results import load, merge, remove
from rotbench.results.store.costs import store_costs
from rotbench.results.store.schema import COST_SCHEMA
from rotbench.results.store.storage import Storage, open_storage

from ..harness.support import invoke_cli
from .support import make_result, store_results
from .test_store import assert_stored_scores

FORMAT_1_RESULTS = Path(__file__).parents[1] / "releases/release_a0273a6_search/results"


def write_results(directory):
    store_results(
        directory, make_result("a"), make_result("b", lr=0.5), make_result("b", 1, lr=0.5)
    )
    open_storage(directory).write("weights/b0.pt", b"model")
    return directory


def read_contents(directory):
    results = load(directory)
    tables = (results.query(f"FROM {name} ORDER BY ALL") for name in ("curves", "errors"))
    rows = results.trials.set_index("trial_id").sort_index().drop(columns="stored_us")
    return [table.astype(str).to_dict() for table in (rows, *tables)]


def test_remove_previews_and_is_reversible(tmp_path):
    directory = write_results(tmp_path / "my runs")
    before = read_contents(directory)
    preview = invoke_cli("remove", directory, "--where", "lr > 0.2").stdout
    assert (
        "b1" in preview and "2 of 3 trials match" in preview and read_contents(directory) == before
    )
    stdout = invoke_cli("remove", directory, "--where", "lr > 0.2", "--yes").stdout
    store_results(directory)
    assert_stored_scores(directory, {"a0": 5})
    assert not (directory / "weights/b0.pt").exists()
    invoke_cli(*shlex.split(stdout.partition(": rotbench")[2]))
    assert (
        read_contents(directory) == before
        and (directory / "weights/b0.pt").read_bytes() == b"model"
    )


@pytest.mark.parametrize("condition", ["lrr > 1", "", "true; DROP TABLE trials"])
def test_invalid_condition_removes_nothing(tmp_path, condition):
    invoke_cli("remove", write_results(tmp_path), "--where", condition, "--yes", code=2)
    assert len(load(tmp_path).trials) == 3


@pytest.mark.slow
def test_crash_during_remove_loses_nothing(tmp_path, monkeypatch):
    expected = read_contents(write_results(tmp_path / "complete"))
    for crash_at in itertools.count():
        directory = shutil.copytree(tmp_path / "complete", tmp_path / str(crash_at))
        calls = itertools.count()

        def inject_crash(action, calls=calls, crash_at=crash_at):
            return lambda *args: 1 / 0 if next(calls) == crash_at else action(*args)

        with monkeypatch.context() as patch:
            patch.setattr(Storage, "write", inject_crash(Storage.write))
            patch.setattr(Storage, "delete", inject_crash(Storage.delete))
            try:
                remove(directory, "lr > 0.2")
                break
            except ZeroDivisionError:
                pass
        remaining = load(directory)
        assert set(remaining.trials.trial_id) in ({"a0"}, {"a0", "b0", "b1"})
        assert len(remaining.query("FROM errors")) == 2 * len(remaining.trials)
        for removed in directory.glob("removed/*/trials.parquet"):
            merge(removed.parent, directory)
        assert read_contents(directory) == expected and (directory / "weights/b0.pt").exists()
    assert crash_at > 10


def test_where_filters_queries_and_reports(tmp_path):
    sql = "SELECT count(*) FROM errors"
    stdout = invoke_cli(
        "query", write_results(tmp_path), sql, "--where", "lr > 0.2", "--format", "csv"
    ).stdout
    assert stdout.split()[-1] == "4"
    invoke_cli("report", tmp_path, "--where", "seed = 0 AND lr > 0.2")
    page = (tmp_path / "report/index.html").read_text()
    assert '"b0"' in page and '"b1"' not in page and '"a0"' not in page


def test_merge_copies_format_1_and_leaves_source_unchanged(tmp_path):
    source = shutil.copytree(FORMAT_1_RESULTS, tmp_path / "old")
    files = set(source.rglob("*"))
    assert [merge(source, tmp_path / "new") for _ in range(2)] == [len(load(source).trials), 0]
    assert (
        read_contents(tmp_path / "new") == read_contents(source) and set(source.rglob("*")) == files
    )
    assert (
        load(tmp_path / "new").costs.forward_ms.tolist() == load(source).costs.forward_ms.tolist()
    )
    assert len(list(tmp_path.glob("new/weights/*.pt"))) == 2


def test_merged_costs_of_two_machines_stay_separate(tmp_path):
    for name in "ab":
        store_costs(
            [dict.fromkeys(COST_SCHEMA.names) | {"repeat": 0}], open_storage(tmp_path / name)
        )
        merge(tmp_path / name, tmp_path / "both")
    assert load(tmp_path / "both").costs.source.nunique() == 2


def test_partial_copy_is_reported_and_repaired_by_merge(tmp_path):
    partial = shutil.copytree(write_results(tmp_path / "complete"), tmp_path / "partial")
    for name in ("journal", "curves.parquet"):
        shutil.rmtree(partial / name)
    with pytest.raises(ValueError, match=r"partial lacks a file of curves\.parquet"):
        merge(partial, tmp_path / "other")
    assert merge(tmp_path / "complete", partial) == 3
    assert_stored_scores(partial, dict.fromkeys(["a0", "b0", "b1"], 5))
