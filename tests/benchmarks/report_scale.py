"""Times `query` and `report` on 10,000 trials with 1,000 test errors each, and on a tenth of that.

python -m tests.benchmarks.report_scale

Drawing a figure costs the same whatever the number of trials behind it. Start-up is therefore the
same command on the smallest sweep that gives these tables and figures: one seed, 200 trials. A
single trial is timed too. It takes a few minutes, needs an idle machine, and exits with 1 if a
target is missed.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from ..harness.support import ROTBENCH_EXECUTABLE

SAMPLE_COUNT = 1000
QUERY_S, REPORT_S, REPORT_MIB = 2, 60, 2e9 / 2**20
CATEGORIES = ["airplane", "bed", "chair", "sofa", "toilet"]
COMMANDS = {
    "query: leaderboard": ["query"],
    "query: trials": ["query", "SELECT method, steps, avg(median_deg) FROM trials GROUP BY ALL"],
    "query: all errors": [
        "query",
        "SELECT method, avg(value) FROM errors JOIN trials USING (trial_id) GROUP BY ALL",
    ],
    "report": ["report"],
}
# Stub modules with this source make the command fail if it imports torch or Ray.
IMPORT_GUARD = "raise SystemExit(f'{__name__} was imported')"


def write_sweep(directory, size):
    """Store `size` trials: 10 methods × 5 categories × 5 seeds, under enough settings."""
    from ..results.synthetic import PAPER_METHODS, make_grid, write_trials

    rows = make_grid(
        PAPER_METHODS[1:],
        category=CATEGORIES,
        steps=[2000, 4000, 8000, 16000],
        lr=[(1 + number) / 1000 for number in range(max(1, size // 1000))],
        seed=range(5 if size >= 1000 else 1),
    )
    assert len(rows[:size]) == size
    write_trials(Path(directory), rows[:size], SAMPLE_COUNT)


def measure_command(command, directory, stub_directory):
    """Return the wall time in seconds and the peak memory in MiB."""
    start = time.perf_counter()
    process = subprocess.Popen(
        [ROTBENCH_EXECUTABLE, command[0], directory, *command[1:]],
        env=os.environ | {"PYTHONPATH": str(stub_directory)},
        stdout=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0, command
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def main(scratch):
    for package in ("torch", "ray"):
        (scratch / f"{package}.py").write_text(IMPORT_GUARD)
    sizes, misses = (1, 200, 1000, 10_000), []
    for size in sizes:
        # Write in a subprocess, because a child inherits its parent's peak memory.
        call = f"write_sweep({str(scratch / str(size))!r}, {size})"
        script = f"from {__spec__.name} import write_sweep; {call}"
        subprocess.run([sys.executable, "-c", script], check=True)
    for name, command in COMMANDS.items():
        is_report, seconds = name == "report", {}
        for size in sizes:
            runs = [
                measure_command(command, scratch / str(size), scratch)
                for _ in range(1 if is_report else 5)
            ]
            seconds[size] = statistics.median(elapsed for elapsed, _ in runs)
            memory = max(peak for _, peak in runs)
            print(f"{name:20}{size:7,} trials {seconds[size]:6.2f} s {memory:6.0f} MiB", flush=True)
        checks = {
            "time": seconds[10_000] < (REPORT_S if is_report else QUERY_S),
            "memory": memory < REPORT_MIB,
            "a tenth of the trials within a tenth of the time plus start-up": (
                seconds[1000] <= seconds[10_000] / 10 + seconds[200]
            ),
        }
        misses += [f"{name}: {check}" for check, holds in checks.items() if not holds]
    print("\n".join(f"Missed: {miss}" for miss in misses) or "Every target is met.")
    return bool(misses)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch)))
