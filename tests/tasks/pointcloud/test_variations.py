"""The keys `noise`, `partial`, `train_share` and `max_angle`, and joined categories."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
import torch
import trimesh
from scipy import stats

from rotbench.layers import geodesic_angle
from rotbench.results import by_group, load
from rotbench.tasks import random_rotations

from ...harness.support import invoke_cli, make_task, read_trials, run_without_ray, write_shapes
from ..recognition.support import build_small_task, write_photos


@pytest.fixture
def sphere_keys(tmp_path):
    """Keys for a data set of spheres, whose normalized points are about 0.3 from the origin."""
    for split, stretch in (("train", 1), ("train", 1.001), ("test", 1.01)):
        (tmp_path / split).mkdir(exist_ok=True)
        trimesh.creation.icosphere(4).apply_scale((1, 1, stretch)).export(
            tmp_path / split / f"{stretch}.off"
        )
    return {"data": str(tmp_path), "symmetry": "none", "points": 256, "sampling": "random"}


def test_noise_has_requested_standard_deviation(sphere_keys):
    for noise in (0, 0.03):
        radii = next(make_task(noise=noise, **sphere_keys).batches(None, 0))[0].norm(dim=-1)
        assert float(radii.std()) == pytest.approx(noise, abs=0.005)


@pytest.mark.parametrize("sampling", ["random", "farthest"])
def test_partial_scan_is_recentered_hemisphere_from_uniform_view(sphere_keys, sampling):
    task = make_task(partial=True, batch_size=200, **sphere_keys | {"sampling": sampling})
    clouds, rotations = next(task.batches(None, 0))
    moments, axes = torch.linalg.eigh(clouds.mT @ clouds / 256)
    # About its centroid, a hemisphere has the moments 1/12, 1/3 and 1/3.
    assert (moments[:, 0] / moments[:, 2]).median() == pytest.approx(0.3, abs=0.1)
    assert clouds.mean(1).norm(dim=-1).median() < 0.04
    for views in (axes[..., 0], (rotations.mT @ axes)[..., 0]):
        assert views.square().mean(0) == pytest.approx([1 / 3] * 3, abs=0.08)


def test_scans_resume_exactly_and_views_ignore_point_count(sphere_keys):
    task = make_task(partial=True, noise=0.01, **sphere_keys)
    expected = next(itertools.islice(task.batches(None, 0), 33, None))
    assert all(map(torch.equal, expected, next(task.batches(None, 33))))

    def estimate_view_axes(points):
        inputs = []
        task = make_task(partial=True, **sphere_keys | {"points": points})
        task.evaluate(lambda x: inputs.append(x) or torch.eye(3).expand(len(x), 3, 3))
        return torch.linalg.eigh(torch.cat(inputs).mT @ torch.cat(inputs)).eigenvectors[..., 0]

    assert (estimate_view_axes(200) * estimate_view_axes(400)).sum(-1).abs().min() > 0.9


@pytest.mark.parametrize("distribution", ["uniform-angle", "haar"])
def test_max_angle_truncates_distribution(distribution):
    def sample_angles(count, *limit):
        rotations = random_rotations(distribution, count, np.random.default_rng(count), *limit)
        return geodesic_angle(rotations, torch.eye(3)).rad2deg()

    full, truncated = sample_angles(40_000), sample_angles(3000, 100)
    assert truncated.max() <= 100.001
    assert stats.ks_2samp(full[full <= 100], truncated).pvalue > 0.01


@pytest.mark.parametrize("split", ["test", "validation"])
@pytest.mark.slow
def test_training_subsets_are_nested_and_keep_evaluation_set(split):
    def list_objects(share):
        clouds = make_task(split, train_share=share)._pools
        images = make_task(split, task="images", size=16, train_share=share).samples
        return [set(pool.names) for pool in clouds] + [set(samples.groups) for samples in images]

    small, large, full = map(list_objects, (0.1, 0.5, 1))
    for train, test in ((0, 1), (2, 3)):
        assert small[train] < large[train] < full[train] and small[test] == full[test]
        assert len(large[train]) == round(len(full[train]) / 2)


def test_recognition_subset_keeps_every_class(tmp_path):
    half = build_small_task(write_photos(tmp_path), train_share=0.5).data
    assert half.labels(half.train).tolist() == [0, 0, 1, 1]
    assert half.unseen == build_small_task(tmp_path).data.unseen


@pytest.mark.slow
def test_train_shares_are_reported_in_one_table(tmp_path):
    settings = "representation=9d", "gradient=rpmg", "seed=0", "steps=1"
    run_without_ray("quick", *settings, "train_share=0.1,1", "--out", tmp_path)
    train_counts = [json.loads(counts)["train"] for counts in read_trials(tmp_path).data_counts]
    assert train_counts == [60, 600]
    assert invoke_cli("query", tmp_path).stdout.count("pointcloud ·") == 1
    stderr = invoke_cli("train", "train_share=1e-5", "--out", tmp_path, code=2).stderr
    assert "leaves none" in stderr


@pytest.mark.slow
def test_joined_categories_are_scored_separately(tmp_path):
    for seed, name in enumerate(("cup", "hat")):
        write_shapes(tmp_path / "shapes", name, seed=seed)
    settings = f"data={tmp_path}/shapes", "representation=9d", "gradient=rpmg", "steps=3"
    out = tmp_path / "out"
    stdout = run_without_ray("quick", *settings, "category=hat+Cup,all", "--out", out).stdout
    assert read_trials(out).category.tolist() == ["cup+hat"] * 3
    assert "by group" in stdout
    errors = pd.read_parquet(out / "errors.parquet")
    medians = errors.groupby([errors["sample"].str[:3], "trial_id"]).value.median()
    expected = medians.groupby(level=0).mean().to_dict()
    assert by_group(load(out)).set_index("group").median_deg.to_dict() == pytest.approx(expected)
    assert (out / "report/tables/pointcloud-by-group.csv").exists()
