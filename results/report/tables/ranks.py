"""The table of each method's rank on each test set."""

from collections.abc import Sequence

import pandas as pd

from ...analysis.experiment import Experiment, get_sign
from ...analysis.labels import format_list, format_metric
from ...analysis.ranks import collect_scored_cells, rank_complete_block, summarize_ranks
from ...query import sql
from ..elements import Column, Entry, Table

_EXCLUSION_REASONS = {
    "label": "lack a score on some test sets",
    "test_set": "share too few methods",
}


def build_rank_table(experiments: Sequence[Experiment], title: str) -> Table | None:
    scored = collect_scored_cells(experiments)
    cells = rank_complete_block(scored, min(2, len(experiments)))
    if cells.test_set.nunique() < 2:
        return None
    ranks = summarize_ranks(cells).merge(cells[["label", "test_set", "position", "cell_id"]])
    rows = []
    for label, group in ranks.groupby("label", sort=False):
        pairs = zip(group.position, group.cell_id, strict=True)
        entries = [Entry(f"{rank:g}", rank, rank == 1, cell_id) for rank, cell_id in pairs]
        rows.append([Entry(label), Entry.from_number(group.mean_rank.iloc[0], ".2f"), *entries])
    ranked = [experiment for experiment in experiments if experiment.task in set(cells.task)]
    metrics = dict.fromkeys(format_metric(experiment.get_metric()) for experiment in ranked)
    notes = [
        f"Each test set ranks by its task's own metric ({', '.join(metrics)}), and counts equally. "
        "Equal scores share a rank."
    ]
    for column, reason in _EXCLUSION_REASONS.items():
        if excluded := sorted(set(scored[column]) - set(cells[column])):
            notes.append(f"Left out, as they {reason}: {format_list(excluded)}.")
    columns = [Column("Method", is_text=True), Column("Mean rank")]
    for task, test_set in cells[["task", "test_set"]].drop_duplicates().to_numpy():
        columns.append(Column(test_set.removeprefix(f"{task} "), task))
    return Table(title, columns, rows, ranks, _build_sql(cells, experiments), notes)


def _build_sql(cells: pd.DataFrame, experiments: Sequence[Experiment]) -> str:
    metrics = {experiment.task: experiment.get_metric() for experiment in experiments}
    cases = " ".join(
        f"WHEN {sql.quote_literal(task)} "
        f"THEN {get_sign(metric)} * trials.{sql.quote_identifier(metric['name'])}"
        for task, metric in metrics.items()
    )
    return f"""WITH cells{sql.format_values_clause(cells[["cell_id", "label", "test_set"]])},
means AS (
  SELECT cell_id, cells.label, cells.test_set, avg(CASE task {cases} END) AS loss
  FROM cells JOIN trials USING (cell_id) GROUP BY ALL),
ranks AS (
  SELECT cell_id, label, rank() OVER (PARTITION BY test_set ORDER BY loss)
    + (count(*) OVER (PARTITION BY test_set, loss) - 1) / 2 AS position FROM means)
SELECT *, avg(position) OVER (PARTITION BY label) AS mean_rank
FROM ranks ORDER BY mean_rank, label, cell_id"""
