"""The arguments, exit codes and error handling that the commands share."""

import glob
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from ..console import stderr_console
from ..errors import RunStopped

EXIT_FAILED, EXIT_BAD_INPUT, EXIT_INTERRUPTED = 1, 2, 130


class OutputFormat(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


def _complete_sweep(incomplete: str) -> list[str]:
    from ...sweeps import built_in_sweeps

    paths = glob.glob(f"{glob.escape(incomplete)}*")  # noqa: PTH207 (Path would normalize it.)
    files = [path for path in paths if path.endswith((".yaml", ".yml")) or Path(path).is_dir()]
    return [*built_in_sweeps(), *files]


FormatOption = Annotated[
    OutputFormat, typer.Option("--format", case_sensitive=False, help="table, csv or json.")
]
DirectoryArgument = Annotated[str, typer.Argument(metavar="DIR")]
SweepArgument = Annotated[
    str, typer.Argument(help="A sweep file or a built-in name.", autocompletion=_complete_sweep)
]
WhereOption = Annotated[
    str | None, typer.Option(metavar="SQL", help='A filter on the trials, such as "lr < 1".')
]
OverridesArgument = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Overrides, such as lr=1e-3 or seed=0,1,2."),
]
OutOption = Annotated[
    str | None, typer.Option(help="A directory, or a URI such as s3://. Default: runs/NAME.")
]
CpusPerTrialOption = Annotated[int | None, typer.Option(min=1, help="CPUs and threads per trial.")]
GpusPerTrialOption = Annotated[
    float | None, typer.Option(min=0, max=1, help="0 for the CPU; 0.25 runs four trials per GPU.")
]
CheckpointEveryOption = Annotated[float, typer.Option(min=0, help="Seconds between checkpoints.")]
KeepWeightsOption = Annotated[bool, typer.Option("--keep-weights", help="Save each final model.")]


@contextmanager
def exit_on_error() -> Iterator[None]:
    """Convert errors to a message and an exit code. Libraries raise ValueError for bad input."""
    try:
        yield
    except BrokenPipeError:
        raise
    except KeyboardInterrupt:
        raise typer.Exit(EXIT_INTERRUPTED) from None
    except RunStopped as error:
        stderr_console.print(error)
        raise typer.Exit(EXIT_FAILED) from None
    except (ValueError, OSError) as error:
        stderr_console.print(f"Error: {error}")
        raise typer.Exit(EXIT_BAD_INPUT) from None
