"""The `bop` task."""

import json
import shutil

import numpy as np
import pytest
import torch
import trimesh
from scipy.spatial.transform import Rotation

from rotbench.layers import InputError
from rotbench.tasks.data.meshes import Mesh
from rotbench.tasks.images import bop
from rotbench.tasks.images.readers.bop_files import (
    ObjectModel,
    egocentric_to_allocentric,
    list_instances,
    read_object_model,
)

from ...harness.support import make_task

BOX = trimesh.creation.box((6, 8, 24))
NO_SYMMETRIES = np.empty((0, 2, 3))


def make_rotation(axis, degrees):
    return Rotation.from_euler(axis, degrees, degrees=True).as_matrix()


def compute_mssd(prediction, shift=0, discrete=(), continuous=NO_SYMMETRIES):
    transforms = np.array([np.eye(3, 4), *discrete])
    mesh = Mesh(BOX.vertices + shift, BOX.faces)
    model = ObjectModel(1, mesh, 26, transforms, np.array(continuous), "")
    return bop.Mssd(model)(make_rotation("x", 40) @ prediction, make_rotation("x", 40))


def test_mssd_matches_analytic_values():
    """The box's corners are at distance 5 from its long axis."""
    rotation_180 = np.column_stack([make_rotation("z", 180), np.zeros(3)])
    assert compute_mssd(make_rotation("z", 180)) == pytest.approx(10)
    assert compute_mssd(make_rotation("z", 60)) == pytest.approx(5)
    assert compute_mssd(make_rotation("z", 120), discrete=[rotation_180]) == pytest.approx(5)
    assert (
        compute_mssd(make_rotation("z", 77), continuous=[[[0, 0, 2], [0, 0, 0]]]) < 5 * np.pi / 315
    )
    # About an axis 10 from the origin, a 180° rotation is a symmetry plus a shift of 20.
    offset_axis = [[[0, 0, 1], [10, 0, 0]]]
    assert compute_mssd(
        make_rotation("z", 180), (10, 0, 0), continuous=offset_axis
    ) == pytest.approx(20, abs=0.1)


def test_allocentric_rotation_is_independent_of_viewing_direction():
    for axis, degrees in (("y", 30), ("x", -20)):
        view_rotation = make_rotation(axis, degrees)
        actual = egocentric_to_allocentric(
            view_rotation @ make_rotation("z", 10), view_rotation @ (0, 0, 900)
        )
        assert actual == pytest.approx(make_rotation("z", 10))


def test_lmo_meshes_project_onto_their_boxes(real_data):
    root, scene = real_data / "lmo", real_data / "lmo/test/000002"
    poses, cameras = (json.loads((scene / f"scene_{n}.json").read_text()) for n in ("gt", "camera"))
    for name in ("obj_000005", "10"):
        model = read_object_model(root, name)
        listing, box_errors = list_instances(root, model.object_id, True), []
        for entry in listing.entries["test"]:
            image, index = entry.name.split("/")[2:]
            translation = np.array(poses[image][int(index)]["cam_t_m2c"])
            rotation = egocentric_to_allocentric(np.eye(3), translation).T @ entry.rotation
            intrinsics = np.reshape(cameras[image]["cam_K"], (3, 3))
            projected = (model.mesh.vertices @ rotation.T + translation) @ intrinsics.T
            pixels = projected[:, :2] / projected[:, 2:]
            box = np.array([*pixels.min(0), *np.ptp(pixels, axis=0)])
            box_errors.append(np.abs(box - entry.extra).max())
        assert len(box_errors) > 60 and max(box_errors) < 3 and not listing.problems
    assert len(model.discrete_symmetries) == 2


@pytest.mark.slow
def test_training_renders_use_the_camera_frame_of_the_photos(monkeypatch):
    photos = make_task(task="bop", size=48).samples.evaluation
    monkeypatch.setattr(bop, "random_rotations", lambda *_: torch.from_numpy(photos.rotations))
    renders = make_task(task="bop", size=48, training="renders", views=len(photos)).samples.train

    def compute_correlation(images):
        pairs = zip(photos.read_images(), images, strict=True)
        return np.median([np.corrcoef(a[a < 200], b[a < 200])[0, 1] for a, b in pairs])

    images = renders.read_images()
    assert compute_correlation(images) > 0.4 > 4 * compute_correlation(images[::-1])


@pytest.mark.parametrize(
    ("file", "original", "replacement", "cause"),
    [
        ("test/000002/scene_gt.json", "0.94893088", "2", "image 3, instance 1: .*no rotation"),
        (
            "test/000002/scene_gt.json",
            "0.94893088",
            "0,9x",
            r"scene_gt\.json, line \d+: invalid JSON",
        ),
        ("test/000002/scene_gt_info.json", "bbox_obj", "box", "missing entry 'bbox_obj'"),
        ("models_eval/models_info.json", '"diameter": 201', '"size": 201', "object 5: missing"),
    ],
)
def test_invalid_file_is_named_in_the_error(
    real_data, tmp_path, file, original, replacement, cause
):
    root = shutil.copytree(real_data / "lmo", tmp_path / "lmo")
    (root / file).chmod(0o600)
    (root / file).write_text((root / file).read_text().replace(original, replacement))
    with pytest.raises(InputError, match=cause):
        make_task(task="bop", data=str(root), category="5", views=10, size=16)
