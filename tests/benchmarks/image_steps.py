"""Measures image tasks: the loading time per step, speed against a plain timm loop, and memory.

python -m tests.benchmarks.image_steps [loading | timm | memory]... [cuda]
"""

import itertools
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import roma
import timm
import torch

from rotbench.harness.training import process
from rotbench.harness.training.trainer import initialize_model
from rotbench.layers import RotationLayer
from rotbench.tasks.core.devices import count_usable_cpus, set_matmul_precision

from ..harness.support import make_task, run_training
from ..tasks.images.native_files import write_cambridge, write_paper_data

DEVICE = torch.device("cuda" if "cuda" in sys.argv else "cpu")


def make_device_task(threads, **values):
    task = make_task(**values)
    task.device = DEVICE
    process.configure_process(threads, DEVICE)
    return task


def time_task_steps(task):
    """Yield each step's loading time and compute time, in seconds."""
    model = initialize_model(task)
    stage = task.stages(model)[0]
    start = time.perf_counter()
    for batch in task.batches(stage, 0):
        loaded = time.perf_counter()
        stage.optimizer.zero_grad()
        task.loss(model, batch, RotationLayer.loss).backward()
        stage.optimizer.step()
        process.synchronize_device(DEVICE)
        yield loaded - start, time.perf_counter() - loaded
        start = time.perf_counter()


def time_plain_steps(name, size, batch_size):
    """Yield the seconds of each step of a plain loop, whose batch is already in memory."""
    model = timm.create_model(name, num_classes=9).to(DEVICE)
    optimizer = torch.optim.Adam(model.parameters())
    images = torch.rand(batch_size, 3, size, size, device=DEVICE)
    target = roma.random_rotmat(batch_size, device=DEVICE)
    while True:
        start = time.perf_counter()
        optimizer.zero_grad()
        (roma.special_procrustes(model(images).view(-1, 3, 3)) - target).square().sum().backward()
        optimizer.step()
        process.synchronize_device(DEVICE)
        yield time.perf_counter() - start


def benchmark_loading(directory):
    clouds = [{"task": name} for name in ("pointcloud", "self-supervised", "unit-vector")]
    images = [{"task": name} for name in ("pascal3d", "relocalization", "images")]
    cases = [
        (values, 1, 128) for values in (*clouds, *images, {"task": "modelnet-images", "views": 40})
    ]
    paper = {"backbone": "mobilenet-v2", "batch_size": 32}
    cases += [
        ({"backbone": "pointnet2-msg"}, 2, 2),
        (paper | {"task": "modelnet-images", "data": f"{directory}/so3", "category": "bed"}, 2, 2),
        (paper | {"task": "pascal3d", "data": f"{directory}/pascal", "category": "sofa"}, 2, 2),
        (
            {
                "task": "relocalization",
                "data": f"{directory}/cambridge/ShopFacade",
                "backbone": "poselstm",
                "pretrained": False,
                "batch_size": 16,
            },
            2,
            2,
        ),
    ]
    for values, threads, count in cases:
        task = make_device_task(threads, **values)
        load_s, compute_s = np.mean(list(itertools.islice(time_task_steps(task), 1, 1 + count)), 0)
        step_s = load_s + compute_s
        print(
            f"{task.name}, {task.config.backbone}: "
            f"loading is {load_s / step_s:.1%} of {1e3 * step_s:.1f} ms",
            flush=True,
        )


def compare_with_timm(directory):
    cases = [
        ("modelnet-images", "so3", "bed", "mobilenet-v2", "mobilenetv2_100", 224),
        ("pascal3d", "pascal", "sofa", "mobilenet-v2", "mobilenetv2_100", 224),
        ("relocalization", "cambridge", "ShopFacade", "timm/resnet18", "resnet18", 224),
        ("relocalization", "cambridge", "ShopFacade", "timm/resnet18", "resnet18", 64),
        ("images", None, None, "timm/resnet18", "resnet18", 64),
    ]
    for name, data, category, backbone, model, size in cases:
        values = {"category": category, "backbone": backbone, "size": size, "batch_size": 16}
        task = make_device_task(
            count_usable_cpus(), task=name, data=data and f"{directory}/{data}", **values
        )
        pairs = zip(map(sum, time_task_steps(task)), time_plain_steps(model, size, 16), strict=True)
        task_s, plain_s = np.mean(list(itertools.islice(pairs, 2, 6 if size > 100 else 34)), 0)
        print(
            f"{name}, {model} at {size}: "
            f"{1e3 * task_s:.0f} ms against {1e3 * plain_s:.0f} ms ({plain_s / task_s:.2f}×)",
            flush=True,
        )


def measure_epoch_peak_memory(scene):
    run_training(make_device_task(1, task="relocalization", data=str(scene), size=64, epochs=1))
    return process.read_peak_memory_mib(torch.device("cpu"))


def benchmark_memory(directory):
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for count in (1000, 10_000):
            write_cambridge(scene := directory / f"scene{count}", count)
            make_task(task="relocalization", data=str(scene), size=64)
            peak = pool.submit(measure_epoch_peak_memory, scene).result()
            print(
                f"an epoch of {count:,} frames ({count * 73 * 130 * 3 / 2**20:.0f} MiB): "
                f"peak {peak:.0f} MiB"
            )


if __name__ == "__main__":
    benchmarks = {
        "loading": benchmark_loading,
        "timm": compare_with_timm,
        "memory": benchmark_memory,
    }
    with tempfile.TemporaryDirectory() as name, set_matmul_precision("float32"):
        write_paper_data(Path(name), 96)
        for selected in [key for key in benchmarks if key in sys.argv] or benchmarks:
            benchmarks[selected](Path(name))
