"""Schedules: values, such as τ and λ, as functions of the training progress."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from .errors import InputError
from .names import resolve_name

_CURVES: dict[str, Callable[[float], float]] = {
    # The 1e-9 keeps a progress such as 0.3 from rounding down to the previous plateau.
    "stairs": lambda progress: min(math.floor(10 * progress + 1e-9), 9) / 9,
    "linear": lambda progress: progress,
    "cosine": lambda progress: (1 - math.cos(math.pi * progress)) / 2,
    "geometric": lambda progress: progress,
}


@dataclass(frozen=True)
class Schedule:
    """Interpolates from `start` at progress 0 to `end` at progress 1. A constant has equal ends."""

    curve: str
    start: float
    end: float

    @classmethod
    def parse(cls, value: object) -> Self:
        """Parse a number, or `stairs:A:B`, `linear:A:B`, `cosine:A:B` or `geometric:A:B`."""
        text = str(value)
        curve, *ends = text.split(":") if ":" in text else ("linear", text, text)
        try:
            start, end = (float(number) + 0.0 for number in ends)
        except ValueError:
            raise InputError(
                f"{value!r} is neither a number nor a schedule such as linear:0.05:0.25"
            ) from None
        curve = resolve_name("schedule", curve, _CURVES)
        if not (0 <= start < math.inf and 0 <= end < math.inf):
            raise InputError(f"{value!r} must be finite and not negative")
        if curve == "geometric" and 0 in (start, end):
            raise InputError(f"{value!r} cannot reach 0; use linear, or a small positive end")
        return cls(curve, start, end)

    def __call__(self, progress: float) -> float:
        weight = _CURVES[self.curve](progress)
        if weight == 1 or self.start == self.end:
            return self.end
        if self.curve == "geometric":
            return float(self.start * (self.end / self.start) ** weight)
        return self.start + (self.end - self.start) * weight

    def __str__(self) -> str:
        start, end = (repr(number).removesuffix(".0") for number in (self.start, self.end))
        return start if start == end else f"{self.curve}:{start}:{end}"
