"""An experiment: the cells of one task that share a table, and their scores over seeds."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from ...layers.errors import InputError
from .. import statistics
from ..published import load_published_scores
from ..store.schema import BASELINE_PREFIX, MetricInfo, TaskInfo
from . import labels

BOLD_VERDICTS = ("best", "tied")
_MIN_RELATIVE_LEAD = 0.05
"""A network that learns only the mean label scores within this share of the constant baseline."""
_TIE_TOLERANCE = 0.05
"""A row ties with the best if their difference is shown to be within this share of its score."""
TableType = Literal["overview", "methods", "ablation"]


@dataclass(frozen=True, eq=False, repr=False)
class Experiment:
    """A table of cells. A cell is one setting on one test set, and only its seeds are averaged."""

    title: str
    table_type: TableType
    task: str
    info: TaskInfo
    trials: pd.DataFrame
    rows: pd.DataFrame
    """One representative trial per cell, indexed by cell_id like `settings` and `test_set`."""
    settings: pd.DataFrame
    test_set: pd.Series
    rerun_cells: pd.Index
    """The cells whose settings also ran with an older code version."""
    requested_metrics: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"<Experiment {self.title!r}: {len(self.rows)} cells>"

    def select_cells(self, cell_ids: pd.Index, title: str, table_type: TableType) -> "Experiment":
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        values |= {name: values[name].loc[cell_ids] for name in ("rows", "settings", "test_set")}
        trials = self.trials[self.trials.cell_id.isin(cell_ids)]
        values.update(title=title, table_type=table_type, trials=trials)
        return Experiment(**values)

    def get_metric(self, name: str | None = None) -> MetricInfo:
        """Return the metric called `name`, by default the ranking metric."""
        metrics = {metric["name"]: metric for metric in self.info["metrics"]}
        if name is not None and name not in metrics:
            raise InputError(f"{self.task} has no metric {name!r}; it has {', '.join(metrics)}")
        return metrics[name or self.info["ranked_by"]]

    @cached_property
    def report_metrics(self) -> list[MetricInfo]:
        """The ranking metric, then the requested ones, or else the published ones, or else all."""
        metrics, ranking = self.info["metrics"], self.get_metric()
        names = set(self.requested_metrics or load_published_scores(self.task).metric)
        selected = [metric for metric in metrics if metric["name"] in names] or metrics
        return [ranking, *(metric for metric in selected if metric != ranking)]

    def select_main_metrics(self, limit: int = 2) -> tuple[str, ...]:
        """Return the names of the initially visible metrics: those requested, or up to `limit`."""
        names = [metric["name"] for metric in self.report_metrics]
        return tuple([name for name in names if name in self.requested_metrics] or names[:limit])

    def get_scores(self, metric: MetricInfo) -> pd.DataFrame:
        """Return the columns cell_id, seed and score of the trials that did not fail."""
        trials = self.trials[self.trials.status != "failed"]
        scores = trials[["cell_id", "seed"]].assign(score=trials[metric["name"]].astype(float))
        return scores.dropna()

    @cached_property
    def test_sets(self) -> list[str]:
        return sorted(self.test_set.unique())

    @cached_property
    def swept_keys(self) -> list[str]:
        methods = self.rows.method
        keys = labels.find_swept_keys(self.settings, self.test_set, methods, self.method_keys)
        return [key for key in keys if key not in self.component_keys or self.is_varied[key].any()]

    @cached_property
    def is_varied(self) -> pd.DataFrame:
        """Whether a value differs from its component's default, by cell_id and component key."""
        values = self.settings[list(self.component_keys)]
        return ~values.isin(labels.NO_VALUE) & (values != self.get_component_values("defaults"))

    @cached_property
    def component_keys(self) -> dict[str, str]:
        """The symbol of each key that a gradient or a loss defines, such as {"tau": "τ"}."""
        keys: set[str] = set()
        symbols: dict[str, str] = {}
        for components in self.info["components"].values():
            for component in components.values():
                keys |= {*component["defaults"], *component["pinned"]}
                symbols |= component["symbols"]
        return {key: symbols.get(key, key) for key in self.settings if key in keys}

    @property
    def method_keys(self) -> list[str]:
        """The keys that may differ between methods. All others are experimental conditions."""
        return [*self.info["method_keys"], *self.component_keys]

    def get_component_values(self, field: Literal["defaults", "pinned"]) -> pd.DataFrame:
        """Return the text of each component's `field`, or "", by cell_id and component key."""
        table = pd.DataFrame("", self.settings.index, list(self.component_keys), dtype=object)
        for column, components in self.info["components"].items():
            for name, component in components.items():
                for key in component[field].keys() & self.component_keys.keys():
                    text = labels.format_value(component[field][key])
                    table.loc[self.settings[column] == name, key] = text
        return table

    @cached_property
    def omitted_values(self) -> dict[str, str]:
        """The majority values of swept keys, which the labels of a table of methods omit."""
        keys = self.swept_keys if self.table_type == "methods" else []
        return labels.get_majority_values(self.settings, keys)

    @cached_property
    def label(self) -> pd.Series:
        names = labels.build_row_labels(
            self.rows, self.settings, self.swept_keys, self.omitted_values
        )
        return labels.deduplicate_labels(names, self.test_set, self.rows.code_version)

    @cached_property
    def row_order(self) -> list[str]:
        return labels.sort_labels(self.label, self.settings, self.swept_keys)

    @cached_property
    def cells(self) -> pd.DataFrame:
        """The scores by cell_id, best first on each test set, in the columns of `leaderboard`."""
        is_failed, is_diverged = self.trials.status == "failed", self.trials.status == "diverged"
        flags = pd.DataFrame({"seeds": ~is_failed, "diverged": is_diverged, "failed": is_failed})
        cells = pd.DataFrame({"test_set": self.test_set, "label": self.label})
        cells = cells.join(flags.groupby(self.trials.cell_id).sum())
        cells["missing"] = self.count_missing_seeds()
        summaries = [self._summarize_metric(metric, cells) for metric in self.info["metrics"]]
        ranking = self.get_metric()
        return pd.concat([cells, *summaries], axis=1).sort_values(
            ["test_set", ranking["name"], "label"],
            ascending=[True, not ranking["higher_is_better"], True],
        )

    def count_missing_seeds(self) -> pd.Series:
        """Count, for each cell, the seeds that it lacks and at least half of the cells have."""
        trials = reference = self.trials
        if self.table_type == "ablation":  # Its baselines may come from a sweep with more seeds.
            reference = trials[trials.cell_id.map(self.is_varied.any(axis=1))]
        cell_counts = reference.seed.value_counts()
        expected = cell_counts.index[2 * cell_counts >= reference.cell_id.nunique()]
        return len(expected) - trials.seed.isin(expected).groupby(trials.cell_id).sum()

    @cached_property
    def constant_scores(self) -> pd.DataFrame:
        """The constant baseline's score by cell_id and metric, or NaN where none is stored."""
        names = [metric["name"] for metric in self.info["metrics"]]
        columns = [BASELINE_PREFIX + name for name in names]
        stored = self.trials.reindex(columns=columns).astype(float)
        return stored.groupby(self.trials.cell_id).mean().set_axis(names, axis=1)

    @cached_property
    def unlearned_cells(self) -> pd.Index:
        """The cells that do not clearly beat the constant baseline in the ranking metric."""
        metric = self.get_metric()
        baseline = self.constant_scores[metric["name"]][self.cells.index]
        lead = get_sign(metric) * (baseline - self.cells[metric["name"]])
        return self.cells.index[lead <= _MIN_RELATIVE_LEAD * baseline.abs()]

    def mask_single_seeds(self, losses: pd.Series, seeds: pd.Series) -> pd.Series:
        """Set `losses` to NaN for a cell of one seed if another on its test set has more."""
        return losses.where((seeds > 1) | (seeds.groupby(self.test_set).transform("max") < 2))

    def pair_with_best(
        self, means: pd.Series, seeds: pd.Series, metric: MetricInfo
    ) -> pd.DataFrame:
        """Pair each cell that has a score with the best cell on its test set."""
        losses = (get_sign(metric) * means).dropna().sort_index().sort_values(kind="stable")
        is_masked = self.mask_single_seeds(losses, seeds)[losses.index].isna()
        losses = pd.concat([losses[~is_masked], losses[is_masked]])
        pairs = pd.DataFrame({"test_set": self.test_set[losses.index], "cell_id": losses.index})
        pairs["baseline_id"] = pairs.groupby("test_set").cell_id.transform("first")
        return pairs[pairs.cell_id != pairs.baseline_id].reset_index(drop=True)

    def join_settings(self, cells: pd.DataFrame) -> pd.DataFrame:
        """Return `cells` with columns for the task, the constant baseline and the settings."""
        keys = ["method", *self.info["keys"], "data_fingerprint"]
        keys = [key for key in keys if key not in ("task", "seed", "data", *cells)]
        constants = self.constant_scores.add_prefix(BASELINE_PREFIX).dropna(axis=1, how="all")
        frame = cells.join(constants).join(self.rows[keys]).reset_index()
        frame.insert(0, "task", self.task)
        return frame

    def _summarize_metric(self, metric: MetricInfo, cells: pd.DataFrame) -> pd.DataFrame:
        name, sign, scores = metric["name"], get_sign(metric), self.get_scores(metric)
        summary = scores.groupby("cell_id").score.agg(["mean", "std", "count"]).reindex(cells.index)
        means = summary["mean"]
        tests = statistics.run_paired_tests(scores, self.pair_with_best(means, cells.seeds, metric))
        tests = tests.set_index("cell_id").reindex(cells.index)
        losses = self.mask_single_seeds(sign * means, cells.seeds)
        best_loss = losses.groupby(cells.test_set).transform("min")
        max_difference = tests.difference.abs() + tests.difference_ci95
        verdicts = {
            "": means.isna(),
            "alone": means.groupby(cells.test_set).transform("count") == 1,
            "best": losses == best_loss,
            # One score of 180° widens the interval so much that no test can be significant.
            "unstable": cells.diverged > 0,
            "untested": tests.p.isna(),
            "worse": (tests.p < statistics.ALPHA) & (sign * tests.difference > 0),
            "tied": max_difference <= _TIE_TOLERANCE * best_loss.abs(),
        }
        columns = {
            name: means,
            f"{name}_sd": summary["std"],
            f"{name}_ci95": statistics.compute_half_width(summary["std"], summary["count"]),
            f"{name}_verdict": np.select(list(verdicts.values()), list(verdicts), "undecided"),
        }
        return pd.DataFrame(columns)


def get_sign(metric: MetricInfo) -> int:
    """Return the factor that converts a score in `metric` to a loss, for which lower is better."""
    return -1 if metric["higher_is_better"] else 1
