"""Measures the harness's overhead and scaling. It takes about 15 minutes.

python -m tests.benchmarks.harness_overhead [rejections|tiny_trials|steady_scaling|total_scaling]...
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from ..harness.support import (
    ROTBENCH_EXECUTABLE,
    read_trial_starts,
    run_subprocess,
    write_tiny_sweep,
)

TRIAL_COUNT = 10_000


def measure_tiny_trials(directory):
    log, sweep = directory / "log", write_tiny_sweep(directory, f"steps: 1\nseed: 1..{TRIAL_COUNT}")
    command = [
        "env",
        f"TINY_LOG={log}",
        ROTBENCH_EXECUTABLE,
        "run",
        sweep,
        "--out",
        directory / "many",
    ]
    start_time, samples = time.time(), []
    with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as driver:
        while driver.poll() is None:
            samples.append((time.time(), sum(driver.cpu_times()[:2]), driver.memory_info().rss))
            time.sleep(0.2)
    assert driver.returncode == 0
    sample_times, cpu_s, memory = np.array(samples).T
    mib = memory / 2**20
    times = np.sort([timestamp for *_, timestamp in read_trial_starts(log)])
    assert len(times) == TRIAL_COUNT
    print(
        f"{TRIAL_COUNT:,} trials in {time.time() - start_time:.0f} s; "
        f"driver peak {mib.max():.0f} MiB, "
        f"{mib[sample_times < times[-1]].max():.0f} before the report, "
        f"{mib[sample_times < times[0]].max():.0f} before the first trial"
    )
    for fifth, (first, last) in enumerate(times.reshape(5, -1)[:, [50, -50]], 1):
        count = TRIAL_COUNT // 5 - 100
        driver_s = np.interp(last, sample_times, cpu_s) - np.interp(first, sample_times, cpu_s)
        print(
            f"  fifth {fifth}: {1e3 * (last - first) / count:.1f} ms a trial, "
            f"driver CPU {1e3 * driver_s / count:.1f} ms"
        )
    time_command("rerun with nothing to do", "run", sweep, "--out", directory / "many")
    time_command("query", "query", directory / "many")
    size = sum(path.stat().st_size for path in (directory / "many").rglob("*"))
    print(f"results: {size / 2**20:.1f} MiB")


def measure_steady_scaling(directory):
    """Time trials of about one CPU second each, from the first start to the last."""
    sweep, rates = write_tiny_sweep(directory, "steps: 1500\nseed: 1..26"), {}
    for cpus in (1, 2):
        log = directory / f"log{cpus}"
        command = "run", sweep, "--cpus", cpus, "--out", directory / f"steady{cpus}"
        run_subprocess(*command, env={"TINY_LOG": str(log)})
        workers = {}
        for _, pid, timestamp in read_trial_starts(log):
            workers.setdefault(pid, []).append(timestamp)
        # A worker's first trial also loads torch's optimizers and the kernels.
        rates[cpus] = sum((len(each) - 2) / (each[-1] - each[1]) for each in workers.values())
    print(f"two workers: {rates[2] / rates[1]:.2f}× one, in steady state")


def measure_total_scaling(directory):
    one, two = (
        time_command(
            f"quick on {n} CPU(s)", "run", "quick", "--cpus", n, "--out", directory / f"quick{n}"
        )
        for n in (1, 2)
    )
    print(f"two workers: {one / two:.2f}× one, start-up included")


def measure_rejections(directory):
    time_command("--help", "--help")
    time_command(
        "rejecting a million trials", "run", "quick", "seed=1..1000", "steps=1..1000", code=2
    )
    lines = [f"a{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 9)}]" for i in range(1, 12)]
    (directory / "bomb.yaml").write_text("\n".join(["a0: &a0 [1]", *lines]))
    time_command("rejecting an alias bomb", "run", directory / "bomb.yaml", code=2)
    time_command("rejecting a misspelled key", "run", "quick", "stpes=1", code=2)


def time_command(label, *arguments, code=0):
    start_time = time.perf_counter()
    run_subprocess(*arguments, code=code)
    print(f"{label}: {(duration_s := time.perf_counter() - start_time):.2f} s", flush=True)
    return duration_s


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        run_subprocess("run", "quick", "steps=10", "seed=0", "--out", Path(name, "warm"))
        for benchmark in (
            measure_rejections,
            measure_tiny_trials,
            measure_steady_scaling,
            measure_total_scaling,
        ):
            if benchmark.__name__.removeprefix("measure_") in sys.argv[1:] or not sys.argv[1:]:
                benchmark(Path(name))
