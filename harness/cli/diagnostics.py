"""The commands that inspect an installation: `doctor`, `check` and `list`."""

import textwrap
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from .arguments import EXIT_FAILED, OverridesArgument, exit_on_error


def diagnose_environment(
    address: Annotated[str | None, typer.Option(help="Examine this Ray cluster's nodes.")] = None,
    out: Annotated[str | None, typer.Option(help="The results directory or URI to test.")] = None,
) -> None:
    """Describe and test this machine or a cluster. Attach the output to a bug report."""
    from ..doctor import CheckResult, diagnose_machine
    from ..execution.ray.driver import run_on_each_node_type

    passed = True
    with exit_on_error():
        machines = (
            run_on_each_node_type(address, partial(diagnose_machine, out))
            if address
            else [("This machine", diagnose_machine(out))]
        )
        for name, result in machines:
            print(name)
            checks = [CheckResult("worker", result, False)] if isinstance(result, str) else result
            for topic, text, is_ok in checks:
                passed &= is_ok
                message = textwrap.indent(text, " " * 20).strip()
                print(f"  {'ok' if is_ok else 'FAILED':7}{topic:11}{message}")
    raise typer.Exit(0 if passed else EXIT_FAILED)


def check_plugin(
    plugin: Annotated[str, typer.Argument(help="A file, or the name of an entry point.")],
    overrides: OverridesArgument = None,
) -> None:
    """Test that a plugin's components conform to their interfaces."""
    from ..conformance.runner import run_plugin_checks

    with exit_on_error():
        passed = run_plugin_checks(plugin, overrides or [])
    raise typer.Exit(0 if passed else EXIT_FAILED)


def list_components(
    name: Annotated[str | None, typer.Argument(help="Show its keys, values and defaults.")] = None,
    plugins: Annotated[
        list[Path] | None, typer.Option("--plugin", help="Also list this plugin's components.")
    ] = None,
) -> None:
    """List the tasks, backbones, representations, gradients, losses and built-in sweeps."""
    from ...tasks.registry import Plugin, load_registry
    from .catalog import print_catalog, print_component

    with exit_on_error():
        registry = load_registry(tuple(map(Plugin.read, plugins or [])))
        if name:
            print_component(registry, name)
        else:
            print_catalog(registry)
