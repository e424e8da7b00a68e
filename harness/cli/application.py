"""The Typer application, its commands and its entry point."""

import os
import sys
from importlib import metadata
from typing import Annotated

import typer

from . import data, diagnostics, models, results
from .arguments import EXIT_INTERRUPTED

app = typer.Typer(
    help="Sweep rotation representations and gradient layers, and report the results.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("run")(models.run_sweep)
app.command("train")(models.train_trial)
app.command("cost")(models.measure_cost)
app.command("predict")(models.predict_rotations)
app.command("status")(results.show_status)
app.command("query")(results.query_results)
app.command("report")(results.build_report)
app.command("merge")(results.merge_results)
app.command("remove")(results.remove_trials)
app.command("doctor")(diagnostics.diagnose_environment)
app.command("check")(diagnostics.check_plugin)
app.command("list")(diagnostics.list_components)
app.add_typer(data.app, name="data")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"rotbench {metadata.version('rotbench')}")
        raise typer.Exit


_VERSION = typer.Option("--version", callback=_print_version, help="Show the version and exit.")


@app.callback()
def _declare_global_options(version: Annotated[bool, _VERSION] = False) -> None:
    pass


def main() -> None:
    # Arrow's default allocator retains freed memory, which the rest of the process cannot reuse.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    try:
        app()
    except KeyboardInterrupt:
        sys.exit(EXIT_INTERRUPTED)
