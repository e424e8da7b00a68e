"""The commands that train or apply models: `run`, `train`, `cost` and `predict`."""

import json
import warnings
from pathlib import Path
from typing import Annotated

import typer

from ..console import print_dataframe, stderr_console
from . import arguments
from .arguments import OutputFormat, exit_on_error


def _reject_patience(value: str | None) -> None:
    if value is not None:
        raise typer.BadParameter("it is now called --step-timeout")


def run_sweep(
    sweep: arguments.SweepArgument,
    overrides: arguments.OverridesArgument = None,
    out: arguments.OutOption = None,
    address: Annotated[str | None, typer.Option(help="A Ray cluster: auto or HOST:PORT.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list the trials.")] = False,
    cpus: Annotated[int | None, typer.Option(min=1, help="Maximum local CPUs to use.")] = None,
    cpus_per_trial: arguments.CpusPerTrialOption = None,
    gpus_per_trial: arguments.GpusPerTrialOption = None,
    checkpoint_every: arguments.CheckpointEveryOption = 60,
    step_timeout: Annotated[
        float, typer.Option(min=1, help="Restart a trial after this many seconds without a step.")
    ] = 3600,
    keep_weights: arguments.KeepWeightsOption = False,
    patience: Annotated[str | None, typer.Option(hidden=True, callback=_reject_patience)] = None,
) -> None:
    """Train a sweep's missing trials on Ray Tune, then write the report."""
    from ...sweeps import read_sweep

    with exit_on_error():
        parsed = read_sweep(sweep, overrides or [])
        from .. import api  # Report errors in the sweep before the slow torch import.

        if dry_run:
            return api.dry_run(parsed, out=out, keep_weights=keep_weights)
        api.run(
            parsed,
            out=out,
            address=address,
            cpus=cpus,
            cpus_per_trial=cpus_per_trial,
            gpus_per_trial=gpus_per_trial,
            checkpoint_every=checkpoint_every,
            step_timeout=step_timeout,
            keep_weights=keep_weights,
        )


def train_trial(
    overrides: arguments.OverridesArgument = None,
    out: arguments.OutOption = None,
    cpus_per_trial: arguments.CpusPerTrialOption = None,
    gpus_per_trial: arguments.GpusPerTrialOption = None,
    checkpoint_every: arguments.CheckpointEveryOption = 60,
    keep_weights: arguments.KeepWeightsOption = False,
) -> None:
    """Train one trial in this process, without Ray. The results equal those of a sweep."""
    from ...sweeps import read_sweep

    with exit_on_error():
        parsed = read_sweep({"name": "train"}, overrides or [])
        from .. import api

        api.train(
            parsed,
            out=out,
            cpus_per_trial=cpus_per_trial,
            gpus_per_trial=gpus_per_trial,
            checkpoint_every=checkpoint_every,
            keep_weights=keep_weights,
        )


def measure_cost(
    overrides: arguments.OverridesArgument = None,
    out: arguments.OutOption = None,
    repeats: Annotated[int, typer.Option(min=1, max=1000, help="Repetitions per timing.")] = 6,
    cpus_per_trial: arguments.CpusPerTrialOption = None,
    gpus_per_trial: arguments.GpusPerTrialOption = None,
) -> None:
    """Measure each method's time and memory, for the layer alone and for a full step."""
    from ...results import load
    from ...results.report.page import write_report
    from ...results.store.costs import store_costs
    from ...results.store.storage import open_storage
    from ..cost import measure_costs, summarize_costs
    from ..execution.resources import ResourceRequest

    with exit_on_error():
        storage = open_storage(out or "runs/cost")
        resources = ResourceRequest(cpus_per_trial, gpus_per_trial)
        for rows in measure_costs(overrides or [], resources, repeats):
            store_costs(rows, storage)
            print(summarize_costs(rows), flush=True)
        path = write_report(load(storage.location), storage.open_subdirectory("report"), "cost")
        print(f"Report: {path}")


def predict_rotations(
    directory: arguments.DirectoryArgument,
    trial: Annotated[str, typer.Argument(help="A trial id, or a unique prefix of one.")],
    files: Annotated[list[str], typer.Argument(metavar="FILE...")],
    file_format: arguments.FormatOption = OutputFormat.TABLE,
    plugins: Annotated[
        list[Path] | None, typer.Option("--plugin", help="A plugin file that the trial used.")
    ] = None,
) -> None:
    """Predict the rotations of meshes, clouds or images, with a model saved by --keep-weights."""
    import numpy as np
    import pandas as pd

    from ..training.saved_models import Predictor, load_model

    with exit_on_error(), warnings.catch_warnings(record=True) as caveats:
        predictor: Predictor = load_model(directory, trial, plugins or []).predict  # type: ignore[assignment]
        prediction = predictor(files)
    for caveat in caveats:
        stderr_console.print(f"Warning: {caveat.message}")
    tensors = prediction if isinstance(prediction, tuple) else [prediction]
    outputs = dict(zip(predictor.output_names, tensors, strict=False))
    if file_format == OutputFormat.JSON:
        rows = ({name: outputs[name][i].tolist() for name in outputs} for i in range(len(files)))
        print(json.dumps([{"file": file, **row} for file, row in zip(files, rows, strict=True)]))
        return
    columns = {
        _format_column_name(name, index): tensor[:, *index].numpy()
        for name, tensor in outputs.items()
        for index in np.ndindex(tensor.shape[1:])
    }
    print_dataframe(pd.DataFrame({"file": files} | columns), file_format)


def _format_column_name(name: str, index: tuple[int, ...]) -> str:
    """Return an element's column name. Rotations use r11 to r33, like the `images` labels."""
    if len(index) == 1 and index[0] < 3:
        return f"{name}_{'xyz'[index[0]]}"
    return ("r" if name == "rotation" else name) + "".join(str(i + 1) for i in index)
