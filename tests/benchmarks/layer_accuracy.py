"""Measures the worst float32 error of 9d and 10d on a million ill-conditioned inputs each.

python -m tests.benchmarks.layer_accuracy
"""

from unittest.mock import patch

import torch

from rotbench.layers.backends import Kernel

from ..layers.support import measure_worst_float32_error

if __name__ == "__main__":
    for name in ("9d", "10d"):
        torch.manual_seed(0)
        compiled = measure_worst_float32_error(name, 1_000_000)
        with patch.object(Kernel, "can_run", lambda self, x: False):
            on_torch = measure_worst_float32_error(name, 1_000_000)
        print(f"{name}: {compiled:.2f} ε × condition in the kernel, {on_torch:.2f} on torch")
