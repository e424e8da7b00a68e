"""Compares methods in pairs, seed by seed."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from .. import statistics
from ..store.schema import MetricInfo
from .experiment import Experiment, get_sign

_MAX_ALL_PAIRS_ROWS = 24
"""In a longer table, a row is tested only against the best row and against its baselines."""


class BaselinePairs(NamedTuple):
    """The rows of one gradient or loss, paired with the rows of one of its baselines."""

    label: str
    baseline: str
    pairs: pd.DataFrame


def pair_with_row(experiment: Experiment, label: str) -> pd.DataFrame:
    cells = experiment.cells.reset_index()
    is_baseline = cells.label == label
    return _join_pairs(cells[~is_baseline], cells[is_baseline], ["test_set"])


@lru_cache(1)
def pair_with_baselines(experiment: Experiment) -> list[BaselinePairs]:
    """Pair the rows that differ only in one component and in component keys such as τ."""
    settings = experiment.settings.loc[experiment.cells.index[experiment.cells.seeds > 0]]
    is_tuned = experiment.rows.search_id.notna()
    cells = settings.assign(test_set=experiment.test_set, is_tuned=is_tuned).reset_index()
    keys = {"test_set", "is_tuned", "representation", "gradient", *experiment.swept_keys}
    groups = []
    for key, components in experiment.info["components"].items():
        join_keys = sorted(keys - {key, *experiment.component_keys})
        for name, component in sorted(components.items()):
            for other in (other for other in component["baselines"] if other in components):
                rows, baselines = cells[cells[key] == name], cells[cells[key] == other]
                if len(pairs := _join_pairs(rows, baselines, join_keys)):
                    baseline = components[other]["label"]
                    groups.append(BaselinePairs(component["label"], baseline, pairs))
    return groups


def list_tested_pairs(experiment: Experiment, metric: MetricInfo) -> pd.DataFrame:
    """Return each pair once. Those with a baseline or the best come first, and have `is_main`."""
    cells = experiment.cells
    main = [group.pairs for group in pair_with_baselines(experiment)]
    main.append(experiment.pair_with_best(cells[metric["name"]], cells.seeds, metric))
    cells = cells.dropna(subset=metric["name"]).reset_index()
    cells = cells[cells.groupby("test_set").label.transform("size") <= _MAX_ALL_PAIRS_ROWS]
    all_pairs = _join_pairs(cells[::-1], cells, ["test_set"])
    pairs = pd.concat([pd.concat(main).assign(is_main=True), all_pairs.assign(is_main=False)])
    return _deduplicate_pairs(pairs[pairs.cell_id != pairs.baseline_id])


def compare_pairs(experiment: Experiment, pairs: pd.DataFrame, metric: MetricInfo) -> pd.DataFrame:
    """Return the columns of `compare` for `pairs`, which has test_set, cell_id and baseline_id."""
    scores = experiment.get_scores(metric)
    # The family of tests is fixed, so that a pair has the same p_holm wherever it is shown.
    family = pd.concat([pairs, list_tested_pairs(experiment, metric)[list(pairs)]])
    tests = statistics.run_paired_tests(scores, _deduplicate_pairs(family))
    tests["p_holm"] = statistics.adjust_holm(tests.p, tests.test_set)
    tests = tests[: len(pairs)].copy()
    losses, indices = get_sign(metric) * scores.score.to_numpy(), scores.groupby("cell_id").indices
    probabilities = [
        statistics.compute_probability_lower(*(losses[indices.get(id_, [])] for id_ in pair))
        for pair in zip(tests.cell_id, tests.baseline_id, strict=True)
    ]
    is_significant, excess_loss = tests.p < statistics.ALPHA, get_sign(metric) * tests.difference
    verdicts = {
        "untested": tests.p.isna(),
        "better": is_significant & (excess_loss < 0),
        "worse": is_significant & (excess_loss > 0),
    }
    tests.insert(1, "label", tests.cell_id.map(experiment.label))
    tests.insert(2, "baseline", tests.baseline_id.map(experiment.label))
    tests["probability_of_improvement"] = np.array(probabilities, float)
    tests["verdict"] = np.select(list(verdicts.values()), list(verdicts), "undecided")
    return tests.sort_values("test_set", kind="stable", ignore_index=True)


def _deduplicate_pairs(pairs: pd.DataFrame) -> pd.DataFrame:
    unordered = pd.Series(map(frozenset, zip(pairs.cell_id, pairs.baseline_id, strict=True)))
    return pairs[~unordered.duplicated().to_numpy()].reset_index(drop=True)


def _join_pairs(cells: pd.DataFrame, baselines: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    baselines = baselines[[*keys, "cell_id"]].rename(columns={"cell_id": "baseline_id"})
    return cells.merge(baselines, on=keys)[["test_set", "cell_id", "baseline_id"]]
