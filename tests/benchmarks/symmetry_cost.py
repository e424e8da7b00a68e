"""Measures the per-step cost of symmetry and the duration of the shape checks, in three minutes.

python -m tests.benchmarks.symmetry_cost MODELNET40
"""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from rotbench.tasks.data.meshes import Mesh
from rotbench.tasks.data.meshes.generated import GENERATORS
from rotbench.tasks.data.shapes.clouds import load_category, sample_cloud

from ..harness.support import make_task, run_training


def measure_step_ms(**values):
    history = run_training(make_task(steps=500, **values)).history
    return 1000 * history.train_s / history.steps


def compare_step_times(data):
    for category in ("chair", "table", "bottle", "night_stand"):
        rounds = [
            [
                measure_step_ms(data=data, category=category, symmetry=key)
                for key in ("none", "auto")
            ]
            for _ in range(6)
        ]
        none, auto = map(statistics.median, zip(*rounds[1:], strict=True))
        print(f"{category}: {auto:.3f} ms a step against {none:.3f} ms ({auto / none - 1:+.1%})")


def time_checks(directory, shape_count, point_count):
    """Time the checks on tilted shapes. Half are chairs, and half are bottles, the slowest case."""
    tilt = Rotation.from_euler("xy", (20, 10), degrees=True)
    for index in range(shape_count):
        mesh = list(GENERATORS.values())[index % 2](np.random.default_rng(index))
        (split := directory / ("train" if index % 10 > 1 else "test")).mkdir(exist_ok=True)
        np.save(split / f"{index}.npy", tilt.apply(sample_cloud(Mesh(*mesh))[:point_count]))
    time.sleep(3)  # The hashes of more recent files are not cached.
    seconds = []
    for operation in (
        lambda: load_category(str(directory), None),
        lambda: make_task(data=str(directory)),
        lambda: load_category.cache_clear() or make_task(data=str(directory)),
    ):
        start = time.perf_counter()
        operation()
        seconds.append(time.perf_counter() - start)
    times = "{:.1f} s to read, {:.1f} s to check, {:.1f} s again".format(*seconds)
    print(f"{shape_count:,} shapes of {point_count:,} points: {times}", flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["ROTBENCH_CACHE"] = scratch
        compare_step_times(str(Path(sys.argv[1]).absolute()))
        for shape_count, point_count in (
            (1000, 1024),
            (10_000, 1024),
            (1000, 4096),
            (10_000, 4096),
        ):
            (directory := Path(scratch, f"{shape_count}-{point_count}")).mkdir()
            time_checks(directory, shape_count, point_count)
