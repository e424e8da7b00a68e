"""The current values of a layer's schedules, and its measured τ_converge."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from .backends import kernel
from .backends.torch_private import UncastModule, is_eager, is_recomputing
from .errors import InputError
from .geometry.spaces import Space
from .gradients.curvature import measure_tau_converge
from .losses import Loss, LossFunction
from .schedules import Schedule

_MEASUREMENT_INTERVAL = 500  # Calls of the loss.


class ScheduleState(UncastModule):
    """Holds scheduled values as floats for Numba, and in a device buffer for everything else.

    Compiled code and CUDA graphs read the buffer, so they follow the schedules. Only a
    `persistent` state is saved in `state_dict`.
    """

    values: Tensor  # One entry per schedule, followed by the measured τ_converge.

    def __init__(self, schedules: Iterable[Schedule], persistent: bool) -> None:
        super().__init__()
        self.register_load_state_dict_pre_hook(_fill_missing_state)
        if not persistent:
            self.register_state_dict_post_hook(_drop_state)
        self._schedules = tuple(schedules)
        self.is_measured = False
        self._loss_signature: object = None
        self._call_count = 0
        values = torch.full((len(self._schedules) + 1,), math.nan, dtype=torch.float64)
        self.register_buffer("values", values, persistent=False)
        self._host_values: list[float] = []
        self.set_progress(0.0)

    def set_progress(self, progress: float) -> None:
        if not 0 <= progress <= 1:
            raise InputError(f"progress must lie in [0, 1], as step / steps does; got {progress}")
        self.progress = float(progress)
        numbers = [schedule(self.progress) for schedule in self._schedules]
        if numbers != self._host_values:
            self._host_values = numbers
            for index, number in enumerate(numbers):
                self.values[index].fill_(number)

    def copy_values(self, like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        """Return a copy of `values` on the device of `like`, by default with its dtype."""
        if self.values.device != like.device and is_eager() and not like.is_meta:
            # A layer has no weights, so users often leave it on the CPU.
            with torch.inference_mode(False):
                self.move_to(like.device)
        return self.values.to(like.device, dtype or like.dtype, copy=True)

    def get_kernel_values(self, x: Tensor) -> Sequence[Any]:
        """Return `values` as floats for Numba, or as a copy on the device for Triton."""
        if kernel.is_in_cpu_memory(x) or not self._host_values:
            has_tau = self._host_values and self.is_measured
            return [*self._host_values, float(self.values[-1]) if has_tau else math.nan]
        return self.copy_values(x, torch.float64).unbind()

    def measure(self, space: Space, fn: LossFunction, prediction: Tensor, origin: object) -> None:
        """Measure τ_converge of `fn`, which wraps `origin`, the user's function or `Loss`."""
        tau = measure_tau_converge(space, fn, prediction, validate=self._is_new_loss(origin))
        self.values[-1] = torch.where(tau.isfinite(), tau, self.copy_values(tau)[-1])
        self.is_measured = True
        self._loss_signature = _get_signature(origin)
        self._call_count = 0

    def measure_periodically(
        self, space: Space, fn: LossFunction, prediction: Tensor, origin: object
    ) -> None:
        if not is_eager() or (prediction.is_cuda and torch.cuda.is_current_stream_capturing()):
            if not self.is_measured:
                raise RuntimeError(
                    'tau="auto" cannot measure a loss while it is compiled, transformed or '
                    "captured. Call head.calibrate(x, fn) beforehand, or give tau a number."
                )
            return
        if is_recomputing() and not self._is_new_loss(origin):
            return
        self._call_count += 1
        is_stale = self._call_count >= _MEASUREMENT_INTERVAL or self._is_new_loss(origin)
        if is_stale and prediction.numel():
            self.measure(space, fn, prediction, origin)

    def _is_new_loss(self, origin: object) -> bool:
        return not self.is_measured or self._loss_signature not in (None, _get_signature(origin))

    def get_extra_state(self) -> Tensor:
        measured = float(self.values[-1]) if self.is_measured else math.nan
        state = [self.progress, measured, self._call_count]
        return torch.tensor(state, dtype=torch.float64, device="cpu")

    def set_extra_state(self, state: Tensor) -> None:
        progress, tau_converge, call_count = state.tolist()
        self.set_progress(min(progress, 1))  # An average of states may round to above 1.
        if self.values.is_meta:
            self.move_to(state.device)
        self.values[-1].fill_(tau_converge)
        self.is_measured = not math.isnan(tau_converge)
        self._call_count = int(call_count)

    def move_to(self, device: torch.device) -> None:
        dtype = torch.float32 if device.type == "mps" else torch.float64
        if self.values.is_meta:
            self.values = torch.tensor([*self._host_values, math.nan], dtype=dtype, device=device)
        self.values = self.values.to(device, dtype)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_loss_signature": None}  # It holds code objects.


def _fill_missing_state(module: ScheduleState, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """Keep the current state if the checkpoint's model did not contain the layer."""
    state.setdefault(f"{prefix}_extra_state", module.get_extra_state())


def _drop_state(module: ScheduleState, state: dict[str, Any], prefix: str, *_: Any) -> None:
    del state[f"{prefix}_extra_state"]


def _get_signature(fn: Any, depth: int = 4) -> object:
    """Return the code of `fn` and the numbers and functions that it captures, without tensors.

    A lambda that is recreated for each batch therefore keeps its signature.
    """
    if isinstance(fn, int | float | str):
        return fn
    if not depth or not (callable(fn) or isinstance(fn, Loss)):
        return type(fn)
    if isinstance(fn, functools.partial):
        captured = [fn.func, *fn.args, *fn.keywords, *fn.keywords.values()]
    elif isinstance(fn, Loss):
        captured = list(fn.values.values())
    elif hasattr(fn, "__code__"):
        cells = (cell for cell in fn.__closure__ or () if not repr(cell).endswith("empty>"))
        captured = [*getattr(getattr(fn, "__self__", None), "__dict__", {}).values()]
        captured += [*(fn.__defaults__ or ()), *(cell.cell_contents for cell in cells)]
    else:
        captured = list(getattr(fn, "__dict__", {}).values())
    signatures = [_get_signature(value, depth - 1) for value in captured]
    return getattr(fn, "__code__", type(fn)), *signatures
