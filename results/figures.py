"""One function for each figure of the report.

Each takes the `results` of `load` and returns a matplotlib Figure, or None if there is nothing to
draw. `experiment` is one of `experiments(results)` or its title, by default the first that the
figure can draw. `metric` is a column such as "mean_deg", by default the ranking metric.
"""

import math
import re

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

from ..layers.errors import InputError
from .analysis import labels
from .analysis.costs import MEASURES, CostGroup, group_costs
from .analysis.experiment import BOLD_VERDICTS, Experiment, get_sign
from .analysis.overview import build_overviews, compute_search_history, experiments
from .analysis.ranks import collect_scored_cells, rank_complete_block, select_largest_tables
from .charts import selection, style
from .charts.selection import MAX_ROW_COUNT, Selector, get_panel_names, select_experiment
from .charts.style import Style, create_panels, escape_text, remove_line
from .query.tables import ResultTables

_PERCENTILES = list(range(1, 100))


def scores(
    results: ResultTables, experiment: Selector = None, metric: str | None = None
) -> Figure | None:
    """Plot each row's test score with its 95% interval, best first."""
    table = select_experiment(experiments, results, experiment)
    info, cells = table.get_metric(metric), selection.select_drawn_cells(table)
    name = info["name"]
    cells = cells[np.isfinite(cells[name])]
    if cells.empty:
        return None
    cells = selection.select_best_cells(cells, get_sign(info) * cells[name])
    methods, styles = selection.get_methods(table, cells), selection.get_styles(table, cells)
    test_sets = get_panel_names(cells)
    with create_panels(test_sets, 0.9 + 0.22 * len(methods), gap=0.08) as (figure, panels):
        for test_set, axes in zip(test_sets, panels, strict=True):
            rows = cells[cells.test_set == test_set]
            for label, score, width in rows[["label", name, f"{name}_ci95"]].to_numpy():
                y = methods.index.get_loc(label)
                gid = style.make_row_tag(methods[label], y)
                line: Style = dict(styles[label], gid=gid, linestyle="-")
                axes.plot([score - width, score, score + width], [y] * 3, markevery=[1], **line)
            direction = "higher" if info["higher_is_better"] else "lower"
            axes.set_xlabel(escape_text(f"{info['label']}, {direction} is better"))
            if style.set_scale(axes, "x", rows[name]):  # An interval may extend below zero.
                axes.set_xlim(rows[name].min() / 1.5, rows[name].max() * 1.5)
            elif rows[name].min() >= 0 and rows[name].max() > 0:
                axes.set_xlim(0, min(axes.get_xlim()[1], 2 * rows[name].max()))
        style.add_row_labels(figure, methods)
    return figure


def ranks(results: ResultTables) -> Figure | None:
    """Plot each method's mean rank, and its rank on every test set of each task's largest table."""
    tables = select_largest_tables(experiments(results))
    if not tables or (cells := rank_complete_block(collect_scored_cells(tables))).empty:
        return None
    means = cells.groupby("label").position.mean().sort_values(kind="stable")[:MAX_ROW_COUNT]
    methods = cells.groupby("label").method.first()[means.index]
    tasks = pd.DataFrame({"representation": "", "gradient": ""}, cells.task.unique())
    styles = {task: remove_line(line) for task, line in style.assign_styles(tasks).items()}
    with create_panels([""], 0.9 + 0.26 * len(means)) as (figure, (axes,)):
        for y, (label, mean) in enumerate(means.items()):
            rows, gid = cells[cells.label == label], style.make_row_tag(methods[label], y)
            axes.plot(rows.position.agg(["min", "max"]), [y] * 2, color=".8", gid=gid)
            for task, positions in rows.groupby("task").position:
                axes.plot(positions, [y] * len(positions), alpha=0.7, gid=gid, **styles[task])
            axes.plot(mean, y, "k|", markersize=13, markeredgewidth=2, gid=gid)
        style.add_row_labels(figure, methods)
        axes.set_xlabel("Rank, where 1 is the best")
        axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
        styles["mean rank"] = remove_line({"color": "k", "marker": "|", "markeredgewidth": 2})
        style.add_legend(figure, styles)
    return figure


def training_curves(
    results: ResultTables, experiment: Selector = None, metric: str | None = None
) -> Figure | None:
    """Plot the test score against the step, as the mean and the range over seeds."""
    table = select_experiment(experiments, results, experiment)
    info = table.get_metric(metric)
    points = _query_curves(results, table, "test", info["name"])
    return _plot_curves(table, points, "Training step", info["label"])


def output_lengths(results: ResultTables, experiment: Selector = None) -> Figure | None:
    """Plot the norm of the network's raw output against the step."""
    table = select_experiment(experiments, results, experiment)
    points = _query_curves(results, table, "train", "output_length")
    return _plot_curves(table, points, "Training step", "Length of the raw output")


def error_percentiles(results: ResultTables, experiment: Selector = None) -> Figure | None:
    """Plot the final angular error against the percentile of test samples."""
    table = select_experiment(experiments, results, experiment)
    trials = results.query(
        f"""SELECT cell_id, quantile_cont(value, {[p / 100 for p in _PERCENTILES]}) AS quantiles
            FROM errors JOIN trials USING (trial_id)
            WHERE split = 'test' AND metric = 'angle_deg'
            AND {selection.build_drawn_condition(table)} GROUP BY cell_id, trial_id"""
    )
    if trials.empty:
        return None
    # The quantiles stay arrays, as one row per trial and percentile would be a very large frame.
    curves = []
    for cell_id, quantiles in trials.groupby("cell_id").quantiles:
        seeds = np.sort(np.stack(quantiles.tolist()), axis=0)
        band = {"y": seeds.mean(0), "low": seeds[0], "high": seeds[-1]}
        curves.append(pd.DataFrame({"cell_id": cell_id, "x": _PERCENTILES, **band}))
    points = pd.concat(curves, ignore_index=True)
    return _plot_curves(table, points, "Percentile of test samples", "Error (°)")


def tau_lambda_heat_map(results: ResultTables, experiment: Selector = None) -> Figure | None:
    """Plot the ranking metric for each τ and λ, or for a plugin's keys. Bold matches the table."""
    import seaborn as sns

    table = select_experiment(_list_ablations, results, experiment)
    metric, (y_key, *x_keys) = table.get_metric(), selection.select_ablated_keys(table)
    cells = table.cells.assign(
        y=_format_axis_values(table, y_key),
        x=_format_axis_values(table, x_keys[0]) if x_keys else "",
        score=table.cells[metric["name"]],
    )
    cells = cells[(cells.y != "") & np.isfinite(cells.score)]
    if cells.empty:
        return None
    # Cells that differ in another setting are never averaged, so each gets a separate row.
    is_duplicate = cells.duplicated(["test_set", "y", "x"], keep=False)
    cells.loc[is_duplicate, "y"] += " [" + cells.label[is_duplicate].map(escape_text) + "]"
    test_sets, height = get_panel_names(cells), 1.4 + 0.4 * min(cells.y.nunique(), MAX_ROW_COUNT)
    with create_panels(test_sets, height, gap=0.45) as (figure, panels):
        for test_set, axes in zip(test_sets, panels, strict=True):
            rows = cells[cells.test_set == test_set]
            ys, xs = (sorted(rows[key].unique(), key=labels.get_natural_sort_key) for key in "yx")
            grid, verdicts = (
                rows.pivot(index="y", columns="x", values=column).loc[ys, xs]
                for column in ("score", f"{metric['name']}_verdict")
            )
            sns.heatmap(
                grid.rename(columns=lambda name: re.sub("[ :]", "\n", name, count=1)),
                annot=len(ys) <= MAX_ROW_COUNT and len(xs) <= 10,
                fmt=f".{labels.choose_decimals(cells.score)}f",
                annot_kws={"size": min(9, 45 / len(xs))},
                cmap="cividis" if metric["higher_is_better"] else "cividis_r",
                norm=LogNorm() if 0 < 5 * rows.score.min() < rows.score.max() else Normalize(),
                linewidths=1,
                cbar_kws={"label": escape_text(metric["label"]), "format": "%g"},
                ax=axes,
            )
            style.set_scale(figure.axes[-1], "y", rows.score)  # The last axes are the color bar.
            for text, verdict in zip(axes.texts, verdicts.stack().dropna(), strict=False):
                text.set_fontweight("bold" if verdict in BOLD_VERDICTS else "normal")
            axes.set_xlabel(escape_text(table.component_keys[x_keys[0]]) if x_keys else "")
            axes.set_ylabel(escape_text(table.component_keys[y_key]))
            axes.grid(False)
            axes.tick_params(axis="both" if len(xs) <= 6 else "y", labelrotation=0)
    return figure


def accuracy_against_cost(results: ResultTables, experiment: Selector = None) -> Figure | None:
    """Plot the ranking metric with its interval against the total training time."""
    table = select_experiment(experiments, results, experiment)
    metric = table.get_metric()
    timed = table.trials[table.trials.status == "done"].dropna(
        subset=["train_s", "device", "threads"]
    )
    if timed.empty:
        return None
    # Times from different hardware are never pooled, so only the most frequent one is drawn.
    (device, threads), timed = max(timed.groupby(["device", "threads"]), key=lambda g: len(g[1]))
    # Contention only adds time, and a different learning rate or τ does not change the workload.
    keys = [key for key in table.swept_keys if key not in table.method_keys or key == "loss"]
    workload = [table.rows.method, table.test_set, *(table.settings[key] for key in keys)]
    seconds = timed.groupby("cell_id").train_s.min().groupby(workload).transform("min")
    cells = selection.select_drawn_cells(table).assign(seconds=seconds)
    cells = cells[cells.seconds.notna() & np.isfinite(cells[metric["name"]])]
    if cells.label.nunique() < 2:
        return None
    test_sets, styles = get_panel_names(cells), selection.get_styles(table, cells)
    with create_panels(test_sets) as (figure, panels):
        for test_set, axes in zip(test_sets, panels, strict=True):
            rows = cells[cells.test_set == test_set]
            values, widths = rows[metric["name"]], rows[f"{metric['name']}_ci95"]
            for label, x, y, width in zip(rows.label, rows.seconds, values, widths, strict=True):
                line: Style = dict(styles[label], linestyle="-", linewidth=0.8, markersize=6)
                axes.plot([x] * 3, [y - width, y, y + width], markevery=[1], **line)
            axes.set_xlabel(escape_text(f"Training time (s): {device}, threads={threads:g}"))
            axes.set_ylabel(escape_text(metric["label"]))
            if not style.set_scale(axes, "x", rows.seconds):
                axes.set_xlim(0, 1.1 * rows.seconds.max())  # Timing noise must not fill the panel.
            if style.set_scale(axes, "y", values):  # An interval may extend below zero.
                axes.set_ylim(values.min() / 1.5, values.max() * 1.5)
        markers = {label: remove_line(line) for label, line in styles.items()}
        style.add_legend(figure, markers, selection.get_methods(table, cells))
    return figure


def score_against(results: ResultTables, experiment: Selector = None, *, key: str) -> Figure | None:
    """Plot the ranking metric against a swept key. A line joins cells with equal other settings."""
    table = select_experiment(build_overviews, results, experiment)
    if key not in table.swept_keys:
        raise InputError(f"key={key!r} was not swept in {table.task}; use {table.swept_keys}")
    metric, other_keys = table.get_metric(), [other for other in table.swept_keys if other != key]
    cells = table.get_scores(metric).groupby("cell_id").score.agg(y="mean", low="min", high="max")
    cells = cells.assign(test_set=table.test_set, value=table.settings[key])
    cells["label"] = labels.build_row_labels(table.rows, table.settings, other_keys, {})
    cells = cells[~cells.value.isin(labels.NO_VALUE) & np.isfinite(cells.y)]
    cells = cells[~cells.duplicated(["test_set", "label", "value"], keep=False)]
    cells = cells[cells.groupby(["test_set", "label"]).y.transform("size") > 1]
    if cells.empty:
        return None
    rows, settings = table.rows.loc[cells.index], table.settings.loc[cells.index]
    swept = labels.find_swept_keys(settings, cells.test_set, rows.method, table.method_keys)
    label_keys = [other for other in other_keys if other in swept]
    cells["label"] = labels.build_row_labels(rows, settings, label_keys, {})
    cells = selection.select_best_cells(cells, get_sign(metric) * cells.y)
    values = sorted(cells.value.unique(), key=labels.get_natural_sort_key)
    points = cells.assign(x=cells.value.map(values.index))
    figure = _plot_lines(table, cells, points, key, metric["label"])
    stride = math.ceil(len(values) / 8)
    for axes in figure.axes:
        axes.set_xticks(range(0, len(values), stride), map(escape_text, values[::stride]))
        if max(map(len, values)) * len(values[::stride]) > 44:
            axes.tick_params(axis="x", labelrotation=20, labelsize=7)
        for line in axes.lines:
            line.set_markevery(stride)
    return figure


def search_history(results: ResultTables, experiment: Selector = None) -> Figure | None:
    """Plot the running best validation score of each search, over its unpruned trials."""
    table = select_experiment(lambda loaded: build_overviews(loaded, "search"), results, experiment)
    cells, trials = selection.select_drawn_cells(table), compute_search_history(table)
    trials = trials.join(cells[["label", "test_set"]], on="cell_id", how="inner")
    trials = trials.assign(x=trials.search_number + 1, y=trials.best).dropna(subset="score")
    if trials.empty:
        return None
    axis_labels = "Trial of the search", f"Validation: {table.get_metric()['label']}"
    figure = _plot_lines(table, cells, trials, *axis_labels, drawstyle="steps-post")
    styles = selection.get_styles(table, cells)
    for test_set, axes in zip(get_panel_names(trials), figure.axes, strict=True):
        rows = trials[(trials.test_set == test_set) & trials.loss.notna()]
        for label, dots in rows.groupby("label"):
            axes.plot(dots.x, dots.score, markersize=3.5, alpha=0.45, **remove_line(styles[label]))
        style.set_scale(axes, "y", rows.score)
        axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    return figure


def runtime_and_memory(results: ResultTables, probe: CostGroup | None = None) -> Figure | None:
    """Plot the median and quartiles of one group of cost measurements, by default the first."""
    import seaborn as sns

    probe = probe or next(group_costs(results), None)
    if probe is None:
        return None
    measures = [name for name in MEASURES if probe.repeats[name].notna().any()]
    if not measures:
        return None
    colors = {label: line["color"] for label, line in style.assign_styles(probe.methods).items()}
    with create_panels([""] * len(measures), 0.8 + 0.24 * len(colors), 0.1) as (figure, panels):
        for measure, axes in zip(measures, panels, strict=True):
            sns.barplot(
                probe.repeats,
                x=measure,
                y="method",
                hue="method",
                order=list(colors),
                palette=colors,
                saturation=1,
                estimator="median",
                errorbar=("pi", 50),
                err_kws={"linewidth": 1.2, "color": "black"},
                legend=False,
                ax=axes,
            )
            names = [escape_text(label) if axes is panels[0] else "" for label in colors]
            axes.set_yticks(range(len(colors)), names)
            axes.set(xlabel=MEASURES[measure], ylabel="")
    return figure


def _format_axis_values(table: Experiment, key: str) -> pd.Series:
    """Return each cell's value of `key`, or the value that its gradient pins, as in "0 (PMG)"."""
    pinned, settings = table.get_component_values("pinned")[key], table.settings
    names = {name: info["label"] for name, info in table.info["components"]["gradient"].items()}
    return settings[key].mask(pinned != "", pinned + " (" + settings.gradient.map(names) + ")")


def _list_ablations(results: ResultTables) -> list[Experiment]:
    return [table for table in experiments(results) if table.table_type == "ablation"]


def _query_curves(
    results: ResultTables, table: Experiment, split: str, metric: str
) -> pd.DataFrame:
    points = results.query(
        f"""SELECT cell_id, step AS x, value FROM curves JOIN trials USING (trial_id)
            WHERE split = ? AND metric = ? AND {selection.build_drawn_condition(table)}""",
        [split, metric],
    )
    values = points.sort_values("value").groupby(["cell_id", "x"]).value
    return values.agg(y="mean", low="min", high="max").reset_index()


def _plot_curves(table: Experiment, points: pd.DataFrame, *axis_labels: str) -> Figure | None:
    if points.empty:
        return None
    cells = table.cells.loc[points.cell_id.unique(), ["label", "test_set"]]
    return _plot_lines(table, cells, points.join(cells, on="cell_id"), *axis_labels)


def _plot_lines(
    table: Experiment, cells: pd.DataFrame, points: pd.DataFrame, *axis_labels: str, **options: str
) -> Figure:
    x_label, y_label = map(escape_text, axis_labels)
    test_sets, styles = get_panel_names(points), selection.get_styles(table, cells)
    with create_panels(test_sets) as (figure, panels):
        for test_set, axes in zip(test_sets, panels, strict=True):
            rows = points[points.test_set == test_set]
            style.draw_lines(axes, rows, styles, **options)
            axes.set(xlabel=x_label, ylabel=y_label)
            style.set_scale(axes, "y", rows.filter(["low", "y"]).stack())
        style.add_legend(figure, styles, selection.get_methods(table, cells))
    return figure
