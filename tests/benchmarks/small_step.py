"""Times a step of a `pointnet-small` trial and of a plain PyTorch loop with roma.

python -m tests.benchmarks.small_step [cuda]
"""

import sys
import time

import roma
import torch

from rotbench.harness.training import process, trainer
from rotbench.tasks.backbones.points.pointnet import PointNet

from ..harness.support import make_task

STEPS = 2000


def time_rotbench_step(device):
    task = make_task(steps=STEPS)
    task.device = device
    with process.configure_determinism(device, True):
        history = trainer.train_task(task, "built in").history
    return 1000 * history.train_s / STEPS, history.replayed_steps


def time_baseline_step(device):
    shapes, network = torch.randn(600, 64, 3, device=device), PointNet(9).to(device)
    optimizer, start = torch.optim.Adam(network.parameters(), 3e-3), time.perf_counter()
    for _ in range(STEPS):
        target = roma.random_rotmat(32, device=device)
        clouds = shapes[torch.randint(600, (32,), device=device)] @ target.mT
        optimizer.zero_grad()
        prediction = roma.special_procrustes(network(clouds).view(-1, 3, 3))
        (prediction - target).square().sum((1, 2)).mean().backward()
        optimizer.step()
    process.synchronize_device(device)
    return 1000 * (time.perf_counter() - start) / STEPS


if __name__ == "__main__":
    device = process.select_device("cuda" in sys.argv)
    process.configure_process(1, device)
    ms, replayed = min(time_rotbench_step(device) for _ in range(2))
    baseline_ms = min(time_baseline_step(device) for _ in range(2))
    speedup = baseline_ms / ms
    print(f"{ms:.3f} ms against {baseline_ms:.3f} ms: {speedup:.1f}×; {replayed} steps replayed")
