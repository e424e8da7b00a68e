"""Measures the overhead of `from_torch`, `arrays`, and the learning curves of built-in sweeps.

python -m tests.benchmarks.own_data [steps] [arrays] [curves]
"""

import contextlib
import io
import itertools
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from torch import nn

from rotbench.harness import train
from rotbench.harness.training import trainer
from rotbench.layers import RotationLayer, wxyz_to_matrix
from rotbench.sweeps import built_in_sweeps, read_sweep
from rotbench.sweeps.plan import plan_sweep
from rotbench.tasks import from_torch

JOINT_COUNT = 21


class NoisyDataset(torch.utils.data.Dataset):
    def __init__(self, count, shape):
        self.inputs = torch.randn(count, *shape)
        self.rotations = wxyz_to_matrix(torch.randn(count, JOINT_COUNT, 4))

    def __len__(self):
        return len(self.inputs)

    def __getitem__(self, index):
        return self.inputs[index] + 0.01 * torch.randn(self.inputs.shape[1:]), self.rotations[index]


def build_small(outputs):
    return nn.Sequential(nn.Linear(63, 128), nn.ReLU(), nn.Linear(128, outputs))


def build_large(outputs):
    import timm

    return timm.create_model("resnet18", num_classes=outputs)


def time_plain_step(dataset, build, steps):
    """Return the milliseconds per step of a plain training loop with the same layer."""
    network, head = build(9 * JOINT_COUNT), RotationLayer("9d")
    optimizer = torch.optim.Adam(network.parameters())
    loader = torch.utils.data.DataLoader(dataset, 32, shuffle=True, drop_last=True)
    start = time.perf_counter()
    for inputs, rotations in itertools.islice(itertools.chain(*[loader] * steps), steps):
        optimizer.zero_grad()
        head.loss(network(inputs).view(-1, JOINT_COUNT, 9), rotations).mean().backward()
        optimizer.step()
    return 1000 * (time.perf_counter() - start) / steps


def benchmark_steps():
    for build, shape, count in ((build_small, (63,), 1000), (build_large, (3, 64, 64), 12)):
        dataset, task_ms, plain_ms = NoisyDataset(1024, shape), [], []
        task = from_torch("mine", train=dataset, test=NoisyDataset(8, shape), network=build)
        for _ in range(3):
            with tempfile.TemporaryDirectory() as out, contextlib.redirect_stdout(io.StringIO()):
                results = train(task="mine", gradient="tpmg", steps=count, plugins=task, out=out)
            task_ms.append(results.trials.step_ms[0])
            plain_ms.append(time_plain_step(dataset, build, count))
        name = build.__name__.removeprefix("build_")
        print(f"{name}: {min(task_ms):.3f} ms against {min(plain_ms):.3f} ms")


def benchmark_arrays():
    for count in (20_000, 200_000):
        with tempfile.TemporaryDirectory() as directory:
            rotations = wxyz_to_matrix(torch.randn(count, JOINT_COUNT, 4)).numpy()
            np.savez(Path(directory, "a.npz"), inputs=rotations[..., 0], rotations=rotations)
            command = [
                Path(sys.executable).with_name("rotbench"),
                "train",
                "task=arrays",
                "data=a.npz",
            ]
            start = time.perf_counter()
            environment = os.environ | {"ROTBENCH_CACHE": f"{directory}/cache"}
            subprocess.run(command, cwd=directory, env=environment, capture_output=True, check=True)
            peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
            print(f"{count:,} samples: {time.perf_counter() - start:.1f} s, {peak:.0f} MiB")


def benchmark_curves():
    """Time the first trial of each sweep that needs no data, and one with a large backbone."""
    sweeps = [(name, []) for name in built_in_sweeps() if name.startswith("quick")]
    for name, overrides in [*sweeps, ("quick", ["backbone=pointnet2-msg", "steps=10"])]:
        plan = plan_sweep(read_sweep(name, overrides))
        seconds, evaluate = [], trainer.evaluate_model

        def time_evaluation(task, model, history, limit, seconds=seconds, evaluate=evaluate):
            start = time.perf_counter()
            try:
                return evaluate(task, model, history, limit)
            finally:
                if limit is not None:
                    seconds.append(time.perf_counter() - start)

        task = plan.resolver.registry.build_task(plan.trials[0].config, torch.device("cpu"), "test")
        with patch.object(trainer, "evaluate_model", time_evaluation):
            history = trainer.train_task(task, plan.trials[0].code_version).history
        fraction = sum(seconds) / (history.train_s + sum(seconds))
        print(
            f"{name} {' '.join(overrides)}: curves are {fraction:.0%} of training and curves",
            flush=True,
        )


if __name__ == "__main__":
    torch.set_num_threads(1)
    benchmarks = {"steps": benchmark_steps, "arrays": benchmark_arrays, "curves": benchmark_curves}
    for selected in sys.argv[1:] or benchmarks:
        benchmarks[selected]()
