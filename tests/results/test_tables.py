"""Tables are deterministic, their SQL reproduces them, and each format escapes user text."""

import csv
import io
import math
import shutil
import subprocess

import pandas as pd
import pyarrow.parquet as pq
import pytest
from markdown_it import MarkdownIt
from markupsafe import Markup

from rotbench.results import load
from rotbench.results.analysis.overview import build_overviews
from rotbench.results.report import formats
from rotbench.results.report.contents import build_sections
from rotbench.results.report.elements import frame_to_table

from .support import SPECIAL_CHARACTERS
from .synthetic import make_grid, make_study, make_trial, write_costs, write_trials

ABLATION = "pointcloud, ablation of 9d"
KEYS = ("cell_id", "baseline_id", "search_id", "label", "method", "metric")


def build_tables(results):
    sections = build_sections(results, build_overviews(results))
    return [table for section in sections for table in section.tables + section.details if table]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    special = make_grid(
        [("9d", "rpmg"), ("6d", "rpmg")],
        task=SPECIAL_CHARACTERS,
        category=SPECIAL_CHARACTERS,
        seed=[0, 1],
    )
    rows = make_study() + [row | {"caveats": f"{SPECIAL_CHARACTERS}\nIt's so."} for row in special]
    return write_costs(write_trials(tmp_path_factory.mktemp("study"), rows))


@pytest.fixture(scope="module")
def tables(directory):
    return {table.title: table for table in build_tables(load(directory))}


def to_latex(table, name="scores"):
    return formats.build_latex_layout(table, name).render(*table.get_visible_indices())


def to_markdown(table):
    return formats.build_markdown_layout(table).render(*table.get_visible_indices())


def get_texts(table):
    return [[entry.text for entry in row] for row in table.rows]


@pytest.mark.slow
def test_sql_reproduces_every_table_number(directory, tables):
    results = load(directory)
    assert len(tables) > 20
    for title, table in tables.items():
        queried = results.query(table.sql)
        keys = [key for key in KEYS if key in queried]
        actual, expected = (each.set_index(keys).sort_index() for each in (table.data, queried))
        numbers = expected.select_dtypes("number").astype(float)
        assert actual.index.tolist() == expected.index.tolist(), title
        assert actual[numbers.columns].to_numpy(float) == pytest.approx(
            numbers.to_numpy(), nan_ok=True
        ), title
        known = numbers.stack().dropna().unique()
        for entry in (entry for row in table.rows for entry in row):
            is_traced = math.isnan(entry.number) or any(
                math.isclose(entry.number, value, abs_tol=1e-9) for value in known
            )
            assert is_traced, (title, entry)


@pytest.mark.slow
def test_scores_are_in_correct_row_and_column(directory, tables):
    table, trials = tables["pointcloud"], load(directory).trials
    trials = trials.query("task == 'pointcloud' and steps == 2000 and search_id.isna()")
    trials = trials[trials.tau.fillna("auto").eq("auto") & trials.lam.fillna("0.01").eq("0.01")]
    for method, *entries in table.rows:
        for column, entry in zip(table.columns[1:], entries, strict=True):
            cell_trials = trials[(trials.method == method.text) & (trials.category == column.group)]
            if column.metric:
                assert entry.text.startswith(f"{cell_trials[column.metric].mean():.2f}")
    seeds = {entry for row in get_texts(table) for entry in row[-1:]}
    assert seeds == {
        *("5", "5; airplane: 5 (1 diverged)", "5; chair: 4 (1 failed)"),
        *("5; airplane: 4 (1 missing)", "5; toilet: 1 (4 missing)", "5; toilet: 4 (1 missing)"),
    }


@pytest.mark.slow
def test_tables_are_independent_of_trial_order_and_directories(directory, tables, tmp_path):
    trials = pq.read_table(directory / "trials.parquet")
    order = pd.Series(range(len(trials))).sample(frac=1, random_state=0).to_numpy()
    for name, rows in (("a", order[:150]), ("b", order[100:])):
        shutil.copytree(directory, tmp_path / name)
        pq.write_table(trials.take(rows), tmp_path / name / "trials.parquet")
    (tmp_path / "b/costs.parquet").unlink()
    rebuilt = build_tables(load(tmp_path / "a", tmp_path / "b"))
    assert [table.title for table in rebuilt] == list(tables)
    for table in rebuilt:
        assert to_latex(table) == to_latex(tables[table.title])
        assert table.data.to_csv() == tables[table.title].data.to_csv()


def test_ablation_has_key_columns_and_no_missing_seeds(tmp_path):
    rows = [
        *make_grid([("9d", "rpmg")], lam=["0.001", "0.01", "0.1"], seed=[0, 1]),
        make_trial(seed=2),
    ]
    by_title = {table.title: table for table in build_tables(load(write_trials(tmp_path, rows)))}
    assert [[*row[:3], row[-1]] for row in get_texts(by_title[ABLATION])] == [
        ["RPMG-9D", "auto", lam, seeds]
        for lam, seeds in (("0.001", "2"), ("0.01", "3"), ("0.1", "2"))
    ]


def test_latex_splits_wide_table_without_losing_values(tmp_path):
    settings = {"data": "/home/someone/shapes", "backbone": "/home/someone/net", "seed": [0, 1]}
    results = load(write_trials(tmp_path, make_grid(category=list("abcdef"), **settings)))
    table = build_tables(results)[0]
    latex = to_latex(table, "custom").replace(r"\,$\pm$\,", " ± ")
    blocks = [line.split(" & ") for line in latex.splitlines() if line.startswith("Euler")]
    values = [text.removesuffix(r" \\") for block in blocks for text in block[1:]]
    assert len(blocks) == 2 and values == get_texts(table)[0][1::3]
    assert "backbone=net" in latex and "someone" not in latex
    printed = "".join(line for line in latex.splitlines() if not line.startswith("%"))
    assert r"\label{tab:custom}" in printed and "95\\% t interval" in printed
    assert "fingerprint" not in printed and "Mean" not in printed


def test_rank_table_reports_disagreement_across_tasks(tmp_path):
    levels = {"pointcloud": [1, 2, 3], "images": [3, 1, 2]}
    rows = [
        make_trial(task=task, gradient=gradient, level=level)
        for task, task_levels in levels.items()
        for gradient, level in zip(("inf", "rpmg", "autograd"), task_levels, strict=True)
    ]
    results = load(write_trials(tmp_path, rows))
    section = build_sections(results, build_overviews(results))[0]
    assert [column.group for column in section.tables[0].columns[2:]] == ["images", "pointcloud"]
    assert get_texts(section.tables[0]) == [
        ["RPMG-9D", "1.50", "1", "2"],
        ["9D-Inf", "2.00", "3", "1"],
        ["9D", "2.50", "2", "3"],
    ]
    assert "most on 9D-Inf, whose rank is 1 on pointcloud chair and 3 on" in section.findings[-1]


@pytest.mark.slow
def test_search_table_ignores_pruned_trials(tables):
    assert get_texts(tables["pointcloud: searches"])[1] == [
        *("chair", "9D-Inf (tuned)", "8", "1", "0", "0", "13.00", "lr=0.001")
    ]


def test_cost_tables_show_medians_per_directory(tmp_path):
    results = load(write_costs(tmp_path / "slow", 10), write_costs(tmp_path / "fast"))
    steps = [
        get_texts(table)[0] for table in build_tables(results) if "training step" in table.title
    ]
    assert steps == [
        ["Quaternion", "2.20 [2.10, 2.30]", backward, "901.0", "5", "43.9", "11449"]
        for backward in ("30.0 [20.0, 40.0]", "3.00 [2.00, 4.00]")
    ]
    assert results.query("SELECT count(*) AS n FROM errors").n[0] == 0


@pytest.mark.slow
def test_special_characters_are_escaped_in_markdown_html_and_csv(tables):
    table = tables[SPECIAL_CHARACTERS]
    assert table.warnings == [SPECIAL_CHARACTERS, "It's so."]
    parsed = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    for html in (parsed.render(to_markdown(table)), formats.to_html(table)):
        assert "<b>" not in html and html.count("</td>") == 2 * len(table.columns)
        assert Markup(html).striptags().count(SPECIAL_CHARACTERS) >= 4
    rows = list(csv.DictReader(io.StringIO(formats.to_csv(table.data))))
    assert {row["category"] for row in rows} == {f"'{SPECIAL_CHARACTERS}"}


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex on PATH")
@pytest.mark.slow
def test_latex_compiles_and_fits_page(tables, tmp_path):
    characters = [*map(chr, range(1, 128)), "é", "ß", "椅", "\u0301", "--", "^^5c"]
    special = frame_to_table(
        "[x]", pd.DataFrame({"*": [f"{each}x" for each in characters], "-": -1.0})
    )
    body = "\\clearpage".join(map(to_latex, [*tables.values(), special]))
    # The score tables must fit the page even with resizebox disabled.
    body += r"\clearpage\renewcommand{\resizebox}[3]{\mbox{#3}}"
    body += "".join(to_latex(tables[title]) for title in ("pointcloud", ABLATION))
    (tmp_path / "all.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}"
        rf"\begin{{document}}{body}\end{{document}}"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "-draftmode", "all.tex"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True)
    log = (tmp_path / "all.log").read_text("latin-1")
    assert process.returncode == 0, log[-2000:]
    assert not [line for line in log.splitlines() if "Overfull" in line or "too large" in line]
    assert r"=\textless{}b\textgreater{}\&\_\%\{" in body
