"""The batches, splits and test set of the `pointcloud` task."""

import itertools

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from rotbench.layers import geodesic_angle
from rotbench.tasks.data.rotation_sampling import random_rotations
from rotbench.tasks.data.shapes.clouds import load_category

from ...harness.support import make_task, write_shapes


def take_batches(task, count, first_step=0):
    return list(itertools.islice(task.batches(None, first_step), count))


@pytest.mark.parametrize(("distribution", "mean_deg"), [("uniform-angle", 90), ("haar", 126.5)])
def test_rotation_distribution_has_expected_mean_angle(distribution, mean_deg):
    rotations = random_rotations(distribution, 50_000, np.random.default_rng(0))
    angles = geodesic_angle(rotations, torch.eye(3))
    assert angles.mean().rad2deg() == pytest.approx(mean_deg, abs=0.7)


def test_distribution_name_is_normalized_and_validated():
    def sample_rotations(name):
        return random_rotations(name, 4, np.random.default_rng(0))

    assert torch.equal(sample_rotations("Uniform_Angle"), sample_rotations("uniform-angle"))
    with pytest.raises(ValueError, match="Choose from: uniform-angle, haar"):
        sample_rotations("gaussian")


@pytest.mark.parametrize("sampling", ["random", "farthest"])
def test_label_rotates_distinct_stored_points_into_input(tmp_path, sampling):
    data = write_shapes(tmp_path, sizes=(40, 100))
    ((clouds, rotations),) = take_batches(make_task(data=data, points=30, sampling=sampling), 1)
    points = load_category(data, None, "pose-free")[1]["train"].points
    stored = torch.from_numpy(points).flatten(0, 1)
    assert torch.cdist((clouds @ rotations).double(), stored[None].double()).amin(-1).max() < 1e-6
    assert all(len(cloud.unique(dim=0)) == 30 for cloud in clouds)


def test_small_cloud_uses_all_points(tmp_path):
    task = make_task(data=write_shapes(tmp_path, sizes=(20, 100)), points=50, sampling="random")
    ((clouds, _),) = take_batches(task, 1)
    assert {len(cloud.round(decimals=5).unique(dim=0)) for cloud in clouds} == {20, 50}


def test_methods_with_same_seed_share_batches_and_trunk(tmp_path):
    data = write_shapes(tmp_path)
    tasks = [make_task(data=data, representation=name, seed=3) for name in ("quat", "9d")]
    assert_close(take_batches(tasks[0], 40)[35:], take_batches(tasks[1], 5, first_step=35))
    assert not torch.equal(
        take_batches(tasks[0], 1)[0][1], take_batches(make_task(data=data), 1)[0][1]
    )
    trunks = []
    for task, dim in zip(tasks, (4, 9), strict=True):
        torch.manual_seed(3)
        trunks.append(task.build_model().network.weights[: -129 * dim])
    assert_close(*trunks)


def test_evaluation_set_is_independent_of_seed_and_backbone(tmp_path):
    data = write_shapes(tmp_path)
    tasks = make_task(data=data), make_task(data=data, seed=5, backbone="pointnet2-msg")
    small, large = (task.evaluate(lambda x: torch.eye(3).expand(len(x), 3, 3)) for task in tasks)
    assert small.samples == large.samples and len(small.samples) == 30
    np.testing.assert_array_equal(small.values["angle_deg"], large.values["angle_deg"])


def test_validation_split_partitions_training_shapes(tmp_path):
    train, validation = make_task("validation", data=write_shapes(tmp_path))._pools
    assert validation.names
    assert sorted(train.names + validation.names) == [f"train_{i}" for i in range(8)]


def test_data_directory_is_not_modified(tmp_path):
    data = write_shapes(tmp_path)
    before = sorted(tmp_path.rglob("*"))
    take_batches(make_task(data=data), 1)
    assert sorted(tmp_path.rglob("*")) == before


def test_flat_directory_is_split_with_caveat(tmp_path):
    write_shapes(tmp_path)
    directory = (tmp_path / "thing/train").rename(tmp_path / "cups")
    (directory / "notes.txt").write_text("Scanned in May.")
    dataset, splits = load_category(str(directory), None)
    train, test = (set(splits[name].names) for name in ("train", "test"))
    assert dataset.counts == {"train": 7, "test": 1} and len(train | test) == 8
    assert dataset.category == "cups" and "15% of its shapes" in dataset.caveats[0]
    assert load_category(str(tmp_path), "cups")[0] == dataset
