"""File access to a results directory, on a local disk or in an object store."""

import os
import time
import uuid
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import filelock
import pyarrow as pa
from pyarrow import fs

from ...layers.errors import InputError

T = TypeVar("T")
REFERENCE = Path(__file__).resolve().parents[1] / "reference"
_MAX_READ_ATTEMPTS = 8
_PARSE_ERRORS = ValueError, OSError, EOFError, KeyError, TypeError, zlib.error, pa.ArrowException


class Storage(ABC):
    """A directory. File names are relative to it, and use forward slashes."""

    def __init__(self, location: str, filesystem: Any, root: str) -> None:
        self.location, self.filesystem, self.root = location, filesystem, root.rstrip("/")

    def __str__(self) -> str:
        """Return the location without the credentials that a URI may contain."""
        return f"{self.location.partition('://')[0]}://{self.root}" if self.is_remote else self.root

    @property
    def is_remote(self) -> bool:
        return not isinstance(self.filesystem, fs.LocalFileSystem)

    def get_path(self, name: str) -> str:
        return f"{self.root}/{name}"

    def open_subdirectory(self, name: str) -> "Storage":
        base, *query = self.location.partition("?") if self.is_remote else (self.root,)
        location = f"{base.rstrip('/')}/{name}{''.join(query)}"
        return type(self)(location, self.filesystem, self.get_path(name))

    def exists(self, name: str) -> bool:
        return bool(self.filesystem.get_file_info(self.get_path(name)).type != fs.FileType.NotFound)

    def list_files(self, name: str) -> list[Any]:
        """Return the `FileInfo` of each file in the subdirectory `name`, except dot files."""
        selector = fs.FileSelector(self.get_path(name), allow_not_found=True)
        infos = self.filesystem.get_file_info(selector)
        visible = (info for info in infos if info.is_file and not info.base_name.startswith("."))
        return sorted(visible, key=lambda info: info.base_name)

    def list_names(self, directory: str, suffix: str = "") -> list[str]:
        names = (f"{directory}/{info.base_name}" for info in self.list_files(directory))
        return [name for name in names if name.endswith(suffix)]

    def read(self, name: str) -> bytes:
        with self.filesystem.open_input_stream(self.get_path(name), compression=None) as file:
            return bytes(file.read())

    def parse(self, name: str, parser: Callable[[bytes], T], remedy: str) -> T:
        """Return `parser(content)`. For a corrupt file, raise InputError ending with `remedy`."""
        # pyarrow reads an object in several requests, between which a writer may replace it.
        for attempt in range(_MAX_READ_ATTEMPTS if self.is_remote else 1):
            time.sleep(0.05 * attempt)
            try:
                return parser(self.read(name))
            except (InputError, FileNotFoundError, PermissionError):
                raise
            except _PARSE_ERRORS as error:
                cause = str(error).strip().partition("\n")[0]
        raise InputError(f"{self}/{name} is corrupt ({cause}). {remedy}")

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self.filesystem.delete_file(self.get_path(name))

    def write(self, name: str, content: bytes) -> None:
        """Write durably and atomically: a reader sees the old file or the complete new one."""
        try:
            self._write(name, content)
        except OSError as error:
            raise OSError(f"cannot write to {self} ({error})") from error

    @abstractmethod
    def _write(self, name: str, content: bytes) -> None: ...

    @abstractmethod
    def append(self, name: str, content: bytes) -> None:
        """Append to a log file, which must have only one writer."""

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Hold a best-effort lock that avoids redundant work. Correctness must not need it."""
        with ExitStack() as stack:
            if not self.is_remote:
                with suppress(OSError, NotImplementedError):  # Some file systems have no locks.
                    stack.enter_context(filelock.FileLock(self.get_path(".lock"), timeout=60))
            yield


class _LocalStorage(Storage):
    def _write(self, name: str, content: bytes) -> None:
        path = Path(self.get_path(name))
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary = Path(self.get_path(f".{uuid.uuid4().hex}.tmp"))
        try:
            with temporary.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
        if os.name == "posix":
            parent = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(parent)
            finally:
                os.close(parent)

    def append(self, name: str, content: bytes) -> None:
        path = Path(self.get_path(name))
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(content)


class _ObjectStorage(Storage):
    def _write(self, name: str, content: bytes) -> None:
        with self.filesystem.open_output_stream(self.get_path(name), compression=None) as file:
            file.write(content)

    def append(self, name: str, content: bytes) -> None:
        self.write(name, (self.read(name) if self.exists(name) else b"") + content)


def open_storage(location: str | os.PathLike[str]) -> Storage:
    location = os.fspath(location)
    if "://" in location:
        filesystem, root = fs.FileSystem.from_uri(location)
        if not isinstance(filesystem, fs.LocalFileSystem):
            return _ObjectStorage(location, filesystem, root)
        location = root
    root = Path(location).expanduser().absolute().as_posix()
    return _LocalStorage(root, fs.LocalFileSystem(), root)


def locate(name: str | os.PathLike[str]) -> Storage:
    """Return the results directory at a path or a URI, which need not exist yet.

    The name `reference` selects the packaged results, unless a local directory has that name.
    """
    is_packaged = os.fspath(name) == REFERENCE.name and not Path(name).is_dir()
    return open_storage(REFERENCE if is_packaged else name)


def report_folder(name: str | os.PathLike[str]) -> Storage:
    """Return the default report directory for the results at this path, URI or name."""
    storage = locate(name)
    if is_in_package(storage):
        storage = open_storage(Path("runs", REFERENCE.name))
    return storage.open_subdirectory("report")


def is_in_package(storage: Storage) -> bool:
    return not storage.is_remote and Path(storage.root).resolve().is_relative_to(REFERENCE.parent)
