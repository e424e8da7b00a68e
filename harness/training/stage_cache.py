"""The on-disk cache of shared stages, which one trial trains and the others load."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout
from torch import nn

from ...layers.cache import get_writable_cache_directory
from ...tasks import Shared
from ...tasks.data.caching import compute_fingerprint
from .checkpoints import deserialize_state, serialize_state
from .failures import StageLockedError

NO_TIMEOUT = -1


@dataclass(frozen=True)
class CachedStage:
    module: nn.Module | None = None
    path: Path = Path()

    def load(self) -> bool:
        if self.module is None:
            return False
        try:
            self.module.load_state_dict(deserialize_state(self.path.read_bytes()))
        except (FileNotFoundError, ValueError):
            return False
        return True

    def save(self) -> None:
        if self.module is not None:
            temp_path = self.path.with_suffix(".part")
            temp_path.write_bytes(serialize_state(self.module.state_dict()))
            temp_path.replace(self.path)


@contextmanager
def lock_shared_stage(
    shared: Shared | None, code_version: str, timeout_s: float
) -> Iterator[CachedStage]:
    """Lock the stage and yield its cache entry, which does nothing if `shared` is None."""
    if shared is None:
        yield CachedStage()
        return
    directory = get_writable_cache_directory("stages")
    key = compute_fingerprint(code_version, shared.key)
    try:
        lock = FileLock(directory / f"{key}.lock").acquire(timeout_s)
    except Timeout:
        raise StageLockedError(f"another trial holds the lock of the shared stage {key}") from None
    with lock:
        yield CachedStage(shared.module, directory / f"{key}.pt")
