"""Generate reference.md and glossary.md from the code. Usage: python docs/write_reference.py"""

import inspect
import re
from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import typer

from rotbench.harness.cli import app
from rotbench.harness.cli.catalog import describe_component, group_components, summarize_component
from rotbench.results.report.prose import GLOSSARY
from rotbench.tasks import TrialConfig
from rotbench.tasks.registry import load_registry

NOTICE = "<!-- Written by write_reference.py. Edit the code, and run that. -->"
MODULES = "layers", "harness", "results", "results.figures", "tasks"


def format_table(headings: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    lines = [[*headings], ["---" for _ in headings], *rows]
    return "\n".join(f"| {' | '.join(c.replace('|', r'&#124;') for c in line)} |" for line in lines)


def get_first_sentence(documented: Any) -> str:
    text = " ".join((inspect.getdoc(documented) or "").partition("\n\n")[0].split())
    return re.split(r"(?<!al\.)(?<=\.) (?=[A-Z`])", text)[0]


def render_commands(group: Any, path: str) -> Iterator[str]:
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from render_commands(command, f"{path} {name}")
            continue
        options = [p for p in command.params if p.param_type_name == "option"]
        arguments = [p.metavar or p.name.upper() for p in command.params if p not in options]
        yield f"### {path} {name}\n\n`{' '.join([path, name, *arguments])}`\n\n{command.help}"
        visible = [option for option in options if not option.hidden]
        if visible:
            rows = ([f"`{p.opts[0]}`", str(p.default or ""), p.help or ""] for p in visible)
            yield format_table(["Option", "Default", "Meaning"], rows)


def render_keys() -> Iterator[str]:
    registry = load_registry()
    keys = {name: describe_component(registry, task) for name, task in registry.tasks.items()}
    common = [row for row in keys["arrays"] if row[0].partition("=")[0] in TrialConfig.model_fields]
    common = [row for row in common if sum(row in rows for rows in keys.values()) > len(keys) / 2]
    yield "Most tasks have these keys and defaults. [Sweeps](sweeps.md#keys) explains them."
    yield format_table(["Key and default", "Values"], ([f"`{key}`", text] for key, text in common))
    for name, task in registry.tasks.items():
        rows = ([f"`{key}`", text] for key, text in keys[name] if (key, text) not in common)
        yield f"### task={name}\n\n{get_first_sentence(task)}"
        yield format_table(["Key and default", "Values"], rows)
    for category, components in group_components(registry).items():
        if category != "task":
            rows = ([f"`{name}`", summarize_component(components[name])] for name in components)
            yield f"### Each {category}\n\n{format_table(['Name', 'Description'], rows)}"


def render_python_api() -> Iterator[str]:
    for module_name in MODULES:
        module = import_module(f"rotbench.{module_name}")
        names = getattr(module, "__all__", None) or [
            name
            for name, value in vars(module).items()
            if getattr(value, "__module__", "") == module.__name__ and not name.startswith("_")
        ]
        rows = []
        for name in names:
            value, call = getattr(module, name), ""
            if inspect.isfunction(value):
                parameters = inspect.signature(value).parameters.values()
                call = f"({', '.join(re.split('[:=]', str(p))[0] for p in parameters)})"
            is_documented = inspect.isfunction(value) or inspect.isclass(value)
            rows.append([f"`{name}{call}`", get_first_sentence(value) if is_documented else ""])
        yield f"### {module.__name__}\n\n{format_table(['Name', 'Description'], rows)}"


def render_pages() -> dict[str, str]:
    reference = [
        "# Reference",
        "Every [command](#commands), [key](#keys) and [Python name](#python). For more on one, "
        "see `rotbench COMMAND --help`, `rotbench list NAME`, or `help()` in Python.",
        "## Commands",
        *render_commands(typer.main.get_command(app), "rotbench"),
        "## Keys",
        *render_keys(),
        "## Python",
        *render_python_api(),
    ]
    terms = ([name, term["means"]] for name, term in GLOSSARY["terms"].items())
    glossary = ["# Glossary", format_table(["Term", "Meaning"], terms)]
    pages = {"reference.md": reference, "glossary.md": glossary}
    return {name: "\n\n".join([NOTICE, *blocks]) + "\n" for name, blocks in pages.items()}


if __name__ == "__main__":
    for name, text in render_pages().items():
        Path(__file__).with_name(name).write_text(text, encoding="utf-8")
