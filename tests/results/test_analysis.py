"""The pandas API, and the findings and summary that derive from it."""

import math

import pandas as pd
import pytest
from scipy import stats

from rotbench import results as api
from rotbench.results import load
from rotbench.results.report import provenance
from rotbench.results.report.page import write_report
from rotbench.results.report.prose import describe_findings
from rotbench.results.report.summary import build_summary
from rotbench.results.report.tables.comparisons import run_all_tests
from rotbench.results.store import storage
from rotbench.results.store.storage import open_storage

from .support import make_result, store_results
from .synthetic import make_grid, make_study, make_trial, write_trials


def make_seeds(levels, **settings):
    return [make_trial(seed=seed, level=level, **settings) for seed, level in enumerate(levels)]


@pytest.fixture
def load_trials(tmp_path):
    return lambda rows, **options: load(write_trials(tmp_path, rows, **options))


def test_leaderboard_separates_cells_and_counts_trial_statuses(tmp_path):
    store_results(
        tmp_path,
        make_result("stale", 0, 7.0, code_version="0"),
        *(make_result("a", seed, score) for seed, score in enumerate([4.0, 6.0, 8.0])),
        make_result("b", 0, 2.0, lr=0.5),
        make_result("b", 1, 180.0, lr=0.5, status="diverged"),
        make_result("b", 2, lr=0.5, status="failed"),
        make_result("lost", 0, lr=0.9, status="failed"),
        make_result("search", 0, 1.0, role="search"),
    )
    board = api.leaderboard(load(tmp_path))
    assert board.label.str.removeprefix("RPMG-9D ").tolist() == ["lr=0.1", "lr=0.5", "lr=0.9"]
    assert board.median_deg.tolist() == pytest.approx([6, 91, math.nan], nan_ok=True)
    assert board.median_deg_ci95[0] == pytest.approx(stats.t.ppf(0.975, 2) * 2 / 3**0.5)
    (stale,) = api.leaderboard(load(tmp_path).where(code_version="0")).itertuples()
    assert stale.median_deg == 7 and math.isnan(stale.median_deg_ci95)
    counts = board[["seeds", "diverged", "failed", "missing"]].to_numpy().tolist()
    assert counts == [[3, 0, 0, 0], [2, 1, 1, 0], [0, 0, 1, 2]]


def test_different_test_data_is_ranked_separately(load_trials):
    rows = [
        make_trial(),
        make_trial(data_fingerprint="g"),
        make_trial(rotations="haar"),
        make_trial(category="bed"),
    ]
    board = api.leaderboard(load_trials(rows))
    assert board.test_set.nunique() == 4 and set(board.median_deg_verdict) == {"alone"}


def test_conditions_list_settings_per_test_set(load_trials):
    rows = [make_trial(), make_trial(category="bed", steps=9, sampling=None)]
    (experiment,) = api.experiments(load_trials(rows))
    settings = provenance.describe_conditions(experiment, experiment.test_sets)[0]
    assert "steps=9 on bed, steps=2000 on chair" in settings and "farthest on chair" in settings


def test_verdicts_follow_paired_tests(load_trials):
    results = load_trials(
        make_seeds([5, 9, 13])
        # Its interval overlaps the best one, but it is worse on every seed.
        + make_seeds([5.5, 9.6, 13.4], representation="6d")
        + make_seeds([9, 8, 14], representation="10d")
        + make_seeds([5, 9, 180], representation="quat")[:2]
        + [make_trial(seed=2, representation="quat", status="diverged")]
        + make_seeds([1], gradient="autograd")  # The lowest error, but with one seed.
        + make_seeds([5.1, 8.95, 13.05], gradient="inf")
    )
    board = api.leaderboard(results).set_index("label")
    assert board.median_deg_verdict.to_dict() == {
        **{"RPMG-9D": "best", "RPMG-6D": "worse", "RPMG-10D": "undecided"},
        **{"RPMG-Quat": "unstable", "9D": "untested", "9D-Inf": "tied"},
    }
    assert board.acc_5_verdict[board.acc_5.drop("9D").idxmax()] == "best"
    tests = api.compare(results, baseline="RPMG-6D").set_index("label")
    assert tests.verdict.to_dict() == {
        **{"RPMG-9D": "better", "RPMG-10D": "undecided"},
        **{"RPMG-Quat": "undecided", "9D": "untested", "9D-Inf": "better"},
    }
    candidate = tests.loc["RPMG-9D"]
    assert candidate.p == pytest.approx(stats.ttest_rel([5, 9, 13], [5.5, 9.6, 13.4]).pvalue)
    assert [candidate.difference, candidate.probability_of_improvement] == pytest.approx(
        [-0.5, 6 / 9]
    )
    # The five rows with several seeds form ten pairs, and this pair has the smallest p.
    reversed_pair = api.compare(results).set_index("label").loc["RPMG-6D"]
    assert candidate.p_holm == reversed_pair.p_holm == pytest.approx(10 * candidate.p)


def test_missing_seeds_are_counted_per_table(load_trials):
    ablation = make_grid([("9d", "rpmg")], lam=["0.001", "0.1"], seed=range(3))
    rows = make_grid(seed=range(5))[1:] + ablation
    board = api.leaderboard(load_trials(rows))
    assert board.label[board.missing > 0].tolist() == ["Euler"]


def test_higher_is_better_reverses_comparisons(load_trials):
    rows = [
        row | {"representation": None, "gradient": None, "tau": None, "lam": None, "loss": None}
        for category in ("cups", "cars")
        for method, levels in (("Sharp", [1, 1.1, 1.2]), ("Blunt", [30, 31, 32]))
        for row in make_seeds(levels, task="sorting", method=method, category=category)
    ]
    results = load_trials(rows, ranked_by="acc_5")
    assert api.leaderboard(results).label.tolist() == ["Sharp", "Blunt"] * 2
    test = api.compare(results, "Blunt").iloc[0]
    assert (test.verdict, test.probability_of_improvement) == ("better", 1) and test.difference > 0
    assert api.ranks(results).set_index("label").mean_rank.to_dict() == {"Sharp": 1, "Blunt": 2}
    assert api.steps_to_target(results, 50).steps.tolist() == [400, math.inf] * 2


@pytest.mark.slow
def test_tables_group_methods_by_conditions(load_trials):
    results = load_trials(make_study())
    tables = {table.title: table for table in api.experiments(results)}
    assert {title: len(table.row_order) for title, table in tables.items()} == {
        **{"pointcloud": 11, "pointcloud, tuned": 3},
        "pointcloud, other settings: backbone=pointnet, steps=50000": 1,
        "pointcloud, ablation of 9d": 17,
    }
    assert tables["pointcloud"].row_order[4:8] == ["9D", "9D-Inf", "10D", "RPMG-Quat"]
    cell_ids = {cell_id for table in tables.values() for cell_id in table.cells.index}
    assert cell_ids == set(results.where(role="final").trials.cell_id)
    assert set(api.ablation(results).tau.dropna()) == {"auto", "0.05", "gt"}


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (
            make_grid([("9d", "rpmg")], steps=[900, 10000]),
            [["RPMG-9D steps=900", "RPMG-9D steps=10000"]],
        ),
        (make_grid([("9d", "inf"), ("6d", "rpmg")], steps=[1, 2]), [["9D-Inf", "RPMG-6D"]] * 2),
        (
            make_grid([("9d", "rpmg")], loss="flow", tau=["2.5", "50"]),
            [["RPMG-9D"], ["RPMG-9D tau=2.5", "RPMG-9D tau=50"]],
        ),
        ([make_trial(lr=0.1), make_trial(gradient="inf")], [["9D-Inf lr=0.003", "RPMG-9D lr=0.1"]]),
        (make_grid([("9d", "rpmg")], lam=["0.1", "1"]), [["RPMG-9D lam=0.1", "RPMG-9D lam=1"]] * 2),
    ],
)
def test_swept_key_appears_in_label_or_title(load_trials, rows, expected):
    tables = api.experiments(load_trials(rows))
    assert [table.row_order for table in tables] == expected
    assert len({table.title for table in tables}) == len(expected)


def test_ranks_use_methods_common_to_all_test_sets(load_trials):
    levels = {
        ("pointcloud", "chair"): {"9d": 2, "6d": 3, "10d": 1},
        ("pointcloud", "bed"): {"9d": 2, "6d": 2},
        ("images", "cup"): {"9d": 5, "6d": 50},
        ("unit-vector", "bottle"): {"3d": 1},
    }
    rows = [
        make_trial(task=task, category=category, representation=name, level=level)
        for (task, category), methods in levels.items()
        for name, level in methods.items()
    ]
    ranks = api.ranks(load_trials(rows)).set_index("label")
    assert ranks.mean_rank.to_dict() == pytest.approx({"RPMG-9D": 3.5 / 3, "RPMG-6D": 5.5 / 3})
    assert set(ranks.test_sets) == {3}


def test_steps_to_target_counts_unsuccessful_seeds(load_trials):
    """A curve is level + (90 − level)(1 − progress)⁴, which crosses 10 at progress 0.6 or 0.7."""
    results = load_trials(make_seeds([5, 9, 50]) + make_seeds([5, 50, 50], gradient="inf"))
    steps = api.steps_to_target(results, 10).set_index("label")
    assert steps[["reached", "steps"]].to_dict("index") == {
        "RPMG-9D": {"reached": 2, "steps": 1400},
        "9D-Inf": {"reached": 1, "steps": math.inf},
    }


def test_unknown_name_error_lists_valid_names(load_trials):
    results = load_trials([make_trial()])
    for call, known in (
        (lambda: api.compare(results, "9d"), "RPMG-9D"),
        (lambda: api.compare(results, metric="median"), "median_deg"),
        (lambda: results.where(color="red"), "category"),
    ):
        with pytest.raises(ValueError, match=known):
            call()


def test_where_filters_curves_without_modifying_original(load_trials):
    results, sql = load_trials(make_grid()), "SELECT count(DISTINCT trial_id) AS n FROM curves"
    assert results.query(sql).n[0] == 11
    assert results.where(tau=None, representation=["9d", "6d"]).query(sql).n[0] == 3
    assert results.query(sql).n[0] == 11
    assert api.leaderboard(results.where(seed=7)).equals(pd.DataFrame())


@pytest.mark.parametrize("can_link", [True, False])
def test_queries_read_snapshot_and_remove_temporary_files(tmp_path, monkeypatch, can_link):
    def fail_link(*paths):
        raise OSError("another file system")

    if not can_link:
        monkeypatch.setattr("os.link", fail_link)
    (scratch := tmp_path / "it's scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    store_results(run := tmp_path / "run", make_result())
    results, sql = load(run), "SELECT sum(value) AS total FROM errors"
    assert results.query(sql).total[0] == 10 and list(scratch.iterdir())
    store_results(run, make_result(score=1.0))
    assert results.query(sql).total[0] == 10
    del results
    assert not list(scratch.iterdir())


def test_reference_resolves_to_read_only_package_directory(tmp_path, monkeypatch):
    packaged = write_trials(tmp_path / "package/reference", [make_trial()])
    monkeypatch.setattr(storage, "REFERENCE", packaged)
    monkeypatch.chdir(tmp_path)
    assert len(load("reference").trials) == 1
    assert str(api.report_folder("reference")) == str(tmp_path / "runs/reference/report")
    with pytest.raises(ValueError, match="give another --out"):
        write_report(load("reference"), open_storage(packaged / "report"), "")
    write_trials(tmp_path / "reference", make_grid())
    assert len(load("reference").trials) == 11
    assert str(api.report_folder("reference")) == str(tmp_path / "reference/report")


def test_findings_report_leader_per_metric(load_trials):
    results = load_trials(make_grid([("9d", "rpmg"), ("9d", "inf")], seed=range(5)))
    (experiment,) = api.experiments(results)
    is_rpmg = experiment.trials.method == "RPMG-9D"
    experiment.trials.loc[is_rpmg, ["median_deg", "mean_deg"]] += [-4, 50]
    leaders, comparison = describe_findings(experiment, run_all_tests(experiment))
    assert "In median error (°), RPMG-9D leads" in leaders
    assert "In mean error (°), 9D-Inf leads" in leaders
    mean_sentence = (
        "In mean error (°), it is significantly better in 0 of 1 paired tests, and worse in 1."
    )
    assert comparison.startswith("RPMG against Inf") and comparison.endswith(mean_sentence)
    summary = build_summary(results, [experiment])
    assert summary.headline == "RPMG-9D leads 2 methods on pointcloud"
    assert summary.answers["Which to use"][1] == "In mean error (°), though, 9D-Inf leads."
    assert summary.answers["How sure that is"][1] == mean_sentence


def test_summary_warns_about_single_seed(load_trials):
    results = load_trials(make_grid())
    answers = build_summary(results, api.experiments(results)).answers
    assert answers["How sure that is"][0].startswith("Not at all")
