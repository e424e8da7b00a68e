"""The table of paired tests."""

import pandas as pd

from ...analysis.comparisons import compare_pairs, list_tested_pairs
from ...analysis.experiment import Experiment
from ...analysis.labels import choose_decimals
from ...query import sql
from ..elements import Column, Entry, RowTags, Table, make_text_columns


def run_all_tests(experiment: Experiment) -> pd.DataFrame:
    """Test every pair that the report shows, in each of its metrics."""
    frames = []
    for metric in experiment.report_metrics:
        tests = compare_pairs(experiment, list_tested_pairs(experiment, metric), metric)
        frames.append(tests.assign(metric=metric["name"]))
    return pd.concat(frames, ignore_index=True)


def build_comparison_table(experiment: Experiment, tests: pd.DataFrame) -> Table | None:
    if not (tests.seeds > 1).any():
        return None
    labels = {metric["name"]: metric["label"] for metric in experiment.report_metrics}
    decimals = {name: choose_decimals(experiment.cells[name]) for name in labels}
    rows = [
        [
            Entry(test.label, cell_id=test.cell_id),
            Entry(test.baseline, cell_id=test.baseline_id),
            Entry(test.test_set),
            Entry(labels[test.metric]),
            Entry.from_interval(test.difference, test.difference_ci95, decimals[test.metric]),
            Entry(test.verdict),
            Entry.from_number(test.p, ".2g"),
            Entry.from_number(test.p_holm, ".2g"),
            Entry.from_number(test.probability_of_improvement, ".2f"),
            Entry.from_number(test.seeds),
        ]
        for test in tests.itertuples()
    ]
    columns = make_text_columns("Method", "Against", "Test set", "Metric")
    columns += map(Column, ("Difference", "Verdict", "p", "p (Holm)", "P(better)", "Shared seeds"))
    notes = [
        "The difference is the method minus the other, seed by seed, ± the half-width of its 95% t "
        "interval. The interval, p and the verdict are for that pair alone; Holm's p allows for "
        "all pairs on the test set.",
        "P(better) is the share of all pairs of runs that the method wins, a tie counting half.",
    ]
    return Table(
        f"{experiment.title}: paired tests",
        columns,
        rows,
        tests.drop(columns="is_main"),
        _build_sql(experiment, tests),
        notes,
        description=f"Paired t-tests between methods on the task {experiment.title}",
        main_metrics=experiment.select_main_metrics(),
        row_tags=list(map(RowTags, tests.metric, ~tests.is_main)),
    )


def _build_sql(experiment: Experiment, tests: pd.DataFrame) -> str:
    names = [metric["name"] for metric in experiment.report_metrics]
    cases = " ".join(
        f"WHEN {sql.quote_literal(name)} THEN {sql.quote_identifier(name)}" for name in names
    )
    maximized = sql.format_list(
        ["", *(n for n in names if experiment.get_metric(n)["higher_is_better"])]
    )
    pairs = tests[["test_set", "metric", "cell_id", "baseline_id"]]
    return f"""WITH pairs{sql.format_values_clause(pairs)},
scores AS (
  SELECT cell_id, seed, metric, CASE metric {cases} END AS score
  FROM trials, (SELECT DISTINCT metric FROM pairs)),
runs AS (
  SELECT pairs.*, CASE WHEN run.seed = baseline.seed THEN run.score - baseline.score END AS gap,
    CASE WHEN run.score = baseline.score THEN 0.5
      ELSE ((run.score > baseline.score) = (pairs.metric IN {maximized}))::INT END AS win
  FROM pairs JOIN scores run USING (cell_id, metric)
  JOIN scores baseline ON baseline.cell_id = baseline_id AND baseline.metric = pairs.metric),
tests AS (
  SELECT test_set, metric, cell_id, baseline_id, count(gap) AS seeds, avg(gap) AS difference,
    ci95(gap) AS difference_ci95, t_test(gap) AS p, avg(win) AS probability_of_improvement
  FROM runs GROUP BY ALL),
scaled AS (
  SELECT *, p * count(p) OVER (PARTITION BY test_set, metric ORDER BY p DESC) AS step FROM tests)
SELECT * EXCLUDE step, CASE WHEN p IS NOT NULL
  THEN least(1, max(step) OVER (PARTITION BY test_set, metric ORDER BY p)) END AS p_holm
FROM scaled ORDER BY test_set, metric, cell_id, baseline_id"""
