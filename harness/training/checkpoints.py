"""Checkpoints, from which an interrupted trial resumes."""

import io
import pickle
import time
import zipfile
from typing import Any

import torch
from torch import nn

from ...results.store.migration import migrate_checkpoint
from ...results.store.storage import Storage
from ...tasks import Stage


def get_checkpoint_name(trial_id: str) -> str:
    return f"checkpoints/{trial_id}.pt"


def serialize_state(state: dict[str, Any]) -> bytes:
    buffer = io.BytesIO()
    torch.save(state, buffer)
    return buffer.getvalue()


def deserialize_state(content: bytes) -> dict[str, Any]:
    """Load only tensors and plain values, so that no code runs. Raise ValueError if corrupt."""
    try:
        # torch writes checksums but does not verify them.
        if corrupt_member := zipfile.ZipFile(io.BytesIO(content)).testzip():
            raise ValueError(f"wrong checksum of {corrupt_member}")
        return dict(torch.load(io.BytesIO(content), map_location="cpu", weights_only=True))
    except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, EOFError) as error:
        raise ValueError(error) from None


class Checkpointer:
    """Saves and restores one trial's checkpoint. `resumed_at` is the step that it restored."""

    def __init__(self, storage: Storage, trial_id: str, interval_s: float) -> None:
        self._storage, self._name = storage, get_checkpoint_name(trial_id)
        self._interval_s = interval_s
        self._saved_at = time.monotonic()
        self.resumed_at: int | None = None

    def should_save(self) -> bool:
        return time.monotonic() - self._saved_at >= self._interval_s

    def save(
        self, model: nn.Module, stages: list[Stage], device: torch.device, progress: dict[str, Any]
    ) -> None:
        state = {
            "model": model.state_dict(),
            "optimizers": [stage.optimizer.state_dict() for stage in stages],
            "random": torch.get_rng_state(),
            "cuda_random": torch.cuda.get_rng_state(device) if device.type == "cuda" else None,
        }
        self._storage.write(self._name, serialize_state(state | progress))
        self._saved_at = time.monotonic()

    def restore(
        self, model: nn.Module, stages: list[Stage], device: torch.device
    ) -> dict[str, Any] | None:
        """Load the checkpoint and return its state, or None if it is missing or corrupt."""
        try:
            state = migrate_checkpoint(deserialize_state(self._storage.read(self._name)))
        except (FileNotFoundError, ValueError):
            return None  # Restarting from step 0 gives the same results.
        model.load_state_dict(state["model"])
        for stage, optimizer_state in zip(stages, state["optimizers"], strict=True):
            if stage.follows_recipe:  # Its settings depend on the config and on the current device.
                optimizer_state["param_groups"] = stage.optimizer.state_dict()["param_groups"]
            stage.optimizer.load_state_dict(optimizer_state)
        torch.set_rng_state(state["random"])
        if device.type == "cuda" and state["cuda_random"] is not None:
            torch.cuda.set_rng_state(state["cuda_random"], device)
        self.resumed_at = state["history"]["steps"]
        return state
