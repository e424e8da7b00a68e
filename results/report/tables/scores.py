"""The tables of scores: methods × test sets as in the paper, and one ranked list per task."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import pandas as pd

from ...analysis.experiment import BOLD_VERDICTS, Experiment
from ...analysis.labels import choose_decimals
from ...query import sql
from ...store.schema import MetricInfo
from ..elements import ABSENT, Column, Entry, Table, format_interval, make_text_columns
from ..provenance import collect_caveats, describe_conditions, describe_omitted_values

CONSTANT_LABEL = "Constant baseline"
_MAX_TEST_SETS = 8
_MAX_SCORE_COLUMNS = 6
_SYMBOLS = {"untested": "†", "undecided": "?"}


def build_score_tables(experiment: Experiment) -> list[Table]:
    """Return tables of methods × test sets, splitting too many test sets evenly among several."""
    names = experiment.test_sets
    size = math.ceil(len(names) / math.ceil(len(names) / _MAX_TEST_SETS))
    tables = [
        _build_score_table(experiment, names[i : i + size]) for i in range(0, len(names), size)
    ]
    if len(tables) == 1:
        return tables
    return [replace(table, title=f"{table.title}, part {n}") for n, table in enumerate(tables, 1)]


def build_overview_table(experiment: Experiment) -> Table:
    cells, metrics = experiment.cells, experiment.report_metrics
    entries = build_score_entries(experiment, cells, metrics)
    columns = [*make_text_columns("Test set", "Method"), *_make_metric_columns(metrics)]
    rows = [
        [Entry(test_set), Entry(label), *entries[cell_id]]
        for cell_id, test_set, label in cells[["test_set", "label"]].itertuples()
    ]
    for test_set, constants in build_constant_entries(experiment, metrics).items():
        rows.append([Entry(test_set), Entry(CONSTANT_LABEL), *constants])
    return _make_table(experiment, columns, rows, cells, 1)


def select_fitting_metrics(experiment: Experiment, columns_per_metric: int) -> tuple[str, ...]:
    return experiment.select_main_metrics(max(1, _MAX_SCORE_COLUMNS // columns_per_metric))


def strip_verdict(entry: Entry) -> Entry:
    return entry._replace(text=entry.text.rstrip("".join(_SYMBOLS.values())), bold=False)


def build_score_entries(
    experiment: Experiment, cells: pd.DataFrame, metrics: list[MetricInfo]
) -> dict[str, list[Entry]]:
    """Return, by cell_id, one entry per metric and a last one with the seed count."""
    symbols = _SYMBOLS if _has_intervals(experiment) else {}
    entries: dict[str, list[Entry]] = {cell_id: [] for cell_id in cells.index}
    for name in (metric["name"] for metric in metrics):
        decimals = choose_decimals(experiment.cells[name])
        scores = cells[[name, f"{name}_ci95", f"{name}_verdict"]]
        for cell_id, mean, half_width, verdict in scores.itertuples(name=None):
            text = format_interval(mean, half_width, decimals) + symbols.get(verdict, "")
            entries[cell_id].append(Entry(text, mean, verdict in BOLD_VERDICTS, cell_id))
    for cell_id, counts in (
        cells[["seeds", "diverged", "failed", "missing"]].to_dict("index").items()
    ):
        seed_count = counts.pop("seeds")
        problems = ", ".join(f"{count} {status}" for status, count in counts.items() if count)
        text = f"{seed_count} ({problems})" if problems else str(seed_count)
        entries[cell_id].append(Entry(text, seed_count, cell_id=cell_id))
    return entries


def build_constant_entries(
    experiment: Experiment, metrics: list[MetricInfo]
) -> dict[str, list[Entry]]:
    """Return the entries of the constant baseline, for each test set on which it was scored."""
    means = experiment.constant_scores.groupby(experiment.test_set).mean().dropna(how="all")
    specs = {m["name"]: f".{choose_decimals(experiment.cells[m['name']])}f" for m in metrics}
    return {
        test_set: [*(Entry.from_number(scores[name], specs[name]) for name in specs), Entry("")]
        for test_set, scores in means.iterrows()
    }


def build_scores_sql(cell_ids: Iterable[str], metrics: list[MetricInfo]) -> str:
    columns = {
        sql.quote_identifier(m["name"]): sql.quote_identifier(f"{m['name']}_ci95") for m in metrics
    }
    means = "".join(f",\n  avg({n}) AS {n}, ci95({n}) AS {ci95}" for n, ci95 in columns.items())
    return f"""SELECT cell_id, any_value(method) AS method,
  count(*) FILTER (status != 'failed') AS seeds,
  count(*) FILTER (status = 'diverged') AS diverged,
  count(*) FILTER (status = 'failed') AS failed{means}
FROM trials WHERE role = 'final' AND cell_id IN {sql.format_list(cell_ids)}
GROUP BY cell_id ORDER BY method, cell_id"""


def describe_notation(experiment: Experiment, emphasis: str = "Bold") -> list[str]:
    """Explain the intervals and symbols that occur. `emphasis` names what marks the best row."""
    cells = experiment.cells
    verdicts = set(cells.filter(like="_verdict").stack())
    notes = ["Each is of one seed, so there is no interval and no test."]
    if _has_intervals(experiment):
        notes = ["Each is the mean over seeds ± the half-width of its 95% t interval."]
    if "best" in verdicts:
        ties = ", and any that is shown to be within 5% of it" if "tied" in verdicts else ""
        notes.append(f"{emphasis} marks the best of all the rows that ran{ties}.")
    if "undecided" in verdicts:
        notes.append(f"{_SYMBOLS['undecided']} marks too little evidence to tell it from the best.")
    if "untested" in verdicts and _has_intervals(experiment):
        notes.append(f"{_SYMBOLS['untested']} marks too few seeds for a test against the best.")
    if cells.diverged.any():
        notes.append("A diverged trial counts with the worst score, and bars its row from a tie.")
    if cells.failed.any():
        notes.append("A failed trial has no score.")
    if cells.missing.any():
        notes.append("A missing seed is one that at least half of the rows have.")
    return notes


def _build_score_table(experiment: Experiment, test_sets: list[str]) -> Table:
    cells = experiment.cells[experiment.cells.test_set.isin(test_sets)]
    metrics = experiment.report_metrics
    entries = build_score_entries(experiment, cells, metrics)
    by_label: dict[str, dict[str, list[Entry]]] = {}
    for cell_id, label, test_set in cells[["label", "test_set"]].itertuples():
        by_label.setdefault(label, {})[test_set] = entries[cell_id]
    columns, names = _build_label_columns(experiment)

    def join_scores(by_test_set: dict[str, list[Entry]]) -> list[Entry]:
        absent = [Entry(ABSENT)] * len(metrics)
        return [e for name in test_sets for e in by_test_set.get(name, absent)[: len(metrics)]]

    rows = [
        [*names[label], *join_scores(by_label[label]), _merge_seed_counts(by_label[label])]
        for label in experiment.row_order
        if label in by_label
    ]
    constants = build_constant_entries(experiment, metrics)
    if constants.keys() & test_sets:
        padding = [Entry("")] * (len(columns) - 1)
        rows.append([Entry(CONSTANT_LABEL), *padding, *join_scores(constants), Entry("")])
    columns += [column for name in test_sets for column in _make_metric_columns(metrics, name)]
    return _make_table(experiment, columns, rows, cells, len(test_sets))


def _merge_seed_counts(by_test_set: dict[str, list[Entry]]) -> Entry:
    """Return a row's most frequent seed count, followed by the test sets that differ from it."""
    counts = {name: entries[-1]._replace(cell_id="") for name, entries in by_test_set.items()}
    frequency = Counter(counts.values())
    mode = max(frequency, key=lambda count: (frequency[count], count.text.isdigit(), count.number))
    others = [f"{name}: {count.text}" for name, count in counts.items() if count != mode]
    return mode._replace(text="; ".join([mode.text, *others]))


def _build_label_columns(experiment: Experiment) -> tuple[list[Column], dict[str, list[Entry]]]:
    """Return the leading columns, and their entries by label. An ablation adds component keys."""
    if experiment.table_type != "ablation":
        return make_text_columns("Method"), {
            label: [Entry(label)] for label in experiment.row_order
        }
    keys = [key for key in experiment.component_keys if (experiment.settings[key] != "").any()]
    entries = {}
    for label, values in zip(experiment.label, experiment.settings[keys].to_numpy(), strict=True):
        in_columns = {f"{key}={value}" for key, value in zip(keys, values, strict=True)}
        method = " ".join(word for word in label.split(" ") if word not in in_columns)
        entries[label] = [Entry(method), *(Entry(value or ABSENT) for value in values)]
    return make_text_columns("Method", *(experiment.component_keys[key] for key in keys)), entries


def _make_metric_columns(metrics: list[MetricInfo], group: str = "") -> list[Column]:
    return [Column(metric["label"], group, metric=metric["name"]) for metric in metrics]


def _make_table(
    experiment: Experiment,
    columns: list[Column],
    rows: list[list[Entry]],
    cells: pd.DataFrame,
    columns_per_metric: int,
) -> Table:
    test_sets = sorted(cells.test_set.unique())
    warnings = collect_caveats(experiment, test_sets)
    if experiment.table_type == "ablation":
        warnings.append(
            "The best of these settings is picked on test data, so its score is optimistic. To "
            "tune, use a search, which keeps to validation data."
        )
    scope = f", on {test_sets[0]}" if len(test_sets) == 1 else ""
    return Table(
        experiment.title,
        [*columns, Column("Seeds")],
        rows,
        experiment.join_settings(cells),
        build_scores_sql(cells.index, experiment.info["metrics"]),
        [*describe_notation(experiment), *describe_omitted_values(experiment)],
        warnings,
        description=f"Test scores of each method on the task {experiment.title}{scope}",
        provenance=describe_conditions(experiment, test_sets),
        main_metrics=select_fitting_metrics(experiment, columns_per_metric),
    )


def _has_intervals(experiment: Experiment) -> bool:
    return bool(experiment.cells.seeds.max() > 1)
