"""The import rules of docs/architecture.md, and its rules on what may name what."""

import ast
import inspect
import re
import tomllib
from collections import defaultdict
from functools import cache
from graphlib import CycleError, TopologicalSorter
from importlib import import_module
from pathlib import Path

import pytest

from rotbench.tasks import Task
from rotbench.tasks.registry import load_registry

ROOT = Path(__file__).parents[1]
PACKAGES = ("layers", "tasks", "sweeps", "results", "harness")
SHARED_TASK_PACKAGES = ("core", "plugins", "data", "backbones")
TASK_FAMILIES = sorted(
    path.parent.name
    for path in ROOT.glob("tasks/*/__init__.py")
    if path.parent.name not in SHARED_TASK_PACKAGES
)
MIGRATION = "results/store/migration.py"


@cache
def parse_sources(prefix=""):
    """Return the syntax tree of each source file whose path starts with `prefix`."""
    if prefix:
        return {name: tree for name, tree in parse_sources().items() if name.startswith(prefix)}
    paths = sorted(path for package in PACKAGES for path in (ROOT / package).rglob("*.py"))
    return {path.relative_to(ROOT).as_posix(): ast.parse(path.read_text()) for path in paths}


def list_imports(name, tree):
    """Yield the absolute dotted name of all that a file imports, lazily or for types too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = ["rotbench", *name.split("/")][: -node.level] if node.level else []
            yield from (".".join(filter(None, [*base, node.module, a.name])) for a in node.names)


def find_importers(pattern, prefix=""):
    return {
        name
        for name, tree in parse_sources(prefix).items()
        if any(re.match(rf"({pattern})\b", imported) for imported in list_imports(name, tree))
    }


def list_constants(tree):
    return {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)}


def build_import_graph(sources):
    """Return, for each file, the files that it imports from."""
    graph = {}
    for name, tree in sources.items():
        graph[name] = set()
        for imported in list_imports(name, tree):
            first, *parts = imported.split(".")
            candidates = (
                "/".join(parts[:length]) + suffix
                for length in range(len(parts), 0, -1)
                for suffix in (".py", "/__init__.py")
            )
            if first == "rotbench":
                graph[name].add(next(file for file in candidates if file in sources))
    return graph


def find_cycle(graph):
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1]
    return None


@pytest.mark.parametrize(
    ("prefix", "forbidden"),
    [
        ("layers/", r"rotbench\.(tasks|sweeps|results|harness)|pandas|pydantic|scipy|yaml"),
        ("tasks/", r"rotbench\.(sweeps|results|harness)|pyarrow|duckdb"),
        ("tasks/core/", r"rotbench\.tasks\.(?!core\b)\w+"),
        ("sweeps/", r"rotbench\.(results(?!\.store\.migration)|harness)"),
        ("results/", r"rotbench\.(tasks|sweeps|harness|layers(?!\.errors))|torch|numba"),
    ],
)
def test_package_imports_only_lower_layers(prefix, forbidden):
    assert parse_sources(prefix) and not find_importers(forbidden, prefix)


@pytest.mark.parametrize("family", TASK_FAMILIES)
def test_only_the_registry_imports_a_task_family(family):
    importers = find_importers(rf"rotbench\.tasks\.{family}", "tasks/")
    outside = {name for name in importers if not name.startswith(f"tasks/{family}/")}
    assert outside - {"tasks/__init__.py"} == {"tasks/registry.py"}


def test_modules_have_no_import_cycle():
    assert find_cycle(build_import_graph(parse_sources())) is None


def test_sibling_subpackages_have_no_import_cycle():
    """Each import is an edge between the two children of the deepest directory that they share."""
    graph = defaultdict(set)
    for importer, imported_files in build_import_graph(parse_sources()).items():
        for imported in imported_files:
            source, target = importer.split("/"), imported.split("/")
            depth = 1 + sum(source[:n] == target[:n] for n in range(1, len(source)))
            if "__init__.py" not in (source[depth - 1], target[depth - 1]):
                graph["/".join(source[:depth])].add("/".join(target[:depth]))
    assert graph and find_cycle(graph) is None


def test_cycle_detection_sees_relative_and_lazy_imports():
    sources = {
        "tasks/a.py": ast.parse("from .inner import b"),
        "tasks/inner/b.py": ast.parse("def load():\n    from ..a import name"),
    }
    assert set(find_cycle(build_import_graph(sources))) == set(sources)


def test_ray_stays_in_one_subpackage():
    assert {name.rpartition("/")[0] for name in find_importers("ray")} == {"harness/execution/ray"}


@pytest.mark.parametrize(
    ("private_api", "expected_user"),
    [
        (r"ray(\.\w+)*\._[a-zA-Z]", "harness/execution/ray/private.py"),
        (r"torch(\.\w+)*\._[a-zA-Z]", "layers/backends/torch_private.py"),
        (r"numba\.core", "layers/backends/numba/compiler.py"),
    ],
)
def test_private_api_of_a_library_is_used_in_one_file(private_api, expected_user):
    users = find_importers(rf"{private_api}\w*") | {
        name
        for name, tree in parse_sources().items()
        if re.search(rf"(?<![\w.]){private_api}", ast.unparse(tree))
    }
    assert users == {expected_user}


def test_only_the_migration_names_an_earlier_release():
    pattern = r"(?i)\b0\.[12]\.0\b|\bformat 1\b|(earlier|older|previous) releases?"
    names = {name for name in parse_sources() if re.search(pattern, (ROOT / name).read_text())}
    assert names == {MIGRATION}


def test_results_names_no_task_gradient_or_backbone():
    registry = load_registry()
    names = {*registry.tasks, *registry.gradients, *registry.backbones} - {"inf"}  # A float too.
    sources = parse_sources("results/")
    assert {name for name, tree in sources.items() if list_constants(tree) & names} == {MIGRATION}


def test_no_file_lists_the_gradients_or_losses():
    registry = load_registry()
    # The first three are other components' defaults and baselines, and the last is a float too.
    names = {*registry.gradients, *registry.losses} - {"autograd", "rpmg", "l2", "inf"}
    definitions = {
        Path(inspect.getfile(type(component))).resolve()
        for component in registry.configurable_components
    }
    listings = {
        (ROOT / name).resolve()
        for name, tree in parse_sources().items()
        if len(list_constants(tree) & names) > 1
    }
    assert listings and listings <= definitions


def test_task_has_only_the_members_that_the_manual_describes():
    members = {name for name in (*dir(Task), *Task.__annotations__) if not name.startswith("_")}
    manual = (ROOT / "docs/plugins.md").read_text()
    assert len(members) <= 18
    assert not {name for name in members if not re.search(rf"[`.]{name}[`(]", manual)}


def test_every_package_is_installed():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    directories = {name.rpartition("/")[0] for name in parse_sources()}
    expected = {f"rotbench.{directory.replace('/', '.')}" for directory in directories}
    assert set(settings["tool"]["setuptools"]["packages"]) == expected


@pytest.mark.parametrize("package", PACKAGES)
def test_every_exported_function_and_class_has_a_docstring(package):
    module = import_module(f"rotbench.{package}")
    for name in module.__all__:
        exported = getattr(module, name)
        if inspect.isfunction(exported) or inspect.isclass(exported):
            (node,) = ast.parse(inspect.getsource(exported)).body
            assert ast.get_docstring(node), name
