"""Decides which tables and figures a report has, and in which order."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib import metadata

from matplotlib.figure import Figure

from .. import figures
from ..analysis.costs import group_costs
from ..analysis.experiment import Experiment
from ..analysis.overview import Overview, build_overviews
from ..analysis.ranks import select_largest_tables
from ..charts.selection import MAX_PANEL_COUNT, select_drawn_cells
from ..query.tables import ResultTables
from ..store.sidecars import read_visualizations
from .elements import Example, Plot, Section
from .prose import describe_findings, describe_ranks
from .provenance import describe_omitted_values
from .tables.comparisons import build_comparison_table, run_all_tests
from .tables.costs import build_cost_table
from .tables.curves import build_group_table, build_target_table
from .tables.published import build_published_table
from .tables.ranks import build_rank_table
from .tables.scores import build_overview_table, build_score_tables
from .tables.searches import build_search_table

_SECTION_ENTRY_POINTS = "rotbench.sections"
"""Each entry point has a task's name, and is a function from `Results` to an extra `Section`."""
_BAND_CAPTION = "Lines are means over seeds, and bands their range."
_TIME_CAPTION = (
    "Means over seeds with 95% intervals, against the fastest run that did the same work, as a "
    "busy machine only adds time. Only the most frequent hardware is timed."
)
_MAX_EXAMPLE_COUNT = 40


def build_sections(results: ResultTables, overviews: list[Overview]) -> list[Section]:
    sections = []
    largest = select_largest_tables([table for overview in overviews for table in overview.tables])
    title = "Rank of each method across tasks"
    if len(largest) > 1 and (ranks := build_rank_table(largest, title)):
        sections.append(Section("Across tasks", [ranks], findings=describe_ranks(ranks.data)))
    for overview in overviews:
        sections += [_build_section(results, table, table in largest) for table in overview.tables]
        sections.append(_build_overview_section(results, overview))
    for entry in sorted(metadata.entry_points(group=_SECTION_ENTRY_POINTS), key=lambda e: e.name):
        if entry.name in results.tasks:
            sections.append(entry.load()(results))
    for searches in build_overviews(results, "search"):
        table = build_search_table(searches)
        caption = "Lines are the best so far, and faint markers the trials that were not pruned."
        plot = _build_plot(results, searches, figures.search_history, "search history", caption)
        sections.append(Section(table.title, [table], [plot]))
    for group in group_costs(results):
        caption = "Bars are medians over repeats, and lines join the quartiles."
        plot = Plot(group.title, caption, partial(figures.runtime_and_memory, results, group), 3)
        sections.append(Section(group.title, [build_cost_table(group)], [plot]))
    return sections


def _build_section(results: ResultTables, experiment: Experiment, has_examples: bool) -> Section:
    build_plot, tests = partial(_build_plot, results, experiment), run_all_tests(experiment)
    details = [build_comparison_table(experiment, tests), build_group_table(results, experiment)]
    by_metric = {
        metric["name"]: partial(figures.training_curves, results, experiment, metric["name"])
        for metric in experiment.report_metrics
    }
    draw_main = by_metric.pop(experiment.select_main_metrics()[0])
    curves = build_plot(figures.training_curves, "training curves", _BAND_CAPTION)
    curves = replace(curves, draw=draw_main, by_metric=by_metric)
    lengths = build_plot(figures.output_lengths, "output length", _BAND_CAPTION)
    if experiment.table_type == "ablation":
        caption = "The mean over seeds. Lighter is better, and bold is as in the table."
        plots = [build_plot(figures.tau_lambda_heat_map, "heat map", caption), curves, lengths]
    else:
        percentiles = build_plot(figures.error_percentiles, "error percentiles", _BAND_CAPTION)
        times = build_plot(figures.accuracy_against_cost, "accuracy against cost", _TIME_CAPTION)
        plots = [curves, percentiles, lengths, times]
        details.append(build_published_table(experiment))
        details.append(build_rank_table([experiment], f"{experiment.title}: ranks"))
    details.append(build_target_table(results, experiment))
    findings = describe_findings(experiment, tests)
    examples = _load_examples(results, experiment) if has_examples else []
    tables = build_score_tables(experiment)
    return Section(experiment.title, [*tables], plots, details, findings, examples)


def _load_examples(results: ResultTables, experiment: Experiment) -> list[Example]:
    """Load the first seed of each of the best cells. Only the best row is initially visible."""
    done = experiment.trials[experiment.trials.status == "done"].drop_duplicates("cell_id")
    trials = done.set_index("cell_id")[["trial_id", "seed"]]
    cells, examples = select_drawn_cells(experiment).join(trials, how="inner"), []
    for cell in cells[:_MAX_EXAMPLE_COUNT].itertuples():
        if images := read_visualizations(results.storages, cell.trial_id):
            title = f"{cell.label} on {cell.test_set}, seed {cell.seed}"
            examples.append(Example(cell.Index, title, images, cell.label != cells.label.iloc[0]))
    return examples


def _build_overview_section(results: ResultTables, overview: Overview) -> Section:
    plots = []
    caption = f"{_BAND_CAPTION} A line joins rows that agree in every other setting."
    for key in overview.swept_keys:
        if key not in (*overview.component_keys, *overview.info["components"]):
            draw = partial(figures.score_against, key=key)
            plots.append(_build_plot(results, overview, draw, f"score against {key}", caption))
    cell_ids = [table.rows.index for table in overview.tables if table.table_type == "methods"]
    if len(cell_ids) > 1:
        union = overview.select_cells(cell_ids[0].append(cell_ids[1:]), overview.task, "methods")
        name = "accuracy against cost under all settings"
        plots.append(
            _build_plot(results, union, figures.accuracy_against_cost, name, _TIME_CAPTION)
        )
    table = build_overview_table(overview) if len(overview.tables) > 1 else None
    return Section(overview.title, [], plots, [table])


def _build_plot(
    results: ResultTables,
    experiment: Experiment,
    draw: Callable[[ResultTables, Experiment], Figure | None],
    name: str,
    caption: str,
) -> Plot:
    is_overview = experiment.table_type == "overview"
    panel_count = min(len(experiment.test_sets), MAX_PANEL_COUNT)
    if panel_count < len(experiment.test_sets):
        caption += f" Only the first {panel_count} test sets are drawn."
    row_count, total = select_drawn_cells(experiment).label.nunique(), len(experiment.row_order)
    if 0 < row_count < total and draw is not figures.tau_lambda_heat_map:
        prefix = "At most the" if is_overview else "The"
        caption += f" {prefix} {row_count} best of {total} rows are drawn."
    caption = " ".join([caption, *describe_omitted_values(experiment)])
    title = f"{experiment.task if is_overview else experiment.title}: {name}"
    return Plot(title, caption, partial(draw, results, experiment), panel_count, row_count)
