"""Finds by name every component that a sweep can vary, built in or from a plugin."""

from functools import cache, lru_cache
from typing import Any, NamedTuple

import torch

from ..layers import Gradient, InputError, Loss, Representation, RotationLayer
from ..layers.losses import FunctionLoss
from ..layers.names import resolve_name
from ..layers.registry import GRADIENTS, LOSSES, REPRESENTATIONS, find_conflict
from . import custom, images, motion, pointcloud, recognition, synthetic
from .backbones.images import TimmBackbone
from .core import capabilities
from .core.backbone import Backbone
from .core.config import TrialConfig
from .core.keys import Role
from .core.task import Task
from .plugins.code_fingerprint import (
    install_import_hook,
    reject_unhashed_imports,
    uninstall_import_hook,
)
from .plugins.plugin import Plugin, find_installed_plugins

_BUILT_IN_COMPONENTS: tuple[type, ...] = (
    *(type(item) for table in (REPRESENTATIONS, GRADIENTS, LOSSES) for item in table.values()),
    *(*pointcloud.COMPONENTS, *images.COMPONENTS, *custom.COMPONENTS),
    *(*motion.COMPONENTS, *synthetic.COMPONENTS, *recognition.COMPONENTS),
)
_RENAMED_TASK_MEMBERS = {
    "check": "Config.validate_settings",
    "ignored_keys": "Config.get_ignored_keys",
    "method": "Config.get_method_label",
    "caveats": "Config.list_caveats",
    "fixed_representation": "Config.fixed_representation",
    "outputs": "SupportsPrediction.output_names",
    "input_caveats": "SupportsPrediction.list_input_caveats",
    "previews": "SupportsPreviews.render_previews",
    "categories": "SupportsDataDiscovery.find_categories",
    "initialise": "SupportsInitialization.initialize_weights",
    "constant_guess": "SupportsConstantBaseline.evaluate_constant_baseline",
    "details": "SupportsExtraSplits.evaluate_extra_splits",
}
_get_timm_backbone = cache(TimmBackbone)


class ComponentVersion(NamedTuple):
    """Identifies the code of a component. It changes whenever its numbers may change."""

    name: str
    version: int
    plugin_digest: str | None = None

    def __str__(self) -> str:
        suffix = f"+{self.plugin_digest}" if self.plugin_digest else ""
        return f"{self.name}@{self.version}{suffix}"


class Registry:
    """The components by name. A plugin may replace a built-in one, which adds to `notices`."""

    def __init__(self, plugins: tuple[Plugin, ...]) -> None:
        self.plugins = plugins
        self.tasks: dict[str, type[Task]] = {}
        self.backbones: dict[str, Backbone] = {}
        self.representations: dict[str, Representation] = {}
        self.gradients: dict[str, Gradient] = {}
        self.losses: dict[str, Loss] = {}
        self.components_by_plugin: dict[str, list[Any]] = {}
        self.notices: list[str] = []
        self._digests: dict[type, str] = {}
        for component_class in _BUILT_IN_COMPONENTS:
            self._register(component_class)
        self.plugin_directories = [plugin.directory for plugin in plugins if plugin.directory]
        if plugins:
            modules = [module for plugin in plugins for module in plugin.modules]
            install_import_hook(modules, self.plugin_directories)
        for plugin in (*find_installed_plugins(), *plugins):
            with plugin.translate_errors(), reject_unhashed_imports(self.plugin_directories):
                classes = plugin.load_components()
                classes += [b for cls in classes for b in getattr(cls, "bundled_backbones", ())]
                # Two plugins may import the same class from a shared module.
                added = [self._register(cls, plugin) for cls in classes if cls not in self._digests]
                self.components_by_plugin[plugin.name] = added

    @property
    def configurable_components(self) -> list[Gradient | Loss]:
        """The components that add their keys to every task."""
        return [*self.gradients.values(), *self.losses.values()]

    def choose_backbone(self, requested: str, task: type[Task]) -> str:
        """Return the canonical name of `requested`, which must be a backbone of `task`."""
        supports_timm = task.inputs == TimmBackbone.inputs
        if supports_timm and requested.lower().startswith(TimmBackbone.PREFIX):
            return self.get_backbone(requested.lower()).name
        names = [name for name, backbone in self.backbones.items() if supports_task(backbone, task)]
        timm_choice = f"{TimmBackbone.PREFIX}NAME" if supports_timm else ""
        return resolve_name("backbone", requested, names, extra_choice=timm_choice)

    def get_backbone(self, name: str) -> Backbone:
        is_timm = name not in self.backbones and name.startswith(TimmBackbone.PREFIX)
        return _get_timm_backbone(name) if is_timm else self.backbones[name]

    def get_representation(self, config: TrialConfig) -> Representation:
        """Return the trial's representation, or the default one if its task ignores the key."""
        return config.fixed_representation or self.representations[config.representation or "9d"]

    def get_gradient(self, config: TrialConfig) -> Gradient | None:
        return self.gradients[config.gradient] if config.gradient else None

    def get_loss(self, config: TrialConfig) -> Loss | None:
        """Return the trial's loss, or None if the task computes a custom loss of that name."""
        task = self.tasks[config.task]
        # A task with no targets that leaves the key at "l2" can only be passing fn=.
        is_default = config.loss == "l2" == task.Config.model_fields["loss"].default
        if has_custom_loss_names(task) or is_default:
            loss = self.losses.get(config.loss)
            return loss if loss and set(loss.needs) <= {*_get_offered_names(task)} else None
        return self.losses[config.loss] if config.loss else None

    def get_method_components(self, config: TrialConfig) -> dict[str, Gradient | Loss]:
        """Return the trial's gradient and loss by key, each with its default values."""
        components = {"gradient": self.get_gradient(config), "loss": self.get_loss(config)}
        return {key: component for key, component in components.items() if component}

    def find_conflict(self, config: TrialConfig) -> str | None:
        """Return the reason why the components of `config` are incompatible, or None."""
        if not (gradient := self.get_gradient(config)):
            return None
        representation, values = self.get_representation(config), dict(config)
        supported = self.get_backbone(config.backbone).representations
        if supported and representation.name not in supported:
            return f"{config.backbone} gives only {', '.join(supported)}"
        loss = (self.get_loss(config) or FunctionLoss()).with_values(values)
        offered = _get_offered_names(self.tasks[config.task])
        return find_conflict(representation, gradient.with_values(values), loss, offered)

    def build_head(self, config: TrialConfig) -> RotationLayer:
        components = self.get_method_components(config).items()
        options: dict[str, Any] = {key: item.with_values(dict(config)) for key, item in components}
        return RotationLayer(self.get_representation(config), **options)

    def build_task(self, values: dict[str, Any], device: torch.device, split: str) -> Task:
        """Instantiate the task of a trial with the stored settings `values`."""
        task_class = self.tasks[values["task"]]
        config = task_class.Config.from_stored(values)
        backbone = self.get_backbone(config.backbone)
        return task_class(config, backbone, self.build_head(config), device, split)

    def get_method_label(self, config: TrialConfig) -> str:
        """Return the trial's name in tables."""
        representation, gradient = self.get_representation(config), self.get_gradient(config)
        label = config.get_method_label(representation)
        return label or (gradient.format_method_label(representation) if gradient else config.task)

    def get_version(self, component: Any) -> ComponentVersion:
        """Return the version of a registered component, with its plugin's digest if it has one."""
        digest = self._digests.get(_get_class(component))
        return ComponentVersion(component.name, component.version, digest)

    def _register(self, cls: Any, plugin: Plugin | None = None) -> Any:
        tables: dict[type, dict[str, Any]] = {
            Task: self.tasks,
            Backbone: self.backbones,
            Representation: self.representations,
            Gradient: self.gradients,
            Loss: self.losses,
        }
        base = next(base for base in tables if issubclass(cls, base))
        if existing := tables[base].get(cls.name):
            if not plugin or _get_class(existing) in self._digests:
                raise InputError(f"the name {cls.name!r} is taken; choose another")
            # This is no error, since the plugin may predate the built-in component.
            description = f"{base.__name__.lower()} {cls.name}"
            self.notices.append(f"{plugin.name} replaces the built-in {description}.")
        if plugin:
            if base is Task:
                _validate_task_members(cls)
            self._digests[cls] = plugin.digest
        tables[base][cls.name] = cls if base is Task else cls()
        return tables[base][cls.name]


def load_registry(plugins: tuple[Plugin, ...] = ()) -> Registry:
    return _load_with_plugins(plugins) if plugins else _load_without_plugins()


def unload_plugins() -> None:
    """Remove the import hook, which restores the caller's imports, as a notebook needs."""
    _load_with_plugins.cache_clear()
    uninstall_import_hook()


_load_with_plugins = lru_cache(maxsize=1)(Registry)  # The import hook serves one registry.
_load_without_plugins = cache(lambda: Registry(()))


def supports_task(backbone: Backbone, task: type[Task]) -> bool:
    return backbone.inputs == task.inputs and task.name in (backbone.only_for or [task.name])


def has_custom_loss_names(task: type[Task]) -> bool:
    return Role.METHOD not in task.Config.model_fields["loss"].metadata


def _validate_task_members(task_class: type[Task]) -> None:
    """Raise InputError for a hook that the trainer would not call, such as an undeclared one."""
    for member, replacement in _RENAMED_TASK_MEMBERS.items():
        if hasattr(task_class, member):
            raise InputError(
                f"{task_class.__name__}.{member} is not used by rotbench; define {replacement} "
                "instead, or rename it if it is unrelated"
            )
    for capability in capabilities.CAPABILITIES:
        members = {name for name in vars(capability) if not name.startswith("_")} - {"read_input"}
        defined = sorted(members.intersection(dir(task_class)))
        if defined and not issubclass(task_class, capability):
            raise InputError(
                f"{task_class.__name__} defines {defined[0]}, so add rotbench.tasks."
                f"{capability.__name__} to its base classes, or rename it if it is unrelated"
            )


def _get_offered_names(task: type[Task]) -> tuple[str, ...]:
    return ("target", *task.offers) if task.has_targets else task.offers


def _get_class(component: Any) -> type:
    return component if isinstance(component, type) else type(component)
