"""Symmetry detection, and errors that are measured modulo symmetry."""

import json

import numpy as np
import pytest
import torch
import trimesh
from scipy.spatial.transform import Rotation

from rotbench.tasks.data.meshes import Mesh
from rotbench.tasks.data.shapes.clouds import normalize_pose_free, sample_cloud
from rotbench.tasks.data.shapes.symmetries import count_symmetries, load_symmetries
from rotbench.tasks.data.symmetry.detection import detect_symmetry

from ...harness.support import invoke_cli, make_task, read_trials, run_training


def make_solid(order, height, top_scale):
    """Return a frustum with `order`-fold symmetry about z. It is a prism if `top_scale` is 1."""
    corners = np.exp(2j * np.pi * np.arange(count := min(order, 64)) / count)
    corners = np.array([1, -1])[:, None] * [1 + 0.5j, 1 - 0.5j] if order == 2 else corners
    ring = np.column_stack([corners.ravel().real, corners.ravel().imag, 0 * corners.ravel().real])
    return trimesh.convex.convex_hull(np.vstack([ring, top_scale * ring + (0, 0, height)]))


def detect_in_pose(mesh, pose):
    cloud = sample_cloud(Mesh(7 * mesh.vertices @ pose.T + 100, mesh.faces))
    return detect_symmetry(normalize_pose_free(cloud))


@pytest.mark.parametrize("order", [2, 3, 4, 5, 6, np.inf])
@pytest.mark.parametrize("top_scale", [0.5, 1], ids=["frustum", "prism"])
def test_each_order_is_detected_about_any_axis(order, top_scale):
    poses = Rotation.random(5, rng=0).as_matrix()
    for height, pose in zip((0.4, 0.8, 1.7, 2.5, 4), poses, strict=True):
        mesh = make_solid(order, height, top_scale)
        detected, axis = detect_in_pose(mesh, pose), pose[:, 2]
        assert len(detected.rotations) == (1 if order == np.inf else order) * (
            2 if top_scale == 1 else 1
        )
        assert abs(detected.axis @ axis) == pytest.approx(float(order == np.inf), abs=2e-4)
        assert np.abs(detected.rotations @ axis @ axis).min() > np.cos(np.deg2rad(2))


def test_cube_has_24_symmetries_and_mug_has_none():
    pose = Rotation.random(rng=1).as_matrix()
    assert len(detect_in_pose(trimesh.creation.box(), pose).rotations) == 24
    handle = trimesh.creation.box((0.6, 0.2, 0.6)).apply_translation((1.2, 0, 0.6))
    assert detect_in_pose(make_solid(np.inf, 2, 0.8) + handle, pose).kind == ""


def test_axis_aligned_symmetry_is_exact():
    rotation = detect_in_pose(make_solid(2, 1, 0.5), np.eye(3)).rotations[1]
    np.testing.assert_allclose(rotation, np.diag([-1, -1, 1]), atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(("category", "max_count"), [("chair", 12), ("toilet", 9), ("airplane", 1)])
def test_real_asymmetric_categories_have_few_detections(real_data, category, max_count):
    detected = load_symmetries(str(real_data / "modelnet40-points"), category, "auto")
    assert sum((split.kinds != "").sum() for split in detected.values()) <= max_count


@pytest.mark.slow
def test_real_bottles_and_tables_are_scored_modulo_symmetry(real_data):
    data = str(real_data / "modelnet40-points")
    assert run_training(make_task(data=data, category="bottle")).metrics["median_deg"] < 5
    tables = run_training(make_task(data=data, category="table")).errors.values["angle_deg"]
    assert np.mean(tables > 150) < 0.04


@pytest.mark.parametrize(
    "values",
    [{}, {"task": "self-supervised"}, {"task": "modelnet-images", "views": 2, "size": 16}],
    ids=lambda values: values.get("task", "pointcloud"),
)
def test_equivalent_pose_has_zero_error(values, tmp_path):
    for split, height in (("train", 1), ("train", 2), ("test", 3)):
        (tmp_path / split).mkdir(exist_ok=True)
        make_solid(4, height, 0.5).export(tmp_path / split / f"{height}.off")
    rotation = torch.tensor([[0.0, -1, 0], [1, 0, 0], [0, 0, 1]])

    def evaluate_errors(symmetry):
        task = make_task(data=str(tmp_path), symmetry=symmetry, max_angle=0.01, **values)
        return task.evaluate(lambda inputs: rotation.expand(len(inputs), 3, 3)).values["angle_deg"]

    for symmetry, error in (("auto", 0), ("z:4", 0), ("z:inf", 0), ("z:2", 90), ("none", 90)):
        assert evaluate_errors(symmetry) == pytest.approx(error, abs=0.02)


def test_flip_symmetry_makes_up_and_down_equivalent(tmp_path):
    for split, height in (("train", 2), ("train", 3), ("test", 4)):
        (tmp_path / split).mkdir(exist_ok=True)
        make_solid(np.inf, height, 1).export(tmp_path / split / f"{height}.off")
    for symmetry, error in (("auto", 0), ("none", 180)):
        task = make_task(task="unit-vector", data=str(tmp_path), symmetry=symmetry, max_angle=0.01)
        down = task.evaluate(lambda clouds: -torch.eye(3)[2].expand(len(clouds), 3))
        assert down.values["angle_deg"] == pytest.approx(error, abs=0.5)


@pytest.mark.slow
def test_results_record_symmetry_counts(tmp_path):
    stdout = invoke_cli("train", "category=bottle-like", "steps=200", "--out", tmp_path).stdout
    row = read_trials(tmp_path).iloc[0]
    assert json.loads(row.data_counts)["symmetry continuous"] == 700
    assert "symmetry continuous 700" in stdout and row.median_deg < 10


@pytest.mark.parametrize("points", [128, 512])
def test_sparse_chairs_are_not_detected_as_symmetric(real_data, tmp_path, points):
    for split in ("train", "test"):
        (tmp_path / split).mkdir()
        for path in sorted(real_data.glob(f"modelnet40-points/chair/{split}/*.npy"))[:40]:
            np.save(tmp_path / split / path.name, np.load(path)[:points])
    assert count_symmetries(load_symmetries(str(tmp_path), None, "auto")) == {}
