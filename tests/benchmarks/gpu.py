"""Runs the GPU checks and benchmarks, without Ray. `pytest -m gpu` runs the GPU tests.

python -m tests.benchmarks.gpu
"""

import subprocess
import sys

import torch

from ..harness.support import ROTBENCH_EXECUTABLE

RUN_MODULE = sys.executable, "-m"
COMMANDS = {
    "This machine": (ROTBENCH_EXECUTABLE, "doctor"),
    "The layer against roma; the goal is 3×": (
        *RUN_MODULE,
        "tests.benchmarks.layer_speed",
        "--device",
        "cuda",
    ),
    "A small step against a plain loop; the goal is 5×": (
        *RUN_MODULE,
        "tests.benchmarks.small_step",
        "cuda",
    ),
    "PointNet++ against the textbook's; the goal is 3×": (
        *RUN_MODULE,
        "tests.benchmarks.pointnet2_step",
        "cuda",
    ),
}

if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("torch finds no CUDA device")
    exit_codes = []
    for title, command in COMMANDS.items():
        print(f"\n{title}", flush=True)
        exit_codes.append(subprocess.run(command).returncode)
    sys.exit(any(exit_codes))
