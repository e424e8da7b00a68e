"""Failures that users of Ray Tune have reported, by their issue number in ray-project/ray.

Other modules cover these:
  58179 an unreadable snapshot       test_fault_tolerance: resuming after each signal
  35812 two runs with one name       test_fault_tolerance: concurrent runs
  15595 logs fill the disk           test_fault_tolerance: the embedded cluster
  14779 extending a finished sweep   test_commands: the sweep with relative paths
  9571, 42968 relative paths         the same test
  7945 a long temporary path         the same test
  13759 a very long sweep            test_commands: failures over several Tuners
  30584 a trial kills its worker     the same test
  50961 `uv run`                     the same test
  37177 no shared storage            test_clusters: the two-node run
  28586 Slurm's CPU limit            test_training: Slurm
"""

import pytest

from ..support import (
    build_patched_command,
    read_trial_starts,
    read_trials,
    run_in_background,
    run_subprocess,
    wait_until,
    write_tiny_sweep,
)
from ..training.test_training import SEARCH

pytestmark = pytest.mark.slow


def run_on_tune(sweep, *overrides):
    """Run `sweep` on one Tune worker, and return its trials."""
    out, log = sweep.with_name("out"), sweep.with_name("log")
    arguments = "run", sweep, *overrides, "--out", out, "--cpus", 1
    program = build_patched_command("no-figures")
    run_subprocess(*arguments, program=program, env={"TINY_LOG": str(log)})
    rows = read_trials(out)
    assert rows.node.notna().all(), "only a Tune worker fills this column"
    return rows


def test_23971_pruned_trial_frees_its_model_immediately(tmp_path):
    rows = run_on_tune(write_tiny_sweep(tmp_path, SEARCH), "gradient=rpmg", "fault=check-leaks")
    assert set(rows.status) == {"done", "pruned"}
    assert len({pid for _, pid, _ in read_trial_starts(tmp_path / "log")}) == 1


def test_11670_search_continues_after_diverged_trials(tmp_path):
    rows = run_on_tune(write_tiny_sweep(tmp_path, SEARCH), "gradient=rpmg", "fault=nan")
    assert len(rows) == 14 and set(rows.status) == {"diverged", "pruned"}
    assert set(rows.median_deg[rows.status == "diverged"]) == {180}


def test_30861_interrupted_search_gets_its_full_budget(tmp_path):
    search = "search: {trials: 10, space: {lr: 'log:1e-3:1'}}"
    sweep = write_tiny_sweep(tmp_path, f"pause: 0.03\n{search}")
    out, log = tmp_path / "out", tmp_path / "log"
    arguments = "run", sweep, "--out", out, "--cpus", 1
    with run_in_background(*arguments, env={"TINY_LOG": str(log)}) as run:
        wait_until(lambda: len(read_trial_starts(log)) >= 5)
        run.terminate()
        assert run.wait(120) == 130
    assert 0 < len(read_trials(out)) < 10
    log.with_suffix(".no-pause").touch()
    rows = run_on_tune(sweep)
    assert sorted(rows.search_number.dropna()) == list(range(10))
    assert rows.search_params.nunique() == 10 and (rows.role == "final").sum() == 1
