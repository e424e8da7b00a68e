"""Finds the user modules that a plugin imports, and imports them from memory.

A user module is one outside the standard library and site-packages. Its source is read once, and
an import hook makes every process run that source, even if the file changes during a sweep.
"""

import ast
import importlib.util
import linecache
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.abc import Loader
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from ...layers.errors import InputError

MAX_MODULES = 5000
_IMPORT_FUNCTIONS = ("import_module", "__import__")


class UserModule(NamedTuple):
    name: str
    path: str  # For a namespace package, the path that its __init__.py would have.
    content: bytes

    @property
    def is_package(self) -> bool:
        return Path(self.path).name == "__init__.py"

    @property
    def is_python(self) -> bool:
        return self.path.endswith(".py")

    @property
    def hashed_code(self) -> str | bytes:
        return strip_source(self.content) if self.is_python else self.content


@cache
def strip_source(source: str | bytes) -> str | bytes:
    """Return `source` without comments and docstrings, in canonical formatting."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return source  # The error is reported when the source is run.
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [statement for statement in body if not _is_no_op(statement)]
    return ast.unparse(tree)


def find_imports(source: str | bytes, package: str = "") -> Iterator[str]:
    """Yield every dotted name that `source` may import, inside functions too."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):
        return
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            start = package.rsplit(".", node.level - 1)[0] if node.level else ""
            base = ".".join(filter(None, [start, node.module]))
            yield from (f"{base}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(_IMPORT_FUNCTIONS):
            yield from (str(a.value) for a in node.args[:1] if isinstance(a, ast.Constant))


def find_user_modules(
    names: Iterable[str], directory: Path | None = None
) -> tuple[UserModule, ...]:
    """Return the user modules that `names` import, transitively. Search `directory` first."""
    modules: dict[str, UserModule | None] = {}
    pending = list(names)
    while pending:
        parent: UserModule | None = None
        for segment in pending.pop().split("."):
            name = f"{parent.name}.{segment}" if parent else segment
            if name not in modules:
                modules[name] = module = _find_module(name, parent, directory)
                if module and module.is_python:
                    package = name if module.is_package else name.rpartition(".")[0]
                    pending += find_imports(module.content, package)
            if not (parent := modules[name]) or not parent.is_package:
                break
        if len(modules) > MAX_MODULES and sum(map(bool, modules.values())) > MAX_MODULES:
            raise InputError(
                f"it imports over {MAX_MODULES:,} user modules; install large packages without -e"
            )
    return tuple(sorted(filter(None, modules.values())))


def _find_module(name: str, parent: UserModule | None, directory: Path | None) -> UserModule | None:
    if parent:
        return _find_in_directory(name, Path(parent.path).parent)
    is_reserved = name in sys.stdlib_module_names or name in ("rotbench", "__main__")
    if is_reserved or not name.isidentifier():
        return None
    sibling = _find_in_directory(name, directory) if directory else None
    if sibling and Path(sibling.path).exists():
        return sibling
    finders = (finder for finder in sys.meta_path if finder is not _IMPORT_HOOK)
    spec = next(filter(None, (finder.find_spec(name, None) for finder in finders)), None)
    location = spec and (spec.origin or next(iter(spec.submodule_search_locations or ()), None))
    if not spec or not location:
        return sibling
    path = Path(location).parent if Path(location).name == "__init__.py" else Path(location)
    if _is_installed(path):
        return None
    # As in Python, a regular package takes precedence over a directory with no __init__.py.
    return sibling if sibling and not spec.origin else _read_module(name, path)


def _find_in_directory(name: str, directory: Path) -> UserModule | None:
    stem = name.rpartition(".")[2]
    files = (directory / (stem + suffix) for suffix in ("/__init__.py", ".py", *EXTENSION_SUFFIXES))
    path = next(filter(Path.is_file, files), directory / stem)
    return _read_module(name, path) if stem.isidentifier() else None


def _read_module(name: str, path: Path) -> UserModule | None:
    if not path.exists():
        return None
    file = path / "__init__.py" if path.is_dir() else path
    return UserModule(name, str(file), file.read_bytes() if file.exists() else b"")


def _is_installed(path: Path) -> bool:
    is_standard = path.is_relative_to(sysconfig.get_path("stdlib"))
    return is_standard or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def _is_no_op(statement: ast.stmt) -> bool:
    is_constant = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_constant or isinstance(statement, ast.Pass)


class _ImportHook(Loader):
    """A finder and loader for `sys.meta_path` that imports `modules` from their stored source."""

    def __init__(self) -> None:
        self.modules: dict[str, UserModule] = {}
        self.directories: list[str] = []
        self.shadowed_modules: dict[str, ModuleType] = {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not (module := self.modules.get(name)) or not module.is_python:
            return None
        directories = [str(Path(module.path).parent)] if module.is_package else None
        return importlib.util.spec_from_file_location(
            name, module.path, loader=self, submodule_search_locations=directories
        )

    def exec_module(self, module: ModuleType) -> None:
        user_module = self.modules[module.__name__]
        run_source(importlib.util.decode_source(user_module.content), user_module.path, module)


_IMPORT_HOOK = _ImportHook()


def run_source(source: str, filename: str, module: ModuleType) -> None:
    """Execute `source` in `module`. Tracebacks show it even if `filename` does not exist."""
    linecache.cache[filename] = len(source), None, source.splitlines(keepends=True), filename
    exec(compile(source, filename, "exec"), vars(module))


def install_import_hook(modules: Iterable[UserModule], directories: Sequence[str]) -> None:
    """Import `modules` from their stored source from now on, and add `directories` to sys.path."""
    by_name: dict[str, UserModule] = {}
    for module in modules:
        if (other := by_name.setdefault(module.name, module)).path != module.path:
            raise InputError(f"{other.path} and {module.path} are both {module.name}; rename one")
    uninstall_import_hook()
    _IMPORT_HOOK.modules = by_name
    _IMPORT_HOOK.directories = [directory for directory in directories if directory not in sys.path]
    packages = {name.partition(".")[0] for name in by_name}
    for name in [name for name in sys.modules if name.partition(".")[0] in packages]:
        if str(getattr(sys.modules[name], "__file__", None) or ".py").endswith(".py"):
            _IMPORT_HOOK.shadowed_modules[name] = sys.modules.pop(name)
    sys.meta_path.insert(0, _IMPORT_HOOK)
    sys.path += _IMPORT_HOOK.directories


def uninstall_import_hook() -> None:
    """Restore `sys.path`, and the modules that the process had imported before the hook."""
    if _IMPORT_HOOK in sys.meta_path:
        sys.meta_path.remove(_IMPORT_HOOK)
    for name in [name for name, module in _IMPORT_HOOK.modules.items() if module.is_python]:
        sys.modules.pop(name, None)
    sys.modules.update(_IMPORT_HOOK.shadowed_modules)
    sys.path[:] = [directory for directory in sys.path if directory not in _IMPORT_HOOK.directories]
    _IMPORT_HOOK.modules, _IMPORT_HOOK.directories, _IMPORT_HOOK.shadowed_modules = {}, [], {}


@contextmanager
def reject_unhashed_imports(directories: Sequence[str]) -> Iterator[None]:
    """Raise InputError if the block imports an unhashed user module, whose edits no id tracks."""
    previous_names = set(sys.modules)
    yield
    for name in sorted(sys.modules.keys() - previous_names - _IMPORT_HOOK.modules.keys()):
        package, file = name.partition(".")[0], getattr(sys.modules[name], "__file__", None)
        roots = (Path(directory, package) for directory in directories)
        is_sibling = file and any(Path(file).with_suffix("").is_relative_to(root) for root in roots)
        if file and package != "rotbench" and (is_sibling or package in _IMPORT_HOOK.modules):
            del sys.modules[name]  # Otherwise the next trial in this process would pass the check.
            raise InputError(
                f"{file} is imported by a computed name, so rotbench cannot tell when it changes; "
                f"add `import {name}` to the plugin"
            )
