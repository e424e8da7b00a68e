"""What enters a trial's id, and which trials are ranked together."""

import shutil
from pathlib import Path

import pytest

from rotbench.results import experiments, load
from rotbench.sweeps import read_sweep
from rotbench.sweeps.plan import plan_sweep

from ..harness.support import (
    TINY_ARGUMENTS,
    TINY_PLUGIN,
    invoke_cli,
    read_trials,
    run_without_ray,
    write_shapes,
)

FORMAT_1_RESULTS = Path(__file__).parents[1] / "releases/release_a0273a6_search/results"


def write_sweep_with_key(directory, key, *edits):
    """Write a sweep of the tiny task, with the line `key` added to its Config."""
    source = TINY_PLUGIN.read_text().replace("    pause: float", f"    {key}\n    pause: float")
    source = source.replace("import os\n", "import os\nfrom typing import Annotated\n")
    source = source.replace("import Backbone,", "import Role, Backbone,")
    for old, new in edits:
        source = source.replace(old, new)
    (directory / "mine.py").write_text(source)
    (directory / "mine.yaml").write_text("plugins: mine.py\ntask: tiny")
    return str(directory / "mine.yaml")


def test_key_name_does_not_imply_path_role(tmp_path):
    sweep = write_sweep_with_key(tmp_path, 'weights: str = "uniform"')
    planned = plan_sweep(read_sweep(sweep, ["weights=uniform,inverse,area"])).trials
    assert [trial.config["weights"] for trial in planned] == ["uniform", "inverse", "area"]


@pytest.mark.parametrize("annotation", ["Path | None", "Annotated[str | None, Role.PATH]"])
def test_path_key_is_hashed_by_content(tmp_path, annotation):
    sweep = write_sweep_with_key(tmp_path, f"table: {annotation} = None")

    def plan_trial_id(name, content):
        (tmp_path / name).write_text(content)
        return plan_sweep(read_sweep(sweep, [f"table={tmp_path / name}"])).trials[0].trial_id

    assert plan_trial_id("a", "1") == plan_trial_id("b", "1") != plan_trial_id("a", "2")


@pytest.mark.parametrize("name", ["status", "device", "Method", "search"])
def test_key_with_reserved_column_name_is_rejected(tmp_path, name):
    sweep = write_sweep_with_key(tmp_path, f"{name}: int = 0")
    stderr = invoke_cli("run", sweep, "--out", tmp_path / "out", code=2).stderr
    assert f"already uses the name {name!r}" in stderr


def test_task_with_custom_loss_name_trains(tmp_path):
    custom_loss_edit = ", batch).mean()", ", fn=lambda r: (r - batch).square().sum((1, 2))).mean()"
    run_without_ray(
        write_sweep_with_key(tmp_path, 'loss: str = "mine"', custom_loss_edit),
        "--out",
        tmp_path / "out",
    )
    row = read_trials(tmp_path / "out").iloc[0]
    assert (row.status, row.loss, row.tau_final) == ("done", "mine", pytest.approx(0.25, rel=0.01))


@pytest.mark.slow
def test_different_training_data_is_ranked_in_one_table(tmp_path):
    settings = "steps=1", "size=16", "gradient=autograd,rpmg", "synthetic_share=0,0.5"
    run_without_ray("quick-pascal3d", *settings, "--out", tmp_path)
    (table,) = experiments(load(tmp_path))
    assert len(table.test_sets) == 1 and len(table.cells) == 4


@pytest.mark.slow
def test_test_set_has_separate_fingerprint(tmp_path):
    write_shapes(tmp_path / "a")
    for name, split in (("b", "train"), ("c", "test")):
        shutil.copytree(tmp_path / "a", tmp_path / name)
        (tmp_path / name / f"thing/{split}/{split}_0.npy").unlink()
    for name in "abc":
        invoke_cli("train", f"data={tmp_path / name}", "steps=1", "--out", tmp_path / "out")
    (table,) = experiments(load(tmp_path / "out"))
    assert sorted(table.cells.test_set.value_counts()) == [1, 2]


@pytest.mark.slow
def test_trial_id_is_independent_of_stored_results(tmp_path):
    def train_and_get_id(directory, *settings):
        previous_ids = set(load(directory).trials.trial_id) if directory.exists() else set()
        invoke_cli("train", *settings, "--out", directory)
        (trial_id,) = set(load(directory).trials.trial_id) - previous_ids
        return trial_id

    settings = "task=pointcloud", "steps=1", "points=16"
    (planned,) = plan_sweep(read_sweep({}, settings)).trials
    # The neighbors differ in the seed, in a key that stored rows may lack, and in the task.
    for neighbor in ((*settings, "seed=1"), (*settings, "clip=1"), TINY_ARGUMENTS):
        assert train_and_get_id(tmp_path / "neighbors", *neighbor) != planned.trial_id
    shutil.copytree(FORMAT_1_RESULTS, tmp_path / "migrated")
    for name in ("empty", "neighbors", "migrated"):
        assert train_and_get_id(tmp_path / name, *settings) == planned.trial_id
