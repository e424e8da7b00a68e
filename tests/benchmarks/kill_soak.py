"""Kills workers, nodes or the driver at random moments, and checks that the results are unchanged.

python -m tests.benchmarks.kill_soak worker|node|driver [KILLS]
"""

import os
import random
import signal
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from rotbench.results.store.storage import open_storage
from rotbench.results.store.writing import Store

from ..harness.support import (
    ROTBENCH_EXECUTABLE,
    BackgroundProcess,
    read_reproducible_results,
    read_trial_starts,
    read_trials,
    run_in_background,
    run_subprocess,
    wait_until,
    write_tiny_sweep,
)
from ..harness.two_nodes import start_two_node_cluster

rng = random.Random(0)


def read_committed_seeds(out):
    if len(read_trials(out)):
        read_reproducible_results(out)  # All three tables must open.
    return {row["seed"] for row in Store(open_storage(out)).read_rows().values()}


def read_starts_after(log, timestamp):
    return [(seed, pid) for seed, pid, start in read_trial_starts(log) if start > timestamp]


def assert_no_committed_trial_reran(log, snapshots):
    for snapshot_time, seeds in snapshots:
        assert not seeds & {seed for seed, _ in read_starts_after(log, snapshot_time)}


def kill_within_one_run(command, log, out, kill_count, kill, env):
    snapshots = []
    with run_in_background(*command, env=env) as run:
        for _ in range(kill_count):
            now = time.time()
            wait_until(lambda now=now: len({pid for _, pid in read_starts_after(log, now)}) > 1)
            time.sleep(rng.uniform(0, 1))
            assert run.poll() is None, "the sweep is too short"
            kill()
            seeds = read_committed_seeds(out)
            snapshots.append((time.time(), seeds))
        log.with_suffix(".no-pause").touch()
        assert run.wait(900) == 0
        wait_until(lambda: not run.list_process_tree(), 90)
    return snapshots


def kill_drivers(command, log, out, kill_count):
    snapshots, kill_times = [], {}
    for index in range(kill_count):
        run = BackgroundProcess([ROTBENCH_EXECUTABLE, *command], {"TINY_LOG": str(log)})
        now = time.time()
        if index % 4:  # Every fourth driver is killed during startup.
            wait_until(lambda now=now: len(read_starts_after(log, now)) > 2)
        time.sleep(rng.uniform(0, 4 if index % 4 else 12))
        run.kill()
        assert run.wait() == -9
        kill_times[run] = time.time()
        time.sleep(1)
        snapshots.append((time.time(), read_committed_seeds(out)))
        assert not any(
            each.list_process_tree()
            for each, kill_time in kill_times.items()
            if time.time() > kill_time + 90
        )
    assert len(snapshots[-1][1]) > kill_count / 2, "the kills came before any trial had finished"
    log.with_suffix(".no-pause").touch()
    run_subprocess(*command, env={"TINY_LOG": str(log)})
    for run, kill_time in kill_times.items():
        wait_until(
            lambda run=run: not run.list_process_tree(), max(0.1, kill_time + 90 - time.time())
        )
    return snapshots


def main(target, kill_count, directory):
    out, log = directory / "out", directory / "log"
    sweep = write_tiny_sweep(directory, f"seed: 1..{30 * kill_count}\npause: 0.08")
    command = ["run", sweep, "--out", out, "--checkpoint-every", 0.3]
    if target == "driver":
        snapshots = kill_drivers(command, log, out, kill_count)
    elif target == "worker":

        def kill_worker():
            with suppress(ProcessLookupError):
                os.kill(read_trial_starts(log)[-1][1], signal.SIGKILL)

        snapshots = kill_within_one_run(
            command, log, out, kill_count, kill_worker, {"TINY_LOG": str(log)}
        )
    else:
        with start_two_node_cluster(directory, {"TINY_LOG": str(log)}) as cluster:
            replace_node = partial(cluster.send_command, "replace")
            command += ["--address", cluster.address, "--gpus-per-trial", 1]
            snapshots = kill_within_one_run(
                command, log, out, kill_count, replace_node, cluster.env
            )
    assert_no_committed_trial_reran(log, snapshots)
    start_count = len(read_trial_starts(log))
    run_subprocess("run", sweep, "--out", directory / "uninterrupted", env={"TINY_LOG": str(log)})
    assert read_reproducible_results(out) == read_reproducible_results(directory / "uninterrupted")
    rows = read_trials(out)
    print(
        f"{kill_count} kills of a {target}: {len(rows)} trials equal an uninterrupted run; "
        f"{start_count - len(rows)} restarts, {rows.resumed_at.count()} from a checkpoint"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 20, Path(name))
