"""Times a training step of `pointnet2-msg` and of the textbook model, each in a new process.

python -m tests.benchmarks.pointnet2_step [cuda]
"""

import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import torch

from rotbench.harness.training import process
from rotbench.layers import RotationLayer
from rotbench.tasks.backbones.points import PointNet2
from rotbench.tasks.core.devices import count_usable_cpus, set_matmul_precision
from rotbench.tasks.data.rotation_sampling import random_rotations
from rotbench.tasks.data.shapes.clouds import load_category

from . import textbook

SIZES = ((20, 1024), (4, 2048), (32, 512))


def measure_step(uses_rotbench, batch_size, points, device):
    """Return the median seconds per step, and the increase of the peak memory in MiB."""
    device = torch.device(device)
    target = random_rotations("haar", batch_size, np.random.default_rng(0)).to(device)
    clouds = torch.tensor(load_category(None, None)[1]["test"].points[:batch_size, :points])
    clouds, head = clouds.to(device) @ target.mT, RotationLayer("9d", tau=0.25)
    model = (PointNet2().build(9) if uses_rotbench else textbook.PointNet2(9)).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, fused=uses_rotbench or None)
    process.configure_process(count_usable_cpus(), device)
    initial_mib, seconds = process.read_peak_memory_mib(device), []
    with set_matmul_precision("float32"):
        for _ in range(4 if device.type == "cpu" else 30):
            start = time.perf_counter()
            optimizer.zero_grad()
            x = model(clouds)
            if uses_rotbench:
                head.loss(x, target).sum().backward()
            else:
                (textbook.Rpmg.apply(x, "9d", 0.25, 0.01) - target).square().sum().backward()
            optimizer.step()
            process.synchronize_device(device)
            seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[1:]), process.read_peak_memory_mib(device) - initial_mib


def compare_steps(device):
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        pool.submit(measure_step, True, 2, 512, device).result()  # Warms the kernel cache.
        for size in SIZES:
            seconds, mib = pool.submit(measure_step, True, *size, device).result()
            baseline_seconds, baseline_mib = pool.submit(
                measure_step, False, *size, device
            ).result()
            print(
                f"{size[0]} × {size[1]}: {seconds:.3f} s against {baseline_seconds:.3f} s "
                f"({baseline_seconds / seconds:.2f}×); {mib:.0f} MiB against "
                f"{baseline_mib:.0f} MiB ({mib / baseline_mib:.2f} of it)",
                flush=True,
            )


if __name__ == "__main__":
    compare_steps("cuda" if "cuda" in sys.argv else "cpu")
