"""Times `rotbench run quick` with cold and warm caches, and the textbook sweep. Takes 15 minutes.

python -m tests.benchmarks.quick_sweep [DATA CATEGORY]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from rotbench.tasks.data.shapes.clouds import load_category

from ..harness.support import ROTBENCH_EXECUTABLE
from .textbook import sample_farthest_points

ROOT = Path(__file__).parents[2]


def time_sweep(label, command, trial_count=39, **environment):
    """Return the seconds per trial. The textbook sweep has only the paper's eleven methods."""
    start = time.perf_counter()
    subprocess.run(
        command, env=os.environ | environment, check=True, stdout=subprocess.DEVNULL, cwd=ROOT
    )
    elapsed = time.perf_counter() - start
    print(
        f"{label}: {elapsed:.0f} s, {trial_count * 3600 / elapsed:.0f} trials an hour", flush=True
    )
    return elapsed / trial_count


if __name__ == "__main__":
    data, category = (
        (str(Path(sys.argv[1]).absolute()), sys.argv[2]) if sys.argv[1:] else (None, None)
    )
    overrides = [f"data={data}", f"category={category}"] if data else []
    with tempfile.TemporaryDirectory() as scratch:
        splits = load_category(data, category)[1].values()
        sampled = [sample_farthest_points(torch.from_numpy(s.points), 64) for s in splits]
        torch.save(sampled, clouds := f"{scratch}/clouds.pt")
        caches = {"ROTBENCH_CACHE": f"{scratch}/cache", "NUMBA_CACHE_DIR": f"{scratch}/numba"}
        command = [ROTBENCH_EXECUTABLE, "run", "quick", *overrides, "--out"]
        cold = time_sweep(
            "rotbench, compiling its kernels", [*command, f"{scratch}/cold"], **caches
        )
        warm = time_sweep("rotbench", [*command, f"{scratch}/warm"], **caches)
        subprocess.run([ROTBENCH_EXECUTABLE, "query", f"{scratch}/warm"], check=True)
        for mode in ("default", "reuse"):
            command = [sys.executable, "-m", "tests.benchmarks.textbook_sweep", clouds, mode]
            baseline = time_sweep(f"textbook, {mode}", command, 33, PYTHONPATH=str(ROOT))
            print(f"ratio: {baseline / warm:.2f}×, and {baseline / cold:.2f}× on the first run")
