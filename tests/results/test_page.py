"""The report's page in a real browser: at laptop size, at phone size and in print."""

import csv
import io
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from rotbench.results import compare, load
from rotbench.results.report import page as report
from rotbench.results.store.storage import open_storage

from .support import SPECIAL_CHARACTERS, write_interrupted_run
from .synthetic import make_grid, write_trials
from .test_report import invoke_cli

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH"),
]
LAPTOP, PHONE = {"width": 1366, "height": 768}, {"width": 390, "height": 844}
METHODS = [("quat", "autograd"), ("6d", "autograd"), ("9d", "autograd"), ("9d", "rpmg")]
CATEGORIES = ["bed", "car", "chair", "cup", "lamp", "sofa"]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    rows = make_grid(METHODS, category=CATEGORIES, seed=range(3))
    directory = write_trials(tmp_path_factory.mktemp("run"), rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(report, "_DRAWING_BUDGET", 21)  # The summary plot and the training curves.
        report.write_report(load(directory), open_storage(directory / "report"), "six")
    return directory


@pytest.fixture
def open_page(browser, tmp_path):
    """Return a function that opens a copy of a run's index.html alone, with no network."""
    context, errors = browser.new_context(offline=True, viewport=LAPTOP), []

    def open_copy(directory):
        page = context.new_page()
        for event in ("console", "pageerror", "requestfailed"):
            page.on(event, lambda error: errors.append(error))
        page.goto(f"file://{shutil.copy(directory / 'report/index.html', tmp_path)}")
        return page

    yield open_copy
    context.close()
    assert not errors


def select_filter(page, title, *names):
    page.get_by_text(f"{title}:").click()
    for name in names:
        page.get_by_role("checkbox", name=name, exact=True).check()
    page.get_by_text(f"{title}:").click()


def read_visible_rows(table):
    rows = table.locator("tbody tr:visible").all()
    return [row.locator("td:visible").all_inner_texts() for row in rows]


def download_file(owner, name):
    with owner.page.expect_download() as download:
        owner.get_by_text(name, exact=True).click()
    return download.value.path().read_bytes()


def test_summary_and_navigation_fit_viewport(run, open_page):
    page = open_page(run)
    assert page.locator("h1").inner_text() == "RPMG-9D leads 4 methods on pointcloud"
    for element in (*page.locator(".answers dd").all(), page.locator("#summary svg")):
        expect(element).to_be_in_viewport(ratio=1)
    assert {"RPMG", "9D", "Median error"} <= {*page.locator("#summary dt").all_inner_texts()}
    for size in (LAPTOP, PHONE):
        page.set_viewport_size(size)
        assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]
        page.locator("#jump").select_option("section-1")
        for element in (page.locator("nav"), page.locator("#section-1 h2")):
            expect(element).to_be_in_viewport(ratio=1)


def test_filters_apply_to_tables_figures_and_downloads(run, open_page):
    page, results = open_page(run), load(run)
    scores, tests = page.locator(".table-block").all()[:2]
    assert [len(row) for row in read_visible_rows(scores)] == [8] * 4
    for name, extension in (("LaTeX", "tex"), ("Markdown", "md"), ("SQL", "sql")):
        assert (
            download_file(scores, name)
            == (run / f"report/tables/pointcloud.{extension}").read_bytes()
        )
    page.get_by_text("Paired tests", exact=True).click()
    written = run / "report/tables/pointcloud-paired-tests.tex"
    assert download_file(tests, "LaTeX") == written.read_bytes()

    select_filter(page, "Methods", "6D", "Quaternion")
    select_filter(page, "Test sets", "sofa")
    page.get_by_label("Metric", exact=True).select_option("mean_deg")
    sofas = results.where(category="sofa", method=["6D", "Quaternion"]).trials
    means = sofas.groupby("method").mean_deg.mean().sort_values(ascending=False)
    for _ in range(2):
        scores.get_by_role("button", name="Mean error").click()
    assert [[name, text.split()[0]] for name, text, _ in read_visible_rows(scores)] == [
        [name, f"{mean:.2f}"] for name, mean in means.items()
    ]
    ((worse, better, _, metric, _, _, _, holm, *_),) = read_visible_rows(tests)
    pair = compare(results, better, "mean_deg").set_index(["test_set", "label"]).loc["sofa", worse]
    assert (metric, holm) == ("Mean error (°)", f"{pair.p_holm:.2g}")

    records = csv.DictReader(io.StringIO(download_file(scores, "CSV").decode()))
    assert [(row["label"], float(row["mean_deg"])) for row in records] == [
        (name, pytest.approx(mean)) for name, mean in means.items()
    ]
    (record,) = csv.DictReader(io.StringIO(download_file(tests, "CSV").decode()))
    assert float(record["p"]) == pytest.approx(pair.p)
    for name in ("LaTeX", "Markdown", "HTML"):
        text = download_file(scores, name).decode()
        first, second = (text.index(f"{mean:.2f}") for mean in means)
        assert first < second and "RPMG-9D" not in text and "Median" not in text

    curves = page.locator("#section-1 figure").first
    texts = curves.locator("text:visible").all_text_contents()
    assert {"6D", "Quaternion", "sofa"} <= {*texts} and not {"9D", "bed"} & {*texts}
    assert any(text.startswith("Mean error") for text in texts)
    assert curves.locator("[data-test=sofa] [data-method]:visible").count() == 4  # With bands.
    assert b'data-method="9D" display="none"' in download_file(curves, "SVG")
    assert download_file(curves, "PNG").startswith(b"\x89PNG")
    assert download_file(curves, "PDF").startswith(b"%PDF")

    page.goto("about:blank")
    page.go_back()
    expect(scores.locator("tbody tr:visible")).to_have_count(2)
    page.get_by_text("Show all").click()
    expect(scores.locator("tbody tr:visible")).to_have_count(4)


def test_phone_and_print_layouts_keep_columns_visible(run, open_page):
    page = open_page(run)
    page.get_by_label("Metric", exact=True).select_option("*")
    page.set_viewport_size(PHONE)
    cells = page.locator(".table-block tbody tr").first.locator("td")
    cells.last.scroll_into_view_if_needed()
    for cell in (cells.first, cells.last):
        expect(cell).to_be_in_viewport(ratio=0.9)
    page.set_viewport_size({"width": 740, "height": 1000})
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    page.emulate_media(media="print")
    assert cells.count() == 20 and page.evaluate("document.documentElement.scrollWidth") <= 740
    assert cells.last.evaluate("cell => cell.getBoundingClientRect().right") <= 740


def test_interrupted_run_shows_warnings_and_cell_dialog(tmp_path, open_page):
    invoke_cli("report", directory := write_interrupted_run(tmp_path / "=<b>&_%{'"))
    page = open_page(directory)
    summary = page.locator("#summary").inner_text()
    assert (
        directory.name in summary
        and SPECIAL_CHARACTERS in summary
        and not page.locator("b").count()
    )
    assert "4 of its 12 trials still to do" in summary and "have no score: 2" in summary
    table, dialog = page.locator(".table-block").first, page.locator("dialog")
    scores = table.locator("tbody tr td:nth-child(2)")
    ascending = ["9.00 ± 2.48", "10.00†", "91.00 ± 1130.85"]
    for expected in (ascending, ascending[::-1]):
        table.get_by_role("button", name="Median error").click()
        assert scores.all_inner_texts() == [*expected, "–"]

    scores.first.scroll_into_view_if_needed()
    box = scores.first.bounding_box()
    page.mouse.move(box["x"] + 4, middle := box["y"] + box["height"] / 2)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] - 4, middle)
    page.mouse.up()
    expect(dialog).to_be_hidden()

    page.set_viewport_size(PHONE)
    table.locator("td[tabindex]").focus()
    for key in ["ArrowUp"] * 3 + ["Enter"]:
        page.keyboard.press(key)
    assert table.locator("td[tabindex]").count() == 1
    assert page.locator("#cell-score").inner_text() == "Median error (°): 91.00 ± 1130.85"
    assert SPECIAL_CHARACTERS in dialog.inner_text() and "failed" in dialog.inner_text()
    sql = page.locator("#cell-query").inner_text().split('"')[1]
    assert invoke_cli("query", directory, sql).split()[-2:] == ["91", "1130.85"]
    expect(dialog.get_by_text("Close")).to_be_in_viewport(ratio=1)
    page.mouse.click(3, 3)
    expect(dialog).to_be_hidden()

    select_filter(page, "Methods", "Lost")
    expect(page.get_by_text("This figure has nothing for the chosen").first).to_be_visible()
