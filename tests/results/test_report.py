"""The `query` and `report` commands, and the files that they write."""

import subprocess
import sys

import pytest
from typer.testing import CliRunner

from rotbench.harness.cli import app
from rotbench.results import load
from rotbench.results.report import page as report
from rotbench.results.store.storage import open_storage

from .support import SPECIAL_CHARACTERS, make_result, store_results, write_interrupted_run
from .synthetic import make_grid, make_search, write_costs, write_trials

IMPORT_CHECK_SCRIPT = """
import sys
from rotbench.harness.cli import app
for command in ("query", "report", "status"):
    assert not app([command, sys.argv[1]], standalone_mode=False)
assert not {"torch", "ray"} & set(sys.modules)
"""


def invoke_cli(*arguments, exit_code=0):
    result = CliRunner().invoke(app, list(map(str, arguments)))
    assert result.exit_code == exit_code, result.exception
    return result.stdout


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("run") / "=<b>&_%{'"
    return write_interrupted_run(directory)


@pytest.fixture(scope="module")
def page_file(directory):
    """The page, written by a subprocess that asserts that it imports neither torch nor Ray."""
    subprocess.run(
        [sys.executable, "-c", IMPORT_CHECK_SCRIPT, directory], check=True, capture_output=True
    )
    return directory / "report/index.html"


@pytest.fixture
def write_tables(monkeypatch):
    monkeypatch.setattr(report, "_DRAWING_BUDGET", 0)
    return lambda results, out: report.write_report(results, open_storage(out), "Title")


def test_query_formats_escape_text_and_keep_precision(directory):
    sql = "SELECT category, 1 / 3 AS third, tau FROM trials"
    assert (
        invoke_cli("query", directory, sql, "--format", "csv").splitlines()[1]
        == f"'{SPECIAL_CHARACTERS},{1 / 3},"
    )
    assert f'"third": {1 / 3}, "tau": null' in invoke_cli(
        "query", directory, sql, "--format", "json"
    )
    board = invoke_cli("query", directory)
    assert "9.00 ± 2.48*" in board and SPECIAL_CHARACTERS in board and "Generated data" in board
    assert "\x1b" not in invoke_cli("query", directory, "SELECT chr(27) || '[2J'")
    with pytest.raises(ValueError, match=r"(?s)median_deg.*The tables are"):
        load(directory).query("SELECT median FROM trials")


@pytest.mark.slow
def test_tables_and_figures_are_written_with_portable_names(page_file):
    names = {path.relative_to(page_file.parent).as_posix() for path in page_file.parent.glob("*/*")}
    assert {
        f"tables/pointcloud.{extension}" for extension in ("tex", "md", "csv", "html", "sql")
    } <= names
    figure = (page_file.parent / "figures/pointcloud-training-curves.pdf").read_bytes()
    assert figure.startswith(b"%PDF") and b"/Subtype /Image" not in figure
    assert b"/Type3" not in figure and b"/CreationDate" not in figure


def test_metrics_option_selects_table_columns(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "_DRAWING_BUDGET", 0)
    invoke_cli("report", write_trials(tmp_path, make_grid()), "--metrics", "acc_1")
    latex = (tmp_path / "report/tables/pointcloud.tex").read_text()
    assert r"Within 1$^\circ$" in latex and "Median" not in latex
    invoke_cli("report", tmp_path, "--metrics", "median", exit_code=2)


def test_report_removes_only_its_stale_files(tmp_path, directory, write_tables):
    write_tables(load(directory), tmp_path / "out")
    (tmp_path / "out/tables/custom.tex").touch()
    write_tables(load(write_costs(tmp_path / "costs")), tmp_path / "out")
    stems = {path.stem.split("-")[0] for path in (tmp_path / "out/tables").iterdir()}
    assert stems == {"cost", "custom"}
    assert "2 figures were left out" in (tmp_path / "out/index.html").read_text()


def test_report_without_final_scores(tmp_path, write_tables):
    searching = write_trials(tmp_path / "searching", make_search("rpmg", seeds=()))
    store_results(failing := tmp_path / "failing", make_result(status="failed"))
    for run, expected in ((searching, "Best settings"), (failing, "Boom")):
        write_tables(load(run), run / "report")
        assert expected in (run / "report/index.html").read_text()
        assert "±" not in invoke_cli("query", run)


def test_infinite_score_is_shown(tmp_path, write_tables):
    store_results(
        tmp_path, make_result(), make_result(seed=1, score=float("inf"), status="diverged")
    )
    write_tables(load(tmp_path), tmp_path / "report")
    assert "| inf | 2 (1 diverged) |" in (tmp_path / "report/tables/pointcloud.md").read_text()
    sql = (tmp_path / "report/tables/pointcloud.sql").read_text()
    assert load(tmp_path).query(sql).median_deg[0] == float("inf")
