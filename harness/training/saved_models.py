"""Saving and loading a trial's final model, and predicting with it."""

import itertools
import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import default_collate

from ...layers.backends.torch_private import tree_leaves, tree_map
from ...layers.errors import InputError
from ...results.store.migration import FORMAT_VERSION, UNKNOWN_DIGEST, migrate_model
from ...results.store.parquet import match_trial_ids
from ...results.store.schema import WEIGHTS, get_weights_name
from ...results.store.snapshot import Snapshot
from ...results.store.storage import Storage, open_storage
from ...sweeps.trial import Trial
from ...tasks import SupportsInitialization, SupportsPrediction, Task
from ...tasks.registry import ComponentVersion, Plugin, Registry, load_registry, unload_plugins
from .checkpoints import deserialize_state, serialize_state

_BATCH_SIZE = 32


def serialize_model(trial: Trial, task: Task, model: nn.Module) -> bytes:
    """Return the file of a trained model, with the versions of the components that built it."""
    components = trial.code_version.model_components
    state = {
        "format": FORMAT_VERSION,
        "config": trial.config,
        "code_version": str(trial.code_version),
        "components": {key: tuple(version) for key, version in components.items()},
        "layout": task.layout if isinstance(task, SupportsInitialization) else None,
        "model": model.state_dict(),
    }
    return serialize_state(state)


def load_model(
    results: str | os.PathLike[str],
    trial_id: str,
    plugins: Sequence[str | os.PathLike[str] | type] = (),
) -> nn.Module:
    """Load the model of a trial that ran with --keep-weights, on the CPU and in evaluation mode.

    Args:
        results: the output directory of the run.
        trial_id: an id from the `trials` table, or a unique prefix of one.
        plugins: the files or classes that the trial used. Results never contain code.

    Returns:
        For most tasks a `Regressor`, from a batch of prepared inputs to rotations (B, 3, 3).
        Its `predict` method takes raw shapes or images; see `Predictor`.
    """
    storage = open_storage(results)
    remedy = "Move it out of the directory, and rerun the trial with --keep-weights."
    trial_id = _resolve_trial_id(storage, trial_id)
    state = migrate_model(
        storage.parse(get_weights_name(trial_id), deserialize_state, remedy),
        f"{storage}/{get_weights_name(trial_id)}",
        lambda: _read_code_version(storage, trial_id),
    )
    try:
        return _rebuild_model(state, load_registry(tuple(map(Plugin.read, plugins))))
    finally:
        unload_plugins()


def _read_code_version(storage: Storage, trial_id: str) -> str:
    rows = Snapshot(storage).trials.filter(match_trial_ids([trial_id])).to_pylist()
    return rows[0]["code_version"] if rows else ""


def _rebuild_model(state: dict[str, Any], registry: Registry) -> nn.Module:
    try:
        task = registry.build_task(state["config"], torch.device("cpu"), "test")
    except KeyError as name:
        raise InputError(f"the trial used {name}, which is not built in; pass its plugin") from None
    components = {"task": task, "backbone": task.backbone, "representation": task.representation}
    for key, stored in state["components"].items():
        _validate_version(key, ComponentVersion(*stored), registry.get_version(components[key]))
    if isinstance(task, SupportsInitialization):
        task.layout = state["layout"]
    model = task.build_model()
    model.load_state_dict(state["model"])
    if not hasattr(model, "predict"):
        model.predict = Predictor(task, model)  # type: ignore[assignment]
    return model.eval()


def _validate_version(key: str, stored: ComponentVersion, loaded: ComponentVersion) -> None:
    """Raise InputError unless `loaded` is the component that the weights were trained with."""
    if stored.plugin_digest and not loaded.plugin_digest:
        raise InputError(
            f"the model was trained with a plugin for the {key} {stored.name}; pass that plugin"
        )
    if loaded.plugin_digest and not stored.plugin_digest:
        raise InputError(
            f"the model was trained with the built-in {key} {stored.name}, but a plugin "
            "replaces it; omit that plugin"
        )
    if stored.version != loaded.version:
        raise InputError(
            f"the model was trained with the {key} {stored}, but {loaded} is loaded; "
            "load it with the version that trained it"
        )
    if stored.plugin_digest not in (loaded.plugin_digest, UNKNOWN_DIGEST):
        warnings.warn(
            f"the plugin of the {key} {stored.name} has changed since the model was trained "
            f"({stored} then, {loaded} now), so the predictions may be wrong",
            stacklevel=4,
        )


@dataclass(frozen=True, eq=False, repr=False)
class Predictor:
    """A loaded model's `predict`, which prepares its inputs as its task did in training."""

    task: Task
    model: nn.Module

    @property
    def output_names(self) -> tuple[str, ...]:
        return self._interface.output_names

    @property
    def _interface(self) -> SupportsPrediction:
        return self.task if isinstance(self.task, SupportsPrediction) else SupportsPrediction()

    def __call__(self, inputs: Any) -> Any:
        """Return the prediction for one input, such as a rotation (3, 3), or (N, 3, 3) for a list.

        An input is a file, points (N, 3), a pair of vertices and triangles, or an image.
        """
        if isinstance(inputs, list) and not inputs:
            raise InputError("`inputs` is an empty list; pass at least one input")
        for caveat in self._interface.list_input_caveats():
            warnings.warn(caveat, stacklevel=2)
        read_input = getattr(self.task, "read_input", self._interface.read_input)
        prepared = map(read_input, inputs if isinstance(inputs, list) else [inputs])
        batch_outputs = []
        for _, group in itertools.groupby(prepared, _get_shapes):
            while batch := list(itertools.islice(group, _BATCH_SIZE)):
                batch_outputs.append(self._predict_batch(default_collate(batch)))
        outputs = [torch.cat(tensors) for tensors in zip(*batch_outputs, strict=True)]
        outputs = outputs if isinstance(inputs, list) else [output[0] for output in outputs]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    @torch.no_grad()
    def _predict_batch(self, batch: Any) -> tuple[Tensor, ...]:
        device = next(self.model.parameters()).device
        outputs = self.model(tree_map(lambda tensor: tensor.to(device), batch))
        return outputs if isinstance(outputs, tuple) else (outputs,)


def _get_shapes(inputs: Any) -> list[torch.Size]:
    return [tensor.shape for tensor in tree_leaves(inputs)]


def _resolve_trial_id(storage: Storage, prefix: str) -> str:
    saved_ids = [info.base_name.removesuffix(".pt") for info in storage.list_files(WEIGHTS)]
    if not saved_ids:
        raise InputError(f"{storage} has no weights; pass a run that used --keep-weights")
    matches = [trial_id for trial_id in saved_ids if trial_id.startswith(prefix.strip().lower())]
    if len(matches) != 1:
        raise InputError(
            f"{storage} has {len(matches)} models whose ids start with {prefix!r}; "
            f"choose from {', '.join((matches or saved_ids)[:10])}"
        )
    return matches[0]
