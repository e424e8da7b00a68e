"""Queries the `curves` table. Each function returns a frame and the SQL that computes it."""

import pandas as pd

from ..query import sql
from ..query.tables import ResultTables
from ..store.schema import MetricInfo
from .experiment import Experiment


def query_group_scores(results: ResultTables, experiment: Experiment) -> tuple[pd.DataFrame, str]:
    """Return each metric and its `_ci95` per cell and group of test samples, such as a category."""
    means = "".join(
        f",\n  {function}(CASE metric WHEN {sql.quote_literal(metric['name'])} THEN value END) "
        f"AS {sql.quote_identifier(metric['name'] + suffix)}"
        for metric in experiment.info["metrics"]
        for function, suffix in (("avg", ""), ("ci95", "_ci95"))
    )
    query = f"""WITH last AS (
  SELECT trial_id, split[6:] AS "group", metric, arg_max(value, step) AS value
  FROM curves WHERE starts_with(split, 'test/') GROUP BY ALL)
SELECT cell_id, "group", count(DISTINCT trial_id) AS seeds{means}
FROM last JOIN trials USING (trial_id) WHERE cell_id IN {sql.format_list(experiment.rows.index)}
GROUP BY cell_id, "group" ORDER BY 1, 2"""
    if results.query("SELECT 1 FROM curves WHERE starts_with(split, 'test/') LIMIT 1").empty:
        return pd.DataFrame(), query
    frame = experiment.cells[["test_set", "label"]].reset_index().merge(results.query(query))
    return frame.sort_values(["test_set", "group"], kind="stable", ignore_index=True), query


def query_steps_to_target(
    results: ResultTables, experiment: Experiment, metric: MetricInfo, target: float | None = None
) -> tuple[pd.DataFrame, str]:
    """Return the steps that each cell needs to reach `target`, by default the median score."""
    name = metric["name"]
    cells = experiment.cells.dropna(subset=name)
    if cells.empty:
        return pd.DataFrame(), ""
    medians = cells.groupby("test_set")[name].transform("median")
    goals = medians.map(lambda score: float(f"{score:.2g}") if target is None else target)
    operator = ">=" if metric["higher_is_better"] else "<="
    query = f"""WITH goals{sql.format_values_clause(goals.rename("target").reset_index())},
firsts AS (
  SELECT cell_id, goals.target::DOUBLE AS target, min(curves.step) AS step
  FROM goals JOIN trials USING (cell_id) LEFT JOIN (
    SELECT * FROM curves WHERE split = 'test' AND metric = {sql.quote_literal(name)}) curves
    ON curves.trial_id = trials.trial_id AND status = 'done'
    AND curves.value {operator} goals.target::DOUBLE
  WHERE status != 'failed' GROUP BY cell_id, goals.target, trials.trial_id)
SELECT cell_id, target, count(*) AS seeds, count(step) AS reached,
  list(coalesce(step::DOUBLE, 'inf') ORDER BY step NULLS LAST)[count(*) // 2 + 1] AS steps
FROM firsts GROUP BY cell_id, target ORDER BY cell_id"""
    frame = cells[["test_set", "label"]].join(results.query(query).set_index("cell_id"))
    frame = frame.reset_index()
    return frame.sort_values(["test_set", "steps"], kind="stable", ignore_index=True), query
