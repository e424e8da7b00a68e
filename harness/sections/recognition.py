"""The report's tables and figures for the `recognition` task. Means are over seeds only."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ...results.analysis import labels
from ...results.analysis.labels import get_natural_sort_key
from ...results.analysis.overview import build_overviews
from ...results.charts.style import create_panels, escape_text
from ...results.query.tables import ResultTables
from ...results.report.elements import Plot, Section, frame_to_table

_GROUPS = {"seen": "Seen objects (%)", "unseen": "Unseen objects (%)"}
_BRANCHES = {
    "correct_spherical": "Object-centered, spherical CNN alone",
    "correct_object": "Object-centered, final module",
    "correct_nearest": "Viewer-centered 3D, nearest view",
    "correct_weighted": "Viewer-centered 3D, weighted views",
    "correct_attention": "Viewer-centered 3D, attention",
    "correct_image": "Viewer-centered 2D",
}
_MODULES = ("reconstructor", "spherical", "object", "views", "selection", "image")
_COSTS = {
    "parameters": ("Parameters", ",.0f"),
    "forward_ms": ("Forward (ms)", ".3g"),
    "weights_mib": ("Weights (MiB)", ".2f"),
    "activations_mib": ("Activations (MiB)", ".2f"),
}


@dataclass(frozen=True)
class _TestSet:
    """The cells of one test set that have a finished trial, in the order of the tables."""

    name: str
    results: ResultTables
    trials: pd.DataFrame
    settings: pd.DataFrame  # This and `cell_labels` are indexed by cell_id.
    cell_labels: pd.Series

    def query_errors(self, split: str, sample_sql: str = "sample") -> pd.DataFrame:
        """Return the mean value per trial, metric and value of the expression `sample_sql`."""
        means = self.results.query(
            f"""SELECT trial_id, metric, {sample_sql} AS sample, avg(value) AS value FROM errors
                WHERE split = ? AND trial_id IN (SELECT unnest(?)) GROUP BY ALL ORDER BY ALL""",
            [split, self.trials.trial_id.tolist()],
        )
        return means.merge(self.trials[["trial_id", "cell_id", "seed", "device"]].astype(object))

    def query_accuracies(self) -> pd.DataFrame:
        """Return accuracies in percent. The `sample` column is "seen" or "unseen"."""
        means = self.query_errors("test", "split_part(sample, '/', 1)")
        return means.assign(value=100 * means.value)

    def group_by_cell(self, errors: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
        for cell_id, label in self.cell_labels.items():
            if len(cell_errors := errors[errors.cell_id == cell_id]):
                yield label, cell_errors


def section(results: ResultTables) -> Section:
    """Build the report section. The entry point in pyproject.toml names this function."""

    def build_plot(caption: str, figure: Figure) -> Plot:
        return Plot(caption, "", lambda: figure, len(figure.axes))

    tables = (frame_to_table(title, frame) for title, frame in build_tables(results).items())
    plots = [build_plot(caption, figure) for caption, figure in build_figures(results).items()]
    return Section("recognition, branch by branch", list(tables), plots)


def build_tables(results: ResultTables) -> dict[str, pd.DataFrame]:
    row_builders = {
        "Branch accuracy on unseen views, mean ± standard deviation over seeds": _build_branch_rows,
        "Parameters, time and memory of each module, for one photo": _build_module_rows,
        "Reconstruction of held-out shapes": _build_reconstruction_rows,
        "Photos with an empty reconstruction, which 3D branches get wrong": _build_empty_rows,
    }
    tables = {
        f"{caption}: {test_set.name}": pd.DataFrame(build_rows(test_set))
        for test_set in _find_test_sets(results)
        for caption, build_rows in row_builders.items()
    }
    return {caption: table for caption, table in tables.items() if len(table)}


def build_figures(results: ResultTables) -> dict[str, Figure]:
    return {
        f"{caption}: {test_set.name}": figure
        for test_set in _find_test_sets(results)
        for caption, figure in (*_plot_ablations(test_set), *_plot_invariances(test_set))
    }


def _find_test_sets(results: ResultTables) -> Iterator[_TestSet]:
    for overview in build_overviews(results.where(task="recognition", status=["done", "diverged"])):
        for name, rows in overview.rows.groupby(overview.test_set):
            settings = overview.settings.loc[rows.index]
            varied_keys = [key for key in settings if len(set(settings[key]) - {""}) > 1]
            # The method label already contains these two keys.
            keys = [key for key in varied_keys if key not in ("branches", "reconstruction")]
            texts = labels.build_row_labels(rows, settings, keys, {})
            test_sets = overview.test_set[rows.index]
            texts = labels.deduplicate_labels(texts, test_sets, rows.code_version)
            sort_keys = {
                cell: (-len(row.branches), *map(get_natural_sort_key, row[["branches", *keys]]))
                for cell, row in settings.iterrows()
            }
            cells = sorted(sort_keys, key=sort_keys.__getitem__)
            trials = overview.trials[overview.trials.cell_id.isin(cells)]
            yield _TestSet(name, results, trials, settings.loc[cells], texts[cells])


def _format_mean_std(values: pd.Series, sign: str = "") -> str:
    return f"{values.mean():{sign}.1f}" + (f" ± {values.std():.1f}" if len(values) > 1 else "")


def _build_branch_rows(test_set: _TestSet) -> Iterator[dict[str, object]]:
    for label, errors in test_set.group_by_cell(test_set.query_accuracies()):
        scores = errors.pivot(index="seed", columns=["sample", "metric"], values="value")
        tables = [scores[group] for group in _GROUPS]
        trials = test_set.trials[test_set.trials.trial_id.isin(errors.trial_id)]
        diverged_count = (trials.status == "diverged").sum()
        seeds = str(len(trials)) + (f" ({diverged_count} diverged)" if diverged_count else "")
        metrics = [metric for metric in _BRANCHES if metric in set(errors.metric)]
        rows = {_BRANCHES[m]: [_format_mean_std(table[m]) for table in tables] for m in metrics}
        if "+" in trials.branches.iloc[0]:
            rows["Fusion"] = [_format_mean_std(table["correct"]) for table in tables]
            gains = (table["correct"] - table[table[metrics].mean().idxmax()] for table in tables)
            rows["Fusion minus the best branch"] = [_format_mean_std(gain, "+") for gain in gains]
        for name, texts in rows.items():
            columns = dict(zip(_GROUPS.values(), texts, strict=True))
            yield {"Setting": label, "Branch": name, **columns, "Seeds": seeds}


def _build_module_rows(test_set: _TestSet) -> Iterator[dict[str, object]]:
    errors = test_set.query_errors("modules").merge(test_set.trials[["trial_id", "threads"]])
    for label, cell_errors in test_set.group_by_cell(errors):
        for (device, threads), measurements in cell_errors.groupby(["device", "threads"]):
            costs = measurements.pivot_table("value", "sample", "metric", "median")
            hardware = f"{device}, {threads:.0f} thread(s)"
            for module in (name for name in _MODULES if name in costs.index):
                texts = {name: format(costs[k][module], spec) for k, (name, spec) in _COSTS.items()}
                yield {"Setting": label, "Module": module, **texts, "Timed on": hardware}


def _build_reconstruction_rows(test_set: _TestSet) -> Iterator[dict[str, object]]:
    for label, errors in test_set.group_by_cell(test_set.query_errors("reconstruction")):
        means = errors.groupby("metric").value.mean()
        for source in ("learned", "inflation"):
            yield {
                "Setting": label,
                "Source": source,
                "IoU": f"{means[f'iou_{source}']:.3f}",
                "Chamfer distance": f"{means[f'chamfer_{source}']:.4f}",
                "Views": errors["sample"].nunique(),
            }


def _build_empty_rows(test_set: _TestSet) -> Iterator[dict[str, object]]:
    for label, errors in test_set.group_by_cell(test_set.query_errors("empty")):
        names = errors["sample"].unique()
        yield {"Setting": label, "Count": len(names), "Photos": labels.format_list(names, 20)}


def _plot_ablations(test_set: _TestSet) -> Iterator[tuple[str, Figure]]:
    """Yield a caption and a figure for each set of cells that differ only in the key `turns`."""
    accuracies = test_set.query_accuracies().query("metric == 'correct_image'")
    settings = test_set.settings[test_set.settings.turns != ""]
    controls = settings.drop(columns="turns")
    controls["code"] = test_set.trials.groupby("cell_id").code_version.first()
    for _, cells in settings.turns.groupby(controls.apply(tuple, axis=1, result_type="reduce")):
        ticks = sorted(set(cells), key=get_natural_sort_key)
        if len(ticks) < max(2, len(cells)):
            continue
        scores = accuracies[accuracies.cell_id.isin(cells.index)]
        scores = scores.assign(tick=scores.cell_id.map(cells.map(ticks.index)))
        with create_panels(["Seen objects", "Unseen objects"]) as (figure, panels):
            for group, axes in zip(_GROUPS, panels, strict=True):
                seeds = scores[scores["sample"] == group]
                line = seeds.groupby("tick").value.agg(["mean", "min", "max"])
                axes.fill_between(line.index, line["min"], line["max"], alpha=0.15, lw=0)
                axes.plot(line.index, line["mean"], marker="o")
                axes.plot(seeds.tick, seeds.value, ".", color="0.3", markersize=3)
                axes.set_xticks(range(len(ticks)), ticks)
                axes.set(xlabel="In-plane rotations in training", ylabel="Accuracy (%)")
            panels[1].sharey(panels[0])
            panels[0].autoscale(axis="y")
        words = test_set.cell_labels[cells.index[0]].split()
        label = " ".join(word for word in words if not word.startswith("turns="))
        yield f"The 2D branch by in-plane rotations, mean and range over seeds, for {label}", figure


def _plot_invariances(test_set: _TestSet) -> Iterator[tuple[str, Figure]]:
    """Yield a figure for each cell's first seed. Cells with the same spherical CNN share one."""
    plotted: list[pd.DataFrame] = []
    for label, errors in test_set.group_by_cell(test_set.query_errors("invariance")):
        seed = errors.seed.min()
        rows = errors[errors.seed == seed]
        features = rows.pivot(index="sample", columns="metric", values="value")
        if not any(map(features.equals, plotted)):
            plotted.append(features)
            caption = f"Spherical features of one rotated reconstruction, for {label}, seed {seed}"
            yield caption, _plot_features(features)


def _plot_features(features: pd.DataFrame) -> Figure:
    rotations = [name for name in features.index if name[-1].isdigit()]  # One is named "x 30".
    rotations.sort(key=lambda name: (name[0], int(name[2:])))
    names = [name for name in ("upright", *rotations, "other class") if name in features.index]
    values, ticks = features.loc[names].to_numpy(), np.arange(len(names))
    change = np.linalg.norm(values - values[0], axis=1) / np.linalg.norm(values[0])
    with create_panels(["Features", "Change from upright"], gap=0.08) as (figure, (left, right)):
        limit = np.abs(values).max()
        left.imshow(values, "RdBu_r", aspect="auto", interpolation="none", vmin=-limit, vmax=limit)
        left.set_yticks(ticks, [escape_text(f"{n}°" if n in rotations else n) for n in names])
        left.set(xlabel=f"Channel (blue −{limit:.1f} to red +{limit:.1f})")
        left.grid(False)
        right.bar_label(right.barh(ticks, 100 * change), fmt="%.1f", padding=2, fontsize=7)
        right.set(xlabel="Percent of the upright features' norm", yticks=[], ylim=left.get_ylim())
        right.margins(x=0.12)
    return figure
