"""End-to-end training of the recognition model with the harness's trainer."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from rotbench.harness.training.trainer import train_task
from rotbench.sweeps.identity import get_code_version
from rotbench.tasks.recognition.config import RecognitionConfig
from rotbench.tasks.recognition.model import fuse_probabilities
from rotbench.tasks.registry import load_registry

from ...harness.support import run_training
from .support import (
    build_ball,
    build_small_task,
    inspect_small_task,
    write_genre_files,
    write_photos,
)

FEW_EPOCHS = {"spherical_epochs": 2, "object_epochs": 1, "views_epochs": 1, "image_epochs": 2}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"))


@pytest.fixture(autouse=True)
def isolated_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ROTBENCH_CACHE", str(tmp_path / "cache"))


def has_equal_weights(first, second):
    pairs = zip(first.state_dict().values(), second.state_dict().values(), strict=True)
    return all(torch.equal(*pair) for pair in pairs)


def compute_stage_keys(photos, **values):
    task = build_small_task(photos, **{"reconstruction": "learned"} | values)
    return {stage.name: stage.shared.key for stage in task.stages(task.build_model())[:-1]}


@pytest.mark.slow
def test_every_branch_learns_on_learned_reconstructions(photos):
    outcome = run_training(build_small_task(photos, reconstruction="learned"))
    readouts = "spherical", "object", "nearest", "weighted", "attention", "image"
    assert set(outcome.errors.values) == {"correct", *(f"correct_{name}" for name in readouts)}
    assert min(each.mean() for each in outcome.errors.values.values()) > 0.85
    assert len(outcome.details["invariance"].samples) == 1 + 3 * 5 + 1
    assert outcome.details["reconstruction"].values["iou_learned"].mean() > 0.3
    costs = outcome.details["modules"]
    assert all((values > 0).all() for values in costs.values.values())
    total_count = sum(each.numel() for each in outcome.model.parameters())
    unused_count = sum(each.numel() for each in outcome.model.partial_views.parameters())
    assert costs.values["parameters"].sum() == total_count - unused_count


@pytest.mark.slow
def test_shared_stages_are_reused_with_equal_weights(photos, tmp_path):
    from_scratch = run_training(build_small_task(photos, **FEW_EPOCHS))
    shutil.rmtree(tmp_path / "cache/stages")
    for branches in ("image", "spherical"):
        outcome = run_training(build_small_task(photos, **FEW_EPOCHS, branches=branches))
        assert outcome.history.skipped_steps == 0
    resumed = run_training(build_small_task(photos, **FEW_EPOCHS))
    assert resumed.history.skipped_steps == 4 and has_equal_weights(
        from_scratch.model, resumed.model
    )
    weighted = run_training(build_small_task(photos, **FEW_EPOCHS, selection="weighted"))
    assert weighted.history.steps - weighted.history.skipped_steps == 1


def test_stage_is_retrained_for_new_code_version(photos):
    def is_reused(core_version):
        task = build_small_task(photos, **FEW_EPOCHS, branches="image")
        version = replace(get_code_version(load_registry(), task.config), core=core_version)
        return train_task(task, version).history.skipped_steps > 0

    assert [is_reused(core_version) for core_version in (1, 1, 2)] == [False, True, False]


def test_reconstruction_does_not_change_test_fingerprint(photos, tmp_path):
    files = write_genre_files(tmp_path / "g", photos, lambda path: build_ball(16, 0.3) * 9.0 - 5)
    genre = inspect_small_task(photos, reconstruction="genre", genre_files=files)
    inflation = inspect_small_task(photos)
    assert genre.fingerprint != inflation.fingerprint
    assert genre.test_fingerprint == inflation.test_fingerprint is not None


@pytest.mark.slow
def test_setting_invalidates_only_dependent_stages(photos):
    default = compute_stage_keys(photos)
    views = {"views", "partial views", "selection"}
    stages_3d = {"spherical", "object", *views}
    for key, value, affected in (
        ("seed", 1, {*stages_3d, "image"}),
        ("split_seed", 1, {*stages_3d, "image"}),
        ("precision", "bfloat16", set(default)),
        ("test_views", 1, set()),
        ("depth_lr", 1, {"depth", "sphere", "voxel", *stages_3d}),
        ("completion_steps", 1, {"sphere", "voxel", *stages_3d}),
        ("reconstruction_shapes", 5, {"depth", "sphere", "voxel", *stages_3d}),
        ("solid_above", 0.4, stages_3d),
        ("bandwidth", 9, {"spherical", "object"}),
        ("object_bandwidth", 2, {"object"}),
        ("image_size", 24, {"object", *views, "image"}),
        ("view_azimuths", 4, views),
        ("selection_lr", 1, {"selection"}),
        ("turns", 12, {"image"}),
        ("image_decay", 1, {"image"}),
    ):
        changed = compute_stage_keys(photos, **{key: value})
        assert {name for name in default if changed[name] != default[name]} == affected, key


@pytest.mark.slow
def test_evaluation_images_do_not_affect_weights(photos, tmp_path):
    copy = shutil.copytree(photos, tmp_path / "copy")
    data = build_small_task(copy).data
    for sample in data.eval_samples:
        path = data.collection.paths[sample]
        Image.open(path).rotate(45, fillcolor="white").save(path)
    first, second = (run_training(build_small_task(each, **FEW_EPOCHS)) for each in (photos, copy))
    assert second.history.skipped_steps == 0 and has_equal_weights(first.model, second.model)


def test_selection_is_fitted_on_held_out_objects(photos, monkeypatch):
    task, requested = build_small_task(photos, branches="views"), {}
    task.stages(task.build_model())
    for name, stage in task.plan.stages.items():
        monkeypatch.setattr(
            task.plan,
            "_prefetch_nonempty",
            lambda samples, load, n=name: requested.setdefault(n, samples),
        )
        stage.prepare()
    assert [len(requested[name]) for name in ("views", "partial views", "selection")] == [8, 6, 2]
    assert sorted(requested["partial views"] + requested["selection"]) == sorted(task.data.train)


@pytest.mark.parametrize("angle_count", [0, 4, 12])
def test_in_plane_angles_are_evenly_spaced_and_resumable(photos, angle_count):
    task = build_small_task(photos, branches="image", turns=angle_count)
    stage = task.stages(task.build_model())[0]
    batches = [batch for batch, _ in zip(task.batches(stage, 0), range(20), strict=False)]
    degrees = torch.cat([batch[2] for batch in batches]).rad2deg().round().unique()
    assert degrees.tolist() == list(range(0, 360, 360 // max(angle_count, 1)))
    assert all(map(torch.equal, next(task.batches(stage, 7))[1:], batches[7][1:]))


@pytest.mark.slow
def test_empty_reconstruction_is_reported_and_branch_abstains(photos, tmp_path):
    data = build_small_task(photos).data
    empty = [data.train[0], data.seen[0]]

    def compute_logits(path):
        radius = 0.4 if "disc" in path.name else 0.1
        return build_ball(16, radius * (path.stem not in [each.view for each in empty])) * 9.0 - 5

    genre = {
        "reconstruction": "genre",
        "genre_files": write_genre_files(tmp_path / "g", photos, compute_logits),
    }
    outcome = run_training(build_small_task(photos, branches="spherical+image", **genre))
    assert outcome.details["empty"].samples == [sample.name for sample in empty]
    # Sample 0 has class 0, so the argmax of an abstention would wrongly match its label.
    assert np.flatnonzero(outcome.errors.values["correct_spherical"] == 0).tolist() == [0]
    assert outcome.errors.values["correct"][0] == 1


def test_metrics_separate_seen_and_unseen_objects(photos):
    task = build_small_task(photos, branches="image")
    errors = task.evaluate(task.build_model())
    is_seen = np.char.startswith(errors.samples, "seen/")
    assert {metric.name: metric.reduce(is_seen) for metric in task.metrics} == {
        "acc_seen": 100,
        "acc_unseen": 0,
    }


def test_fusion_averages_non_abstaining_branches():
    config = RecognitionConfig(task="recognition", backbone="", selection="weighted")
    probabilities = {
        "object": np.array([[0.6, 0.4], [0, 0]]),
        "weighted": np.array([[0.0, 1.0], [0, 0]]),
        "image": np.array([[0.6, 0.4], [0.9, 0.1]]),
        **dict.fromkeys(("spherical", "nearest", "attention"), np.eye(2)),
    }
    assert fuse_probabilities(config, probabilities) == pytest.approx(
        np.array([[0.4, 0.6], [0.9, 0.1]])
    )


def test_diverged_stage_scores_zero_and_is_not_shared(photos, tmp_path):
    outcome = run_training(
        build_small_task(photos, branches="image", image_lr=1e30, image_epochs=5)
    )
    assert outcome.status == "diverged" and outcome.metrics == {"acc_seen": 0, "acc_unseen": 0}
    assert not list(tmp_path.glob("cache/stages/*.pt"))


@pytest.mark.slow
def test_every_stage_has_finite_loss_in_bfloat16(photos):
    task = build_small_task(photos, reconstruction="learned")
    model = task.build_model()
    with torch.no_grad():
        model.reconstructor.voxel.shortcut.bias.fill_(9)
    for stage in task.stages(model):
        batch = next(task.batches(stage, 0))
        with torch.autocast("cpu", torch.bfloat16):
            assert task.loss(model, batch, None).isfinite(), stage.name
