"""A saved model validates its components' versions, and predicts from raw shapes and images."""

import io
import json
import re
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from rotbench.harness import load_model
from rotbench.harness.training.checkpoints import deserialize_state, serialize_state
from rotbench.layers import InputError
from rotbench.tasks.data.meshes import Renderer
from rotbench.tasks.data.meshes.generated import generate_chair
from rotbench.tasks.data.meshes.mesh import normalize_to_box

from ...tasks.images.native_files import make_noise_image, write_cambridge
from ..support import TINY_PLUGIN, invoke_cli, make_task, read_trials

CHAIR = generate_chair(np.random.default_rng(0))
SCAN = trimesh.sample.sample_surface(trimesh.Trimesh(*CHAIR), 300, seed=0)[0]


def train_and_save(directory, *settings):
    stdout = invoke_cli("train", *settings, "--keep-weights", "--out", directory).stdout
    return re.search(r"Model (\w+)", stdout)[1]


def compute_errors_deg(actual, expected):
    return np.rad2deg((Rotation.from_matrix(actual).inv() * expected).magnitude())


MLP_PLUGIN = """
from torch import nn

from rotbench.tasks import Backbone


class Replacement(Backbone):
    name = "mlp"
    inputs = "arrays"

    def build(self, outputs):
        return nn.Sequential(nn.Flatten(), nn.Linear(48, outputs))
"""


def test_model_requires_the_plugins_that_trained_it(tmp_path):
    (plugin := tmp_path / "mlp.py").write_text(MLP_PLUGIN)
    built_in_id = train_and_save(tmp_path, "task=arrays", "steps=1")
    replaced_id = train_and_save(tmp_path, "task=arrays", "steps=1", f"plugins={plugin}")
    tiny_id = train_and_save(tmp_path, "task=tiny", f"plugins={TINY_PLUGIN}")
    with pytest.raises(InputError, match="built-in backbone mlp, but a plugin replaces it"):
        load_model(tmp_path, built_in_id, [plugin])
    with pytest.raises(InputError, match="with a plugin for the backbone mlp"):
        load_model(tmp_path, replaced_id)
    with pytest.raises(InputError, match="'tiny', which is not built in"):
        load_model(tmp_path, tiny_id)


def test_edited_plugin_warns_and_unchanged_plugin_does_not(tmp_path):
    (plugin := tmp_path / "mlp.py").write_text(MLP_PLUGIN)
    trial_id = train_and_save(tmp_path, "task=arrays", "steps=1", f"plugins={plugin}")
    with warnings.catch_warnings(action="error"):
        load_model(tmp_path, trial_id, [plugin])
    plugin.write_text(MLP_PLUGIN.replace("outputs))", "outputs), nn.Tanh())"))
    with pytest.warns(UserWarning, match="backbone mlp has changed") as caught:
        load_model(tmp_path, trial_id, [plugin])
    assert caught[0].filename == __file__


@pytest.mark.parametrize("key", ["task", "backbone", "representation"])
def test_model_from_another_component_version_is_rejected(tmp_path, key):
    trial_id = train_and_save(tmp_path, "task=arrays", "steps=1")
    (path,) = tmp_path.glob("weights/*.pt")
    state = deserialize_state(path.read_bytes())
    name, version, digest = state["components"][key]
    state["components"][key] = name, version + 1, digest
    path.write_bytes(serialize_state(state))
    with pytest.raises(InputError, match=f"{key} {name}@{version + 1}, but {name}@{version} is"):
        load_model(tmp_path, trial_id)


@given(
    seed=st.integers(0, 1000),
    log_scale=st.floats(-3, 3),
    offset=st.tuples(*[st.floats(-1e4, 1e4)] * 3),
    sampling=st.sampled_from(["random", "farthest"]),
    is_mesh=st.booleans(),
)
def test_input_is_invariant_to_scale_offset_and_point_order(
    seed, log_scale, offset, sampling, is_mesh
):
    task, pose = make_task(sampling=sampling), Rotation.random(rng=seed).as_matrix()
    points = CHAIR[0] if is_mesh else np.random.default_rng(seed).permutation(SCAN)
    transformed = 10**log_scale * (points @ pose.T + offset)
    upright = task.read_input((CHAIR[0], CHAIR[1]) if is_mesh else SCAN)
    actual = task.read_input((transformed, CHAIR[1]) if is_mesh else transformed)
    # Two points whose radii differ by a rounding error may swap indices.
    assert np.isclose(actual.numpy() @ pose, upright, atol=1e-5).all(1).mean() > 0.95


def test_predict_preprocessing_matches_training_samples(tmp_path):
    for split, count in (("train", 200), ("train", 250), ("test", 300)):
        (tmp_path / split).mkdir(exist_ok=True)
        np.save(tmp_path / split / f"{count}.npy", SCAN[:count])
    task = make_task(data=str(tmp_path))
    clouds, rotations = next(task.batches(None, 0))
    for cloud, rotation in zip(clouds, rotations.numpy(), strict=True):
        candidates = (task.read_input(SCAN[:count] @ rotation.T) for count in (200, 250))
        assert any(torch.allclose(cloud, candidate, atol=1e-5) for candidate in candidates)


@pytest.mark.parametrize(
    "backbone", ["pointnet-small", "pointnet-plain", "pointnet-frames points=64"]
)
@pytest.mark.slow
def test_transformed_real_chairs_score_as_in_trial(real_data, tmp_path, backbone):
    chairs = real_data / "modelnet40-points/chair"
    trial_id = train_and_save(
        tmp_path, f"data={chairs}", "steps=300", *f"backbone={backbone}".split()
    )
    files, rng = sorted((chairs / "test").iterdir()) * 5, np.random.default_rng(0)
    axes = Rotation.random(len(files), rng=rng).apply([0, 0, 1])
    poses = Rotation.from_rotvec(axes * rng.uniform(0, np.pi, (len(files), 1)))
    paths = [tmp_path / f"{index}.npy" for index in range(len(files))]
    for path, file, pose in zip(paths, files, poses, strict=True):
        np.save(path, 1000 * pose.apply(np.load(file).astype(float)) + rng.normal(0, 1e5, 3))
    actual = json.loads(
        invoke_cli("predict", tmp_path, trial_id[:4], *paths, "--format", "json").stdout
    )
    assert [row["file"] for row in actual] == list(map(str, paths))
    median = np.median(compute_errors_deg([row["rotation"] for row in actual], poses))
    assert median == pytest.approx(read_trials(tmp_path).median_deg[0], rel=0.2)


def test_predict_supports_all_shape_and_output_formats(tmp_path):
    trial_id, mesh = train_and_save(tmp_path, "steps=2"), trimesh.Trimesh(*CHAIR, process=False)
    mesh.export(path := tmp_path / "=a.off")
    model = load_model(tmp_path, trial_id[:3])
    rotations = model.predict([path, str(path), mesh, CHAIR, SCAN[:20], torch.tensor(SCAN)])
    assert (
        rotations.shape == (6, 3, 3) and (rotations[:4] - model.predict(CHAIR)).abs().max() < 1e-4
    )
    printed = invoke_cli("predict", tmp_path, trial_id, path, "--format", "csv").stdout
    (row,) = pd.read_csv(io.StringIO(printed)).itertuples()
    assert row.r12 == pytest.approx(float(rotations[0, 0, 1]), abs=1e-5)
    assert "r33" in invoke_cli("predict", tmp_path, trial_id, path).stdout
    (tmp_path / "truncated.off").write_text("OFF\n8 12 0\n")
    for arguments, message in (
        ([trial_id, tmp_path / "truncated.off"], "truncated.off: the header declares"),
        ([trial_id, tmp_path / "none.off"], "none.off"),
        ([trial_id, tmp_path / "a.png"], "a shape file must end in"),
        (["zz", path], f"choose from {trial_id}"),
    ):
        assert message in invoke_cli("predict", tmp_path, *arguments, code=2).stderr
    train_and_save(tmp_path, "steps=2", "normalisation=upright-box")
    assert "2 models" in invoke_cli("predict", tmp_path, "", path, code=2).stderr
    upright = read_trials(tmp_path).trial_id[1]
    assert "really unknown" in invoke_cli("predict", tmp_path, upright, path).stderr


@pytest.mark.slow
def test_render_prediction_ignores_object_position_and_size(tmp_path):
    trial_id = train_and_save(tmp_path, "task=modelnet-images", "views=4", "size=16", "steps=400")
    model, poses = load_model(tmp_path, trial_id), Rotation.random(200, rng=0)
    chairs = [generate_chair(np.random.default_rng(index)) for index in range(len(poses))]
    meshes, images = [], []
    for (vertices, faces), pose in zip(chairs, poses, strict=True):
        meshes.append((50 * pose.apply(vertices) - 7, faces))
        (gray,) = Renderer(normalize_to_box(vertices), faces).render_gray(
            pose.as_matrix()[None], 160
        )
        images.append(np.pad(gray, ((5, 90), (200, 0)), constant_values=255))
    for inputs in (meshes, images):
        median = np.median(compute_errors_deg(model.predict(inputs), poses))
        assert median == pytest.approx(read_trials(tmp_path).median_deg[0], rel=0.3)


@pytest.mark.parametrize("name", ["images", "pascal3d"])
@pytest.mark.slow(but="images")
def test_predict_accepts_any_image_size_and_mode(tmp_path, name):
    model = load_model(tmp_path, train_and_save(tmp_path, f"task={name}", "size=16", "steps=1"))
    make_noise_image(0).save(tmp_path / "a.png")
    rotations = model.predict(
        [tmp_path / "a.png", np.asarray(make_noise_image(0)), make_noise_image(1, (9, 70), "L")]
    )
    assert torch.equal(rotations[0], rotations[1]) and not torch.equal(rotations[0], rotations[2])


def test_predicted_position_matches_scored_position(tmp_path):
    write_cambridge(scene := tmp_path / "hall")
    trial_id = train_and_save(
        tmp_path, "task=relocalization", f"data={scene}", "size=16", "steps=2"
    )
    frames = sorted(scene.glob("seq2/*.png"))
    actual = json.loads(
        invoke_cli("predict", tmp_path, trial_id, *frames, "--format", "json").stdout
    )
    offsets = np.array([row["position"] for row in actual]) - [[0, 2.5, -1.25], [0.25, 2.5, -1.25]]
    assert np.linalg.norm(offsets, axis=1).mean() == pytest.approx(
        read_trials(tmp_path).median_m[0]
    )
