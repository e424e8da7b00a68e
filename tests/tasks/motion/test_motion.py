"""BVH files, forward kinematics, and the `inverse-kinematics` task."""

import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from rotbench.layers import InputError
from rotbench.tasks.motion.bvh import read_bvh
from rotbench.tasks.motion.clips import load_frames
from rotbench.tasks.motion.skeleton import Skeleton

from ...harness.support import make_task, run_training
from .bvh_files import ARM_BVH, write_clips


def read_positions(path):
    parents, _, rotations, offsets = read_bvh(path)
    return Skeleton(parents)(torch.from_numpy(rotations), torch.from_numpy(offsets)).numpy()


@pytest.mark.parametrize(
    "rewrite",
    [
        str,
        str.lower,
        lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n").replace("  ", "\t"),
        lambda text: text.replace("\n{", " {").replace(".", ","),
    ],
)
def test_parser_accepts_any_channel_order_and_formatting(tmp_path, rewrite):
    (path := tmp_path / "a.bvh").write_text(rewrite(ARM_BVH), newline="")
    assert read_positions(path)[1] == pytest.approx(
        np.array([[1, 2, 3], [1, 102, 3], [1, 102, 103]])
    )


@pytest.mark.parametrize(
    ("valid", "invalid", "message"),
    [
        ("90 100 90 0", "90 100 90", "line 20: expected 10"),
        ("90 100 90 0", "90 1O0 90 0", "line 20: expected 10"),
        ("90 100 90 0", "90 nan 90 0", "line 20"),
        ("Frames: 3", "Frames: 4", "declares 4 frames"),
        ("CHANNELS 4", "CHANNELS 3", "line 9"),
        ("Yrotation Xposition", "Yrotation Xscale", "line 9: a channel"),
        ("OFFSET 70 0 0", "OFFSET 70 0", "line 8"),
        ("  }\n}", "  }", "hierarchy is incomplete"),
        ("MOTION", "", "lacks the lines MOTION"),
    ],
)
def test_invalid_file_error_names_cause_and_line(tmp_path, valid, invalid, message):
    (path := tmp_path / "a.bvh").write_text(ARM_BVH.replace(valid, invalid))
    with pytest.raises(InputError, match=f"a.bvh: .*{message}"):
        read_bvh(path)


@given(st.integers(2, 40), st.integers(0, 1000))
def test_forward_kinematics_matches_recursive_reference(count, seed):
    rng = np.random.default_rng(seed)
    parents = [-1, *(int(rng.integers(max(0, node - 2), node)) for node in range(1, count))]
    local, offsets = Rotation.random(count, rng).as_matrix(), rng.normal(size=(count, 3))
    world, expected = {-1: np.eye(3)}, {-1: np.zeros(3)}
    for node, parent in enumerate(parents):
        world[node] = world[parent] @ local[node]
        expected[node] = expected[parent] + world[parent] @ offsets[node]
    actual = Skeleton(parents)(torch.from_numpy(local)[None], torch.from_numpy(offsets)[None])[0]
    assert actual.numpy() == pytest.approx(np.array(list(expected.values())[1:]))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.slow
def test_real_files_match_pybvh(real_data):
    import pybvh

    for subject in sorted((real_data / "cmu-bvh").iterdir()):
        path = min(subject.iterdir())
        assert read_positions(path) == pytest.approx(
            pybvh.read_bvh_file(path).node_positions(), abs=1e-6
        )


def test_split_is_by_subject_by_clip_or_predefined(tmp_path):
    names = [f"{subject}/{clip}" for subject in "pqrs" for clip in "12"]
    dataset, frames = load_frames(write_clips(tmp_path / "a", *names))
    assert len({*frames.groups[frames.is_test]}) == 1 and frames.is_test.sum() == 2
    assert not dataset.caveats and len(frames.positions) == 8 * 2
    dataset, _ = load_frames(write_clips(tmp_path / "b", *"123"))
    assert "subjects may be in training" in dataset.caveats[0]
    predefined = write_clips(tmp_path / "c", "Train/x/1", "Train/y/1", "test/deep/z/1")
    assert load_frames(predefined)[1].is_test.tolist() == [False, False, True]
    search = make_task("validation", task="inverse-kinematics", data=predefined)
    assert sorted(np.concatenate(search._rows)) == [0, 1, 2, 3]


def test_duplicate_clip_and_mismatched_skeleton_are_rejected(tmp_path):
    data = write_clips(tmp_path / "a", "train/1", "train/2", "test/3")
    shutil.copy(f"{data}/train/1.bvh", f"{data}/test/4.bvh")
    with pytest.raises(InputError, match=r"test/4\.bvh duplicates the training clip train/1\.bvh"):
        make_task(task="inverse-kinematics", data=data)
    data = write_clips(tmp_path / "b", "1", "2")
    (tmp_path / "b/3.bvh").write_text(ARM_BVH.replace("upper arm", "tail"))
    with pytest.raises(InputError, match="different joints"):
        make_task(task="inverse-kinematics", data=data)


@pytest.mark.parametrize("scale", [1, 0.01, 10, 1 / 2.54, 0.45 / 2.54])
def test_length_unit_is_inferred_or_required(tmp_path, scale):
    data = write_clips(tmp_path / "person", "1", "2", scale=scale)
    positions, _ = next(make_task(task="inverse-kinematics", data=data).batches(None, 0))
    assert positions[:, 1].norm(dim=1) == pytest.approx(torch.ones(64), rel=1e-4)
    with pytest.raises(InputError, match="unit_cm"):
        make_task(task="inverse-kinematics", data=write_clips(tmp_path / "b", "1", "2", scale=1e5))


@pytest.mark.slow
def test_rpmg_with_automatic_tau_beats_constant_baseline():
    outcome = run_training(make_task(task="inverse-kinematics", steps=200, batch_size=32))
    assert outcome.metrics["mean_cm"] < 0.6 * outcome.baseline_metrics["mean_cm"]
