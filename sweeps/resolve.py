"""Converts one combination of a sweep's text values to a typed, validated trial."""

from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import ValidationError

from ..layers import InputError, Key
from ..layers.names import resolve_name
from ..layers.registry import find_representation
from ..tasks import Dataset, Task, TrialConfig
from ..tasks.core.keys import DATA_ROLES, Role, get_keys_with_role
from ..tasks.registry import Registry, has_custom_loss_names
from .identity import compute_settings_id, get_code_version, inspect_data
from .sweep import SECTIONS, resolve_path
from .trial import Trial

DEFAULT_TASK = "pointcloud"


class Resolver:
    def __init__(self, registry: Registry) -> None:
        self.registry = registry
        self._datasets: dict[tuple[Any, ...], Dataset] = {}
        self._components_by_key: dict[str, list[Any]] = {}
        for component in registry.configurable_components:
            for key in component.keys:
                self._components_by_key.setdefault(key.name, []).append(component)

    def get_task(self, name: str) -> type[Task]:
        return self.registry.tasks[resolve_name("task", name, self.registry.tasks)]

    def list_known_keys(self, tasks: Iterable[str]) -> list[str]:
        """Return the keys of `tasks`, and those of every gradient and loss."""
        task_keys = (key for name in tasks for key in self.get_task(name).Config.model_fields)
        return list(dict.fromkeys((*task_keys, *self._components_by_key)))

    def validate_keys(self, keys: Iterable[str], tasks: Iterable[str]) -> None:
        known = self.list_known_keys(tasks)
        for key in sorted(set(keys).difference(known)):
            if key in SECTIONS:
                raise InputError(f"{key} belongs at the top level of the sweep file")
            if key == "patience":  # `run` passes an unknown argument on as a key.
                raise InputError("unknown key 'patience'; that argument is now called step_timeout")
            aliases = {"lambda": "lam", "learning_rate": "lr"}
            suggestion = resolve_name("key", key, [*known, *SECTIONS], aliases)
            raise InputError(f"unknown key {key!r}. Did you mean {suggestion!r}?")

    def resolve_config(self, values: Mapping[str, Any]) -> TrialConfig:
        """Validate `values`, fill in defaults, and set the keys that the trial ignores to None."""
        registry, task = self.registry, self.get_task(values.get("task", DEFAULT_TASK))
        values = {key: value for key, value in values.items() if value is not None}
        backbone = registry.choose_backbone(values.get("backbone", task.default_backbone), task)
        fields = task.Config.model_fields
        if {"steps", "epochs"} <= values.keys() & fields.keys():
            raise InputError("steps and epochs are mutually exclusive; set one, not both")
        settings = {**registry.get_backbone(backbone).defaults, **values}
        for key in get_keys_with_role(task, Role.PATH):
            if key in settings or (not fields[key].is_required() and fields[key].default):
                settings[key] = str(resolve_path(settings.get(key, fields[key].default)))
        task_settings = {key: value for key, value in settings.items() if key in fields}
        # A `Text` becomes a plain string.
        task_settings |= {key: str(v) for key, v in task_settings.items() if isinstance(v, str)}
        try:
            config = task.Config(**task_settings | {"task": task.name, "backbone": backbone})
        except ValidationError as error:
            raise InputError(_format_validation_error(error)) from None
        config = config.model_copy(update=self._resolve_method_names(task, config))
        config = config.model_copy(update=self._resolve_method_values(task, config, settings))
        config.validate_settings(registry.get_backbone(backbone))
        return config.model_copy(update=dict.fromkeys(config.get_ignored_keys()))

    def get_method_keys(self, config: TrialConfig) -> dict[str, Key]:
        """Return the keys of the trial's gradient and loss, by name."""
        components = self.registry.get_method_components(config).values()
        return {key.name: key for component in components for key in component.keys}

    def build_trial(self, config: TrialConfig, split: str = "test") -> Trial:
        """Return the trial for `config`. Each distinct data source is inspected only once."""
        task = self.registry.tasks[config.task]
        data_keys = get_keys_with_role(task, *DATA_ROLES)
        source = task, split, *(getattr(config, key) for key in data_keys)
        if source not in self._datasets:
            self._datasets[source] = inspect_data(task, config, split)
        dataset, version = self._datasets[source], get_code_version(self.registry, config)
        values = config.model_dump(mode="json") | {"category": dataset.category or config.category}
        return Trial(values, dataset, version, compute_settings_id(task, values, dataset, version))

    def _resolve_method_names(self, task: type[Task], config: TrialConfig) -> dict[str, str]:
        representation = config.fixed_representation or find_representation(
            config.representation, self.registry.representations
        )
        gradient = resolve_name("gradient", config.gradient, self.registry.gradients)
        loss = config.loss
        if not has_custom_loss_names(task):
            loss = resolve_name("loss", loss, self.registry.losses)
        return {"representation": representation.name, "gradient": gradient, "loss": loss}

    def _resolve_method_values(
        self, task: type[Task], config: TrialConfig, settings: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Return the values of the gradient's and the loss's keys, and drop other methods' keys."""
        shared = {key: getattr(config, key) for key in ("tau", "lam")}
        owners = dict.fromkeys(task.Config.model_fields.keys() - shared.keys(), task.name)
        values: dict[str, Any] = dict.fromkeys(shared)
        if "gradient" in config.get_ignored_keys():
            return values
        for component in self.registry.get_method_components(config).values():
            for key in component.values:
                if owners.setdefault(key, component.name) != component.name:
                    raise InputError(
                        f"{owners[key]} and {component.name} share the key {key!r}; rename one"
                    )
            values |= component.with_values({**settings, **shared}).values
        for key in self._components_by_key.keys() & settings.keys() - owners.keys():
            self._validate_unused_key(key, settings[key])
        return values

    def _validate_unused_key(self, key: str, value: Any) -> None:
        """Raise InputError if no component accepts `value`, although this trial ignores `key`."""
        errors = []
        for component in self._components_by_key[key]:
            try:
                component.with_values({key: value})
            except InputError as error:
                errors.append(error)
            else:
                return
        raise errors[0]


def _format_validation_error(error: ValidationError) -> str:
    detail = error.errors()[0]
    key = detail["loc"][0] if detail["loc"] else "config"
    if detail["type"] == "value_error":
        return f"{key}: {detail['ctx']['error']}"
    return f"{key}: {detail['msg'].replace('Input', repr(detail['input']), 1)}"
