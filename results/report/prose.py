"""Generates the report's prose: findings, warnings about missing results, and the glossary."""

import re
import tomllib
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from ..analysis.comparisons import pair_with_baselines
from ..analysis.experiment import Experiment
from ..analysis.labels import choose_decimals, format_list, format_metric
from ..query.tables import ResultTables
from ..statistics import ALPHA
from ..store.schema import MetricInfo
from ..store.sidecars import read_progress
from .elements import format_interval

GLOSSARY = tomllib.loads(Path(__file__).with_name("glossary.toml").read_text("utf-8"))
_MAX_TEST_SETS = 8
_VERDICT_SENTENCES = {
    "tied": "It is level with {}.",
    "undecided": "There is too little evidence to tell it from {}.",
    "untested": "There are too few seeds to test it against {}.",
}


def describe_task(task: str) -> str:
    return str(GLOSSARY["tasks"].get(task, f"The task {task}."))


def find_terms(texts: Iterable[str]) -> dict[str, str]:
    """Return the definition of each glossary term that occurs in `texts`."""
    text = "\n".join(set(texts))
    return {
        name: term["means"]
        for name, term in GLOSSARY["terms"].items()
        if re.search(term.get("pattern", rf"\b{name}\b"), text)
    }


def describe_findings(experiment: Experiment, tests: pd.DataFrame) -> list[str]:
    """Describe the best row of each test set, and each component against its baselines."""
    metrics = [experiment.get_metric(name) for name in experiment.select_main_metrics()]
    findings = [
        f"{name}: " + " ".join(_describe_best(experiment, name, metric) for metric in metrics)
        for name in experiment.test_sets[:_MAX_TEST_SETS]
    ]
    if omitted := experiment.test_sets[_MAX_TEST_SETS:]:
        findings.append(f"The tables also have {format_list(omitted)}.")
    if experiment.table_type != "methods":
        return findings
    for label, baseline, pairs in pair_with_baselines(experiment):
        tested = tests[tests.verdict != "untested"].merge(pairs)
        if len(tested):
            counts = (describe_tests(tested[tested.metric == m["name"]], m) for m in metrics)
            findings.append(f"{label} against {baseline}, all else equal. {' '.join(counts)}")
    return findings


def describe_ranks(ranks: pd.DataFrame) -> list[str]:
    """Describe which method is first on each test set, and whose rank varies most."""
    winners = ranks[ranks.position == ranks.groupby("test_set").position.transform("min")]
    findings = [
        f"{label} is first on {format_list(rows.test_set)}."
        for label, rows in winners.groupby("label", sort=False)
    ]
    positions = ranks.groupby("label").position
    spreads = positions.max() - positions.min()
    if spreads.max() > 0:
        label = spreads.idxmax()
        best, worst = ranks.loc[positions.idxmin()[label]], ranks.loc[positions.idxmax()[label]]
        findings.append(
            f"The rankings disagree most on {label}, whose rank is {best.position:g} on "
            f"{best.test_set} and {worst.position:g} on {worst.test_set}."
        )
    return findings


def describe_tests(tests: pd.DataFrame, metric: MetricInfo) -> str:
    counts, better = tests.verdict.value_counts(), tests.p_holm[tests.verdict == "better"]
    corrected = f" ({(better < ALPHA).sum()} after Holm's correction)" if len(better) else ""
    return (
        f"In {format_metric(metric)}, it is significantly better in {len(better)} of {len(tests)} "
        f"paired tests{corrected}, and worse in {counts.get('worse', 'none')}."
    )


def format_score(experiment: Experiment, cell_id: str, metric: MetricInfo) -> str:
    means, half_widths = (experiment.cells[metric["name"] + suffix] for suffix in ("", "_ci95"))
    return format_interval(means[cell_id], half_widths[cell_id], choose_decimals(means))


def describe_missing_results(results: ResultTables, experiments: list[Experiment]) -> list[str]:
    warnings = []
    for state in map(read_progress, results.storages):
        if state and (pending := state["total"] - state["finished"] - state["failed"]):
            total = state["total"]
            warnings.append(f"The latest run had {pending} of its {total} trials still to do.")
    trials = results.trials
    if diverged := ((trials.status == "diverged") & (trials.role == "final")).sum():
        warnings.append(f"Trials that diverged, and count with the worst score: {diverged}.")
    if failed := (trials.status == "failed").sum():
        warnings.append(f"Trials that failed, and have no score: {failed}.")
    if titles := [experiment.title for experiment in experiments if _is_incomplete(experiment)]:
        warnings.append(f"Some rows lack seeds or test sets that others have: {'; '.join(titles)}.")
    return warnings


def _is_incomplete(experiment: Experiment) -> bool:
    expected_count = len(experiment.row_order) * len(experiment.test_sets)
    return bool(experiment.cells.missing.any()) or len(experiment.cells) < expected_count


def _describe_best(experiment: Experiment, test_set: str, metric: MetricInfo) -> str:
    cells = experiment.cells[experiment.cells.test_set == test_set]
    verdicts, prefix = cells[f"{metric['name']}_verdict"], f"In {format_metric(metric)},"
    best = cells.label[verdicts.isin(["best", "alone"])]
    if best.empty:
        return f"{prefix} no trial has a score."
    score = format_score(experiment, best.index[0], metric)
    if (verdicts == "alone").any():
        return f"{prefix} only {best.iloc[0]} has a score: {score}."
    verb = "leads" if len(best) == 1 else "lead"
    sentences = [f"{prefix} {format_list(best)} {verb} with {score}."]
    for verdict, sentence in _VERDICT_SENTENCES.items():
        if len(labels := cells.label[verdicts == verdict]):
            sentences.append(sentence.format(format_list(labels)))
    if len(sentences) == 1 and (verdicts == "worse").any():
        exception = " or has diverged" if (verdicts == "unstable").any() else ""
        sentences.append(f"Every other row is significantly worse{exception}.")
    return " ".join(sentences)
