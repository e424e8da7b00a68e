"""The ranges that a search explores."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from ...layers import InputError
from ...layers.names import resolve_name
from ...layers.schedules import Schedule
from ...tasks import Role, TrialConfig
from ...tasks.core.keys import get_keys_with_role, get_value_type
from ..resolve import Resolver
from ..sweep import CONFLICTING_LENGTH_KEYS

_SUFFIXES = ("_start", "_end")  # They name the two ends of a schedule, as in `tau_start`.


@dataclass(frozen=True)
class Range:
    """The bounds of a searched key. The range is over integers if they are of type int."""

    low: float
    high: float
    log: bool

    @classmethod
    def parse(cls, key: str, text: Any) -> Self:
        try:
            scale, low, high = str(text).split(":")
            parsed = cls(float(low), float(high), {"log": True, "uniform": False}[scale.lower()])
        except (ValueError, KeyError):
            raise InputError(
                f"search.space.{key}: {text!r} must be log:LOW:HIGH or uniform:LOW:HIGH"
            ) from None
        if not (0 if parsed.log else -math.inf) < parsed.low < parsed.high < math.inf:
            raise InputError(f"search.space.{key}: {text!r} needs LOW < HIGH, and LOW > 0 for log")
        return parsed


def parse_space(space: Mapping[str, str], resolver: Resolver, tasks: list[str]) -> dict[str, Range]:
    keys = (key for item in resolver.registry.configurable_components for key in item.keys)
    scheduled = dict.fromkeys(key.name for key in keys if key.scheduled)
    known = resolver.list_known_keys(tasks) + [key + end for key in scheduled for end in _SUFFIXES]
    texts = {resolve_name("key in search.space", key, known): text for key, text in space.items()}
    for key in scheduled:
        if key in texts and any(key + end in texts for end in _SUFFIXES):
            raise InputError(f"search.space: search either {key} or the ends of its schedule")
    return {key: Range.parse(key, texts[key]) for key in sorted(texts)}


def select_ranges(
    space: dict[str, Range], config: TrialConfig, resolver: Resolver
) -> dict[str, Range]:
    """Return the ranges of the keys that `config` uses."""
    task, method_keys = resolver.get_task(config.task), resolver.get_method_keys(config)
    task_keys = task.Config.model_fields.keys() - config.get_ignored_keys() - {"tau", "lam"}
    types = {key: get_value_type(task.Config, key) for key in task_keys}
    for name, key in method_keys.items():
        if not key.scheduled:
            types[name] = key.type
        elif key.parse_schedule(getattr(config, name)):
            types |= {name + end: float for end in ("", *_SUFFIXES)}
    ranges = {}
    for name in filter(types.__contains__, space):
        if name == "seed" or name in get_keys_with_role(task, Role.TEST_SET):
            raise InputError(f"search.space: searching {name} would bias scores; list its values")
        if types[name] not in (int, float):
            raise InputError(f"search.space: {name} is not numeric; list its values as an axis")
        ranges[name] = _to_integer_range(name, space[name]) if types[name] is int else space[name]
    return ranges


def apply_params(config: dict[str, Any], params: Mapping[str, float]) -> dict[str, Any]:
    """Return `config` with `params` set. A `_start` or `_end` replaces that end of a schedule."""
    updated = config | {key: value for key, value in params.items() if key in config}
    updated |= {other: None for key, other in CONFLICTING_LENGTH_KEYS.items() if key in params}
    for key in {name.rpartition("_")[0] for name in params if name not in config}:
        start, end = (params.get(key + suffix) for suffix in _SUFFIXES)
        if config[key] == "auto" and None in (start, end):
            raise InputError(f"search.space: search both ends of {key}, or set it to a schedule")
        base = Schedule.parse("stairs:0:0" if config[key] == "auto" else config[key])
        ends = base.start if start is None else start, base.end if end is None else end
        updated[key] = str(Schedule(base.curve, *ends))
    return updated


def _to_integer_range(key: str, bounds: Range) -> Range:
    if bounds.low % 1 or bounds.high % 1:
        raise InputError(f"search.space: {key} is an integer, so its bounds must be integers")
    return replace(bounds, low=int(bounds.low), high=int(bounds.high))
