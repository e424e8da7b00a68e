"""The `relocalization` task: pose lists, crops, the loss and PoseLSTM."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch.testing import assert_close

from rotbench.harness.training.trainer import initialize_model
from rotbench.layers import RotationLayer
from rotbench.tasks.images.readers.pose_files import read_scene

from ...harness.support import make_task, run_training
from .native_files import make_noise_image, save_image, write_cambridge, write_places


def make_relocalization_task(root, split="test", **values):
    return make_task(split, task="relocalization", data=str(root), **values)


def read_train_poses(root):
    listing = read_scene(root, None)
    assert not listing.problems
    return [(e.name, e.rotation.tolist(), e.extra) for e in listing.entries["train"]]


@pytest.mark.parametrize("scene", ["KingsCollege", "ShopFacade", "GreatCourt"])
def test_cambridge_cameras_have_their_y_axis_pointing_down(real_data, scene):
    entries = read_scene(real_data / "CambridgeLandmarks", scene).entries["train"]
    assert np.mean([entry.rotation @ (0, 0, -1) for entry in entries], 0)[1] > 0.97


def test_only_outlier_in_real_pose_lists_is_in_great_court(real_data):
    scenes = {
        path.name: read_scene(path, None) for path in (real_data / "CambridgeLandmarks").iterdir()
    }
    (problem,) = [problem for listing in scenes.values() for problem in listing.problems]
    assert "GreatCourt/dataset_train.txt, line 1470: seq5/frame00297.png" in problem
    rotations = np.array([entry.rotation for entry in scenes["StMarysChurch"].entries["train"]])
    assert len(rotations) == 1487 and np.abs(rotations @ rotations.mT - np.eye(3)).max() < 1e-12


def test_seven_scenes_poses_predict_image_motion(real_data):
    from skimage.registration import phase_cross_correlation

    entries, predicted, observed = read_scene(real_data / "7scenes", None).entries["train"], [], []
    for a, b in zip(entries[:200:4], entries[1:200:4], strict=True):
        point = a.extra + 2 * a.rotation[2]  # This is 2 m along the first camera's axis.
        x, y, z = b.rotation @ (point - b.extra)
        predicted.append(312 * np.array([y, x]) / z)
        frames = (np.asarray(Image.open(entry.path).convert("L")) for entry in (b, a))
        observed.append(phase_cross_correlation(*frames)[0])
    assert np.corrcoef(np.ravel(predicted), np.ravel(observed))[0, 1] > 0.8


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n"),
        lambda text: text.split("\n", 3)[3].replace(" ", ", "),
        lambda text: text.replace(" ", "\t").replace("seq1/", "seq1\\"),
        lambda text: text.replace(" ", ";").replace(".", ",").replace(",png", ".png"),
    ],
)
def test_common_pose_list_dialects_are_parsed(tmp_path, rewrite):
    write_cambridge(tmp_path)
    expected, path = read_train_poses(tmp_path), tmp_path / "dataset_train.txt"
    path.write_text(rewrite(path.read_text()), newline="")
    assert read_train_poses(tmp_path) == expected and len(expected) == 6


def test_invalid_rows_are_reported_by_line(tmp_path):
    write_cambridge(tmp_path)
    rows = ["a.png 1 2 nan 1 0 0 0", "b.png 1 2 3 2 0 0 0", "c.png 3e9 2 3 1 0 0 0"]
    rows += ["d.png 1 2 3 1 0 0 0", "seq2/frame00000.png 1 2 3 1 0 0 0", "e.png 1 2"]
    with (tmp_path / "dataset_train.txt").open("a") as file:
        file.write("\n".join(rows))
    with pytest.raises(ValueError, match="broken=drop") as error:
        make_relocalization_task(tmp_path)
    assert all(f"dataset_train.txt, line {line}:" in str(error.value) for line in range(10, 16))


def test_validation_is_a_contiguous_block_of_a_single_sequence(tmp_path):
    write_cambridge(tmp_path, 24)
    training, validation = make_relocalization_task(tmp_path, "validation").samples
    assert len(training) == 20 and np.diff(validation.rows).tolist() == [1] * 3


def test_evaluation_uses_the_published_center_crop(tmp_path):
    write_cambridge(tmp_path, 2)
    save_image(frame := make_noise_image(5, (455, 256)), tmp_path / "seq2/frame00000.png")
    task = make_relocalization_task(tmp_path, size=224)
    crop = (255 * task.build_batch(task.samples.evaluation, None)[0][0]).round().permute(1, 2, 0)
    np.testing.assert_array_equal(crop, np.asarray(frame)[16:240, 116:340])


@pytest.mark.parametrize(("gradient", "ratio"), [("rpmg", 6 * 9), ("autograd", 1)])
def test_published_weighting_scales_up_manifold_gradients(tmp_path, gradient, ratio):
    write_cambridge(tmp_path)
    gradients = []
    for weighting in ("published", "matched"):
        task = make_relocalization_task(tmp_path, gradient=gradient, weighting=weighting)
        model = initialize_model(task)
        task.loss(model, next(task.batches(None, 0)), RotationLayer.loss).backward()
        gradients.append(model.network[-1].bias.grad)
    assert_close(
        gradients[0], gradients[1] * torch.tensor([1] * 3 + [ratio] * 9), rtol=1e-3, atol=1e-4
    )


def test_best_test_checkpoint_has_the_lowest_test_error(tmp_path):
    write_cambridge(tmp_path)
    best = run_training(
        task := make_relocalization_task(tmp_path, epochs=60, checkpoint="best-test", lr=0.05)
    )
    curve = {s: value for s, _, metric, value in best.history.curves if metric == "median_deg"}
    assert best.metrics["median_deg"] == min(curve[step] for step in range(10, 61, 5)) < curve[60]
    with torch.no_grad():
        assert_close(task.evaluate(best.model.eval()).values, best.errors.values, check_dtype=False)


@pytest.mark.slow
def test_places_weights_are_loaded_hashed_and_required(tmp_path):
    write_cambridge(tmp_path)
    path = tmp_path / "places.pickle"
    with pytest.raises(ValueError, match="data fetch places"):
        make_relocalization_task(tmp_path, backbone="poselstm", weights=str(path))
    expected = write_places(path)
    task = make_relocalization_task(
        tmp_path, backbone="poselstm", weights=str(path), batch_size=2, steps=1
    )
    model = initialize_model(task)
    assert sum(parameter.numel() for parameter in model.parameters()) == 16_068_436
    loaded = {
        f"{n}_{i}".encode(): p.detach().numpy()
        for n, layer in model.network.layers.items()
        for i, p in enumerate(layer.parameters())
    }
    assert_close(loaded, expected)
    task.loss(model, next(task.batches(None, 0)), RotationLayer.loss).backward()
    assert all(parameter.grad.any() for parameter in model.parameters())


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("# image tx ty tz qx qy qz qw", "a.png 1 2 3 0 0 0.6 0.8"),
        ("ImageFile, Camera Position [X Y Z P Q R W]", "a.png 1 2 3 0 0 0.6 0.8"),
        ("time,qw,qx,qy,qz,x,y,z,File", "9,0.8,0,0,0.6,1,2,3,a.png"),
    ],
)
def test_pose_list_header_determines_the_columns(tmp_path, header, row):
    for split in ("train", "test"):
        (tmp_path / f"dataset_{split}.txt").write_text(f"{header}\n{row}\n")
    (entry,) = read_scene(tmp_path, None).entries["test"]
    assert (entry.name, entry.extra) == ("a.png", (1, 2, 3))
    assert entry.rotation[:, 0] == pytest.approx([0.28, 0.96, 0])
    (tmp_path / "dataset_test.txt").write_text(f"# image tx ty tz q1 q2 q3 q4\n{row}")
    with pytest.raises(ValueError, match="ambiguous"):
        read_scene(tmp_path, None)
