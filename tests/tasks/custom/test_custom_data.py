"""`from_torch` and the `arrays` task."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.spatial.transform import Rotation
from torch.utils.data import TensorDataset

from rotbench.harness import load_model, train
from rotbench.layers import InputError, geodesic_angle
from rotbench.results import by_group
from rotbench.tasks import from_torch
from rotbench.tasks.data.rotation_formats import from_matrix, from_quaternion

from ...harness.support import (
    ROTBENCH_EXECUTABLE,
    invoke_cli,
    read_trials,
    run_in_background,
    wait_until,
)

AUGMENTED_PLUGIN = Path(__file__).with_name("augmented_plugin.py")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make_samples(count=200, joints=(), seed=0):
    rotations = Rotation.random(count * int(np.prod(joints)), seed).as_matrix()
    rotations = rotations.reshape(count, *joints, 3, 3).astype(np.float32)
    return 1000 + 100 * rotations.reshape(count, -1), rotations


def make_dataset(*arguments):
    inputs, rotations = map(torch.from_numpy, make_samples(*arguments))
    return TensorDataset((inputs - 1000) / 100, rotations)


def build_linear(outputs):
    return torch.nn.Linear(9, outputs)


def read_curve_values(directory):
    return pd.read_parquet(Path(directory, "curves.parquet")).value.tolist()


@pytest.mark.slow
def test_killed_trial_with_loader_workers_resumes_to_the_same_numbers():
    arguments = "train", f"plugins={AUGMENTED_PLUGIN}", "--checkpoint-every", 0
    slow_loading = {"program": [ROTBENCH_EXECUTABLE], "env": {"LOADING_DELAY_S": "0.1"}}
    with run_in_background(*arguments, "task=two-workers", **slow_loading) as process:
        wait_until(lambda: list(Path().glob("runs/train/checkpoints/*.pt")))
        assert len(process.list_process_tree()) == 3
    invoke_cli(*arguments, "task=two-workers")
    invoke_cli(*arguments, "task=no-workers", "--out", "uninterrupted")
    assert 0 < read_trials("runs/train").resumed_at[0] < 60
    assert read_curve_values("runs/train") == read_curve_values("uninterrupted")


def test_batches_depend_on_seed_and_epoch_but_not_on_method():
    from rotbench.sweeps.resolve import Resolver
    from rotbench.tasks.registry import Plugin, load_registry

    def load_inputs(**keys):
        resolver = Resolver(load_registry((Plugin.read(AUGMENTED_PLUGIN),)))
        trial = resolver.build_trial(resolver.resolve_config({"task": "no-workers", **keys}))
        task = resolver.registry.build_task(trial.config, torch.device("cpu"), "test")
        batches = itertools.islice(task.batches(None, 0), 30)
        return torch.cat([inputs["features"] for inputs, _ in batches])

    expected = load_inputs(representation="6d")
    assert torch.equal(expected, load_inputs(gradient="autograd"))
    assert len(expected.unique(dim=0)) == 120
    assert not torch.equal(expected, load_inputs(seed=1))


def test_saved_model_predicts_from_a_dict():
    results = train(task="no-workers", plugins=AUGMENTED_PLUGIN, lr=0.1, keep_weights=True)
    (row,) = results.trials.itertuples()
    model = load_model("runs/train", row.trial_id, [AUGMENTED_PLUGIN])
    _, target = make_dataset(1)[0]
    assert geodesic_angle(model.predict({"features": target.flatten().numpy()}), target) < 0.5


@pytest.mark.slow
def test_data_fingerprint_follows_tensors_and_network_dict_gives_backbones():
    for seed, backbone in ((0, "a"), (0, "a"), (0, "b"), (2, "a")):
        splits = {"train": make_dataset(20, (), seed), "test": make_dataset(5, (), 1)}
        task = from_torch("mine", **splits, network={"a": build_linear, "b": build_linear}, steps=1)
        rows = train(task="mine", backbone=backbone, plugins=[task]).trials
    assert len(rows) == 3
    assert (rows.data_fingerprint.nunique(), rows.test_fingerprint.nunique()) == (2, 1)


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"test": make_dataset(20)}, "has the inputs of train"),
        ({"test": [(torch.zeros(9), torch.zeros(4))]}, "must be a pair"),
        ({"test": [(torch.zeros(9), -torch.eye(3))]}, "not a rotation"),
        ({"test": make_dataset(5, (2,), 1)}, "numbers of joints"),
        ({"test": []}, "nonempty Dataset"),
        ({"network": build_linear(9)}, "must be a function"),
        ({"step": 1}, "no argument or key 'step'"),
    ],
)
def test_from_torch_rejects_invalid_arguments(overrides, cause):
    splits = {"train": make_dataset(20), "test": make_dataset(5, (), 1)}
    arguments = splits | {"network": build_linear} | overrides
    with pytest.raises(InputError, match=cause):
        train(task="mine", plugins=[from_torch("mine", **arguments)])


def test_arrays_learns_each_joint_from_unscaled_inputs_and_predicts():
    inputs, rotations = make_samples(600, (2,))
    np.savez("pairs.npz", inputs=inputs, rotations=rotations, group=np.arange(600) // 3)
    results = train(task="arrays", data="pairs.npz", steps=200, keep_weights=True)
    joints = by_group(results)
    assert joints.group.tolist() == ["joint 0", "joint 1"] and joints.median_deg.max() < 10
    Path("pairs.npz").unlink()
    prediction = load_model("runs/train", results.trials.trial_id[0]).predict(inputs[0])
    assert geodesic_angle(prediction, torch.from_numpy(rotations[0])).max() < 0.3


def test_arrays_reads_named_columns_and_split_and_detects_a_changed_file():
    inputs, rotations = make_samples()
    split = np.array(["Train", "val", "TEST", "train"] * 50)
    columns = dict(
        zip(("qx", "qy", "qz", "qw"), Rotation.from_matrix(rotations).as_quat().T, strict=True)
    )
    for labels in ({"rotations": rotations}, columns, {"rotations": rotations.mT}):
        np.savez("a.npz", inputs=inputs, split=split, **labels)
        rows = train(task="arrays", data="a.npz", steps=2).trials
    assert rows.mean_deg[1] == pytest.approx(rows.mean_deg[0], rel=1e-4) != rows.mean_deg[2]
    assert rows.data_counts[0] == '{"train": 100, "validation": 50, "test": 50}'


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ({"inputs": np.full((200, 3), np.nan)}, "not finite"),
        ({"inputs": np.ones((199, 3))}, "199 samples"),
        ({"rotations": np.ones((200, 4))}, "such as qw"),
        ({"rotations": -make_samples()[1]}, "rotation"),
        ({"split": ["train", "exam"] * 100}, "exam"),
        ({"split": ["train", "test"] * 100, "group": np.arange(200) // 2}, "both sides"),
        ({"group": np.array([None] * 200)}, "Python objects"),
    ],
)
def test_arrays_rejects_invalid_files(overrides, cause):
    np.savez("a.npz", **dict(zip(("inputs", "rotations"), make_samples(), strict=True)) | overrides)
    assert cause in invoke_cli("train", "task=arrays", "data=a.npz", code=2).stderr


def test_curves_score_a_subset_and_the_final_score_every_sample(monkeypatch):
    from rotbench.tasks.custom import ArraysTask

    counts, compute_errors = [], ArraysTask.compute_errors

    def record_call(self, model, rows, batches):
        counts.append(len(rows))
        return compute_errors(self, model, rows, batches)

    monkeypatch.setattr(ArraysTask, "compute_errors", record_call)
    results = train(task="arrays", steps=10, batch_size=50)
    assert counts == [10] * 10 + [600] * 2  # The last call is the constant baseline.
    assert len(results.query("FROM errors")) == 2 * 600


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("convert", "size"), [(from_quaternion, 4), (from_matrix, 9)])
def test_huge_number_is_rejected_without_a_warning(convert, size):
    with pytest.raises(ValueError, match=r"length|no rotation"):
        convert(np.full(size, 1e200))
