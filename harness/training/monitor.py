"""Progress updates from a running trial, and the watchdog that terminates a hung worker."""

import faulthandler
import math
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from .history import CurvePoint, History

_UPDATE_INTERVAL_S = 1.0


class ProgressUpdate(NamedTuple):
    trial_id: str
    step: int
    total_steps: int
    batch_loss: float
    first_point_index: int
    points: list[CurvePoint]
    """The trial's curve points from `first_point_index` on."""


@dataclass
class Monitor:
    """Sends updates, and exits the process if `step_timeout_s` passes without a step."""

    trial_id: str = ""
    send_update: Callable[[ProgressUpdate], object] = lambda update: None
    step_timeout_s: float | None = None
    _next_update_time: float = 0.0
    _sent_point_count: int = 0

    def report_start(self) -> None:
        self.send_update(ProgressUpdate(self.trial_id, 0, 0, math.nan, 0, []))

    def report_step(self, history: History, total_steps: int, loss: Tensor) -> None:
        """Send at most one update a second, because reading `loss` synchronizes the GPU."""
        if (now := time.monotonic()) >= self._next_update_time:
            self._next_update_time = now + _UPDATE_INTERVAL_S
            self.arm_watchdog()
            step, first = history.steps, self._sent_point_count
            points = history.curves[first:]
            self._sent_point_count = len(history.curves)
            update = ProgressUpdate(self.trial_id, step, total_steps, loss.item(), first, points)
            self.send_update(update)

    def arm_watchdog(self) -> None:
        if self.step_timeout_s:
            # faulthandler's thread does not need the GIL, so it also ends a hang in native code.
            timeout_s = self.step_timeout_s + _UPDATE_INTERVAL_S
            faulthandler.dump_traceback_later(timeout_s, exit=True, file=sys.__stderr__ or 2)

    def disarm_watchdog(self) -> None:
        if self.step_timeout_s:
            faulthandler.cancel_dump_traceback_later()
