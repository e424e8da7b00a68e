"""The sources of the user's components: files, live classes and installed packages."""

import hashlib
import os
import pickle
import sys
import traceback
import types
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ...layers import Gradient, Loss, Representation
from ...layers.errors import InputError
from ..core.backbone import Backbone
from ..core.task import Task
from .code_fingerprint import UserModule, find_imports, find_user_modules, run_source, strip_source

ENTRY_POINT_GROUP = "rotbench.plugins"
_BASES = Task, Backbone, Representation, Gradient, Loss
_BASE_NAMES = "Gradient, Loss, Representation, Backbone or Task"


@dataclass(frozen=True)
class Plugin:
    """A user's file. It is sent to workers as text, with the user modules that it imports."""

    name: str
    source: Any
    modules: tuple[UserModule, ...] = ()
    directory: str = ""

    @staticmethod
    def read(origin: str | os.PathLike[str] | type) -> "Plugin":
        """Return the plugin for a file or a class, without running it."""
        if isinstance(origin, type):
            return ClassPlugin.from_class(origin)
        if not (path := Path(origin)).is_file():
            raise InputError(f"plugins: no file at {path}")
        source, directory = path.read_text(encoding="utf-8-sig"), path.absolute().parent
        modules = find_user_modules(find_imports(source), directory)
        return Plugin(path.name, source, modules, str(directory))

    @cached_property
    def digest(self) -> str:
        """A hash of all its code, excluding comments and docstrings."""
        modules = [(module.name, module.hashed_code) for module in self.modules]
        return hashlib.sha256(repr((self._get_hashed_code(), modules)).encode()).hexdigest()[:12]

    def load_components(self) -> list[type]:
        """Run the plugin, and return the component classes that it defines."""
        module = types.ModuleType(f"rotbench_plugin_{self.digest}")
        module.__file__ = str(Path(self.directory, self.name))
        sys.modules[module.__name__] = module
        run_source(self.source, self.name, module)
        packages = {imported.name.partition(".")[0] for imported in self.modules}
        return _select_components(list(vars(module).values()), {module.__name__, *packages})

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Convert any exception to an InputError that names the user's file and line."""
        try:
            yield
        except (Exception, SystemExit) as error:
            files = {self.name, *(module.path for module in self.modules)}
            frames = traceback.extract_tb(error.__traceback__)
            locations = [f"{f.filename}, line {f.lineno}" for f in frames if f.filename in files]
            location = locations[-1] if locations else self.name
            raise InputError(f"{location}: {type(error).__name__}: {error}") from None

    def _get_hashed_code(self) -> Any:
        return strip_source(self.source)


@dataclass(frozen=True)
class ClassPlugin(Plugin):
    """A class from a script or a notebook. It is pickled with all that it references."""

    code_digest: str = ""

    @classmethod
    def from_class(cls, component: type) -> "ClassPlugin":
        import cloudpickle

        from .object_fingerprint import ObjectHasher

        if not issubclass(component, _BASES) or "name" not in vars(component):
            raise InputError(f"plugins: {component.__name__} is no {_BASE_NAMES} with a `name`")
        name = vars(component)["name"]
        try:
            pickled, hasher = cloudpickle.dumps(component), ObjectHasher(component)
            # The data of a `from_torch` task, in `splits`, has a separate fingerprint.
            code_digest = ObjectHasher(component, skipped_attributes=["splits"]).digest
        except (TypeError, pickle.PicklingError) as error:
            raise InputError(
                f"plugins: {name} cannot be sent to the workers ({error}). Open files and "
                "connections where they are used, and not when the object is constructed."
            ) from None
        return cls(name, pickled, find_user_modules(hasher.modules), code_digest=code_digest)

    def load_components(self) -> list[type]:
        return [pickle.loads(self.source)]

    def _get_hashed_code(self) -> Any:
        return self.code_digest


@dataclass(frozen=True)
class InstalledPlugin(Plugin):
    """An installed package. `source` is its entry point."""

    def load_components(self) -> list[type]:
        loaded = self.source.load()
        values = list(vars(loaded).values()) if isinstance(loaded, types.ModuleType) else [loaded]
        return _select_components(values, {self.source.module.partition(".")[0]})

    def _get_hashed_code(self) -> Any:
        """Return all Python source of its package and of the editable packages that it imports."""
        spec = find_spec(self.source.module.partition(".")[0])
        if spec is None:
            return ""  # `load_components` reports the import error.
        roots = spec.submodule_search_locations or []
        paths = [path for root in roots for path in sorted(Path(root).rglob("*.py"))]
        sources = [strip_source(file.read_bytes()) for file in paths or [Path(str(spec.origin))]]
        return sources, [module.hashed_code for module in find_user_modules([self.source.module])]


def find_installed_plugins() -> list[InstalledPlugin]:
    entries = sorted(metadata.entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.name)
    return [InstalledPlugin(entry.name, entry) for entry in entries]


def _select_components(values: list[Any], packages: set[str]) -> list[type]:
    components = [
        value
        for value in values
        if isinstance(value, type) and issubclass(value, _BASES) and "name" in vars(value)
        # `from_torch` defines the user's class inside a function of rotbench.
        if value.__module__.partition(".")[0] in packages or "<locals>" in value.__qualname__
    ]
    if not components:
        raise InputError(f"it defines no {_BASE_NAMES} with a `name`")
    return list(dict.fromkeys(components))
