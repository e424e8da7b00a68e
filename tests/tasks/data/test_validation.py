"""Data that would distort a score is rejected, or reported in a caveat."""

import re
import shutil

import numpy as np
import pytest
import trimesh
from PIL import Image
from scipy.spatial.transform import Rotation

from rotbench.results import leaderboard, load
from rotbench.tasks.data.meshes.generated import generate_chair
from rotbench.tasks.data.shapes.alignment import assess_alignment

from ...harness.support import (
    TINY_ARGUMENTS,
    invoke_cli,
    make_task,
    read_trials,
    run_training,
    write_shapes,
)
from ..images.native_files import make_noise_image, save_image, write_cambridge
from ..recognition.support import build_small_task, inspect_small_task, write_photos
from .shape_files import write_meshes

ROTATION_90_DEG = np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]])


def get_rejection_message(directory, *settings):
    return invoke_cli("train", *settings, "steps=1", "--out", directory / "out", code=2).stderr


def write_images(directory, degrees=60, get_object=str):
    rows = ["file,split,object," + ",".join(f"intrinsic_zyx_{axis}_deg" for axis in "123")]
    for index, angles in enumerate(np.random.default_rng(0).uniform(-degrees, degrees, (12, 3))):
        save_image(make_noise_image(index), directory / f"{index}.png")
        split = "train" if index < 8 else "test"
        rows.append(",".join(map(str, [f"{index}.png", split, get_object(index), *angles])))
    (directory / "labels.csv").write_text("\n".join(rows))
    return "task=images", f"data={directory}", "size=16"


@pytest.mark.parametrize("task", ["pointcloud", "unit-vector", "modelnet-images"])
@pytest.mark.parametrize("method", ["copy", "link", "transform"])
def test_duplicate_test_shape_is_rejected(tmp_path, task, method):
    meshes = [trimesh.Trimesh(*generate_chair(np.random.default_rng(seed))) for seed in range(4)]
    write_meshes(tmp_path / "in", meshes)
    original, duplicate = tmp_path / "in/train/2.off", tmp_path / "in/test/copy.off"
    if method == "copy":
        shutil.copy(original, duplicate)
    elif method == "link":
        duplicate.symlink_to(original)
    else:
        moved = 30 * Rotation.random(rng=0).apply(np.array(meshes[2].vertices)) + 5
        trimesh.Trimesh(moved, meshes[2].faces).export(duplicate.with_suffix(".stl"))
    message = get_rejection_message(tmp_path, f"task={task}", f"data={tmp_path}/in")
    assert "the test shape copy is the training shape 2" in message
    assert re.search(r"\b1 test sample\(s\) of in duplicate", message)


def test_allowed_duplicates_become_caveat(tmp_path):
    write_shapes(tmp_path)
    shutil.copy(tmp_path / "thing/train/train_0.npy", tmp_path / "thing/test")
    invoke_cli(
        "train", f"data={tmp_path}/thing", "repeats=allow", "steps=1", "--out", tmp_path / "out"
    )
    assert "inflates" in read_trials(tmp_path / "out").caveats[0]
    check = invoke_cli("data", "check", tmp_path / "thing", "--out", tmp_path, code=1)
    assert "train_0" in check.stdout


def test_duplicate_test_image_is_detected_by_content_or_object(tmp_path):
    settings = write_images(tmp_path)
    invoke_cli("train", *settings, "steps=1", "--out", tmp_path / "out")
    make_noise_image(3).save(tmp_path / "9.png", format="BMP")
    assert "9.png is the training image 3.png" in get_rejection_message(tmp_path, *settings)
    write_images(tmp_path, get_object=lambda index: "cup" if index in (0, 11) else index)
    assert "cup is on both sides" in get_rejection_message(tmp_path, *settings)


def test_duplicate_recognition_photo_is_rejected(tmp_path):
    data = build_small_task(write_photos(tmp_path)).data
    shutil.copy(*(data.collection.paths[photo] for photo in (data.train[0], data.unseen[0])))
    with pytest.raises(ValueError, match=f"{data.unseen[0].view}.png is the training file"):
        inspect_small_task(tmp_path)


def test_radians_in_degree_columns_are_rejected(tmp_path):
    settings = write_images(tmp_path, degrees=np.pi)
    assert "barely vary" in get_rejection_message(tmp_path, *settings)
    message = invoke_cli(
        "train", *settings, "narrow=allow", "steps=1", "--out", tmp_path / "out"
    ).stdout
    assert (
        "barely vary" in message
        and "Not clearly better than the constant baseline: RPMG-9D" in message
    )
    assert read_trials(tmp_path / "out").constant_median_deg[0] < 4


def test_dropped_test_images_become_caveat(tmp_path):
    settings = write_images(tmp_path)
    for index in (8, 9, 10):
        (tmp_path / f"{index}.png").write_text("broken")
    invoke_cli("train", *settings, "broken=drop", "steps=1", "--out", tmp_path / "out")
    assert "3 broken sample(s) of labels; 1 are left" in read_trials(tmp_path / "out").caveats[0]


def test_camera_position_offset_does_not_change_scores(tmp_path):
    for name in ("near", "far"):
        write_cambridge(tmp_path / name)
    for path in (tmp_path / "far").glob("*.txt"):
        path.write_text(path.read_text().replace(" 2.500000 ", " 5423082.5 "))
    near, far = (
        run_training(make_task(task="relocalization", data=str(tmp_path / name), size=16, steps=5))
        for name in ("near", "far")
    )
    assert far.metrics == pytest.approx(near.metrics)
    assert far.baseline_metrics == pytest.approx(near.baseline_metrics)
    assert near.baseline_metrics["median_m"] == pytest.approx(0.5)


@pytest.mark.slow(but="{}")
@pytest.mark.parametrize(
    ("values", "mean_deg"),
    [
        ({}, 90),
        ({"rotations": "haar"}, 126.5),
        ({"max_angle": 40}, 20),
        ({"max_angle": 40, "rotations": "haar"}, 30),
        ({"task": "self-supervised"}, 90),
        ({"task": "unit-vector"}, 65.5),
    ],
    ids=str,
)
def test_constant_baseline_score(values, mean_deg):
    result = run_training(make_task(steps=1, points=16, **values))
    assert result.baseline_metrics["mean_deg"] == pytest.approx(mean_deg, rel=0.04)


@pytest.mark.slow
def test_tables_show_constant_baseline_and_flag_methods_no_better(tmp_path):
    for lr in ("1e-9", "0.03"):
        invoke_cli("train", *TINY_ARGUMENTS, f"lr={lr}", "seed=1", "--out", tmp_path)
    baseline = leaderboard(load(tmp_path)).constant_median_deg[0]
    invoke_cli("report", tmp_path)
    for text in (
        invoke_cli("query", tmp_path).stdout,
        (tmp_path / "report/tables/tiny.md").read_text(),
    ):
        (row,) = (line for line in text.splitlines() if "Constant baseline" in line)
        assert f"{baseline:.2f}" in row and "baseline: RPMG-9D lr=1e-09 on test set." in text


def copy_data(real_data, directory, *sources):
    for source in sources:
        shutil.copytree(real_data / source, directory, dirs_exist_ok=True)
    return directory


@pytest.mark.slow
def test_rotated_test_chairs_are_rejected_marked_and_aligned(real_data, tmp_path):
    chairs = copy_data(real_data, tmp_path / "chair", "modelnet40-points/chair")
    for path in sorted(chairs.glob("test/*"))[:70]:
        np.save(path, np.load(path) @ ROTATION_90_DEG)
    message = get_rejection_message(tmp_path, f"data={chairs}")
    assert "its test shapes" in message and "data align" in message
    is_misaligned = assess_alignment(str(chairs), None).is_misaligned
    assert is_misaligned[889:959].sum() > 50 and is_misaligned.sum() < 75
    invoke_cli("data", "check", chairs, "--out", tmp_path, code=1)
    sheet = np.asarray(Image.open(tmp_path / "pointcloud-chair.png")).astype(int)
    is_red = sheet[..., 0] > sheet[..., 1] + 100
    assert is_red[:100].any() and not is_red[-200:].any()
    invoke_cli("data", "align", chairs, "--out", tmp_path / "aligned")
    invoke_cli("train", f"data={tmp_path}/aligned", "steps=1", "--out", tmp_path / "out")


@pytest.mark.slow
def test_unaligned_airplanes_are_detected_among_chairs(real_data, tmp_path):
    sources = "modelnet40-points/chair", "modelnet40-unaligned/airplane"
    mixed = copy_data(real_data, tmp_path / "mixed", *sources)
    assert "a cluster of" in get_rejection_message(tmp_path, f"data={mixed}")


def test_arbitrary_poses_are_rejected_without_suggesting_align(tmp_path):
    meshes = []
    for seed, pose in enumerate(Rotation.random(60, rng=0)):
        vertices, faces = generate_chair(np.random.default_rng(seed))
        meshes.append(trimesh.Trimesh(pose.apply(vertices), faces))
    write_meshes(tmp_path / "in", meshes)
    assert "Rotate or remove the shapes" in get_rejection_message(tmp_path, f"data={tmp_path}/in")
    align = "data", "align", tmp_path / "in", "--out", tmp_path / "aligned"
    assert "do not align" in invoke_cli(*align, code=2).stderr and not align[-1].exists()


def test_boxes_count_as_aligned(tmp_path):
    extents = np.random.default_rng(0).uniform(0.3, 1, (80, 3))
    write_meshes(tmp_path, map(trimesh.creation.box, extents), test_count=16)
    assert not assess_alignment(str(tmp_path), None).finding
