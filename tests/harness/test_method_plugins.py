"""Custom gradient and loss plugins, using the examples in the docs."""

import itertools
import runpy
import shutil
from pathlib import Path

import pandas as pd
import pytest
import roma
import torch
from torch.testing import assert_close

from rotbench.layers import RotationLayer, geodesic_angle
from rotbench.results import compare, experiments, leaderboard, load
from rotbench.sweeps import read_sweep
from rotbench.sweeps.plan import plan_sweep
from rotbench.tasks.registry import load_registry

from ..layers.support import compute_gradient
from .support import (
    TINY_PLUGIN,
    invoke_cli,
    read_trials,
    run_without_ray,
    write_shapes,
    write_tiny_sweep,
)

EXAMPLES = Path(__file__).parents[2] / "docs/examples"
BLEND, HUBER = EXAMPLES / "blend.py", EXAMPLES / "huber.py"


@pytest.mark.parametrize("path", [BLEND, HUBER], ids=["blend", "huber"])
@pytest.mark.slow(but="huber")
def test_examples_are_short_and_pass_checks(path):
    assert len(path.read_text().splitlines()) <= 20
    assert "ok     trains on a task" in invoke_cli("check", path).stdout


@pytest.mark.parametrize(
    ("path", "original", "replacement", "failed_check"),
    [
        (BLEND, "return (1 - mix)", "return -(1 - mix) * 9", "9d converges"),
        (BLEND, "+ mix * pull", "+ mix * pull / pull.std()", "samples are independent"),
        (BLEND, "mix", "status", "no key has the name of a results column"),
        (HUBER, "angle**2,", "(angle**2).sqrt(),", "rotations: it is finite at the target"),
    ],
)
@pytest.mark.slow(but="finite")
def test_check_detects_faulty_method(tmp_path, path, original, replacement, failed_check):
    (tmp_path / "mine.py").write_text(path.read_text().replace(original, replacement))
    assert f"FAILED {failed_check}" in invoke_cli("check", tmp_path / "mine.py", code=1).stdout


@pytest.mark.slow
def test_plugins_are_compared_with_built_ins_and_retrained_after_edits(tmp_path):
    for path in (BLEND, HUBER):
        shutil.copy(path, tmp_path)
    write_shapes(tmp_path / "shapes", "chair")
    (sweep := tmp_path / "mine.yaml").write_text(
        "plugins: [blend.py, huber.py]\ndata: shapes\nsteps: 2\nseed: 0..1\n"
        "gradient: [autograd, rpmg, blend]\nloss: [l2, huber]"
    )
    run_without_ray(sweep, "--out", out := tmp_path / "out")
    methods = ["9D", "RPMG-9D", "Blend-9D"]
    labels = {f"{method} loss={loss}" for method in methods for loss in ("l2", "huber")}
    tests = compare(load(out), baseline="RPMG-9D loss=l2")
    assert tests.experiment.nunique() == 1 and tests.p.notna().all()
    assert set(tests.label) == labels - {"RPMG-9D loss=l2"}

    def read_table(name):
        return pd.read_csv(out / f"report/tables/pointcloud-{name}.csv")

    markdown = (out / "report/tables/pointcloud-paired-tests.md").read_text()
    for method, loss in itertools.product(methods[:2], ("l2", "huber")):
        assert f"| Blend-9D loss={loss} | {method} loss={loss} |" in markdown
    assert all(f"| {method} loss=huber | {method} loss=l2 |" in markdown for method in methods)
    published = read_table("beside-the-published-figures").set_index("label").median_deg_published
    assert set(published.index) == labels and published["RPMG-9D loss=l2"] == 3.1

    def find_pending_methods():
        planned = plan_sweep(read_sweep(str(sweep))).trials
        new = [
            trial.config
            for trial in planned
            if trial.trial_id not in set(read_trials(out).trial_id)
        ]
        return {(config["gradient"], config["loss"]) for config in new}

    assert not find_pending_methods()
    (tmp_path / "blend.py").write_text(BLEND.read_text().replace("* pull", "* pull / 2"))
    assert find_pending_methods() == {("blend", "l2"), ("blend", "huber")}
    shutil.copy(BLEND, tmp_path)
    (tmp_path / "huber.py").write_text(HUBER.read_text().replace("angle**2", "angle**2 / 2"))
    assert find_pending_methods() == set(
        itertools.product(("autograd", "rpmg", "blend"), ["huber"])
    )


@pytest.mark.slow
def test_plugin_keys_can_be_swept_and_tuned(tmp_path):
    plugins = f"plugins: [{BLEND}, {HUBER}, {TINY_PLUGIN}]\ntask: tiny\nloss: huber\n"
    (sweep := tmp_path / "mine.yaml").write_text(
        plugins + "gradient: [autograd, blend]\nmix: [0.2, 'linear:0:1']\ndelta: [0.1, 1]"
    )
    run_without_ray(sweep, "--out", tmp_path / "grid")
    rows = read_trials(tmp_path / "grid")
    assert rows.mix.isna().sum() == 2 and rows.mean_deg.nunique() == len(rows) == 6
    sweep.write_text(
        plugins + "gradient: blend\nsearch:\n  trials: 3\n"
        "  space: {mix: 'uniform:0:1', delta: 'log:0.1:1', steps: 'uniform:10:30'}"
    )
    run_without_ray(sweep, "--out", tmp_path / "tuned")
    search_trials = read_trials(tmp_path / "tuned").query("role == 'search'")
    assert search_trials[["mix", "delta", "steps"]].nunique().tolist() == [3, 3, 3]
    assert leaderboard(load(tmp_path / "tuned")).label.tolist() == ["Blend-9D (tuned)"]


@pytest.mark.parametrize("task", sorted(load_registry().tasks.keys() - {"recognition", "fourier"}))
@pytest.mark.slow(but="arrays")
def test_plugins_train_on_every_task_with_targets(tmp_path, task):
    overrides = [
        f"{key}=16"
        for key in ("size", "points")
        if key in load_registry().tasks[task].Config.model_fields
    ]
    overrides += ["views=4"] if task == "modelnet-images" else []
    has_targets = load_registry().tasks[task].has_targets
    arguments = f"plugins={BLEND},{HUBER}", "gradient=blend", f"task={task}"
    overrides += ["loss=huber"] if has_targets else []
    result = invoke_cli(
        "train", *arguments, *overrides, "steps=1", "--out", tmp_path, code=0 if has_targets else 2
    )
    assert "Blend-" in result.stdout if has_targets else "needs the batch's target" in result.stderr


def test_plugins_work_in_standalone_layer():
    blend, huber = runpy.run_path(str(BLEND))["Blend"], runpy.run_path(str(HUBER))["Huber"]
    torch.manual_seed(0)
    x, target = torch.randn(8, 9).double(), roma.random_rotmat(8, dtype=torch.float64)

    def compute_reference_loss(x):
        angle = geodesic_angle(roma.special_procrustes(x.view(8, 3, 3)), target)
        return 2 * torch.nn.functional.huber_loss(angle, 0 * angle, reduction="none", delta=2.0)

    head = RotationLayer("9d", blend(mix=0.25), loss=huber(delta=2.0))
    assert_close(head.loss(x, target), compute_reference_loss(x))
    expected = 0.75 * compute_gradient(compute_reference_loss, x) + 0.25 * (x - target.flatten(1))
    assert_close(compute_gradient(lambda x: head.loss(x, target), x), expected)


@pytest.mark.slow
def test_gradients_with_different_defaults_are_not_an_ablation(tmp_path):
    run_without_ray(write_tiny_sweep(tmp_path, "gradient: [rpmg, tpmg]"), "--out", tmp_path / "out")
    (table,) = experiments(load(tmp_path / "out"))
    assert table.row_order == ["RPMG-9D", "TPMG-9D"]
