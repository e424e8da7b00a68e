"""A user's cluster of two nodes, and object storage."""

import re
import socket
import sys
from pathlib import Path

import pytest

from rotbench.results import leaderboard, load

from ...results.support import serve_object_store
from ..support import (
    build_patched_command,
    invoke_cli,
    make_no_pause_env,
    read_reproducible_results,
    read_trial_starts,
    read_trials,
    run_in_background,
    run_subprocess,
    run_without_ray,
    wait_until,
    write_shapes,
    write_tiny_sweep,
)
from ..two_nodes import start_two_node_cluster
from ..user_project import PROJECT_SETTINGS, write_project

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's /proc")
PROCESS_LOCAL_PATH = "/proc/self/cwd"
"""This resolves to a different directory in each process, as on machines that share no disk."""

NO_FIGURES_COMMAND = build_patched_command("no-figures")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    directory = tmp_path_factory.mktemp("nodes")
    env = {"TINY_LOG": str(directory / "log"), "RAY_CHDIR_TO_TRIAL_DIR": "0"}
    with start_two_node_cluster(directory, env) as running:
        running.directory = directory
        yield running


@pytest.mark.slow
def test_two_node_run_survives_node_loss_and_matches_local_run(cluster, tmp_path):
    search = "search: {trials: 24, parallel: 8, space: {lr: 'log:1e-3:1'}}"
    sweep = write_tiny_sweep(tmp_path, f"seed: 0..7\npause: 0.08\n{search}")
    options = ["--address", cluster.address, "--gpus-per-trial", 0.5, "--checkpoint-every", 0]
    with run_in_background(
        "run", sweep, "--out", f"{PROCESS_LOCAL_PATH}/out", *options, env=cluster.env, cwd=tmp_path
    ) as run:
        wait_until(
            lambda: len({pid for _, pid, _ in read_trial_starts(cluster.directory / "log")}) == 4
        )
        wait_until(lambda: len(set(read_trials(tmp_path / "out").get("node", []))) == 2)
        assert b"batch_loss" in b"".join(map(Path.read_bytes, tmp_path.glob("out/tensorboard/*/*")))
        cluster.send_command("replace")
        (cluster.directory / "log.no-pause").touch()
        assert run.wait(200) == 0
    rows = read_trials(tmp_path / "out")
    assert set(rows.gpu_ids) == {"0"} and rows.resumed_at.isna().all()
    assert (
        len(read_trial_starts(cluster.directory / "log")) > 32
        and not (cluster.directory / "out").exists()
    )
    run_without_ray(sweep, "--out", tmp_path / "uninterrupted", env=make_no_pause_env(tmp_path))
    assert read_reproducible_results(tmp_path / "out") == read_reproducible_results(
        tmp_path / "uninterrupted"
    )


@pytest.mark.slow
def test_error_names_node_with_missing_or_different_data(cluster, tmp_path):
    for category in ("same", "other", "missing"):
        write_shapes(tmp_path / "shapes", category)
    write_shapes(cluster.directory / "shapes", "same")
    write_shapes(cluster.directory / "shapes", "other", seed=1)
    (tmp_path / "s.yaml").write_text(
        f"data: {PROCESS_LOCAL_PATH}/shapes\ncategory: [same, other, missing]\nsteps: 2"
    )
    run_subprocess(
        "run",
        "s.yaml",
        "--address",
        cluster.address,
        *("--cpus-per-trial", 2, "--gpus-per-trial", 0),
        env=cluster.env,
        cwd=tmp_path,
        code=1,
        program=NO_FIGURES_COMMAND,
    )
    rows, node = (
        read_trials(tmp_path / "runs/s").set_index("category"),
        f"node {socket.gethostname()}",
    )
    assert rows.status["same"] == "done"
    assert f"{node} has different data" in rows.error["other"]
    assert f"{node} cannot read the data" in rows.error["missing"]
    assert "py_modules_files" in rows.error["other"], "the nodes must run the code that was sent"


@pytest.mark.slow
def test_plugin_modules_reach_nodes_and_only_edits_retrain(cluster, tmp_path):
    (tmp_path / "s.yaml").write_text("seed: 0")
    arguments = (
        "run",
        "s.yaml",
        f"plugins={PROCESS_LOCAL_PATH}/mine.py",
        *PROJECT_SETTINGS,
        *("--address", cluster.address, "--gpus-per-trial", 0),
    )
    options = {"env": cluster.env, "cwd": tmp_path, "program": NO_FIGURES_COMMAND}
    for sizes, count in (("WIDTH = 8", 1), ("WIDTH = 8  # Small.", 0), ("WIDTH = 9", 1)):
        write_project(tmp_path, sizes)
        assert f"Training {count} of 1" in run_subprocess(*arguments, **options).stderr
    scores = read_trials(tmp_path / "runs/s").median_deg.tolist()
    assert leaderboard(load(tmp_path / "runs/s")).median_deg.tolist() == scores[1:] != scores[:1]


@pytest.mark.slow
def test_cuda_error_fails_only_its_trial(cluster, tmp_path):
    options = "--address", cluster.address, "--cpus-per-trial", 2
    sweep = write_tiny_sweep(tmp_path, "seed: 0..19\nfault: cuda")
    run_subprocess(
        "run", sweep, *options, env=cluster.env, cwd=tmp_path, code=1, program=NO_FIGURES_COMMAND
    )
    assert read_trials(tmp_path / "runs/tiny").status.value_counts().to_dict() == {
        "done": 19,
        "failed": 1,
    }
    assert read_trials(tmp_path / "runs/tiny").failure_cause.dropna().tolist() == ["cuda_error"]


@pytest.mark.slow
def test_doctor_and_run_report_unusable_gpu(cluster, tmp_path):
    options = {"env": cluster.env, "cwd": tmp_path, "code": 1}
    stdout = run_subprocess("doctor", "--address", cluster.address, **options).stdout
    assert (
        stdout.count("2 CPUs and 1 GPUs") == 1 and "FAILED gpu" in stdout and "ok     cpu" in stdout
    )
    run = "run", "quick-arrays", "--address", cluster.address, "--gpus-per-trial", 1
    assert "has a GPU that torch" in run_subprocess(*run, **options).stderr
    assert read_trials(tmp_path / "runs/quick-arrays").empty


@pytest.mark.slow
def test_excess_request_and_wrong_token_are_rejected(cluster, tmp_path):
    run = [
        "run",
        write_tiny_sweep(tmp_path),
        "--out",
        tmp_path / "out",
        "--address",
        cluster.address,
    ]
    assert (
        "no machine has"
        in run_subprocess(*run, "--cpus-per-trial", 3, env=cluster.env, code=2).stderr
    )
    wrong_token_env = cluster.env | {"RAY_AUTH_TOKEN": "0" * 64}
    assert "RAY_AUTH_TOKEN" in run_subprocess(*run, env=wrong_token_env, code=2).stderr


@pytest.mark.slow
def test_run_waits_for_autoscaled_node(cluster, tmp_path):
    """This test must be last, because the cluster keeps the autoscaler's configuration."""
    cluster.send_command("announce")
    arguments = write_tiny_sweep(tmp_path), "--address", cluster.address, "--cpus-per-trial", 3
    with run_in_background("run", *arguments, env=cluster.env, cwd=tmp_path) as run:
        wait_until((tmp_path / "runs/tiny/progress.json").exists)
        cluster.send_command("grow")
        assert run.wait(120) == 0
    assert read_trials(tmp_path / "runs/tiny")[["threads", "gpu_ids"]].to_numpy().tolist() == [
        [3, "0"]
    ]


@pytest.mark.slow
def test_results_checkpoints_and_search_work_on_s3(tmp_path):
    with serve_object_store() as out:
        sweep = write_tiny_sweep(
            tmp_path, "seed: 0..1\nsearch: {trials: 6, space: {lr: 'log:1e-3:1'}}"
        )
        result = run_without_ray(sweep, "--out", out, "--checkpoint-every", 0)
        assert (
            re.search(r"s3://bucket/\d+/run/report/index.html", result.stdout)
            and "secret" not in result.stderr
        )
        assert "8 trials: 8 done" in invoke_cli("run", sweep, "--out", out, "--dry-run").stdout
        splits = load(out).query(
            "SELECT role, split, count(*) FROM errors NATURAL JOIN trials GROUP BY ALL"
        )
        assert sorted(splits.to_numpy().tolist()) == [
            ["final", "test", 16],
            ["search", "validation", 48],
        ]
