"""The hyperparameters that a gradient or a loss declares, such as τ and λ."""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from .errors import InputError
from .names import resolve_name
from .schedules import Schedule

Value = bool | int | float | str


def parse_integer(value: Any) -> int:
    """Accept 3e4, but reject "30.000", which means thirty thousand in many locales."""
    text = str(value).strip().lower()
    try:
        if "e" not in text and isinstance(value, str):
            return int(text)
        if float(text).is_integer():
            return int(float(text))
    except ValueError:
        pass
    raise InputError(f"{value!r} is not an integer; write a whole number with digits only")


@dataclass(frozen=True)
class Key:
    """A hyperparameter of a `Gradient` or a `Loss`. Sweeps can list it, or search a numeric one.

    Args:
        name: its name in sweeps and results, and that of the argument that receives the value.
        default: the default value. It also sets the type, so write 1.0 for a real number.
        low, high: the inclusive range of a number.
        scheduled: whether it also takes a schedule such as "linear:0:1". It is then stored as
            text, and a gradient receives its current value as a 0-dimensional tensor.
        choices: the values of a text key.
        symbol: its heading in tables and figures, if not `name`.
    """

    name: str
    default: Value
    low: float = -math.inf
    high: float = math.inf
    scheduled: bool = False
    choices: tuple[str, ...] = ()
    symbol: str = ""

    @property
    def type(self) -> type:
        """The type that `parse` returns."""
        return str if self.scheduled else type(self.default)

    @property
    def allowed(self) -> str:
        """A description of the valid values."""
        if self.type is bool or self.choices:
            return ", ".join(self.choices or ("true", "false"))
        if self.type is str and not self.scheduled:
            return "text"
        number = f"a number from {self.low:g} to {self.high:g}"
        return f"{number}, or a schedule" if self.scheduled else number

    def parse(self, value: Any) -> Value:
        """Return `value` in canonical form, so that 0.25 and "25e-2" are the same trial."""
        if self.scheduled:
            schedule = Schedule.parse(value)
            self._validate_range(value, schedule.start, schedule.end)
            return str(schedule)
        if self.type is bool:
            return resolve_name("value", str(value), ("true", "false")) == "true"
        if self.type is str:
            return resolve_name("value", value, self.choices) if self.choices else str(value)
        try:
            number = float(value) + 0.0  # The sum converts -0.0 to 0.0.
        except ValueError:
            raise InputError(f"{value!r} is not a number") from None
        self._validate_range(value, number)
        return parse_integer(value) if self.type is int else number

    def parse_schedule(self, value: Value) -> Schedule | None:
        """Return the schedule of a parsed value, or None if it is passed as a constant."""
        return Schedule.parse(value) if self.scheduled else None

    def _validate_range(self, value: Any, *numbers: float) -> None:
        if not all(math.isfinite(n) and self.low <= n <= self.high for n in numbers):
            raise InputError(f"{value!r} must be finite, between {self.low:g} and {self.high:g}")


class Configurable:
    """The base of `Gradient` and `Loss`. An instance has a value per key: `Blend(mix=0.2)`."""

    name: ClassVar[str]
    label: ClassVar[str] = ""
    version: ClassVar[int] = 1
    """Increment it when a built-in's numbers change. For a plugin, the source is hashed instead."""
    keys: ClassVar[tuple[Key, ...]] = ()
    pinned: ClassVar[Mapping[str, float]] = {}
    """Keys of a more general method that this one fixes, as MG fixes RPMG's λ at 1."""
    needs: tuple[str, ...] = ()
    baselines: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls) and "label" not in vars(cls):
            cls.label = ""  # Tables must not show a subclass under its parent's label.

    def __init__(self, **values: Any) -> None:
        self._set_values({key.name: key.default for key in self.keys} | values)

    def __repr__(self) -> str:
        return ", ".join([self.name, *(f"{name}={value}" for name, value in self.values.items())])

    def with_values(self, values: Mapping[str, Any]) -> Self:
        """Return a copy updated with `values`, ignoring None and keys that it does not have."""
        updated = copy.copy(self)
        overrides = {name: values[name] for name in self.values if values.get(name) is not None}
        updated._set_values(self.values | overrides)
        return updated

    def _set_values(self, values: Mapping[str, Any]) -> None:
        keys = {key.name: key for key in self.keys}
        self.values: dict[str, Value] = {}
        self.schedules: dict[str, Schedule] = {}
        self.constants: dict[str, Value] = dict(self.pinned)
        for name, raw_value in values.items():
            if name not in keys:
                raise InputError(f"{self.name} has no key {name!r}; its keys are {list(keys)}")
            try:
                self.values[name] = value = keys[name].parse(raw_value)
            except InputError as error:
                raise InputError(f"{name}: {error}") from None
            if schedule := keys[name].parse_schedule(value):
                self.schedules[name] = schedule
            else:
                self.constants[name] = value


def resolve_component(category: str, value: Any, known: Mapping[str, Any]) -> Any:
    """Return `value` if it is a `Gradient` or a `Loss`, or else the entry of `known` it names."""
    if isinstance(value, type):
        raise TypeError(f"pass an instance as the {category}, such as {value.__name__}()")
    return value if isinstance(value, Configurable) else known[resolve_name(category, value, known)]
