"""The `modelnet-images` task, and the backbones that it uses."""

import os
import pickle

import numpy as np
import pytest
import torch
import trimesh
from scipy.spatial.transform import Rotation
from torch.testing import assert_close

from rotbench.harness.training.trainer import initialize_model
from rotbench.tasks.backbones.images.timm_models import create_timm_model
from rotbench.tasks.data.pickles import read_pickled_mapping

from ...harness.support import make_task
from .native_files import write_modelnet_so3


def make_modelnet_task(root, split="test", **values):
    return make_task(split, task="modelnet-images", data=str(root), **values)


def test_render_shows_a_point_where_its_label_projects_it(tmp_path):
    ball = trimesh.creation.icosphere(2, 0.06).apply_translation((0.2, -0.15, 0.1))
    # No ray hits these tiny boxes. They make the bounding box a cube with a diagonal of 1.
    corner_markers = [
        trimesh.creation.box([1e-5] * 3).apply_translation([s / 3**0.5] * 3) for s in (-0.5, 0.5)
    ]
    for split in ("train", "test"):
        (tmp_path / "ball" / split).mkdir(parents=True)
        trimesh.util.concatenate([ball, *corner_markers]).export(
            tmp_path / "ball" / split / "ball.off"
        )
    settings = {"normalisation": "upright-box", "symmetry": "none", "repeats": "allow"}
    images, rotations = next(
        make_modelnet_task(tmp_path, size=64, views=8, **settings).batches(None, 0)
    )
    for image, rotation in zip(images[:, 0], rotations.numpy(), strict=True):
        row, column = ((image < 1).nonzero().float().mean(0) + 0.5) / 64
        assert (column - 0.5, 0.5 - row) == pytest.approx(
            (rotation @ (0.2, -0.15, 0.1))[:2], abs=0.01
        )
    few, many = (
        make_modelnet_task(tmp_path, views=views, **settings).samples.evaluation for views in (2, 3)
    )
    np.testing.assert_array_equal(few.rotations, many.rotations)


@pytest.mark.parametrize("renamed", [False, True])
def test_modelnet10_so3_pairs_images_with_scalar_first_quaternions(tmp_path, renamed):
    labels, original_files = (
        write_modelnet_so3(tmp_path, renamed=renamed),
        sorted(tmp_path.rglob("*")),
    )
    task = make_modelnet_task(tmp_path, "validation", category="night_stand")
    for samples in task.samples:
        expected = Rotation.from_quat([labels[name] for name in samples.names], scalar_first=True)
        assert samples.rotations == pytest.approx(expected.as_matrix(), abs=1e-6)
        assert [image[0, 0, 0] for image in samples.read_images()] == (8 + samples.rows).tolist()
        assert len(set(samples.groups)) == 1
    assert task.config.views is None and sorted(tmp_path.rglob("*")) == original_files


def test_truncated_database_is_rejected(tmp_path):
    write_modelnet_so3(tmp_path)
    os.truncate(tmp_path / "test_20V.Rawjpg.lmdb/data.mdb", 3 * 4096)
    with pytest.raises(ValueError, match=r"data.mdb is truncated"):
        make_modelnet_task(tmp_path, category="chair")


@pytest.mark.parametrize("protocol", [0, 2, 4, 5])
def test_pickled_numbers_are_read(tmp_path, protocol):
    expected = {
        "a": np.asfortranarray(np.arange(6, dtype=">f4").reshape(2, 3)),
        "b": [np.float64(2), 3],
    }
    (tmp_path / "p").write_bytes(pickle.dumps(expected, protocol))
    np.testing.assert_equal(read_pickled_mapping(tmp_path / "p"), expected)


def test_pickle_cannot_execute_code(tmp_path):
    class MaliciousObject:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for value in (MaliciousObject(), np.array([MaliciousObject()]), np.array([1], object)):
        (tmp_path / "p").write_bytes(pickle.dumps({"a": value}))
        with pytest.raises(ValueError, match="not a pickled dictionary"):
            read_pickled_mapping(tmp_path / "p")
    assert not (tmp_path / "ran").exists()


def test_mobilenet_has_the_published_size_and_input(tmp_path):
    write_modelnet_so3(tmp_path)
    model = make_modelnet_task(tmp_path, category="chair", backbone="mobilenet-v2").build_model()
    assert sum(parameter.numel() for parameter in model.parameters()) == 2_569_481
    red = 255 * model.network[0](torch.tensor([1.0, 0, 0]).view(1, 3, 1, 1)).flatten()
    assert red.tolist() == pytest.approx([-102.9801, -115.9465, 255 - 122.7717])


def test_timm_backbone_builds_and_invalid_settings_are_rejected(tmp_path):
    write_modelnet_so3(tmp_path, ["chair"])
    transformer = make_modelnet_task(tmp_path, backbone="timm/test_vit", size=32)
    assert transformer.build_model()(torch.rand(2, 3, 32, 32)).shape == (2, 3, 3)
    with pytest.raises(ValueError, match="Did you mean resnet18"):
        make_modelnet_task(tmp_path, backbone="timm/rsenet18")
    with pytest.raises(ValueError, match="cnn-small has no pretrained weights"):
        make_modelnet_task(tmp_path, pretrained=True)


@pytest.mark.slow
def test_pretrained_weights_are_loaded(real_data):
    values = {"backbone": "timm/resnet18.a1_in1k", "pretrained": True, "size": 32}
    model = initialize_model(
        make_task(task="relocalization", data=str(real_data / "7scenes"), **values)
    )
    expected = create_timm_model("resnet18.a1_in1k", 0, True).state_dict()
    assert_close(model.network.trunk.state_dict(), expected)
