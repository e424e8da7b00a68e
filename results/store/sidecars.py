"""The small JSON files beside the tables: visualizations, progress and code version times."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .storage import Storage

VISUALIZATIONS = "pictures"
MAX_VISUALIZATION_BYTES = 24_000  # The limit applies to one trial's file.
PROGRESS_FILE = "progress.json"
_VERSIONS = "versions"


class Visualization(NamedTuple):
    kind: str  # It marks the sample as the typical one or the worst.
    sample: str
    error: str
    value: float
    webp: str  # The image is encoded in base64.


def get_visualizations_name(trial_id: str) -> str:
    return f"{VISUALIZATIONS}/{trial_id}.json"


def serialize_visualizations(visualizations: Sequence[Visualization]) -> bytes:
    return json.dumps([visualization._asdict() for visualization in visualizations]).encode()


def read_visualizations(storages: Sequence[Storage], trial_id: str) -> list[Visualization]:
    def parse(content: bytes) -> list[Visualization]:
        return [Visualization(**fields) for fields in json.loads(content)]

    for storage in storages:
        if storage.exists(name := get_visualizations_name(trial_id)):
            return storage.parse(name, parse, "Delete it; no score depends on it.")
    return []


def write_progress(storage: Storage, state: dict[str, Any]) -> None:
    storage.write(PROGRESS_FILE, json.dumps(state).encode())


def read_progress(storage: Storage) -> dict[str, Any]:
    """Return the state that `write_progress` stored, or {} if there is none."""
    if not storage.exists(PROGRESS_FILE):
        return {}
    remedy = "It holds no results: move it out of the directory, or run the sweep again."
    return storage.parse(PROGRESS_FILE, lambda content: dict(json.loads(content)), remedy)


def record_versions(storage: Storage, used_us: Mapping[str, int]) -> None:
    """Record when each code version last ran, so that tables can show the latest.

    Trial timestamps cannot tell, since a run reuses the earlier trials after an edit is undone.
    """
    for version, time_us in used_us.items():
        name = f"{_VERSIONS}/{hashlib.sha256(version.encode()).hexdigest()[:16]}.json"
        storage.write(name, json.dumps([version, time_us]).encode())


def read_versions(*storages: Storage) -> dict[str, int]:
    """Return the time of the last run of each code version, in microseconds since 1970."""
    remedy = "Move it out of the directory; it only records which code version ran last."
    entries = [
        storage.parse(name, _parse_version, remedy)
        for storage in storages
        for name in storage.list_names(_VERSIONS, ".json")
    ]
    return dict(sorted(entries))


def _parse_version(content: bytes) -> tuple[str, int]:
    version, time_us = json.loads(content)
    return str(version), int(time_us)
