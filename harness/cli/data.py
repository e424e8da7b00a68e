"""The subcommands of `rotbench data`."""

from pathlib import Path
from typing import Annotated

import typer

from ...layers.errors import InputError
from ..console import stderr_console
from .arguments import EXIT_FAILED, OverridesArgument, SweepArgument, exit_on_error

app = typer.Typer(help="Fetch, check, align and prepare data.", no_args_is_help=True)
_DATASETS = "modelnet40-aligned, modelnet10-so3, pascal3d, render-for-cnn, places, cambridge"


@app.command()
def fetch(
    name: Annotated[str, typer.Argument(help=_DATASETS)],
    out: Annotated[Path | None, typer.Option(help="Default: data/NAME.")] = None,
    url: Annotated[str | None, typer.Option(help="A mirror of the same file.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Accept the terms without asking.")] = False,
) -> None:
    """Show a dataset's terms of use, then download and unpack it."""
    from ..data.fetch import fetch_dataset, find_source, format_terms

    with exit_on_error():
        name, source = find_source(name, url)
        stderr_console.print(format_terms(source))
        if not (yes or typer.confirm("Accept, and download?", err=True)):
            raise InputError("nothing was downloaded; --yes accepts the terms")
        target = out or Path("data", name)
        digest = fetch_dataset(source, target, stderr_console)
    print(f"Unpacked into {target}. SHA-256 of the download: {digest}")


@app.command()
def check(
    data: Path,
    overrides: OverridesArgument = None,
    out: Annotated[Path, typer.Option(help="The output directory.")] = Path("runs/data-check"),
) -> None:
    """Report sample counts, corrupt files and invalid labels, and draw a contact sheet."""
    from ..data.check import check_data

    with exit_on_error():
        is_valid = check_data(data, overrides or [], out)
    raise typer.Exit(0 if is_valid else EXIT_FAILED)


@app.command()
def align(
    data: Path,
    out: Annotated[Path, typer.Option(help="The copy is written to OUT/CATEGORY.")],
    category: Annotated[str | None, typer.Argument(metavar="[category=NAME]")] = None,
) -> None:
    """Copy a category of shapes, each rotated in 90° steps to match the majority's heading."""
    from ..data.align import write_aligned_copy

    with exit_on_error():
        print(write_aligned_copy(data, category and category.removeprefix("category="), out))


@app.command()
def prepare(sweep: SweepArgument, overrides: OverridesArgument = None) -> None:
    """Fill the caches and fetch the pretrained weights that a sweep needs, on all cores."""
    from ...layers.cache import get_cache_directory
    from ...sweeps import read_sweep

    with exit_on_error():
        parsed = read_sweep(sweep, overrides or [])
        from ...sweeps.plan import plan_sweep

        with stderr_console.status("Reading the data"):
            plan = plan_sweep(parsed)
    trials = [*plan.trials, *(search.cell for search in plan.searches)]
    datasets = {(each.config["task"], each.dataset.fingerprint): each.dataset for each in trials}
    for (task, _), dataset in datasets.items():
        print(f"{task} · {dataset.category}: {dataset.summary}")
    print(f"Ready in {get_cache_directory('')}")
