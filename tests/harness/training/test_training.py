"""The trainer and the search, in this process."""

import itertools
import json
import random

import numpy as np
import pytest
import torch

from rotbench.harness import load_model
from rotbench.harness.execution.resources import ResourceRequest, Resources
from rotbench.harness.execution.trial_queue import TrialQueue
from rotbench.harness.training.checkpoints import Checkpointer
from rotbench.harness.training.job import Job, run_job
from rotbench.results.store.storage import open_storage
from rotbench.sweeps import read_sweep
from rotbench.sweeps.plan import plan_sweep
from rotbench.tasks import Errors
from rotbench.tasks.core.devices import count_usable_cpus
from rotbench.tasks.pointcloud import PointNet2, SmallPointNet

from ..support import (
    TINY_ARGUMENTS,
    TINY_PLUGIN,
    invoke_cli,
    make_task,
    read_trials,
    run_training,
    write_shapes,
    write_tiny_sweep,
)


def get_curve(outcome, split, metric):
    return [value for _, *key, value in outcome.history.curves if key == [split, metric]]


@pytest.mark.slow
def test_rpmg_learns_real_chairs_and_preserves_output_norm(real_data):
    chairs = {"data": str(real_data / "modelnet40-points"), "category": "chair"}
    plain, pmg, rpmg = (
        run_training(make_task(gradient=g, **chairs)) for g in ("autograd", "pmg", "rpmg")
    )
    assert rpmg.metrics["median_deg"] < min(10, plain.metrics["median_deg"])
    lengths = get_curve(pmg, "train", "output_length")
    assert lengths[-1] < min(lengths[0], get_curve(rpmg, "train", "output_length")[-1])


@pytest.mark.parametrize("loss", ["l2", "geodesic", "fisher", "laplace"])
@pytest.mark.slow(but="l2")
def test_every_loss_learns_generated_chairs(loss):
    medians = get_curve(
        run_training(make_task(loss=loss, gradient="autograd", steps=500)), "test", "median_deg"
    )
    assert len(medians) == 11 and medians[-1] < medians[0] / 2


def test_pointnet2_trains_for_fewer_than_ten_steps(tmp_path):
    task = make_task(data=write_shapes(tmp_path), backbone="pointnet2-msg", steps=1, batch_size=2)
    task.evaluate = lambda model: Errors(["skipped for speed"], {"angle_deg": np.zeros(1)})
    outcome = run_training(task)
    assert outcome.status == "done" and outcome.history.steps == 1


def test_diverged_trial_gets_worst_scores():
    outcome = run_training(make_task(task="tiny", fault="nan"))
    assert outcome.status == "diverged"
    assert (outcome.metrics["mean_deg"], outcome.metrics["acc_5"]) == (180, 0)
    assert get_curve(outcome, "test", "median_deg")[6:] == [180] * 5


@pytest.mark.parametrize(("stop_at", "saved_at"), [(3, 3), (20, 19), (27, 27)])
def test_resumed_trial_matches_uninterrupted_trial(tmp_path, stop_at, saved_at):
    """No checkpoint is written between the two stages, at step 20."""

    def make_two_stage_task():
        return make_task(task="tiny", stage_count=2, lam="linear:0:0.5")

    interrupted, steps = make_two_stage_task(), itertools.count()
    interrupted._inject_fault = lambda step: 1 / (stop_at - next(steps))
    with pytest.raises(ZeroDivisionError):
        run_training(interrupted, Checkpointer(open_storage(tmp_path), "trial", 0))
    checkpointer = Checkpointer(open_storage(tmp_path), "trial", 1000)
    assert (
        run_training(make_two_stage_task(), checkpointer).history.curves
        == run_training(make_two_stage_task()).history.curves
    )
    assert checkpointer.resumed_at == saved_at


def test_checkpoint_cannot_run_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    (tmp_path / "checkpoints").mkdir()
    torch.save({"model": Payload()}, tmp_path / "checkpoints/trial.pt")
    run_training(
        make_task(task="tiny"), checkpointer := Checkpointer(open_storage(tmp_path), "trial", 60)
    )
    assert not (tmp_path / "ran").exists() and checkpointer.resumed_at is None


def test_corrupt_checkpoint_is_not_resumed(tmp_path):
    def train_with_checkpoints():
        checkpointer = Checkpointer(open_storage(tmp_path), "trial", 0)
        return run_training(make_task(steps=3), checkpointer).metrics, checkpointer.resumed_at

    expected, path = train_with_checkpoints()[0], tmp_path / "checkpoints/trial.pt"
    assert train_with_checkpoints() == (expected, 2)
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 4)
        file.write(bytes(16_000))
    assert train_with_checkpoints() == (expected, None)


def test_saved_weights_reproduce_score(tmp_path):
    invoke_cli("train", *TINY_ARGUMENTS, "--keep-weights", "--out", tmp_path)
    row = read_trials(tmp_path).iloc[0]
    model = load_model(tmp_path, row.trial_id, plugins=[TINY_PLUGIN])
    with torch.no_grad():
        assert make_task(task="tiny").evaluate(model).values["angle_deg"].mean() == row.mean_deg


SEARCH = """
gradient: [autograd, rpmg]
seed: [0, 1]
search:
  trials: 12
  space:
    lr: log:1e-3:1
    lam: log:0.001:1
    tau_start: log:0.01:0.1
    tau_end: uniform:0.1:0.5
"""


def run_search(directory, stored_rows, *overrides, budget=1000, order_seed=0):
    """Run up to `budget` trials of `SEARCH` in a random order, as a cluster would finish them."""
    plan = plan_sweep(read_sweep(str(write_tiny_sweep(directory, SEARCH)), overrides))
    queue, rng = TrialQueue(plan, stored_rows, lambda row: True), random.Random(order_seed)
    while queue.ready and budget:
        queue.ready.rotate(rng.randrange(len(queue.ready)))
        job = Job(queue.ready.pop(), 1, False, str(directory), "-", 60, False)
        row = run_job(job, plan.resolver.registry.plugins)[0].row
        assert row["trial_id"] not in stored_rows and not row["error"]
        queue.record_row(row)
        stored_rows[row["trial_id"]], budget = row, budget - 1
    return stored_rows


def list_winners(rows):
    finals = [row for row in rows.values() if row["role"] == "final"]
    return sorted((row["method"], row["seed"], row["lr"], row["tau"], row["lam"]) for row in finals)


def test_search_is_fair_resumable_and_independent_of_test_data(tmp_path):
    rows = run_search(tmp_path, {})
    for method, parameter_count in (("9D", 1), ("RPMG-9D", 4)):
        search_rows = [
            row for row in rows.values() if row["method"] == method and row["role"] == "search"
        ]
        assert len(search_rows) == 12 and {row["status"] for row in search_rows} == {
            "done",
            "pruned",
        }
        assert len({row["search_params"] for row in search_rows}) == 12
        best = min(
            (row for row in search_rows if row["status"] == "done"),
            key=lambda row: row["median_deg"],
        )
        assert len(json.loads(best["search_params"])) == parameter_count
        assert all(
            (method, seed, best["lr"], best["tau"], best["lam"]) in list_winners(rows)
            for seed in (0, 1)
        )

    resumed = run_search(tmp_path, run_search(tmp_path, {}, budget=11, order_seed=1), order_seed=2)
    assert {key: row["median_deg"] for key, row in resumed.items()} == {
        key: row["median_deg"] for key, row in rows.items()
    }
    corrupted = run_search(tmp_path, {}, "corrupt_test=true")
    assert list_winners(corrupted) == list_winners(rows)
    assert len(run_search(tmp_path, rows, "seed=0,1,2")) == 30


def test_slurm_limits_cpu_count(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert count_usable_cpus() == 1


def test_resources_depend_on_backbone_and_nodes():
    gpu_node, laptop = Resources(16, 2), Resources(2, 0)
    assert ResourceRequest().resolve(SmallPointNet(), [gpu_node, laptop]).count_slots(gpu_node) == 8
    assert ResourceRequest().resolve(PointNet2(), [gpu_node, laptop]) == Resources(4, 1)
    assert ResourceRequest().resolve(PointNet2(), [laptop]) == Resources(2, 0)
    assert Resources(1, 0.25).double_share([gpu_node]) == Resources(1, 0.5)
    assert laptop.double_share([laptop]) is None
