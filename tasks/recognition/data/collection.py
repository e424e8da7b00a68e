"""The interface of a multi-view collection: classes, their objects, and each object's views."""

from abc import ABC, abstractmethod
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ....layers.errors import InputError
from .images import MaskedImage


class Sample(NamedTuple):
    """One view of one object. `object_id` has the form `<class>/<name>`."""

    object_id: str
    view: str

    @property
    def name(self) -> str:
        return f"{self.object_id}/{self.view}"


def get_class_name(object_id: str) -> str:
    return object_id.partition("/")[0]


@dataclass(frozen=True)
class Collection(ABC):
    fingerprint: str
    views: Mapping[str, Sequence[str]]
    """The names of the views that have a foreground, by object id."""
    empty_samples: Sequence[str]
    """The names of the samples that have no foreground."""

    @property
    def classes(self) -> list[str]:
        return sorted(set(map(get_class_name, self.views)))

    @abstractmethod
    def get_path(self, sample: Sample) -> Path | None:
        """Return the sample's image file or its object's mesh file, or None if it is generated."""

    @abstractmethod
    def load_image(self, sample: Sample, size: int) -> MaskedImage:
        """Return the sample as a framed image of `size` × `size` pixels."""


def find_files(root: Path, suffixes: Container[str]) -> list[Path]:
    """Return the non-hidden files at any depth in the class directories under `root`."""
    if not root.is_dir():
        raise InputError(f"{root} is not a directory; pass one with a subdirectory for each class")
    files = []
    for path in root.iterdir():
        if path.is_dir() and not path.name.startswith((".", "__MACOSX")):
            children = (child for child in path.iterdir() if not child.name.startswith("."))
            files += [child for child in children if child.suffix.lower() in suffixes]
            files += find_files(path, suffixes)
    return sorted(files, key=Path.as_posix)


def format_names(names: Sequence[str], max_count: int = 20) -> str:
    suffix = f" and {len(names) - max_count} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + suffix
