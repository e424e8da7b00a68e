"""Times a `pointnet-small` step with the costliest methods, relative to RPMG-9D, in a minute.

python -m tests.benchmarks.method_steps
"""

import numpy as np
import torch

from .symmetry_cost import measure_step_ms

METHODS = {
    "RPMG-9D": {},
    "TPMG-9D": {"gradient": "tpmg"},
    "SPMG-9D": {"gradient": "spmg"},
    "fisher": {"gradient": "autograd", "loss": "fisher"},
    "laplace": {"gradient": "autograd", "loss": "laplace"},
    "quadmobius": {"gradient": "autograd", "representation": "quadmobius"},
}

if __name__ == "__main__":
    torch.set_num_threads(1)
    rounds = [[measure_step_ms(**values) for values in METHODS.values()] for _ in range(6)]
    medians = np.median(rounds[1:], 0)
    for name, ms in zip(METHODS, medians, strict=True):
        print(f"{name}: {ms:.2f} ms, {ms / medians[0]:.2f}×")
