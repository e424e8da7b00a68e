"""Recovery from kills, signals, hangs, and a lack of memory or disk, on an embedded cluster."""

import ipaddress
import itertools
import os
import re
import shutil
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import psutil
import pytest

from rotbench.harness.execution.ray.connection import create_temp_directory
from rotbench.harness.training import job
from rotbench.results import load
from rotbench.tasks.core.devices import count_usable_cpus

from ..support import (
    ROTBENCH_EXECUTABLE,
    TINY_ARGUMENTS,
    BackgroundProcess,
    build_patched_command,
    invoke_cli,
    make_no_pause_env,
    read_reproducible_results,
    read_trial_starts,
    read_trials,
    run_in_background,
    run_subprocess,
    run_uninterrupted,
    run_without_ray,
    wait_until,
    write_tiny_sweep,
)

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's processes")
SWEEP = "seed: 0..5\npause: 0.03"


@pytest.mark.slow
def test_sweep_resumes_after_sigint_sigterm_and_sigkill(tmp_path):
    sweep, out, log = write_tiny_sweep(tmp_path, SWEEP), tmp_path / "out", tmp_path / "log"
    arguments = ["run", sweep, "--out", out, "--checkpoint-every", 0, "--cpus", 1]
    stops = [
        (lambda run: os.killpg(run.pid, signal.SIGINT), 130),
        (lambda run: run.terminate(), 130),
        (lambda run: run.kill(), -9),
    ]
    for stop, code in stops:
        log.unlink(missing_ok=True)
        stored = set(read_trials(out).get("seed", []))
        with run_in_background(*arguments, env={"TINY_LOG": str(log)}) as run:
            wait_until(lambda: len(read_trial_starts(log)) >= 2)
            wait_until(lambda: list(out.glob("checkpoints/*.pt")))
            stop(run)
            assert run.wait(120) == code
            if code >= 0:
                wait_until(lambda run=run: not run.list_process_tree(), 10)
        assert not stored & {seed for seed, *_ in read_trial_starts(log)}
        if code < 0:
            assert int(re.search(r"(\d+) done", invoke_cli("status", out).stdout)[1]) > len(stored)

    run_without_ray(sweep, "--out", out, env=make_no_pause_env(tmp_path))
    assert read_reproducible_results(out) == run_uninterrupted(tmp_path, 6, "pause=0.03")
    assert read_trials(out).resumed_at.count() >= 2 and not list(out.glob("checkpoints/*.pt"))


def test_in_process_search_resumes_after_sigterm(tmp_path, monkeypatch):
    sweep = write_tiny_sweep(tmp_path, "search: {trials: 10, space: {lr: 'log:1e-3:1'}}")
    train_task, trial_numbers = job.train_task, itertools.count(1)

    def interrupt_fifth_trial(*arguments):
        if next(trial_numbers) == 5:
            signal.raise_signal(signal.SIGTERM)
        return train_task(*arguments)

    monkeypatch.setattr(job, "train_task", interrupt_fifth_trial)
    run_without_ray(sweep, "--out", tmp_path / "out", code=130)
    run_without_ray(sweep, "--out", tmp_path / "out")
    rows = read_trials(tmp_path / "out")
    assert sorted(rows.search_number.dropna()) == list(range(10))
    assert rows.search_params.nunique() == 10 and (rows.role == "final").sum() == 1


@pytest.mark.slow
@pytest.mark.skipif(count_usable_cpus() < 2, reason="a retry with more CPUs needs two")
def test_worker_killed_by_memory_monitor_is_retried_with_more_cpus(tmp_path):
    """With this threshold, Ray kills every worker, so each attempt runs out of memory."""
    sweep, out = write_tiny_sweep(tmp_path, "pause: 1"), tmp_path / "out"
    stderr = run_subprocess(
        *("run", sweep, "--out", out, "--cpus", 2),
        code=1,
        env={"RAY_memory_usage_threshold": "0.001"},
        program=build_patched_command("no-figures"),
    ).stderr
    assert "retry with 2 CPUs" in stderr and "Only 0 of 1 trials" in stderr
    assert read_trials(out).failure_cause.tolist() == ["out_of_memory"]


@pytest.mark.slow
def test_concurrent_runs_share_output_directory(tmp_path):
    sweep, out = write_tiny_sweep(tmp_path), tmp_path / "out"
    program = build_patched_command("no-ray", "no-figures")
    run = partial(run_in_background, "run", sweep, "--out", out, program=program)
    with run("seed=0..39") as first, run("seed=20..59") as second:
        assert [first.wait(200), second.wait(200)] == [0, 0]
    rows, _, errors = read_reproducible_results(out)
    assert sorted(read_trials(out).seed) == list(range(60)) and len(errors) == 8 * len(rows)


@pytest.mark.slow
def test_full_disk_stops_run_without_data_loss(tmp_path):
    if subprocess.run(["unshare", "-rm", "mount", "-t", "tmpfs", "none", tmp_path]).returncode:
        pytest.skip("cannot mount a small disk")
    sweep = write_tiny_sweep(tmp_path, "seed: 0..29\npause: 0.02")
    (tmp_path / "disk").mkdir()
    script = """
        mount -t tmpfs -o size=2m none disk
        "$@" --out disk &
        until [ -f disk/trials.parquet ] || ! kill -0 $!; do sleep 0.1; done
        cat /dev/zero > disk/filler 2> /dev/null
        wait $!; code=$?
        cp -r disk out; exit $code
    """
    in_namespace = ["unshare", "-rm", "sh", "-c", script, "sh", ROTBENCH_EXECUTABLE]
    run = BackgroundProcess(
        [*in_namespace, "run", sweep, "--cpus", 1], cwd=tmp_path, stderr=subprocess.PIPE
    )
    stderr = run.communicate(timeout=200)[1]
    assert run.returncode == 1 and "No space left" in stderr and "Traceback" not in stderr
    wait_until(lambda: not run.list_process_tree(), 10)
    stored = int(re.search(r"(\d+) of 30 trials are stored", stderr)[1])
    assert 0 < len(read_trials(tmp_path / "out")) <= stored < 30

    run_without_ray(sweep, "--out", tmp_path / "out", env=make_no_pause_env(tmp_path))
    assert len(read_trial_starts(tmp_path / "fast.log")) == 30 - stored
    assert len(read_reproducible_results(tmp_path / "out")[2]) == 30 * 8


UNAUTHENTICATED_CLIENT = """
import grpc, sys
from ray.core.generated import gcs_service_pb2 as messages, gcs_service_pb2_grpc as services
try:
    stub = services.NodeInfoGcsServiceStub(grpc.insecure_channel(sys.argv[1]))
    stub.GetClusterId(messages.GetClusterIdRequest(), timeout=10)
except grpc.RpcError as error:
    print(error.code().name)
"""


def is_loopback(text):
    address = ipaddress.ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_embedded_cluster_is_private_and_replaces_dead_worker(tmp_path):
    """One run tests both, since Ray starts slowly. Trials are shorter than a worker's startup."""
    trace, log, out = tmp_path / "trace", tmp_path / "log", tmp_path / "out"
    strace = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect,bind", "-o", trace]
    arguments = write_tiny_sweep(tmp_path, "seed: 0..79\npause: 0.025"), "--checkpoint-every", 0.2
    program = [
        *strace,
        *build_patched_command("no-figures"),
        "run",
        *arguments,
        "--out",
        out,
        "--cpus",
        2,
    ]
    run = BackgroundProcess(program, {"TINY_LOG": str(log)})
    try:
        wait_until(lambda: len({pid for _, pid, _ in read_trial_starts(log)}) == 2)
        command_lines = {
            process: " ".join(process.cmdline()) for process in run.list_process_tree()
        }
        listeners = {
            connection.laddr: line
            for process, line in command_lines.items()
            for connection in process.net_connections()
            if connection.status == psutil.CONN_LISTEN
        }
        assert len(listeners) >= 4 and all(is_loopback(each.ip) for each in listeners)
        assert not any("dashboard/dashboard.py" in line for line in command_lines.values())
        port = next(
            each.port for each, line in listeners.items() if "gcs_server" in line.split()[0]
        )
        os.kill(read_trial_starts(log)[-1][1], signal.SIGKILL)
        reply = subprocess.check_output(
            [sys.executable, "-c", UNAUTHENTICATED_CLIENT, f"127.0.0.1:{port}"], text=True
        )
        assert reply.strip() == "UNAUTHENTICATED"
        wait_until(lambda: len({pid for _, pid, _ in read_trial_starts(log)}) == 3, 60)
        log.with_suffix(".no-pause").touch()
        assert run.wait(120) == 0
    finally:
        run.kill_process_tree()
    addresses = re.findall(r'inet_(?:addr\(|pton\(AF_INET6, )"([^"]+)"', trace.read_text())
    assert addresses and {each for each in addresses if not is_loopback(each)} == set()
    assert "htons(53)" not in trace.read_text()
    assert read_reproducible_results(out) == run_uninterrupted(tmp_path, 80, "pause=0.025")
    assert sum(path.stat().st_size for path in out.rglob("*")) < 10**6


@pytest.mark.slow
def test_hung_trial_is_reported_and_restarted(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    sweep, out = write_tiny_sweep(tmp_path, "fault: hang-once\npause: 0.15"), tmp_path / "out"
    arguments = "run", sweep, "--out", out, "--step-timeout", 6, "--cpus", 1
    with run_in_background(*arguments, env={"TINY_LOG": str(tmp_path / "log")}) as run:
        (events,) = wait_until(lambda: list(out.glob("tensorboard/RPMG-9D_seed=0_*/events*")))
        reader = EventAccumulator(str(events.parent))
        wait_until(lambda: "train/loss" in reader.Reload().Tags()["scalars"])
        assert reader.Scalars("train/batch_loss") and read_trials(out).empty
        wait_until(lambda: "since its last step" in invoke_cli("status", out).stdout)
        (tmp_path / "log.no-pause").touch()
        assert run.wait(120) == 0
    assert len(read_trial_starts(tmp_path / "log")) == 2
    stored = load(out).query("FROM curves WHERE metric = 'mean_deg' ORDER BY step")
    scalars = reader.Reload().Scalars("test/mean_deg")
    assert [point.step for point in scalars] == stored.step.tolist()
    assert [point.value for point in scalars] == pytest.approx(stored.value.tolist())


@pytest.mark.slow
def test_trial_survives_closed_pipe(tmp_path):
    script = f"{ROTBENCH_EXECUTABLE} train {' '.join(TINY_ARGUMENTS)} pause=0.1 2>&1 | head -1"
    subprocess.run(script, shell=True, cwd=tmp_path, check=True)
    assert read_trials(tmp_path / "runs/train").status.tolist() == ["done"]


def test_only_stale_temp_directories_are_removed():
    script = "from rotbench.harness.execution.ray.connection import *\n"
    script += "with create_temp_directory() as path: print(path, flush=True); os._exit(1)"
    with create_temp_directory() as in_use:
        killed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
        with create_temp_directory():
            assert in_use.exists() and not Path(killed.stdout.strip()).exists()
