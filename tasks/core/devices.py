"""Device access: the CPU limit, transfers, and the arithmetic of the `precision` key."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...layers.geometry.algebra import matmul

_CGROUP_QUOTA_FILES = (
    [Path("/sys/fs/cgroup/cpu.max")],  # cgroup v2
    [Path(f"/sys/fs/cgroup/cpu/cpu.cfs_{name}_us") for name in ("quota", "period")],  # cgroup v1
)


def count_usable_cpus() -> int:
    """Return the CPU count that the affinity mask, Slurm and the cgroup quota all allow."""
    has_affinity = hasattr(os, "sched_getaffinity")
    limits = [len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1]
    names = ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE")
    limits += [int(os.environ[name]) for name in names if os.environ.get(name, "").isdecimal()]
    for files in _CGROUP_QUOTA_FILES:
        if all(path.exists() for path in files):
            quota, period = " ".join(path.read_text() for path in files).split()
            limits += [int(quota) // int(period)] if quota.isdecimal() else []
    return max(1, min(limits))


def to_device(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """Return `values` as a tensor on `device`. If both are on the CPU, nothing is copied."""
    tensor = torch.as_tensor(values)
    is_upload = device.type == "cuda" and tensor.is_cpu
    return (tensor.pin_memory() if is_upload else tensor).to(device, non_blocking=True)


@contextmanager
def set_matmul_precision(precision: str) -> Iterator[None]:
    """Allow TF32 only if `precision` is "tf32". By default, torch lets cuDNN use it."""
    # `allow_tf32` sets `fp32_precision`. If only the latter is set, reading the former raises.
    backends: Any = torch.backends.cuda.matmul, torch.backends.cudnn
    previous = [backend.allow_tf32 for backend in backends]
    for backend in backends:
        backend.allow_tf32 = precision == "tf32"
    try:
        yield
    finally:
        for backend, value in zip(backends, previous, strict=True):
            backend.allow_tf32 = value


def multiply_exactly(a: Tensor, b: Tensor) -> Tensor:
    """Return `a @ b` without TF32 rounding, forward and backward, as geometry requires."""
    return a @ b if a.is_cpu else matmul(a, b)


def disable_autocast(device: torch.device) -> AbstractContextManager[object]:
    """Return a context without autocast, for geometry and statistics that need float32."""
    has_autocast = torch.amp.is_autocast_available(device.type)
    return torch.autocast(device.type, enabled=False) if has_autocast else nullcontext()
