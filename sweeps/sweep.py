"""A sweep as written: axes, groups and a search, with the command line's overrides applied."""

import itertools
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from ..layers.errors import InputError
from .text_yaml import read_yaml

MAX_TRIALS = 100_000
MAX_SEARCH_TRIALS = 1000
SECTIONS = ("name", "vary", "search", "plugins")
CONFLICTING_LENGTH_KEYS = {"steps": "epochs", "epochs": "steps"}

Axes = dict[str, list[str]]


class Text(str):
    """A sweep value as written. If its key is a path, it is relative to `directory`."""

    directory: Path


def resolve_path(value: str | os.PathLike[str]) -> Path:
    return getattr(value, "directory", Path.cwd()) / Path(value).expanduser()


@dataclass(frozen=True)
class Search:
    """A sweep's `search` section: `trials` for each cell, `parallel` at a time, over `space`."""

    trials: int
    parallel: int
    space: dict[str, str]


@dataclass
class Sweep:
    """A sweep with its values still as text.

    Attributes:
        name: the name of its results directory.
        axes: each key's values. Axes multiply.
        groups: the `vary` section. Groups multiply, and the entries of one group add up.
        search: how each cell is tuned, if at all.
        plugins: the user's Python files and classes.
    """

    name: str
    axes: Axes = field(default_factory=dict)
    groups: dict[str, list[Axes]] = field(default_factory=dict)
    search: Search | None = None
    plugins: list[Path | type] = field(default_factory=list)

    def list_axes(self) -> list[Axes]:
        return [self.axes, *itertools.chain(*self.groups.values())]

    def iterate_combinations(self) -> Iterator[dict[str, str]]:
        """Yield each combination. Seeds vary slowest, so a partial sweep compares all methods."""
        blocks = list(self._iterate_blocks())
        shared_seeds = [{"seed": [seed]} for seed in self.axes.get("seed", [])]
        groups_set_seeds = any("seed" in axes for axes in self.list_axes()[1:])
        for seed in shared_seeds if shared_seeds and not groups_set_seeds else [{}]:
            for block in blocks:
                axes = block | seed
                for values in itertools.product(*axes.values()):
                    yield dict(zip(axes, values, strict=True))

    def validate_size(self) -> None:
        count = math.prod(map(len, self.groups.values()))
        if count <= MAX_TRIALS:
            count = sum(math.prod(map(len, block.values())) for block in self._iterate_blocks())
        if count > MAX_TRIALS:
            raise InputError(format_trial_limit_error(count))

    def override(self, assignments: Sequence[str] | Mapping[str, Any]) -> None:
        """Replace keys everywhere, from a dict or from "key=value" and "key=a,b,c" strings."""
        is_mapping = isinstance(assignments, Mapping)
        pairs = _as_text(assignments).items() if is_mapping else map(_split_assignment, assignments)
        assigned_keys = set()
        for key, value in pairs:
            key = key.strip().lower().replace("-", "_")
            if CONFLICTING_LENGTH_KEYS.get(key) in assigned_keys:
                raise InputError("steps and epochs are mutually exclusive; set one, not both")
            if key in assigned_keys:
                raise InputError(f"{key!r} is given twice; for several values use {key}=a,b")
            assigned_keys.add(key)
            if key == "search" and isinstance(value, dict):
                self.search = _parse_search(value)
                continue
            values = _parse_values(key, value, Path.cwd())
            if key == "name":
                self.name = ",".join(values)
            elif key == "plugins":
                self.plugins = list(map(resolve_path, values))
            else:
                self._replace_axis(key, values)

    def _replace_axis(self, key: str, values: list[str]) -> None:
        for axes in self.list_axes():
            axes.pop(key, None)
            axes.pop(CONFLICTING_LENGTH_KEYS.get(key, key), None)
        self.axes[key] = values
        if self.search:
            for searched_key in (key, f"{key}_start", f"{key}_end"):
                self.search.space.pop(searched_key, None)

    def _iterate_blocks(self) -> Iterator[Axes]:
        for entries in itertools.product(*self.groups.values()):
            yield self.axes | {key: values for entry in entries for key, values in entry.items()}


def format_trial_limit_error(count: int) -> str:
    return f"this sweep has at least {count:,} trials, and the limit is {MAX_TRIALS:,}; split it"


def built_in_sweeps() -> dict[str, Path]:
    """Return the file of each built-in sweep, by name."""
    paths = Path(__file__).with_name("presets").glob("*/*.yaml")
    return dict(sorted((path.stem, path) for path in paths))


def read_sweep(
    source: str | os.PathLike[str] | Mapping[str, Any],
    overrides: Sequence[str] | Mapping[str, Any] = (),
) -> Sweep:
    """Read a sweep without validating its keys, which requires loading the tasks.

    Args:
        source: a YAML file, the name of a built-in sweep, or a dict with what a file would hold.
        overrides: a dict, or each "key=value" or "key=a,b". They replace that key everywhere.
    """
    sweep = _read_mapping(source) if isinstance(source, Mapping) else _read_file(os.fspath(source))
    sweep.override(overrides)
    sweep.validate_size()
    return sweep


def as_plugins(value: Any) -> list[Path | type]:
    """Convert a file, a class, or a list of them to a list of absolute paths and classes."""
    items = value if isinstance(value, list | tuple) else [value]
    if invalid := [item for item in items if not isinstance(item, str | os.PathLike | type)]:
        raise InputError(f"plugins are files or classes, and {invalid[0]!r:.80} is neither")
    return [item if isinstance(item, type) else resolve_path(item) for item in items]


def _read_mapping(source: Mapping[str, Any]) -> Sweep:
    fields = _as_text({key: value for key, value in source.items() if key != "plugins"})
    name = fields["task"] if isinstance(fields.get("task"), str) else "sweep"
    sweep = _parse_sweep(fields, name, Path.cwd())
    sweep.plugins = as_plugins(source.get("plugins", []))
    return sweep


def _as_text(value: Any) -> Any:
    """Convert Python values to the strings that a file would give, omitting None values."""
    if isinstance(value, Mapping):
        return {str(key): _as_text(item) for key, item in value.items() if item is not None}
    if hasattr(value, "tolist"):
        return _as_text(value.tolist())
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [_as_text(item) for item in itertools.islice(value, MAX_TRIALS + 1)]
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def _split_assignment(assignment: str) -> tuple[str, str | list[str]]:
    key, equals, text = assignment.partition("=")
    if not equals or not key.strip():
        raise InputError(f"{assignment!r} is not key=value; a list is written seed=0,1,2")
    is_one_path = os.path.exists(text)  # noqa: PTH110 (Path.exists raises for long text.)
    return key, text if is_one_path else text.removeprefix("[").removesuffix("]").split(",")


def _read_file(source: str) -> Sweep:
    built_in = built_in_sweeps()
    path = Path(source) if Path(source).is_file() else built_in.get(source.lower())
    if path is None:
        files = [str(file) for file in Path(source).parent.glob("*.y*ml")]
        matches = get_close_matches(source, [*built_in, *files], 1)
        hint = f" Did you mean {matches[0]}?" if matches else ""
        raise InputError(
            f"no sweep file or built-in sweep {source!r}.{hint} Built in: {', '.join(built_in)}."
        )
    document = read_yaml(path)
    try:
        return _parse_sweep(document, path.stem, path.absolute().parent)
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None


def _parse_sweep(document: Any, default_name: str, directory: Path) -> Sweep:
    fields = _validate_mapping(document, "a sweep")
    name = fields.pop("name", default_name)
    if not isinstance(name, str) or not name.strip():
        raise InputError("name must be a single non-empty string")
    has_plugins = "plugins" in fields
    plugins = _parse_values("plugins", fields.pop("plugins"), directory) if has_plugins else []
    search = _parse_search(fields.pop("search")) if "search" in fields else None
    groups: dict[str, list[Axes]] = {}
    owners: dict[str, str] = {}
    for group, entries in _validate_mapping(fields.pop("vary", {}), "vary").items():
        if not isinstance(entries, list) or not entries:
            raise InputError(f"vary.{group} must be a list of entries such as - {{lr: 0.01}}")
        mappings = (_validate_mapping(entry, f"each entry of vary.{group}") for entry in entries)
        groups[group] = [_parse_axes(mapping, directory) for mapping in mappings]
        for key in itertools.chain(*groups[group]):
            if owners.setdefault(key, group) != group:
                raise InputError(f"vary.{owners[key]} and vary.{group} both set {key!r}; keep one")
    axes = _parse_axes(fields, directory)
    for key in search.space if search else ():
        if key in axes or key in owners:
            raise InputError(f"{key!r} is both set and searched; keep one of the two")
    return Sweep(name, axes, groups, search, list(map(resolve_path, plugins)))


def _validate_mapping(value: Any, description: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError(f"{description} must be `key: value` pairs, with a space after the colon")
    return dict(value)


def _parse_axes(fields: dict[str, Any], directory: Path) -> Axes:
    for key, value in fields.items():
        if isinstance(value, dict) and (matches := get_close_matches(key, SECTIONS, 1)):
            raise InputError(f"unknown section {key!r}. Did you mean {matches[0]!r} (top level)?")
    return {key: _parse_values(key, value, directory) for key, value in fields.items()}


def _parse_values(key: str, value: Any, directory: Path) -> list[str]:
    items = value if isinstance(value, list) else [value]
    if not items or not all(isinstance(item, str) and item.strip() for item in items):
        raise InputError(f"{key} needs a value, or a flat list of values")
    values: list[str] = []
    for item in items:
        if bounds := re.fullmatch(r"\s*(\d+)\.\.(\d+)\s*", item):
            first, last = map(int, bounds.groups())
            if last < first:
                raise InputError(f"{key}: the range {item} is empty; write the lower bound first")
            if len(values) + last - first >= MAX_TRIALS:
                raise InputError(format_trial_limit_error(len(values) + last - first + 1))
            values += map(str, range(first, last + 1))
        else:
            text = Text(item.strip())
            text.directory = directory
            values.append(text)
    return values


def _parse_search(section: Any) -> Search:
    fields = {"parallel": "4"} | _validate_mapping(section, "search")
    if set(fields) != {"trials", "parallel", "space"}:
        raise InputError(
            f"search needs trials and space, and may have parallel; it has {', '.join(section)}"
        )
    for key in ("trials", "parallel"):
        if not str(fields[key]).isdecimal() or not 1 <= int(fields[key]) <= MAX_SEARCH_TRIALS:
            raise InputError(f"search.{key} must be an integer from 1 to {MAX_SEARCH_TRIALS}")
    space = _validate_mapping(fields["space"], "search.space")
    return Search(int(fields["trials"]), int(fields["parallel"]), space)
