"""Runs the layers' formulas, as torch operations on any device or as one compiled kernel.

Each formula is written once, in torch. `tracer` records its scalar arithmetic, which `numba`
compiles for the CPU and `triton` for a GPU.
"""

from .kernel import Kernel, is_in_cpu_memory, is_in_gpu_memory, try_build
from .primitives import get_device_constant

__all__ = ["Kernel", "get_device_constant", "is_in_cpu_memory", "is_in_gpu_memory", "try_build"]
