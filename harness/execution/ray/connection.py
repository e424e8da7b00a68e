"""Starts a private Ray cluster, or joins the user's."""

import logging
import os
import secrets
import shutil
import socket
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock

from ....layers.errors import InputError
from ..resources import Resources

_PACKAGES = ("harness", "layers", "results", "sweeps", "tasks")
_MAX_NODES_PER_GROUP = 100
_MAX_TEMP_ROOT_LENGTH = 24
"""Ray appends up to 64 characters to the path of a socket, which is limited to 103."""
_TEMP_PREFIX = "rb-"
_LOG_OPTIONS = {"log_to_driver": False, "logging_level": logging.CRITICAL}


@contextmanager
def connect_to_cluster(
    address: str | None, machine: Resources
) -> Iterator[tuple[list[Resources], Path]]:
    """Yield the nodes and a temporary directory. Without `address`, start Ray on `machine`."""
    if address:
        if import_isolated_ray.cache_info().currsize:
            raise InputError("this process has run a private cluster; restart it to join another")
        _validate_address(address)
    ray = _import_ray() if address else import_isolated_ray()
    if ray.is_initialized():
        raise InputError("this process is already connected to Ray; call ray.shutdown() first")
    with create_temp_directory() as temp_directory:
        try:
            if address:
                _join_cluster(ray, address, temp_directory)
            else:
                _start_cluster(ray, machine, temp_directory)
            yield _list_nodes(ray), temp_directory
        finally:
            ray.shutdown()


@cache
def import_isolated_ray() -> Any:
    """Import Ray so that a cluster it starts listens on loopback and makes no outbound calls."""
    if "ray" in sys.modules:
        raise InputError(
            "this process has already imported Ray, so a cluster that it starts would listen on "
            "the network. Restart it without that import, or pass an address."
        )
    # Ray reads these variables once, on import. The first applies to Linux too, despite its name.
    os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_AUTH_MODE="token")
    os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(32)
    os.environ["RAY_CHDIR_TO_TRIAL_DIR"] = "0"  # This keeps a plugin's relative paths valid.
    ray = _import_ray()
    from .private import disable_api_server

    disable_api_server()
    return ray


def _import_ray() -> Any:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    # Under `uv run`, each worker would otherwise reinstall the dependencies.
    os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"
    import ray

    return ray


def _validate_address(address: str) -> None:
    """Raise InputError if `address` is unreachable, which Ray would retry for minutes."""
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or "://" in address:
        raise InputError(f"--address must be auto or HOST:PORT, not {address!r}")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
    except (OSError, OverflowError) as error:
        raise InputError(f"--address: no Ray cluster responds at {address} ({error})") from None


def _start_cluster(ray: Any, machine: Resources, temp_directory: Path) -> None:
    try:
        ray.init(
            address="local",
            include_dashboard=False,
            num_cpus=machine.cpus,
            num_gpus=int(machine.gpus),
            object_store_memory=100 * 2**20,
            _temp_dir=str(temp_directory),
            **_LOG_OPTIONS,
        )
    except Exception as error:  # Ray raises a bare Exception when its 30 s timeout expires.
        raise ConnectionError(
            f"Ray did not start; if the machine is overloaded, try again. Ray reported: {error}"
        ) from None


def _join_cluster(ray: Any, address: str, temp_directory: Path) -> None:
    """Connect, and upload this copy of rotbench, so that nodes need only its dependencies."""
    source, staged = Path(__file__).parents[3], temp_directory / "rotbench"
    ignore = shutil.ignore_patterns("__pycache__", "*.parquet")
    for package in _PACKAGES:
        shutil.copytree(source / package, staged / package, ignore=ignore)
    try:
        ray.init(address=address, runtime_env={"py_modules": [str(staged)]}, **_LOG_OPTIONS)
    except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:
        raise InputError(
            f"--address: cannot join {address}. Run on one of the cluster's nodes, with "
            f"RAY_AUTH_MODE=token and its RAY_AUTH_TOKEN set. Ray reported: {error}"
        ) from None


def _list_nodes(ray: Any) -> list[Resources]:
    """Return the live nodes, and those that an autoscaler can start for pending trials."""
    from .private import get_node_groups

    def parse_resources(resources: dict[str, float]) -> Resources:
        return Resources(int(resources.get("CPU", 0)), resources.get("GPU", 0))

    startable: Counter[Resources] = Counter()
    for resources, max_count in get_node_groups():
        count = max_count if 0 <= max_count <= _MAX_NODES_PER_GROUP else _MAX_NODES_PER_GROUP
        startable[parse_resources(resources)] += count
    live = Counter(parse_resources(node["Resources"]) for node in ray.nodes() if node["Alive"])
    return list((startable | live).elements())


@contextmanager
def create_temp_directory() -> Iterator[Path]:
    """Yield a locked directory that is private to the user, and short enough for Ray's sockets."""
    root = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    if len(os.fsencode(root)) > _MAX_TEMP_ROOT_LENGTH and os.name == "posix":
        root = "/tmp"
    # A file lock may not be visible to other hosts, so each host removes only its directories.
    marker_name = f"rotbench-on-{socket.gethostname()}"
    _remove_stale_directories(Path(root), marker_name)
    with (
        tempfile.TemporaryDirectory(
            prefix=_TEMP_PREFIX, dir=root, ignore_cleanup_errors=True
        ) as directory,
        FileLock(Path(directory, "lock")),
    ):
        Path(directory, marker_name).touch()
        yield Path(directory)


def _remove_stale_directories(root: Path, marker_name: str) -> None:
    """Remove the temporary directories of killed runs, whose locks are free."""
    for directory in root.glob(f"{_TEMP_PREFIX}*"):
        with suppress(OSError):  # The directory belongs to another user, or is in use.
            is_owned = os.name != "posix" or directory.lstat().st_uid == os.getuid()
            if is_owned and (directory / marker_name).exists():
                with FileLock(directory / "lock", blocking=False):
                    shutil.rmtree(directory, ignore_errors=True)
