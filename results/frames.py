"""The numbers of the report, as pandas DataFrames."""

from collections.abc import Callable, Iterable

import pandas as pd

from ..layers.errors import InputError
from .analysis.comparisons import compare_pairs, pair_with_row
from .analysis.curves import query_group_scores, query_steps_to_target
from .analysis.experiment import Experiment
from .analysis.labels import format_list
from .analysis.overview import build_overviews, experiments
from .analysis.published_matching import join_published
from .analysis.ranks import (
    collect_scored_cells,
    rank_complete_block,
    select_largest_tables,
    summarize_ranks,
)
from .query.tables import ResultTables


def leaderboard(results: ResultTables) -> pd.DataFrame:
    """Return one row per cell, best first on each test set.

    Returns:
        The counts `seeds`, `diverged`, `failed` and `missing`; for each metric its mean over
        seeds, `_sd`, `_ci95` (the t interval's half-width) and `_verdict` against the best; and
        the cell's settings.
    """
    frames = [overview.join_settings(overview.cells) for overview in build_overviews(results)]
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()


def compare(
    results: ResultTables, baseline: str | None = None, metric: str | None = None
) -> pd.DataFrame:
    """Test each row of each table against a baseline row, seed by seed.

    Args:
        baseline: The label of that row, such as "9D". The default is the best on each test set.
        metric: The name of a metric. The default is the ranking metric.

    Returns:
        One row per pair. `difference` is the row minus the baseline over their shared `seeds`.
        `p` comes from a paired t-test and decides the `verdict`. `p_holm` is corrected for all
        pairs of the table's rows on that test set (Holm, 1979).
    """
    tables = experiments(results)
    if baseline is not None:
        labels = dict.fromkeys(label for table in tables for label in table.row_order)
        if baseline not in labels:
            raise InputError(f"baseline={baseline!r} is no label; use {format_list(labels, 30)}")
        tables = [table for table in tables if baseline in table.row_order]

    def compare_rows(table: Experiment) -> pd.DataFrame:
        info, cells = table.get_metric(metric), table.cells
        if baseline:
            return compare_pairs(table, pair_with_row(table, baseline), info)
        return compare_pairs(
            table, table.pair_with_best(cells[info["name"]], cells.seeds, info), info
        )

    return _stack_frames(tables, compare_rows)


def ablation(results: ResultTables) -> pd.DataFrame:
    """Return the cells of each sweep over the keys of a gradient or a loss, such as τ and λ.

    Returns:
        The column `experiment`, then those of `leaderboard`. Each representation's baselines
        are included.
    """
    tables = [table for table in experiments(results) if table.table_type == "ablation"]
    return _stack_frames(tables, lambda table: table.join_settings(table.cells))


def by_group(results: ResultTables) -> pd.DataFrame:
    """Return the scores per group of test samples, such as each category of `category=chair+table`.

    Returns:
        One row per cell and `group`, with each metric's mean over `seeds` and its `_ci95`.
    """
    overviews = build_overviews(results)
    return _stack_frames(overviews, lambda overview: query_group_scores(results, overview)[0])


def ranks(results: ResultTables) -> pd.DataFrame:
    """Rank the methods over the test sets of each task's largest table.

    Returns:
        For each `label` that all those test sets have: `mean_rank`, its `highest` and `lowest`
        rank, and the number of `test_sets`.
    """
    tables = select_largest_tables(experiments(results))
    if not tables:
        return pd.DataFrame()
    return summarize_ranks(rank_complete_block(collect_scored_cells(tables), min(2, len(tables))))


def steps_to_target(
    results: ResultTables, target: float | None = None, metric: str | None = None
) -> pd.DataFrame:
    """Return the number of steps that each cell needs to reach a score.

    Args:
        target: The score. The default is the median of the rows' final scores, to two digits.
        metric: The name of a metric. The default is the ranking metric.

    Returns:
        One row per cell, with `steps`: the evaluation by which more than half of its `seeds` had
        reached the target, or infinity.
    """
    return _stack_frames(
        experiments(results),
        lambda table: query_steps_to_target(results, table, table.get_metric(metric), target)[0],
    )


def against_published(results: ResultTables) -> pd.DataFrame:
    """Return the measured scores beside the published ones.

    Returns:
        One row per cell that has published scores: each metric, the same with `_published`,
        whether the run is `comparable`, and if not, the `reasons`.
    """
    return _stack_frames(build_overviews(results), lambda task: join_published(task).reset_index())


def _stack_frames(
    tables: Iterable[Experiment], build_frame: Callable[[Experiment], pd.DataFrame]
) -> pd.DataFrame:
    """Concatenate the frames of all `tables`, with each title in a first column `experiment`."""
    frames = [
        frame.assign(experiment=table.title)[["experiment", *frame.columns]]
        for table in tables
        if len(frame := build_frame(table))
    ]
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()
