"""The report's summary: what was measured, which method to use, and how certain that is."""

from functools import partial
from typing import NamedTuple

import pandas as pd

from .. import figures
from ..analysis.comparisons import compare_pairs, pair_with_row
from ..analysis.experiment import Experiment, get_sign
from ..analysis.labels import CONVENTIONS, format_list, format_metric
from ..analysis.ranks import collect_scored_cells, rank_cells, rank_complete_block, summarize_ranks
from ..query.tables import ResultTables
from ..store.schema import parse_data_counts
from .elements import Plot
from .prose import describe_task, describe_tests, format_score

_MAX_PANEL_COUNT = 3


class Summary(NamedTuple):
    headline: str
    answers: dict[str, list[str]]
    """The sentences under each heading."""
    plot: Plot


def build_summary(results: ResultTables, tables: list[Experiment]) -> Summary | None:
    """Summarize `tables`, which has each task's largest. Return None if no trial has a score."""
    if not tables or (scored := collect_scored_cells(tables)).empty:
        return None
    if (cells := rank_complete_block(scored)).empty:
        cells = rank_cells(scored[scored.test_set == scored.test_set.iloc[0]])
    other_tasks = [table.task for table in tables if table.task not in set(cells.task)]
    tables = [table for table in tables if table.task not in other_tasks]
    setup = _describe_setup(tables, cells)
    if unranked := sorted({label for table in tables for label in table.label} - set(cells.label)):
        setup.append(
            f"Not ranked here, for lack of seeds or test sets: {format_list(unranked, 3)}."
        )
    if other_tasks:
        setup.append(f"Further down: {format_list(other_tasks)}.")
    answers = {"What was measured": setup}
    ranks, plot = summarize_ranks(cells), _build_plot(results, tables)
    leader = ranks.label[0]
    scope = tables[0].task if len(tables) == 1 else f"{len(tables)} tasks"
    if len(ranks) == 1:
        answers["Result"] = [_describe_scores(tables[0], cells.cell_id)]
        return Summary(f"{leader} on {scope}", answers, plot)
    answers["Which to use"] = _describe_leader(tables, cells, ranks)
    answers["How sure that is"] = _describe_significance(_test_leader(tables, cells, leader))
    verb = "leads" if ranks.mean_rank[0] < ranks.mean_rank[1] else "ties for the lead among"
    return Summary(f"{leader} {verb} {len(ranks)} methods on {scope}", answers, plot)


def _describe_setup(tables: list[Experiment], cells: pd.DataFrame) -> list[str]:
    seeds = pd.concat([t.cells.seeds[t.cells.index.isin(cells.cell_id)] for t in tables])
    count = "–".join(dict.fromkeys(map(str, (seeds.min(), seeds.max()))))
    runs = "Each method trained once." if count == "1" else f"Each method trained {count} times."
    test_set_count = cells.test_set.nunique()
    if len(tables) > 1:
        tasks = format_list((table.task for table in tables), 12)
        return [f"The tasks {tasks}, with {test_set_count} test sets in all.", runs]
    table, names = tables[0], []
    rows = table.rows.loc[cells.cell_id]
    for name, counts in rows.groupby(table.test_set).data_counts.first().items():
        size = parse_data_counts(counts).get("test")
        names.append(f"{name}, {size:,} to test" if size and test_set_count == 1 else name)
    shared = table.settings.loc[cells.cell_id].filter(CONVENTIONS["headline_keys"])
    assignments = [f"{k}={v.iloc[0]}" for k, v in shared.items() if v.nunique() == 1 and v.iloc[0]]
    settings = [f"Settings: {', '.join(assignments)}."] if assignments else []
    return [describe_task(table.task), f"Data: {format_list(names, 4)}.", *settings, runs]


def _describe_scores(table: Experiment, cell_ids: pd.Series) -> str:
    metric = table.get_metric()
    scores = (f"{format_score(table, id_, metric)} on {table.test_set[id_]}" for id_ in cell_ids)
    return f"{metric['label']}: {format_list(scores, 3)}."


def _describe_leader(
    tables: list[Experiment], cells: pd.DataFrame, ranks: pd.DataFrame
) -> list[str]:
    (leader, second), table = ranks.label[:2], tables[0]
    leader_cells, test_set_count = cells[cells.label == leader], cells.test_set.nunique()
    metrics = " or ".join(dict.fromkeys(format_metric(each.get_metric()) for each in tables))
    if test_set_count == 1:
        cell_ids = cells.set_index("label").cell_id[[leader, second]]
        scores = [format_score(table, cell_id, table.get_metric()) for cell_id in cell_ids]
        sentences = [
            f"{leader}, for its {metrics} of {scores[0]}. Next is {second}, with {scores[1]}."
        ]
    else:
        sentences = [
            f"{leader}. Ranked by {metrics}, it is first on {(leader_cells.position == 1).sum()} "
            f"of {test_set_count} test sets, with a mean rank of {ranks.mean_rank[0]:.1f}. Next is "
            f"{second}, with {ranks.mean_rank[1]:.1f}."
        ]
    # The method with the best median often has a worse mean, so check the second metric too.
    if len(tables) == 1 and len(table.report_metrics) > 1:
        metric = table.report_metrics[1]
        losses = get_sign(metric) * cells.cell_id.map(table.cells[metric["name"]])
        other_leader = summarize_ranks(rank_cells(cells.assign(loss=losses))).label[0]
        if other_leader != leader:
            sentences.append(f"In {format_metric(metric)}, though, {other_leader} leads.")
    if any(leader_cells.cell_id.isin(each.unlearned_cells).any() for each in tables):
        sentences.append("Even so, it does not always beat the constant baseline.")
    return sentences


def _test_leader(tables: list[Experiment], cells: pd.DataFrame, leader: str) -> pd.DataFrame:
    """Test `leader` against each other row of `cells`, in each main metric."""
    frames = []
    for table in tables:
        pairs = pair_with_row(table, leader)
        pairs = pairs[pairs.cell_id.isin(cells.cell_id)]
        pairs = pairs.assign(cell_id=pairs.baseline_id, baseline_id=pairs.cell_id)
        for metric in map(table.get_metric, table.select_main_metrics()):
            tests = compare_pairs(table, pairs, metric)
            frames.append(tests.assign(metric=[metric] * len(tests), title=format_metric(metric)))
    return pd.concat(frames).query("verdict != 'untested'")


def _describe_significance(tests: pd.DataFrame) -> list[str]:
    if tests.empty:
        return ["Not at all: with one seed, any lead may be luck. Run it again with seed=0..4."]
    sentences = []
    most_frequent = tests.title.value_counts(sort=False).nlargest(2).index
    for _, rows in tests[tests.title.isin(most_frequent)].groupby("title", sort=False):
        sentences.append(describe_tests(rows, rows.metric.iloc[0]))
        if len(undecided := rows.baseline[rows.verdict == "undecided"]):
            names = format_list(undecided.value_counts().index, 3)
            sentences[-1] += f" Too close to call: {names}."
    return sentences


def _build_plot(results: ResultTables, tables: list[Experiment]) -> Plot:
    table = tables[0]
    if len(tables) > 1 or len(table.test_sets) > _MAX_PANEL_COUNT:
        caption = "A mark for each test set. Where they spread, the rankings disagree."
        return Plot("Ranks on every test set", caption, partial(figures.ranks, results))
    caption = "Dots are means over seeds, and lines their 95% intervals."
    draw = partial(figures.scores, results, table, table.select_main_metrics()[0])
    return Plot(f"{table.title}: scores", caption, draw, len(table.test_sets))
