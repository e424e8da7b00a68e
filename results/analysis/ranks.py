"""Ranks methods across test sets and tasks, whose scores cannot be averaged."""

from collections.abc import Sequence

import pandas as pd

from .experiment import Experiment, get_sign


def select_largest_tables(experiments: Sequence[Experiment]) -> list[Experiment]:
    """Return each task's first experiment, which is its largest table of methods."""
    tables: dict[str, Experiment] = {}
    for experiment in experiments:
        tables.setdefault(experiment.task, experiment)
    return list(tables.values())


def collect_scored_cells(experiments: Sequence[Experiment]) -> pd.DataFrame:
    """Return the cells that can be ranked, with their `loss` and a task-qualified `test_set`."""
    frames = []
    for experiment in experiments:
        cells, metric = experiment.cells, experiment.get_metric()
        frame = cells[["label"]].assign(task=experiment.task, method=experiment.rows.method)
        losses = experiment.mask_single_seeds(get_sign(metric) * cells[metric["name"]], cells.seeds)
        frames.append(frame.assign(test_set=f"{experiment.task} " + cells.test_set, loss=losses))
    return pd.concat(frames).dropna().reset_index()


def rank_complete_block(cells: pd.DataFrame, min_task_count: int = 1) -> pd.DataFrame:
    """Return the largest gap-free block of labels × test sets, with each rank as `position`.

    The other cells are dropped, because ranks among different sets of methods are not comparable.
    """
    label_sets = {name: frozenset(labels) for name, labels in cells.groupby("test_set").label}
    tasks, distinct = cells.groupby("test_set").task.first(), dict.fromkeys(label_sets.values())
    best_labels: frozenset[str] = frozenset()
    best_test_sets: list[str] = []
    for common in dict.fromkeys(first & second for first in distinct for second in distinct):
        test_sets = [name for name, labels in label_sets.items() if common <= labels]
        is_larger = len(common) * len(test_sets) > len(best_labels) * len(best_test_sets)
        if is_larger and len(common) > 1 and tasks[test_sets].nunique() >= min_task_count:
            best_labels, best_test_sets = common, test_sets
    return rank_cells(cells[cells.label.isin(best_labels) & cells.test_set.isin(best_test_sets)])


def rank_cells(cells: pd.DataFrame) -> pd.DataFrame:
    return cells.assign(position=cells.groupby("test_set").loss.rank())


def summarize_ranks(ranked_cells: pd.DataFrame) -> pd.DataFrame:
    ranks = ranked_cells.groupby("label").position
    summary = ranks.agg(mean_rank="mean", highest="min", lowest="max", test_sets="count")
    return summary.reset_index().sort_values(["mean_rank", "label"], ignore_index=True)
