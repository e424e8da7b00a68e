"""The hashes that identify a trial: all that decides its numbers, and no path, host or name."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..layers import InputError
from ..results.store.migration import get_added_key_values
from ..tasks import Dataset, Role, Task, TrialConfig
from ..tasks.core.keys import get_keys_with_role
from ..tasks.data.caching import fingerprint_files
from ..tasks.registry import ComponentVersion, Registry

CORE_VERSION = 1
"""Incremented when a change to the layer or to the trainer changes every trial's numbers."""


@dataclass(frozen=True)
class CodeVersion:
    """The code and the pretrained weights that decide a trial's numbers."""

    core: int
    task: ComponentVersion
    backbone: ComponentVersion
    representation: ComponentVersion
    training: tuple[ComponentVersion, ...] = ()  # The gradient and the loss, if the trial has them.
    weights_fingerprint: str | None = None

    @property
    def model_components(self) -> dict[str, ComponentVersion]:
        """The components that decide what trained weights predict, by sweep key."""
        return {"task": self.task, "backbone": self.backbone, "representation": self.representation}

    @property
    def has_plugins(self) -> bool:
        components = *self.model_components.values(), *self.training
        return any(component.plugin_digest for component in components)

    def __str__(self) -> str:
        """Format the column `code_version`. `core` covers built-in gradients and losses at 1."""
        training = [each for each in self.training if each.plugin_digest or each.version != 1]
        weights = [f"weights@{self.weights_fingerprint}"] if self.weights_fingerprint else []
        fields = f"core@{self.core}", *self.model_components.values(), *training, *weights
        return " ".join(map(str, fields))


def hash_json(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def compute_settings_id(
    task: type[Task], values: Mapping[str, Any], dataset: Dataset, version: CodeVersion
) -> str:
    """Hash the settings, the data and the code version, but neither paths nor the seed.

    A key is omitted at the value that the migration gives to trials stored without it, so
    that both spellings are one trial.
    """
    excluded_keys = *get_keys_with_role(task, Role.PATH), "seed"
    added_values = get_added_key_values(task.name)
    settings = {
        key: value
        for key, value in values.items()
        if key not in excluded_keys and value not in (None, added_values.get(key))
    }
    return hash_json(settings, dataset.fingerprint, str(version))


def get_code_version(registry: Registry, config: TrialConfig) -> CodeVersion:
    """Return the versions of the code and the pretrained weights that `config` uses."""
    backbone = registry.get_backbone(config.backbone)
    return CodeVersion(
        core=CORE_VERSION,
        task=registry.get_version(registry.tasks[config.task]),
        backbone=registry.get_version(backbone),
        representation=registry.get_version(registry.get_representation(config)),
        training=tuple(map(registry.get_version, registry.get_method_components(config).values())),
        weights_fingerprint=backbone.fingerprint(config),
    )


def inspect_data(task: type[Task], config: TrialConfig, split: str) -> Dataset:
    """Return `task.inspect`, adding to its fingerprint the paths that the task does not hash."""
    dataset = task.inspect(config, split)
    hashed_by_task = get_keys_with_role(task, Role.TRAINING_DATA, Role.TEST_SET)
    contents = {
        key: _hash_path_content(key, Path(path))
        for key in get_keys_with_role(task, Role.PATH)
        if key not in hashed_by_task and (path := getattr(config, key))
    }
    if contents:
        return replace(dataset, fingerprint=hash_json(dataset.fingerprint, contents))
    return dataset


def _hash_path_content(key: str, path: Path) -> str:
    if not path.exists():
        raise InputError(f"{key}: no file or directory at {path}")
    files = sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]
    names = [file.relative_to(path).as_posix() for file in files]
    return hash_json(names, fingerprint_files(files))
