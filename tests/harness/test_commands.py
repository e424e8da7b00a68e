"""End-to-end tests of the command line, on an embedded Ray cluster."""

import os
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pandas as pd
import pytest

from rotbench.harness.execution.session import Session
from rotbench.layers import InputError

from .support import (
    build_patched_command,
    invoke_cli,
    read_reproducible_results,
    read_trial_starts,
    read_trials,
    run_subprocess,
    run_without_ray,
    write_shapes,
    write_tiny_sweep,
)


@pytest.fixture
def no_ray(tmp_path):
    """Return an environment in which importing Ray fails."""
    (tmp_path / "blocked").mkdir()
    (tmp_path / "blocked/ray.py").write_text("raise SystemExit('Ray was imported')")
    return {"PYTHONPATH": str(tmp_path / "blocked")}


@pytest.mark.slow
def test_sweep_from_relative_paths_reports_and_extends(tmp_path, no_ray, monkeypatch):
    write_shapes(tmp_path / "shapes")
    for name in ("layers.py", "tasks.py"):
        (tmp_path / name).write_text("raise SystemExit('a user module was imported')")
    long_temp = tmp_path / ("t" * 100)
    long_temp.mkdir()
    quick, out = ["run", "quick", "data=shapes", "steps=10"], tmp_path / "runs/quick"
    process = run_subprocess(*quick, "--cpus", 1, cwd=tmp_path, env={"TMPDIR": str(long_temp)})
    assert "RPMG-10D" in process.stdout
    first = read_trials(out)
    assert first.groupby("cell_id").size().tolist() == [3] * 13 and set(first.status) == {"done"}
    assert set(first.method) == {
        *("Euler", "Axis-Angle", "Quaternion", "6D", "9D", "9D-Inf", "10D"),
        *("RPMG-Quat", "RPMG-6D", "RPMG-9D", "RPMG-10D", "TPMG-9D", "SPMG-9D"),
    }
    medians = pd.read_parquet(out / "errors.parquet").groupby("trial_id").value.median()
    assert medians[first.trial_id].tolist() == pytest.approx(first.median_deg.tolist())
    assert "RPMG-9D" in (out / "report/index.html").read_text()

    run_subprocess(*quick, cwd=tmp_path, env=no_ray, program=build_patched_command("no-figures"))
    pd.testing.assert_frame_equal(read_trials(out), first)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "ray", None)  # Importing it now fails.
    assert "52 trials: 39 done, 13 to do" in invoke_cli(*quick, "seed=0..3", "--dry-run").stdout
    run_without_ray(*quick[1:], "seed=0..3")
    pd.testing.assert_frame_equal(read_trials(out)[:39], first)
    assert read_trials(out).seed[39:].tolist() == [3] * 13

    invoke_cli("train", "data=shapes", "steps=10", "representation=6d", "seed=2")
    for single, swept in zip(
        read_reproducible_results(tmp_path / "runs/train"),
        read_reproducible_results(out),
        strict=True,
    ):
        assert single and set(single) <= set(swept)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a shell to mock uv")
@pytest.mark.skipif(os.cpu_count() < 2, reason="a retry with more resources needs two CPUs")
@pytest.mark.slow
def test_failures_are_stored_and_retried_across_tuners_under_uv(tmp_path):
    """Ray looks for `uv run` in its parent processes, and would start every worker through it."""
    faults = "{fault: [raise, nan, die, memory]}, {fault: none, seed: 0..2}"
    sweep, out = write_tiny_sweep(tmp_path, f"vary: {{faults: [{faults}]}}"), tmp_path / "out"
    (tmp_path / "uv").symlink_to("/bin/sh")
    (tmp_path / "run").write_text('echo >> calls\n"$@"\nexit $?')
    uv_run = [tmp_path / "uv", "run", *build_patched_command("no-figures", "short-rounds")]
    arguments = "run", sweep, "--out", out, "--gpus-per-trial", 0
    stderr = run_subprocess(*arguments, code=1, cwd=tmp_path, program=uv_run).stderr
    assert (tmp_path / "calls").read_text() == "\n"
    assert "asked to fail" in stderr and "retry with 2 CPUs" in stderr and "5 of 7" in stderr
    rows = read_trials(out).set_index("fault")
    assert sorted(rows.status.items()) == [
        *(("die", "failed"), ("memory", "done"), ("nan", "diverged")),
        *(*[("none", "done")] * 3, ("raise", "failed")),
    ]
    assert set(rows.threads.dropna()) == {1} and "tiny_plugin.py" in rows.error["raise"]
    assert "worker died 2 times" in rows.error["die"]
    assert "5 of 7 trials finished, 2 failed" in invoke_cli("status", out).stdout

    log = tmp_path / "log"
    repaired = {"TINY_REPAIRED": "1", "TINY_LOG": str(log)}
    run_without_ray(sweep, "fault=raise,nan,memory,none", "seed=0", "--out", out, env=repaired)
    assert (
        len(read_trial_starts(log)) == 1
        and read_trials(out).set_index("fault").status["raise"] == "done"
    )


@pytest.mark.parametrize("error", [ValueError, OSError, InputError])
def test_driver_error_during_run_reports_its_cause(tmp_path, monkeypatch, error):
    record = Session.record_result

    def record_then_fail(session, *arguments):
        if session.queue.finished:
            raise error("the true cause")
        record(session, *arguments)

    monkeypatch.setattr(Session, "record_result", record_then_fail)
    stderr = run_without_ray(
        write_tiny_sweep(tmp_path, "seed: 0..2"), "--out", tmp_path / "out", code=1
    ).stderr
    assert "the true cause. 1 of 3 trials are stored" in stderr and "write" not in stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "quik"], "Did you mean quick?"),
        (["run", "quick", "seed"], "key=value"),
        (["run", "quick", "tau=-1"], "tau: '-1' must be finite and not negative"),
        (["run", "quick", "data=shape"], "Did you mean shapes?"),
        (["run", "quick", "data=shapes", "category=thnig"], "Did you mean 'thing'?"),
        (["run", "quick", "data=shapes", "category=empty"], "'empty' has no train shapes"),
        (["run", "quick", "data=shapes", "category=broken"], "bad.off: the header declares"),
        (["run", "quick", "--cpus-per-trial", "9999"], "no machine has"),
        (["run", "quick", "name=../up"], "cannot be a directory"),
        (["train", "seed=0,1"], "rotbench run"),
        (["query", "shapes"], "holds no results"),
    ],
)
def test_bad_input_is_rejected_before_ray_or_output(tmp_path, monkeypatch, arguments, message):
    for category in ("thing", "broken"):
        write_shapes(tmp_path / "shapes", category)
    (tmp_path / "shapes/empty/train").mkdir(parents=True)
    (tmp_path / "shapes/broken/train/bad.off").write_text("OFF\n8 12 0\n0 0 0\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "ray", None)  # Importing it now fails.
    assert message in invoke_cli(*arguments, code=2).stderr
    assert not (tmp_path / "runs").exists()


def test_help_and_list(no_ray, monkeypatch):
    assert "report" in run_subprocess("--help", env=no_ray).stdout
    monkeypatch.setitem(sys.modules, "ray", None)
    names = "pointcloud", "pointnet2-msg", "10d", "lam=0.01", "chordal", "paper-pointcloud"
    assert set(names) <= set(invoke_cli("list").stdout.split())


def test_wheel_contains_every_source_file(tmp_path):
    root, source, site = Path(__file__).parents[2], tmp_path / "source", tmp_path / "site"
    packages = ["harness", "layers", "results", "sweeps", "tasks"]
    for package in packages:
        shutil.copytree(
            root / package, source / package, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(root / name, source)
    expected = {path.relative_to(source) for p in packages for path in (source / p).rglob("*.*")}
    pip = [sys.executable, "-m", "pip", "install"]
    pip += ["--no-deps", "--no-compile", "--no-build-isolation"]
    subprocess.run([*pip, "--target", site, source], check=True, capture_output=True)
    assert {
        path.relative_to(site / "rotbench") for path in site.glob("rotbench/**/*.*")
    } == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("pointcloud", ["rotations=uniform-angle", "haar", "tau=auto", "ranked by median_deg"]),
        ("RPMG", ["lam=0.01", "from 0 to 1, or a schedule"]),
        ("mlp", ["arrays", "batch_size=64"]),
        ("euler", ["autograd"]),
        ("quick", ["seed: 0..2"]),
        ("", ["gradient:", "loss:", "quick-arrays"]),
    ],
)
def test_list_shows_defaults_within_terminal_width(name, expected):
    stdout = invoke_cli("list", *name.split(), env={"COLUMNS": "80"}).stdout
    assert all(text in " ".join(stdout.split()) for text in expected)
    assert name == "quick" or max(map(len, stdout.splitlines())) <= 80


def test_version_and_completion():
    assert invoke_cli("--version").stdout == f"rotbench {metadata.version('rotbench')}\n"
    words = {"COMP_WORDS": "rotbench run quick-ar", "COMP_CWORD": "2"}
    assert (
        run_subprocess(env=words | {"_ROTBENCH_COMPLETE": "complete_bash"}).stdout
        == "quick-arrays\n"
    )


def test_mistyped_directory_with_space_is_not_parsed_as_sql():
    assert "holds no results" in invoke_cli("query", "reference", "my rnus/b", code=2).stderr
