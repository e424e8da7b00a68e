"""Writes the report: one self-contained HTML page, and a file for each table and figure."""

import base64
import gzip
import json
import re
from collections.abc import Iterator, Sequence
from importlib import metadata
from typing import Any

from markupsafe import Markup

from ...layers.errors import InputError
from ..analysis.overview import Overview, build_overviews
from ..analysis.ranks import select_largest_tables
from ..charts.style import render_figure
from ..query.tables import ResultTables
from ..store.storage import Storage, is_in_package
from . import formats
from .contents import build_sections
from .elements import Plot, Section, Table
from .prose import describe_missing_results, describe_task, find_terms
from .provenance import build_cell_details
from .summary import build_summary

_DRAWING_BUDGET = 220
"""The maximum sum of `Plot.cost`. Drawing takes most of a report's time."""
_MAX_FAILURE_COUNT = 100
_MANIFEST = ".files.json"
_GENERATED_FILE = re.compile(r"(tables|figures)/[a-z0-9-]+\.[a-z]+")


def write_report(
    results: ResultTables, out: Storage, title: str, metrics: Sequence[str] = ()
) -> str:
    """Write the report and return the page's location. `metrics` are the initially visible ones."""
    if is_in_package(out):
        raise InputError(f"{out} is inside the rotbench package; give another --out")
    known = dict.fromkeys(m["name"] for info in results.tasks.values() for m in info["metrics"])
    if unknown := [name for name in metrics if name not in known]:
        raise InputError(f"there is no metric {unknown[0]!r}; choose from {', '.join(known)}")
    overviews, writer = build_overviews(results, metrics=metrics), _FileWriter(out)
    tables = [table for overview in overviews for table in overview.tables]
    summary = build_summary(results, select_largest_tables(tables))
    sections = build_sections(results, overviews)
    summary_plots = [summary.plot] if summary else []
    skipped = _find_plots_over_budget([summary_plots, *(section.plots for section in sections)])
    summary_figures = list(_render_plots(summary_plots, skipped, writer))
    rendered = [_render_section(section, skipped, writer) for section in sections]
    trials = results.trials.sort_values(["method", "seed", "trial_id"])
    sentences = [text for texts in summary.answers.values() for text in texts] if summary else []
    page = formats.render_template(
        "report.html.jinja",
        title=title,
        version=metadata.version("rotbench"),
        summary=summary,
        summary_figures=summary_figures,
        terms=find_terms(sentences),
        filter_options=_list_filter_options(overviews),
        warnings=describe_missing_results(results, tables),
        sections=[s for s in rendered if s["tables"] or s["figures"] or s["details"]],
        task_descriptions={table.title: describe_task(table.task) for table in tables},
        skipped_plots=[plot.title for plot in skipped],
        failures=trials[trials.status == "failed"].to_dict("records"),
        max_failure_count=_MAX_FAILURE_COUNT,
        cell_details=[build_cell_details(overview) for overview in overviews],
    )
    out.write("index.html", page.encode())
    writer.remove_stale_files()
    return f"{out}/index.html"


class _FileWriter:
    """Writes tables and figures under unique, portable names that derive from their titles."""

    def __init__(self, out: Storage) -> None:
        self._out = out
        self._stems: set[str] = set()
        self._written: set[str] = set()

    def allocate_name(self, directory: str, title: str) -> str:
        stem = base = "-".join(re.findall("[a-z0-9]+", title.lower()))[:120] or directory
        count = 1
        while f"{directory}/{stem}" in self._stems:
            count += 1
            stem = f"{base}-{count}"
        self._stems.add(f"{directory}/{stem}")
        return stem

    def write(self, directory: str, name: str, contents: dict[str, bytes]) -> None:
        for extension, content in contents.items():
            self._out.write(f"{directory}/{name}.{extension}", content)
            self._written.add(f"{directory}/{name}.{extension}")

    def remove_stale_files(self) -> None:
        """Delete the files that only the previous report wrote, which would look current."""
        previous = json.loads(self._out.read(_MANIFEST)) if self._out.exists(_MANIFEST) else []
        for name in filter(_GENERATED_FILE.fullmatch, set(previous) - self._written):
            self._out.delete(name)
        self._out.write(_MANIFEST, json.dumps(sorted(self._written)).encode())


def _find_plots_over_budget(by_section: list[list[Plot]]) -> list[Plot]:
    """Spend the budget round-robin: every section gets one figure before any gets a second."""
    indexed = [pair for plots in by_section for pair in enumerate(plots)]
    skipped, total_cost = [], 0.0
    for _, plot in sorted(indexed, key=lambda pair: pair[0]):
        if total_cost + plot.cost <= _DRAWING_BUDGET:
            total_cost += plot.cost
        else:
            skipped.append(plot)
    return skipped


def _list_filter_options(overviews: list[Overview]) -> dict[str, Any]:
    methods = (task.rows.method.groupby(task.label).first()[task.row_order] for task in overviews)
    return {
        "methods": list(dict.fromkeys(name for names in methods for name in names)),
        "tests": list(dict.fromkeys(name for task in overviews for name in task.test_sets)),
        "metrics": {m["name"]: m["label"] for task in overviews for m in task.report_metrics},
    }


def _render_section(section: Section, skipped: list[Plot], writer: _FileWriter) -> dict[str, Any]:
    tables = [table for table in section.tables if table]
    texts = [*section.findings, *(table.caption for table in tables)]
    texts += [text for table in tables for c in table.columns for text in (c.name, c.group)]
    texts += [entry.text for table in tables for row in table.rows for entry in row]
    return vars(section) | {
        "terms": find_terms(texts),
        "figures": list(_render_plots(section.plots, skipped, writer)),
        "tables": [_render_table(table, writer) for table in tables],
        "details": [_render_table(table, writer) for table in section.details if table],
    }


def _render_plots(plots: list[Plot], skipped: list[Plot], writer: _FileWriter) -> Iterator[Any]:
    for plot in plots:
        if plot in skipped or not (figure := plot.draw()):
            continue
        name = writer.allocate_name("figures", plot.title)
        files = render_figure(figure, name, "svg", "png", "pdf")
        writer.write("figures", name, files)
        svgs = {"": files["svg"]}
        for metric, draw in plot.by_metric.items():
            if variant := draw():
                svgs[metric] = render_figure(variant, f"{name} {metric}", "svg")["svg"]
        markup = {metric: Markup(svg.decode()) for metric, svg in svgs.items()}
        yield {"plot": plot, "name": name, "svgs": markup, "pdf": _encode_base64(files["pdf"])}


def _render_table(table: Table, writer: _FileWriter) -> dict[str, Any]:
    name, html = writer.allocate_name("tables", table.title), formats.to_html(table)
    layouts = {
        "tex": formats.build_latex_layout(table, name),
        "md": formats.build_markdown_layout(table),
    }
    files = {key: layout.render(*table.get_visible_indices()) for key, layout in layouts.items()}
    files |= {"csv": formats.to_csv(table.data), "sql": table.sql}
    files["html"] = f'<meta charset="utf-8">\n{html}'
    writer.write("tables", name, {key: text.encode() for key, text in files.items() if text})
    # downloads.js selects CSV records by row index if they match the rows, or else by cell_id.
    is_by_row = len(table.data) == len(table.rows) and not any(c.group for c in table.columns)
    payload = {key: vars(layout) for key, layout in layouts.items()} | {
        "csv": formats.split_csv_records(files["csv"]),
        "cells": None if is_by_row or "cell_id" not in table.data else list(table.data.cell_id),
        "sql": table.sql,
    }
    compressed = _encode_base64(gzip.compress(json.dumps(payload).encode(), 6, mtime=0))
    return {"table": table, "name": name, "html": Markup(html), "payload": compressed}


def _encode_base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
