"""The statistics match scipy and their definitions, and the intervals cover as documented."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rotbench.results import statistics

SIMULATION_COUNT = 20_000
SCORES = st.lists(st.integers(0, 12).map(float), min_size=1, max_size=8)


def run_tests(first, second):
    """Test `first` against `second`. Each row is one pair of cells, and each column a seed."""
    count, seeds = first.shape
    scores = pd.DataFrame(
        {
            "cell_id": np.arange(2 * count).repeat(seeds),
            "seed": np.tile(range(seeds), 2 * count),
            "score": np.concatenate([first, second]).ravel(),
        }
    )
    pairs = pd.DataFrame({"cell_id": range(count), "baseline_id": range(count, 2 * count)})
    return statistics.run_paired_tests(scores.dropna().sample(frac=1, random_state=0), pairs)


def test_paired_test_matches_student_1908():
    """This is the sleep data, for which t = 4.06 and p = 0.00283."""
    first = [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4]
    second = [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0]
    test = run_tests(np.array([first]), np.array([second])).iloc[0]
    assert [test.difference, test.difference_ci95, test.p] == pytest.approx(
        [1.58, 0.8799, 0.002833], rel=1e-3
    )


@pytest.mark.parametrize("seeds", [2, 3, 5, 30])
def test_intervals_and_paired_tests_match_scipy(seeds):
    first, second = np.random.default_rng(seeds).lognormal(2, 0.5, (2, 200, seeds))
    _, high = stats.t.interval(0.95, seeds - 1, 0, stats.sem(first, axis=1))
    assert statistics.compute_half_width(first.std(1, ddof=1), seeds) == pytest.approx(
        high, rel=1e-9
    )
    actual, expected = run_tests(first, second), stats.ttest_rel(first, second, axis=1)
    assert actual.p.to_numpy() == pytest.approx(expected.pvalue, rel=1e-9)
    assert (actual.difference + actual.difference_ci95).to_numpy() == pytest.approx(
        expected.confidence_interval().high, rel=1e-9
    )


def test_paired_test_uses_only_shared_seeds():
    nan = np.nan
    first = np.array([[1, 2, 4, 99], [1, 2, nan, nan], [1, nan, nan, nan], [3, 3, 3, 3]])
    second = np.array([[2, 4, 7, nan], [nan, 5, 6, nan], [nan, 1, 1, 1], [3, 3, 3, 3]])
    tests = run_tests(first, second)
    assert tests.seeds.tolist() == [3, 1, 0, 4] and tests.difference[0] == -2
    assert tests.p[1:3].isna().all() and tests.difference_ci95[1:3].isna().all()
    assert tests.p[3] == 1


@pytest.mark.parametrize("seeds", [3, 5])
@pytest.mark.parametrize(
    "distribution",
    [stats.norm(8, 1), stats.lognorm(0.3, scale=8), stats.t(3, 8), stats.binom(1000, 0.05)],
    ids=["normal", "skewed", "heavy-tailed", "count"],
)
def test_interval_coverage_is_at_least_92_percent(seeds, distribution):
    rng = np.random.default_rng(seeds)
    first, second = distribution.rvs((2, SIMULATION_COUNT, seeds), random_state=rng).astype(float)
    widths = statistics.compute_half_width(first.std(1, ddof=1), seeds)
    mean_coverage = np.mean(np.abs(first.mean(1) - distribution.mean()) <= widths)
    seed_effect = rng.normal(0, 3 * distribution.std(), first.shape)
    tests = run_tests(first + seed_effect + 1, second + seed_effect)
    difference_coverage = np.mean((tests.difference - 1).abs() <= tests.difference_ci95)
    print(f"{seeds} seeds, {distribution.dist.name}:", end=" ")
    print(f"mean {mean_coverage:.1%}, difference {difference_coverage:.1%}")
    assert 0.92 <= mean_coverage <= 0.97 and 0.92 <= difference_coverage <= 0.97


@pytest.mark.parametrize("seeds", [3, 5])
def test_documented_limits_of_few_seeds(seeds):
    rng = np.random.default_rng(seeds)
    converged = rng.normal(8, 1, (SIMULATION_COUNT, seeds))
    scores = np.where(rng.random(converged.shape) < 0.1, 180, converged)
    widths = statistics.compute_half_width(scores.std(1, ddof=1), seeds)
    coverage = np.mean(np.abs(scores.mean(1) - (0.9 * 8 + 0.1 * 180)) <= widths)
    equal_methods = rng.normal(8, 1, (SIMULATION_COUNT, 11, seeds))
    best = equal_methods[range(SIMULATION_COUNT), equal_methods.mean(2).argmin(1)]
    false_positive_rate = np.mean(run_tests(equal_methods[:, 0], best).p < statistics.ALPHA)
    print(f"{seeds} seeds: coverage {coverage:.1%}, false positives {false_positive_rate:.1%}")
    assert coverage < 0.5 and 0.05 < false_positive_rate < 0.15


@given(SCORES, SCORES)
def test_probability_of_improvement_matches_mann_whitney(first, second):
    probability = statistics.compute_probability_lower(first, second)
    wins = stats.mannwhitneyu(second, first).statistic
    assert probability == pytest.approx(wins / len(first) / len(second))
    assert probability + statistics.compute_probability_lower(second, first) == pytest.approx(1)


@given(st.lists(st.tuples(st.floats(0, 1) | st.just(np.nan), st.booleans()), min_size=1))
def test_holm_matches_definition_within_each_family(tests):
    p, families = map(pd.Series, zip(*tests, strict=True))
    for value, family, adjusted in zip(
        p, families, statistics.adjust_holm(p, families), strict=True
    ):
        ordered = sorted(p[families == family].dropna())
        steps = [(len(ordered) - rank) * q for rank, q in enumerate(ordered) if q <= value]
        assert adjusted == pytest.approx(min(1, max(steps)) if steps else np.nan, nan_ok=True)
