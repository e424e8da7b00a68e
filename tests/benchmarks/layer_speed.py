"""Times forward plus backward on one CPU thread (or --device cuda), against roma's autograd.

python -m tests.benchmarks.layer_speed
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time

import roma
import torch

from rotbench.layers import RotationLayer

ROMA = {
    "quat": lambda x: roma.unitquat_to_rotmat(x / x.norm(dim=-1, keepdim=True)),
    "6d": lambda x: roma.special_gramschmidt(x.unflatten(-1, (2, 3)).mT),
    "9d": lambda x: roma.special_procrustes(x.unflatten(-1, (3, 3))),
    "10d": lambda x: roma.unitquat_to_rotmat(roma.symmatrixvec_to_unitquat(x)),
}
FIRST_CALL = """
import time, torch
from rotbench.layers import RotationLayer
head = RotationLayer({name!r}, tau=0.25)
x = torch.randn(20, head.dim, requires_grad=True)
start = time.perf_counter()
head(x).sum().backward()
print(time.perf_counter() - start)
"""


def measure_microseconds(steps, x, round_count=9):
    """Return each step's median over interleaved rounds, so that noise affects all equally."""
    synchronize = torch.cuda.synchronize if x.is_cuda else lambda: None
    repeat_count = max(1, min(200, 40_000 // len(x)))
    times = {name: [] for name in steps}
    for _ in range(round_count + 1):
        for name, step in steps.items():
            synchronize()
            start = time.perf_counter()
            for _ in range(repeat_count):
                x.grad = None
                step(x)
            synchronize()
            times[name].append((time.perf_counter() - start) / repeat_count * 1e6)
    return {name: statistics.median(values[1:]) for name, values in times.items()}


def compare_with_roma(name, batch, device):
    head = RotationLayer(name)
    x = torch.randn(batch, head.dim, device=device, requires_grad=True)
    target = roma.random_rotmat(batch, device=device)
    upstream = 2 * (head(x).detach() - target)
    steps = {
        "roma": lambda x: ROMA[name](x).backward(upstream),
        "drop-in": lambda x: head(x).backward(upstream),
        "roma+l2": lambda x: (ROMA[name](x) - target).square().sum((-1, -2)).mean().backward(),
        "loss": lambda x: head.loss(x, target).mean().backward(),
    }
    us = measure_microseconds(steps, x)
    print(
        f"| {name} | {batch:,} | {us['roma']:,.0f} | {us['drop-in']:,.0f} "
        f"| {us['roma'] / us['drop-in']:.1f}× | {us['roma+l2']:,.0f} | {us['loss']:,.0f} "
        f"| {us['roma+l2'] / us['loss']:.1f}× |"
    )


def measure_first_call(name):
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-c", FIRST_CALL.format(name=name)]
        environment = os.environ | {"ROTBENCH_CACHE": cache}
        cold, warm = (float(subprocess.check_output(command, env=environment)) for _ in range(2))
    print(f"{name}: first call {cold:.2f} s, {warm:.2f} s once cached")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    torch.set_num_threads(1)
    torch.manual_seed(0)
    print("| | batch | roma µs | drop-in µs | ratio | roma + l2 µs | head.loss µs | ratio |")
    for name in ROMA:
        for batch in (20, 1024, 65536):
            compare_with_roma(name, batch, device)
    for name in ROMA if device == "cpu" else ():
        measure_first_call(name)
