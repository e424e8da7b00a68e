"""The `cost` command: the time and memory of each method, alone and in a whole training step."""

import itertools
import os
import time
import tracemalloc
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial, reduce
from multiprocessing import get_context
from typing import Any

import numpy as np
import torch

from ..layers import RotationLayer
from ..layers.backends.torch_private import list_cpu_allocations
from ..layers.errors import InputError
from ..sweeps import Sweep
from ..sweeps.plan import plan_sweep
from ..tasks import Task
from ..tasks.core.devices import set_matmul_precision
from ..tasks.registry import Plugin, load_registry
from .execution.resources import ResourceRequest, Resources, detect_local_resources
from .execution.trial_queue import Row
from .training import process
from .training.trainer import compute_training_loss, initialize_model, step_optimizer

_DEFAULT_AXES = {"representation": ["quat", "6d", "9d", "10d"], "gradient": ["autograd", "rpmg"]}
_ROUND_COUNT = 3
_WARM_UP_S, _REPEAT_S = 0.3, 0.1
_SWEPT_KEYS = ("task", "backbone", "batch_size", "representation", "gradient")
_FIXED_KEYS = ("points", "size", "loss", "precision", "compile", "optimizer", "clip")
"""The other keys that affect a cost. They are stored as text, and null if absent."""
_OMITTED_VALUES = {"compile": False, "optimizer": "adam", "clip": 0.0}
"""These values are stored as null too, so that the tables mention only unusual settings."""
Passes = tuple[Callable[[], torch.Tensor], Callable[[torch.Tensor], object]]
"""A forward pass that returns a loss, and a backward pass that takes it."""


def measure_costs(
    overrides: Sequence[str], request: ResourceRequest, repeats: int
) -> Iterator[list[Row]]:
    """Yield all the rows so far of one method and scope, after each of its measurements.

    A machine's speed drifts, which would look like a difference between methods if each method's
    repeats were consecutive. They are therefore spread over rounds, each in fresh processes.
    """
    sweep = Sweep("cost", dict(_DEFAULT_AXES))
    sweep.override(overrides)
    for key, values in sweep.axes.items():
        if len(values) > 1 and key not in _SWEPT_KEYS:
            raise InputError(
                f"cost takes one value of {key}; only {', '.join(_SWEPT_KEYS)} may vary"
            )
    plan = plan_sweep(sweep)
    registry = plan.resolver.registry
    if not all(trial.config["gradient"] for trial in plan.trials):
        raise InputError("cost compares rotation layers, and this task has none")
    # A fork server imports torch once; each measurement still starts with fresh memory.
    context = get_context("spawn" if os.name == "nt" else "forkserver")
    context.set_forkserver_preload([__name__])
    rounds = np.array_split(range(repeats), min(repeats, _ROUND_COUNT))
    measured: dict[tuple[str, str], list[Row]] = defaultdict(list)
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for indices, trial, scope in itertools.product(rounds, plan.trials, ("layer", "step")):
            backbone = registry.get_backbone(trial.config["backbone"])
            resources = request.resolve(backbone, [detect_local_resources(request=request)])
            arguments = scope, trial.config, registry.plugins, resources, indices.tolist()
            rows = measured[trial.trial_id, scope]
            rows += pool.submit(_run_measurement, *arguments).result()
            yield [row | {"peak_memory_mib": rows[0]["peak_memory_mib"]} for row in rows]


def summarize_costs(rows: list[Row]) -> str:
    first = rows[0]
    forward, backward = (
        "{:.3f} ms ({:.3f} to {:.3f})".format(*np.quantile([row[key] for row in rows], (0.5, 0, 1)))
        for key in ("forward_ms", "backward_ms")
    )
    return (
        f"{first['method']:10} {first['scope']:5} {len(rows)} repeats: forward {forward}, "
        f"backward {backward}, {first['peak_memory_mib']:.3f} MiB"
    )


def _run_measurement(
    scope: str, config: Row, plugins: tuple[Plugin, ...], resources: Resources, indices: list[int]
) -> list[Row]:
    """Return a row for each repeat in `indices`. Only repeat 0 measures the memory."""
    device = process.select_device(resources.gpus > 0)
    registry = load_registry(plugins)
    task = registry.build_task(config, device, "test")
    process.configure_process(resources.cpus, device)
    with set_matmul_precision(task.config.precision):
        passes = _build_layer_passes(task) if scope == "layer" else _build_step_passes(task)
        _time_passes(passes, device, 0)  # The first call compiles, and would use up the warm-up.
        _time_passes(passes, device, _WARM_UP_S)
        times = [_time_passes(passes, device, _REPEAT_S) for _ in indices]
        memory_mib = _measure_peak_memory_mib(passes, device) if 0 in indices else None
    row = {key: config[key] for key in _SWEPT_KEYS}
    for key in _FIXED_KEYS:
        row[key] = None if config.get(key) in (None, _OMITTED_VALUES.get(key)) else str(config[key])
    row |= {
        "scope": scope,
        "method": registry.get_method_label(task.config),
        "peak_memory_mib": memory_mib,
        "device": process.get_device_name(device),
        "threads": resources.cpus,
        "versions": process.describe_versions(),
    }
    return [
        row | {"repeat": index, "forward_ms": forward_ms, "backward_ms": backward_ms}
        for index, (forward_ms, backward_ms) in zip(indices, times, strict=True)
    ]


def _build_layer_passes(task: Task) -> Passes:
    """Return passes that repeat the `head.loss` calls of one training step of `task`."""
    model, calls, outputs = initialize_model(task), [], []

    def record_call(
        head: RotationLayer, x: torch.Tensor, *args: Any, **kwargs: Any
    ) -> torch.Tensor:
        outputs.append(x.detach().requires_grad_())
        calls.append(partial(head.loss, outputs[-1], *args, **kwargs))
        return calls[-1]()

    with torch.no_grad():
        compute_training_loss(
            task, model, next(task.batches(task.stages(model)[-1], 0)), record_call
        )
    if not calls:
        raise InputError(f"{task.name}.loss never calls score, so its layer cannot be timed")
    return (
        lambda: reduce(torch.add, [call().mean() for call in calls]),
        lambda loss: torch.autograd.grad(loss, outputs),
    )


def _build_step_passes(task: Task) -> Passes:
    model = initialize_model(task)
    stage = task.stages(model)[-1]
    batch = next(task.batches(stage, 0))

    def backward(loss: torch.Tensor) -> None:
        step_optimizer(stage, loss)
        model.zero_grad()

    return lambda: compute_training_loss(task, model, batch, RotationLayer.loss), backward


def _time_passes(passes: Passes, device: torch.device, seconds: float) -> list[float]:
    """Return the median milliseconds of each pass, repeating them for at least `seconds`."""
    forward, backward = passes
    timestamps: list[tuple[float, ...]] = []
    while not timestamps or timestamps[-1][-1] - timestamps[0][0] < seconds:
        start_time = time.perf_counter()
        loss = forward()
        process.synchronize_device(device)
        split_time = time.perf_counter()
        backward(loss)
        process.synchronize_device(device)
        timestamps.append((start_time, split_time, time.perf_counter()))
    return list(1000 * np.median(np.diff(timestamps), 0))


def _measure_peak_memory_mib(passes: Passes, device: torch.device) -> float:
    """Return the peak that the passes allocate. The process's resident size is too coarse."""
    forward, backward = passes
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        initial_bytes = torch.cuda.memory_allocated(device)
        backward(forward())
        return (torch.cuda.max_memory_allocated(device) - initial_bytes) / 2**20
    # torch's profiler sees its own allocations, and tracemalloc those of NumPy and Numba.
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # This silences the profiler's log.
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        tracemalloc.start()
        backward(forward())
        array_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    tensor_bytes = max(itertools.accumulate(list_cpu_allocations(profile), initial=0))
    return (array_bytes + tensor_bytes) / 2**20
