"""Statistics over seeds. Every function takes arrays, and returns NaN for too small a sample."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special  # Importing scipy.stats would add a second to `rotbench query`.

ALPHA = 0.05


def compute_half_width(sd: Any, count: Any) -> Any:
    """Return the half-width of the 95% t interval. A bootstrap undercovers at 3 to 5 seeds."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return special.stdtrit(count - 1.0, 1 - ALPHA / 2) * sd / np.sqrt(count)


def compute_p_value(mean: Any, sd: Any, count: Any) -> Any:
    """Return p of the two-sided t-test that the true mean is 0. A sample of zeros gives 1."""
    with np.errstate(divide="ignore", invalid="ignore"):
        t = np.where(mean == 0, 0, np.abs(mean) * np.sqrt(count) / sd)
    return 2 * special.stdtr(count - 1.0, -t)


def adjust_holm(p: pd.Series, families: pd.Series) -> pd.Series:
    """Apply Holm's correction within each family of tests, without counting a NaN in `p`."""
    ordered = p.dropna().sort_values()
    family = families[ordered.index]
    remaining = ordered.groupby(family).cumcount(ascending=False) + 1
    return (ordered * remaining).groupby(family).cummax().clip(upper=1).reindex(p.index)


def compute_probability_lower(first: Any, second: Any) -> float:
    """Return P(a < b) for a drawn from `first` and b from `second`. A tie counts half."""
    if not len(first) or not len(second):
        return np.nan
    ordered = np.sort(first)
    below, up_to = ordered.searchsorted(second, "left"), ordered.searchsorted(second, "right")
    return float((below + up_to).sum() / (2 * len(first) * len(second)))


def run_paired_tests(scores: pd.DataFrame, pairs: pd.DataFrame) -> pd.DataFrame:
    """Run a paired t-test for each pair, on the seeds that both cells have.

    `scores` has the columns cell_id, seed and score, and `pairs` has cell_id and baseline_id.
    """
    if pairs.empty:
        return pairs.assign(seeds=0, difference=np.nan, difference_ci95=np.nan, p=np.nan)
    baselines = scores.rename(columns={"cell_id": "baseline_id", "score": "baseline_score"})
    runs = pairs.merge(scores, on="cell_id").merge(baselines, on=["baseline_id", "seed"])
    differences = (runs.score - runs.baseline_score).groupby([runs.cell_id, runs.baseline_id])
    summary = differences.agg(["count", "mean", "std"])
    summary = summary.reindex(pd.MultiIndex.from_frame(pairs[["cell_id", "baseline_id"]]))
    count, mean, sd = summary.to_numpy(float).T
    return pairs.reset_index(drop=True).assign(
        seeds=np.nan_to_num(count).astype(int),
        difference=mean,
        difference_ci95=compute_half_width(sd, count),
        p=compute_p_value(mean, sd, count),
    )
