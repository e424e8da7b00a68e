"""Every task learns, and every built-in sweep expands on files in the published formats."""

import json

import pandas as pd
import pytest

from rotbench.harness import load_model
from rotbench.sweeps import built_in_sweeps

from ..tasks.images import native_files
from ..tasks.motion.bvh_files import write_clips
from .support import invoke_cli, read_trials


@pytest.fixture(scope="module")
def data_overrides(tmp_path_factory):
    """Return overrides by sweep name that point to generated files in the published formats."""
    write_clips(clips := tmp_path_factory.mktemp("clips"), "a/1", "b/1", "c/1")
    motion = dict.fromkeys(("paper-inverse-kinematics", "study-motion"), (f"data={clips}",))
    paper = native_files.write_paper_data(tmp_path_factory.mktemp("native"))
    paper["study-renders"] = [*paper["shapes"], "views=2"]
    paper["study-camera"] = [paper["paper-relocalization"][0], "category=OldHospital"]
    generated = dict.fromkeys(
        ("paper-autoencoder", "paper-fourier", "paper-wahba-pairs", "study-synthetic"), ("seed=0",)
    )
    return paper | motion | generated


@pytest.mark.parametrize("name", [name for name in built_in_sweeps() if "recognition" not in name])
def test_dry_run(name, data_overrides, tmp_path):
    settings = (
        data_overrides.get(name, data_overrides["shapes"])
        if name.startswith(("paper", "study"))
        else []
    )
    views = ["views=4"] if name == "quick-modelnet-images" else []
    stdout = invoke_cli("run", name, *settings, *views, "--dry-run", "--out", tmp_path).stdout
    assert ": 0 done, " in stdout and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "settings",
    [
        "loss=flow steps=300",
        "task=self-supervised steps=200",
        "task=unit-vector steps=100",
        "task=modelnet-images views=4 size=16 steps=400",
        "task=pascal3d size=16 steps=80",
        "task=relocalization size=16 steps=80",
        "task=images size=16 steps=400",
    ],
)
@pytest.mark.slow(but="relocalization")
def test_each_task_learns(settings, tmp_path):
    invoke_cli("train", *settings.split(), "--keep-weights", "--out", tmp_path)
    (row,) = read_trials(tmp_path).itertuples()
    curve = pd.read_parquet(tmp_path / "curves.parquet").query("metric == 'median_deg'").value
    assert row.generated and json.loads(row.data_counts)["train"]
    assert row.median_deg == curve.iloc[-1] < 0.7 * curve.iloc[0]
    assert not load_model(tmp_path, row.trial_id).training


def test_steps_and_epochs_replace_each_other(data_overrides):
    run = "run", "paper-modelnet-images", *data_overrides["paper-modelnet-images"], "--dry-run"
    stdout = invoke_cli(*run, "steps=5").stdout
    assert "steps=5" in stdout and "epochs" not in stdout
    assert "not both" in invoke_cli(*run, "steps=5", "epochs=1", code=2).stderr
