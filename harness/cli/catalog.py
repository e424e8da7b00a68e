"""The catalog of components and built-in sweeps that `rotbench list` prints."""

import shutil
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...layers import Gradient, Loss, Representation
from ...layers.names import resolve_name
from ...layers.registry import find_conflict
from ...sweeps import built_in_sweeps
from ...tasks import Backbone, Role, Task
from ...tasks.core.keys import describe_allowed_values, get_keys_with_role
from ...tasks.registry import Registry, has_custom_loss_names, supports_task

_MAX_NAME_WIDTH = 24


def print_catalog(registry: Registry) -> None:
    for category, components in group_components(registry).items():
        rows = [(name, summarize_component(component)) for name, component in components.items()]
        _print_section(f"{category}:", rows)
    print("`rotbench list NAME` shows an entry's keys, values and defaults.")


def print_component(registry: Registry, query: str) -> None:
    """Print the details of every entry named `query`, which may occur in several categories."""
    groups = group_components(registry)
    names = dict.fromkeys(name for components in groups.values() for name in components)
    name = resolve_name("name", query, names)
    for category, components in groups.items():
        if isinstance(component := components.get(name), Path):
            print(component.read_text(encoding="utf-8"))
        elif component:
            title = f"{category}={name}. {_read_summary_line(component)}"
            _print_section(title, describe_component(registry, component))


def group_components(registry: Registry) -> dict[str, Mapping[str, Any]]:
    return {
        "task": registry.tasks,
        "backbone": registry.backbones,
        "representation": registry.representations,
        "gradient": registry.gradients,
        "loss": registry.losses,
        "sweep": built_in_sweeps(),
    }


def summarize_component(component: Any) -> str:
    if isinstance(component, Gradient | Loss) and component.values:
        keys = " ".join(f"{key}={value}" for key, value in component.values.items())
        return f"{_read_summary_line(component)} Keys: {keys}"
    return _read_summary_line(component)


def _read_summary_line(entry: Any) -> str:
    """Return the first line of a sweep file or of a component's docstring."""
    text = entry.read_text(encoding="utf-8") if isinstance(entry, Path) else entry.__doc__ or ""
    return text.strip().partition("\n")[0].removeprefix("# ")


def describe_component(registry: Registry, component: Any) -> list[tuple[str, str]]:
    if isinstance(component, Gradient | Loss):
        return [(f"{key.name}={key.default}", key.allowed) for key in component.keys]
    if isinstance(component, Backbone):
        tasks = [name for name, task in registry.tasks.items() if supports_task(component, task)]
        defaults = [(f"{key}={value}", "") for key, value in component.defaults.items()]
        return [("task", ", ".join(tasks)), *defaults]
    if isinstance(component, Representation):
        compatible = [
            name
            for name, gradient in registry.gradients.items()
            if not find_conflict(component, gradient, registry.losses["l2"], ["target"])
        ]
        return [("outputs", str(component.dim)), ("gradient", ", ".join(compatible))]
    return _describe_task(registry, component)


def _describe_task(registry: Registry, task: type[Task]) -> list[tuple[str, str]]:
    """Return the task's keys with their allowed values, and its default backbone's defaults."""
    defaults: dict[str, Any] = {}
    values = {}
    for key, field in task.Config.model_fields.items():
        if key != "task":
            defaults[key] = None if field.is_required() else field.default
            values[key] = describe_allowed_values(task.Config, key)
    defaults["backbone"] = task.default_backbone
    defaults |= registry.get_backbone(task.default_backbone).defaults
    values |= dict.fromkeys(get_keys_with_role(task, Role.PATH), "a path")
    backbones = [name for name, each in registry.backbones.items() if supports_task(each, task)]
    values["backbone"] = ", ".join(backbones)
    values["representation"] = ", ".join(registry.representations)
    values["gradient"] = ", ".join(registry.gradients)
    if not has_custom_loss_names(task):
        values["loss"] = ", ".join(registry.losses)
    for option in registry.gradients[defaults["gradient"]].keys:
        defaults[option.name], values[option.name] = option.default, option.allowed
    defaults |= {key: str(value).lower() for key, value in defaults.items() if type(value) is bool}
    rows = [(k if defaults[k] is None else f"{k}={defaults[k]}", values[k]) for k in values]
    metrics = ", ".join(metric.name for metric in task.metrics)
    return [*rows, ("metrics", metrics), ("ranked by", task.ranked_by)]


def _print_section(title: str, rows: list[tuple[str, str]]) -> None:
    columns = shutil.get_terminal_size().columns
    width = min(_MAX_NAME_WIDTH, max((len(name) for name, _ in rows), default=0))
    print(textwrap.fill(title, columns))
    wrapper = textwrap.TextWrapper(columns, break_on_hyphens=False)
    wrapper.subsequent_indent = " " * (width + 4)
    for name, text in rows:
        wrapper.initial_indent = f"  {name:{width}}  "
        print(wrapper.fill(text) or f"  {name}")
    print()
