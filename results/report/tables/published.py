"""The table of measured scores beside the published ones."""

import pandas as pd

from ...analysis.experiment import Experiment
from ...analysis.labels import format_list
from ...analysis.published_matching import join_published
from ...published import PROTOCOLS
from ...query import sql
from ..elements import Column, Entry, Table, make_text_columns
from ..provenance import collect_caveats
from .scores import build_score_entries, build_scores_sql, select_fitting_metrics, strip_verdict


def build_published_table(experiment: Experiment) -> Table | None:
    cells = join_published(experiment, keep_unmatched=True)
    if cells.empty:
        return None
    order = cells.assign(row_index=cells.label.map(experiment.row_order.index))
    cells = cells.loc[order.sort_values(["test_set", "row_index"]).index]
    metrics = [m for m in experiment.report_metrics if f"{m['name']}_published" in cells]
    entries = build_score_entries(experiment, experiment.cells.loc[cells.index], metrics)
    rows = []
    for cell_id, cell in cells.to_dict("index").items():
        *scores, seeds = entries[cell_id]
        row = [Entry(cell["test_set"]), Entry(cell["label"])]
        for metric, score in zip(metrics, scores, strict=True):
            row += [
                strip_verdict(score),
                Entry.from_number(cell[f"{metric['name']}_published"], ""),
            ]
        rows.append([*row, seeds, Entry("yes" if cell["comparable"] else "no")])
    columns = make_text_columns("Test set", "Method")
    for metric in metrics:
        columns += [
            Column(n, metric["label"], metric=metric["name"]) for n in ("Ours", "Published")
        ]
    credit = PROTOCOLS["tasks"][experiment.task].get("credit", PROTOCOLS["credit"])
    return Table(
        f"{experiment.title}: beside the published figures",
        [*columns, Column("Seeds"), Column("Comparable")],
        rows,
        cells.reset_index(),
        _build_sql(experiment, cells, [metric["name"] for metric in metrics]),
        ["Ours: the mean over seeds ± the half-width of its 95% t interval.", credit],
        [*_group_reasons(cells), *collect_caveats(experiment, sorted(cells.test_set.unique()))],
        main_metrics=select_fitting_metrics(experiment, 3),
    )


def _group_reasons(cells: pd.DataFrame) -> list[str]:
    """Return each reason for incomparability once, grouped by the rows that it affects."""
    reasons = cells.reasons[~cells.comparable].str.split("; ").explode()
    by_scope: dict[str, list[str]] = {}
    for reason, affected in reasons.groupby(reasons, sort=False):
        rows = cells.loc[affected.index]
        if len(rows) == len(cells):
            scope = "No row is comparable"
        elif len(rows) == cells.test_set.isin(rows.test_set).sum():
            scope = f"Not comparable on {format_list(rows.test_set.unique())}"
        else:
            scope = f"Not comparable for {format_list(rows.label.unique(), 3)}"
        by_scope.setdefault(scope, []).append(reason)
    return [f"{scope}: {'; '.join(texts)}." for scope, texts in by_scope.items()]


def _build_sql(experiment: Experiment, cells: pd.DataFrame, metric_names: list[str]) -> str:
    columns = "".join(
        f",\n  any_value(value) FILTER (metric = {sql.quote_literal(name)}) AS {name}_published"
        for name in metric_names
    )
    return f"""WITH measured AS ({build_scores_sql(cells.index, experiment.info["metrics"])}),
reported AS (SELECT cell_id{columns}
  FROM trials JOIN published USING (task, category, loss, method) GROUP BY cell_id)
SELECT * FROM measured LEFT JOIN reported USING (cell_id) ORDER BY method, cell_id"""
