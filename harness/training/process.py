"""The process-wide state that a trial depends on: device, threads, memory and determinism."""

import ctypes
import gc
import os
import platform
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil
import pyarrow
import torch

from .failures import UnusableGpuError, classify_exception

_CAVEAT_PREFIX = "A rerun may give other numbers, as the trial used"
_TORCH_WARNING = re.compile(r"(.+?) (does not have a deterministic|defaults to a non-determin)")
_IS_GLIBC = platform.libc_ver()[0] == "glibc"
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # These are glibc's parameter numbers for `mallopt`.


def select_device(use_gpu: bool) -> torch.device:
    """Return the device. Never fall back to the CPU, whose results would pass for the GPU's."""
    if not use_gpu:
        return torch.device("cpu")
    # cuBLAS reads this variable when it initializes, and is not deterministic without it.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    try:
        torch.ones((), device="cuda").add(1).item()
    except (RuntimeError, AssertionError) as error:
        if classify_exception(error).needs_more_memory:
            raise
        raise UnusableGpuError(str(error).partition("\n")[0].rstrip(".") + ".") from None
    return torch.device("cuda")


def configure_process(thread_count: int, device: torch.device, will_compile: bool = False) -> None:
    """Set the thread count, and reset the state that an earlier trial may have left."""
    torch.set_num_threads(thread_count)
    if will_compile:
        torch.compiler.reset()  # Otherwise torch silently stops compiling after a few shapes.
    if _IS_GLIBC:
        # Retain freed memory: page-faulting it in at every step can cost more than the step.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
        if psutil.Process().memory_info().rss > 2**30:
            libc.malloc_trim(0)
    if device.type == "cuda":
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(device)
    elif os.access("/proc/self/clear_refs", os.W_OK):
        Path("/proc/self/clear_refs").write_text("5")  # This resets the peak resident size.


def release_memory() -> None:
    """Collect garbage, and return the allocators' free memory to the system."""
    gc.collect()
    pyarrow.default_memory_pool().release_unused()
    if _IS_GLIBC:
        ctypes.CDLL(None).malloc_trim(0)


def read_peak_memory_mib(device: torch.device) -> float | None:
    """Return the peak since `configure_process`: of GPU tensors, or of the process on Linux."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 2**20
    if sys.platform != "linux":
        return None
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def get_device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"


def synchronize_device(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


@contextmanager
def configure_determinism(device: torch.device, is_enabled: bool) -> Iterator[list[str]]:
    """Yield a list that, on exit, holds a caveat for each source of nondeterminism."""
    caveats: list[str] = []
    if device.type == "cpu":
        yield caveats
        return
    if not is_enabled:
        yield [f"{_CAVEAT_PREFIX} deterministic=false."]
        return
    settings: Any = torch.utils.deterministic
    previous_mode = torch.get_deterministic_debug_mode()
    previous_fill = settings.fill_uninitialized_memory
    torch.set_deterministic_debug_mode("warn")
    settings.fill_uninitialized_memory = False  # Filling would double the kernel launches.
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("default")
            yield caveats
    finally:
        torch.set_deterministic_debug_mode(previous_mode)
        settings.fill_uninitialized_memory = previous_fill
    for warning in caught:
        if match := _TORCH_WARNING.match(str(warning.message)):
            caveats.append(f"{_CAVEAT_PREFIX} {match[1]}, which is not deterministic on a GPU.")
        else:
            warnings.showwarning(
                warning.message, warning.category, warning.filename, warning.lineno
            )


@cache
def describe_versions() -> str:
    packages = [f"{name} {metadata.version(name)}" for name in ("torch", "numpy", "numba")]
    return ", ".join([f"python {platform.python_version()}", *packages])
