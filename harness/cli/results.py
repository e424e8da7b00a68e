"""The commands that read or edit results. None of them imports torch or Ray."""

import re
import shlex
from pathlib import Path
from typing import Annotated

import typer

from .. import output
from ..console import print_dataframe
from .arguments import DirectoryArgument, FormatOption, OutputFormat, WhereOption, exit_on_error

_SQL_PREFIX = re.compile(
    r"\s*(--|/\*|\(|(select|with|from|describe|summarize|show|pivot|unpivot|values|explain|copy"
    r"|create|set|pragma|call|table)\b.*\s)",
    re.IGNORECASE | re.DOTALL,
)


def show_status(directory: DirectoryArgument) -> None:
    """Show a run's progress, remaining time and failures."""
    from ...results import locate

    with exit_on_error():
        output.print_status(locate(directory))


def query_results(
    arguments: Annotated[list[str], typer.Argument(metavar="DIR... [SQL]")],
    file_format: FormatOption = OutputFormat.TABLE,
    where: WhereOption = None,
) -> None:
    """Rank the methods, or run DuckDB SQL on trials, curves, errors, costs and published."""
    from ...results import leaderboard, load

    *directories, last = arguments
    is_sql = bool(directories) and bool(_SQL_PREFIX.match(last)) and not Path(last[:255]).is_dir()
    with exit_on_error():
        results = load(*(directories if is_sql else arguments)).where(where)
        if not is_sql and file_format == OutputFormat.TABLE:
            output.print_leaderboard(results)
        else:
            print_dataframe(results.query(last) if is_sql else leaderboard(results), file_format)


def build_report(
    directories: Annotated[list[str], typer.Argument(metavar="DIR...")],
    out: Annotated[str | None, typer.Option(help="Default: report/ in the first DIR.")] = None,
    where: WhereOption = None,
    metrics: Annotated[str, typer.Option(help="Table metrics, such as median_deg,acc_5.")] = "",
) -> None:
    """Write the tables and figures of one or several results directories."""
    from ...results import load, locate, report_folder
    from ...results.report.page import write_report
    from ...results.store.storage import open_storage

    with exit_on_error():
        target = open_storage(out) if out else report_folder(directories[0])
        title = ", ".join(Path(locate(directory).root).name for directory in directories)
        results = load(*directories).where(where)
        print(write_report(results, target, title, re.findall(r"[^,\s]+", metrics)))


def merge_results(
    directories: Annotated[list[str], typer.Argument(metavar="DIR...")],
    out: Annotated[str, typer.Option(help="The destination results directory.")],
) -> None:
    """Merge the trials, models and costs of results directories into one, without duplicates."""
    from ... import results

    with exit_on_error():
        for directory in directories:
            print(f"{directory}: added {results.merge(directory, out)} trials")


def remove_trials(
    directory: DirectoryArgument,
    where: Annotated[str, typer.Option(metavar="SQL", help="Such as \"method = '6D'\".")],
    yes: Annotated[bool, typer.Option("--yes", help="Remove, instead of only listing.")] = False,
) -> None:
    """Move trials out of a results directory, to a backup that `merge` can restore."""
    from ... import results

    with exit_on_error():
        stored = results.load(directory)
        matches = stored.where(where).trials
        output.print_trials(matches, stored.tasks)
        counts = f"{len(matches)} of {len(stored.trials)} trials"
        backup = results.remove(directory, where) if yes else None
        if backup:
            undo = shlex.join(["rotbench", "merge", backup, "--out", str(stored.storages[0])])
            print(f"Removed {counts}. To restore them: {undo}")
        else:
            hint = "; pass --yes to remove them" if len(matches) else ""
            print(f"{counts} match. Nothing was removed{hint}.")
