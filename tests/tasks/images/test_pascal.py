"""The `pascal3d` task: viewpoints, augmentation and filtering."""

import csv
import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from torch.testing import assert_close
from torchvision.transforms import functional

from rotbench.tasks.images import transforms
from rotbench.tasks.images.readers.pascal_files import list_photos, viewpoint_to_matrix

from ...harness.support import make_task
from .native_files import make_pascal_object, write_pascal3d, write_pascal_photo


def make_pascal_task(root, split="test", **values):
    return make_task(split, task="pascal3d", data=str(root), **values)


@given(st.floats(0, 360), st.floats(-80, 80), st.floats(-80, 80))
def test_viewpoint_matches_the_documented_camera_position(azimuth, elevation, theta):
    rotation = viewpoint_to_matrix(azimuth, elevation, theta)
    a, e, t = np.deg2rad([azimuth, elevation, theta])
    camera = np.cos(e) * np.sin(a), -np.cos(e) * np.cos(a), np.sin(e)
    assert rotation @ camera == pytest.approx([0, 0, 1], abs=1e-9)
    # The object's up axis is tilted counterclockwise by theta in the image.
    assert rotation[:2, 2] / np.cos(e) == pytest.approx([-np.sin(t), np.cos(t)], abs=1e-9)


def test_real_cameras_are_upright_and_above_the_ground(real_data):
    with (real_data / "samples/pascal3d-labels.csv").open() as file:
        rows = list(csv.DictReader(file))
    angles = [[float(row[key]) for key in ("azimuth", "elevation", "theta")] for row in rows]
    up_axes = np.array([viewpoint_to_matrix(*viewpoint)[:, 2] for viewpoint in angles])
    assert up_axes[:, 1].mean() > 0.9 and up_axes[:, 2].mean() > 0.05


def test_real_matlab_record_is_parsed(real_data, tmp_path):
    write_pascal3d(tmp_path)
    record = (real_data / "samples/pascal3d-record.mat").read_bytes()
    (tmp_path / "Annotations/sofa_imagenet/val00000.mat").write_bytes(record)
    entry = list_photos(tmp_path, None, any_class=True).entries["test"][0]
    assert entry.rotation == pytest.approx(viewpoint_to_matrix(197, 8, -10.112))
    assert entry.extra == (-1, -1, 0, 0)  # The file stores unsigned zeros and ones.


def test_labels_stay_consistent_under_cropping_and_mirroring(tmp_path, monkeypatch):
    monkeypatch.setattr(transforms, "jitter_colors", lambda images, rng: images)
    write_pascal3d(tmp_path)
    angles, point = (50, 20, 15), np.array([0, -1, 0.3])  # On the plane of symmetry.
    x, y, _ = (500, 400, 0) + viewpoint_to_matrix(*angles) @ point * (200, -200, 0)
    photo = Image.new("RGB", (1000, 700))
    ImageDraw.Draw(photo).circle((x, y), 20, "white")
    for index in range(10):
        annotation = make_pascal_object(box=(201, 101, 801, 701), angles=angles)
        write_pascal_photo(tmp_path, f"train{index:05}", [annotation], photo)
    task = make_pascal_task(tmp_path, synthetic_share=0, size=60, narrow="allow", repeats="allow")
    images, rotations = next(task.batches(None, 0))
    assert len(rotations.unique(dim=0)) == 2
    for image, rotation in zip(images[:, 0], rotations.numpy(), strict=True):
        row, column = (image > 0.5).nonzero().float().mean(0) + 0.5
        assert (column - 30, 30 - row) == pytest.approx(20 * (rotation @ point)[:2], abs=1.5)


def test_half_of_a_batch_is_synthetic_with_theta_negated(tmp_path):
    write_pascal3d(tmp_path)
    batches = list(itertools.islice(make_pascal_task(tmp_path, batch_size=8).batches(None, 0), 2))
    assert [len(images) for images, _ in batches] == [8, 7]  # An epoch has seven photos.
    synthetic_labels = np.array([viewpoint_to_matrix(357, 34, 3), viewpoint_to_matrix(74, 33, -5)])
    distances = np.abs(batches[0][1].numpy()[:, None] - synthetic_labels).max((2, 3)).min(1)
    assert (distances < 1e-6).tolist() == [False] * 4 + [True] * 4
    (tmp_path / "syn_images_cropped_bkg_overlaid").rename(tmp_path / "elsewhere")
    with pytest.raises(ValueError, match="synthetic_share=0"):
        make_pascal_task(tmp_path, size=33)


def test_dropped_objects_are_counted_and_30_percent_validate(tmp_path):
    write_pascal3d(tmp_path)
    coarse = {"azimuth": [], "azimuth_coarse": np.uint8(200), "elevation": 3, "theta": 0}
    objects = [make_pascal_object(**{flag: 1}) for flag in ("occluded", "truncated", "difficult")]
    objects += [
        make_pascal_object("chair"),
        make_pascal_object(angles=(0, 0, 0)),
        make_pascal_object(viewpoint=[]),
    ]
    objects += [make_pascal_object(viewpoint=coarse, box=(-20, -5, 90, 90))]
    write_pascal_photo(tmp_path, "val00000", objects)
    task = make_pascal_task(tmp_path, "validation")
    dataset, splits, *_ = task.load_data(task.config)
    reasons = "occluded", "truncated", "difficult", "other class", "no viewpoint", "unparsable"
    split_counts = {"train": 7, "validation": 3, "test": 2, "synthetic": 2}
    assert dataset.counts == split_counts | {f"dropped: {reason}": 1 for reason in reasons}
    assert task.samples.evaluation.groups.tolist() == ["train00000", "train00003", "train00006"]
    assert splits["test"].rotations[0] == pytest.approx(viewpoint_to_matrix(200, 3, 0), abs=1e-6)
    assert len(make_pascal_task(tmp_path, classes="any").samples.evaluation) == 3


def test_corrupt_files_are_reported_and_dropped_only_on_request(tmp_path):
    write_pascal3d(tmp_path)
    for name in (
        "Annotations/sofa_imagenet/train00001.mat",
        "Images/sofa_imagenet/train00002.JPEG",
    ):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-300])
    (tmp_path / "Images/sofa_imagenet/train00004.JPEG").unlink()
    write_pascal_photo(tmp_path, "train00005", [make_pascal_object(box=(100, 100, 200, 200))])
    with pytest.raises(ValueError, match="broken=drop") as error:
        make_pascal_task(tmp_path)
    for fragment in (
        "train.txt, line 9",
        "1.mat is not",
        "2.JPEG: it is not",
        "missing",
        "outside",
    ):
        assert fragment in str(error.value)
    task = make_pascal_task(tmp_path, broken="drop")
    assert len(task.samples.train) == 3
    assert task.load_data(task.config).dataset.counts["dropped: broken"] == 4


@pytest.mark.parametrize(
    ("index", "name", "amount"),
    [(0, "brightness", 1.1), (1, "contrast", 0.6), (2, "saturation", 1.4), (3, "hue", -0.17)],
)
def test_color_adjustments_match_torchvision(index, name, amount):
    images = torch.rand(2, 3, 9, 9, generator=torch.Generator().manual_seed(0))
    images[:, :, 0] = 0.5
    actual = transforms.COLOR_ADJUSTMENTS[index](images, torch.tensor(amount)).clamp(0, 1)
    assert_close(actual, getattr(functional, f"adjust_{name}")(images, amount), atol=1e-3, rtol=0)
