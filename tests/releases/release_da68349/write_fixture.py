"""Writes results/ and expected.json. Run it with release da68349 installed, and no results/ yet."""

import json
import os
import shutil
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from scipy.spatial.transform import Rotation
from typer.testing import CliRunner

from rotbench.harness import load_model
from rotbench.harness.cli import app
from rotbench.harness.training.checkpoints import Checkpoints
from rotbench.results import leaderboard, load

RESULTS = Path("results")
RESOURCES = "--cpus-per-trial 1 --gpus-per-trial 0"
SUMMED_COLUMNS = {
    "trials": "median_deg",
    "curves": "value",
    "errors": "value",
    "costs": "forward_ms",
}
POINTS = "steps=60 batch_size=8 points=32"
IMAGES = "steps=8 batch_size=8 size=16"
TINY_CNN = f"plugins=plugins/tiny_cnn.py backbone=tiny-cnn {IMAGES}"
VECTORS = "steps=20 batch_size=8"
WAHBA = "plugins=examples/wahba.py task=wahba"
RECOGNITION = (
    "task=recognition backbone=resnet-tiny-grey branches=spherical+image reconstruction=inflation "
    "test_views=1 image_size=16 voxels=16 bandwidth=8 spherical_epochs=0.6 image_epochs=1.6"
)
POINTS_SHAPE, IMAGES_SHAPE = [2, 32, 3], [2, 3, 16, 16]
RECOGNITION_SHAPES = {"spherical": [2, 7, 16, 16], "image": [2, 16, 16]}
# The training arguments, the input recipe and the input shape of each model.
MODELS = [
    (f"backbone=pointnet-small {POINTS}", "points", POINTS_SHAPE),
    (f"backbone=pointnet-frames {POINTS}", "points", POINTS_SHAPE),
    (f"task=unit-vector {POINTS}", "points", POINTS_SHAPE),
    (f"task=self-supervised {POINTS}", "points", POINTS_SHAPE),
    (f"plugins=examples/mean_pointnet.py backbone=mean-pointnet {POINTS}", "points", POINTS_SHAPE),
    (f"task=relocalization backbone=cnn-small {IMAGES}", "uniform", IMAGES_SHAPE),
    (f"task=modelnet-images views=4 {TINY_CNN}", "uniform", IMAGES_SHAPE),
    (f"task=pascal3d {TINY_CNN}", "uniform", IMAGES_SHAPE),
    (f"task=images {TINY_CNN}", "uniform", IMAGES_SHAPE),
    (RECOGNITION, {"spherical": "uniform", "image": "grey"}, RECOGNITION_SHAPES),
    (
        "plugins=examples/wahba.py,examples/cayley.py task=wahba steps=20 "
        "representation=cayley gradient=autograd",
        "uniform",
        [2, 6, 50],
    ),
    (f"backbone=pointnet-plain {POINTS}", "points", POINTS_SHAPE),
    (f"task=bop {TINY_CNN}", "uniform", IMAGES_SHAPE),
    (f"task=arrays backbone=mlp {VECTORS}", "uniform", [2, 2, 8, 3]),
    (f"task=inverse-kinematics backbone=mlp-narrow {VECTORS}", "uniform", [2, 19, 3]),
    (f"task=autoencoder backbone=mlp-narrow test_count=100 {VECTORS}", "uniform", [2, 3, 3]),
    (
        f"task=wahba-pairs backbone=pair-pointnet-small test_count=100 {VECTORS}",
        "uniform",
        [2, 100, 6],
    ),
    (f"task=fourier backbone=mlp-shallow representation=quat {VECTORS}", "uniform", [2, 4]),
    (
        "plugins=examples/wahba.py,examples/blend.py,examples/huber.py task=wahba steps=20 "
        "gradient=blend mix=0.8 loss=huber delta=0.2",
        "uniform",
        [2, 6, 50],
    ),
    *(
        (f"{WAHBA} steps=20 noise=0.05 gradient={gradient} seed={seed}", "uniform", [2, 6, 50])
        for gradient in ("autograd", "rpmg")
        for seed in (0, 1)
    ),
]


def run_command(arguments, output_directory=RESULTS, exit_code=0):
    command = f"{arguments} {RESOURCES} --out {output_directory}"
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == exit_code, f"{command}: {result.exit_code}: {result.output}"


def read_last_trial(output_directory=RESULTS):
    trials = pd.read_parquet(Path(output_directory, "trials.parquet"))
    return trials.iloc[-1]


def make_inputs(recipe, shape):
    """`recipe` and `shape` are dicts for a model that takes a dict of tensors."""
    if isinstance(shape, dict):
        return {name: make_inputs(recipe[name], shape[name]) for name in shape}
    inputs = np.random.default_rng(0).random(shape, dtype=np.float32)
    if recipe == "points":
        inputs *= np.array([1.0, 0.6, 0.3], np.float32)
        inputs -= inputs.mean(-2, keepdims=True)
    if recipe == "grey":
        inputs *= 255
    if recipe == "uint8":
        inputs = (255 * inputs).astype(np.uint8)
    if recipe == "rotation":  # `shape` is that of the quaternion (x, y, z, w).
        inputs = Rotation.from_quat(inputs).as_matrix().astype(np.float32)
    return torch.from_numpy(inputs)


def flatten_outputs(outputs):
    """Returns one flat list per output, by name if `outputs` is a dict."""
    if isinstance(outputs, dict):
        return {name: output.flatten().tolist() for name, output in outputs.items()}
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    return [output.flatten().tolist() for output in outputs]


def train_model(arguments):
    run_command(f"train {arguments} --keep-weights")
    trial = read_last_trial()
    assert trial.status == "done", f"{arguments}: status={trial.status}"
    plugins = dict(pair.split("=") for pair in arguments.split()).get("plugins")
    return {
        "trial_id": trial.trial_id,
        "task": trial.task,
        "backbone": trial.backbone,
        "plugins": plugins.split(",") if plugins else [],
        "arguments": arguments.split(),
    }


@torch.no_grad()
def compute_outputs(entry, recipe, shape):
    model = load_model(RESULTS, entry["trial_id"], plugins=entry["plugins"])
    outputs = flatten_outputs(model(make_inputs(recipe, shape)))
    record = {"inputs": recipe, "shape": shape, "outputs": outputs, "predict": None}
    if entry["task"] == "recognition":
        return record
    raw_recipe, raw_shape = ("uint8", [24, 20, 3]) if shape == IMAGES_SHAPE else (recipe, shape[1:])
    if recipe == "points":
        raw_shape = [200, 3]
    if entry["task"] == "fourier":
        raw_recipe = "rotation"
    outputs = flatten_outputs(model.predict(make_inputs(raw_recipe, raw_shape).numpy()))
    return record | {"predict": {"inputs": raw_recipe, "shape": raw_shape, "outputs": outputs}}


def summarize_tables():
    results, counts, sums = load(RESULTS), {}, {}
    for table, column in SUMMED_COLUMNS.items():
        count, total = results.query(f"SELECT count(*), sum({column}) FROM {table}").iloc[0]
        counts[table], sums[table] = int(count), float(total) if count else None
    rows = leaderboard(results)[["test_set", "label", "seeds"]].to_numpy().tolist()
    return {"counts": counts, "summed_columns": SUMMED_COLUMNS, "sums": sums, "leaderboard": rows}


def write_checkpoint():
    """Interrupts a trial after its first checkpoint, then resumes it in a copy of RESULTS."""
    arguments, save = f"{WAHBA} steps=30 seed=7", Checkpoints.save

    def save_and_interrupt(*args):
        save(*args)
        raise KeyboardInterrupt

    with patch.object(Checkpoints, "save", save_and_interrupt):
        run_command(f"train {arguments} --checkpoint-every 0", exit_code=130)
    with tempfile.TemporaryDirectory() as directory:
        results_copy = shutil.copytree(RESULTS, Path(directory, "results"))
        run_command(f"train {arguments}", results_copy)
        trial = read_last_trial(results_copy)
    return {
        "trial_id": trial.trial_id,
        "arguments": arguments.split(),
        "resumed_at": int(trial.resumed_at),
        "resumed_mean_deg": float(trial.mean_deg),
    }


def train_faulty_trial(loss, exit_code):
    arguments = (
        "plugins=examples/wahba.py,plugins/faulty_losses.py task=wahba steps=20 "
        f"gradient=autograd loss={loss}"
    )
    run_command(f"train {arguments}", exit_code=exit_code)
    trial = read_last_trial()
    return {"trial_id": trial.trial_id, "status": trial.status, "arguments": arguments.split()}


def write_fixture():
    os.chdir(Path(__file__).parent)
    faulty_trials = [train_faulty_trial("raising", 1), train_faulty_trial("non-finite", 0)]
    checkpoint = write_checkpoint()
    run_command(f"cost {WAHBA} gradient=autograd,rpmg --repeats 2")
    run_command("run search.yaml")
    models = [train_model(arguments) for arguments, _, _ in MODELS]
    for entry, (_, recipe, shape) in zip(models, MODELS, strict=True):
        entry |= compute_outputs(entry, recipe, shape)
    expected = {
        **summarize_tables(),
        "faulty_trials": faulty_trials,
        "checkpoint": checkpoint,
        "models": models,
    }
    for name in ("report", "tensorboard"):
        shutil.rmtree(RESULTS / name, ignore_errors=True)
    for path in RESULTS.rglob("*lock"):
        path.unlink()
    Path("expected.json").write_text(json.dumps(expected, indent=1, allow_nan=False) + "\n")


if __name__ == "__main__":
    write_fixture()
