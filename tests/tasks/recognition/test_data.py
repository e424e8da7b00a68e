"""Loading, splitting and validation of the recognition data."""

import shutil

import numpy as np
import pytest
import trimesh
from PIL import Image

from rotbench.sweeps import read_sweep
from rotbench.sweeps.plan import plan_sweep
from rotbench.sweeps.resolve import Resolver
from rotbench.tasks.recognition.data.images import FILL_RATIO
from rotbench.tasks.registry import load_registry

from .support import (
    build_ball,
    build_small_task,
    inspect_small_task,
    write_genre_files,
    write_photos,
)


def get_object_ids(samples):
    return {sample.object_id for sample in samples}


def write_meshes(root, classes=("can", "crate"), count=3):
    for class_name in classes:
        for index in range(count):
            (directory := root / class_name / f"{index}f" / "models").mkdir(parents=True)
            trimesh.creation.box((1, len(class_name), 6 + index)).export(
                directory / "model_normalized.obj"
            )
    return root


@pytest.mark.parametrize("layout", ["miro", "eth"])
def test_split_has_one_training_view_per_seen_object(tmp_path, layout):
    data = build_small_task(write_photos(tmp_path, layout, objects=10)).data
    assert data.collection.classes == ["disc", "tape_cutter"]
    assert (len(data.train), len(data.seen), len(data.unseen)) == (16, 32, 12)
    assert len(get_object_ids(data.train)) == 16 and get_object_ids(data.train) == get_object_ids(
        data.seen
    )
    assert not get_object_ids(data.train) & get_object_ids(data.unseen)
    assert len({*data.train, *data.eval_samples}) == 60
    assert np.bincount(data.labels(data.unseen)).tolist() == [6, 6]


def test_miro_and_eth_layouts_load_equal_images(tmp_path):
    images = []
    for layout in ("miro", "eth"):
        collection = build_small_task(write_photos(tmp_path / layout, layout)).data.collection
        images.append(collection.load_image(next(iter(collection.paths)), 64))
    assert np.mean(images[0].mask != images[1].mask) < 0.02
    for gray, mask in images:
        assert gray[0, 0] == 255 and gray[32, 32] < 80
        assert abs(mask.any(0).sum() - 64 * FILL_RATIO) < 2
        assert np.abs(np.argwhere(mask).mean(0) - 31.5).max() < 0.5


def test_split_depends_on_split_seed_not_seed(tmp_path):
    default, reseeded, resplit, capped = (
        build_small_task(write_photos(tmp_path), **values).data
        for values in ({}, {"seed": 1, "branches": "image"}, {"split_seed": 1}, {"test_views": 1})
    )
    assert (default.train, default.eval_samples) == (reseeded.train, reseeded.eval_samples)
    assert default.train != resplit.train
    assert capped.train == default.train and len(capped.eval_samples) == 10
    assert set(capped.eval_samples) < set(default.eval_samples)


def test_validation_split_uses_only_training_samples(tmp_path):
    test, search = (
        build_small_task(write_photos(tmp_path), s).data for s in ("test", "validation")
    )
    assert sorted([*search.train, *search.eval_samples]) == sorted(test.train)
    assert search.eval_samples and not get_object_ids(search.train) & get_object_ids(
        search.eval_samples
    )


def test_empty_image_is_dropped_and_reported(tmp_path):
    Image.new("RGB", (9, 9), "white").save(write_photos(tmp_path) / "disc/disc_8_002.png")
    dataset = inspect_small_task(tmp_path)
    assert dataset.counts["dropped: no foreground"] == 1 and sum(dataset.counts.values()) == 30
    assert "disc_8_002" in dataset.caveats[0]


def test_fingerprint_depends_on_content_not_path(tmp_path):
    first = write_photos(tmp_path / "a")
    second = shutil.copytree(first, tmp_path / "b")
    assert inspect_small_task(first).fingerprint == inspect_small_task(second).fingerprint
    shutil.copy(second / "disc/disc_8_001.png", second / "disc/disc_9_001.png")
    assert inspect_small_task(first).fingerprint != inspect_small_task(second).fingerprint


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("disc/disc_8_001.png", b"\x89PNG", "disc_8_001.png is not a valid image"),
        ("disc/holiday.png", "white", "holiday.png matches neither"),
        ("disc/disc_8_001.jpg", "white", "are the same view"),
        ("disc/disc_8_001.png", "navy", "disc_8_001.png has no white background"),
        ("disc/disc_99_001.png", "white", "disc_99 has 0 view"),
    ],
)
def test_invalid_photo_is_rejected_by_name(tmp_path, name, content, message):
    path = write_photos(tmp_path) / name
    if isinstance(content, bytes):
        path.write_bytes(content)
    else:
        Image.new("RGB", (9, 9), content).save(path)
    with pytest.raises(ValueError, match=message):
        inspect_small_task(tmp_path)


@pytest.mark.parametrize(
    ("split", "selection", "min_count"),
    [("test", "nearest", 2), ("test", "attention", 3), ("validation", "attention", 4)],
)
def test_too_small_class_is_rejected(tmp_path, split, selection, min_count):
    with pytest.raises(ValueError, match=f"class 'disc' has {min_count - 1} object"):
        inspect_small_task(
            write_photos(tmp_path, objects=min_count - 1), split, selection=selection
        )
    photos = write_photos(tmp_path, objects=min_count)
    assert inspect_small_task(photos, split, selection=selection).counts


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"reconstruction": "oracle"}, "needs meshes"),
        ({"reconstruction": "genre"}, "needs genre_files"),
        ({"branches": "image+veiws"}, "views"),
        ({"voxels": 48}, "voxels must be"),
        ({"spherical_size": "full"}, "bandwidth of 32"),
    ],
)
def test_invalid_settings_are_rejected(tmp_path, values, message):
    with pytest.raises(ValueError, match=message):
        inspect_small_task(write_photos(tmp_path), **values)


def test_mesh_directory_is_rendered_from_160_views(tmp_path):
    data = build_small_task(write_meshes(tmp_path)).data
    assert (len(data.train), len(data.seen), len(data.unseen)) == (4, 4 * 159, 2 * 160)
    mask = data.collection.load_image(data.train[0], 64).mask
    assert abs(max(mask.any(0).sum(), mask.any(1).sum()) - 64 * FILL_RATIO) < 3
    (tmp_path / "can/truncated.off").write_text("OFF\n8 6 0\n0 0 0\n")
    with pytest.raises(ValueError, match=r"truncated\.off"):
        inspect_small_task(tmp_path)


def test_edge_on_views_of_flat_mesh_are_dropped(tmp_path):
    (write_meshes(tmp_path) / "can/flat.off").write_text("OFF\n3 1 0\n0 0 0\n1 0 0\n0 0 1\n3 0 1 2")
    assert inspect_small_task(tmp_path).counts["dropped: no foreground"] == 20


def test_reconstruction_data_must_have_disjoint_classes(tmp_path):
    photos, learned = write_photos(tmp_path / "photos"), {"reconstruction": "learned"}
    disjoint = str(write_meshes(tmp_path / "disjoint"))
    dataset = inspect_small_task(photos, **learned, reconstruction_data=disjoint)
    assert dataset.fingerprint != inspect_small_task(photos, **learned).fingerprint
    with pytest.raises(ValueError, match="share the classes disc"):
        inspect_small_task(
            photos, **learned, reconstruction_data=str(write_meshes(tmp_path / "m", ["Disc"]))
        )


def test_genre_files_are_validated_against_photos(tmp_path):
    photos = write_photos(tmp_path / "photos", objects=3, views=2)
    directory = write_genre_files(
        tmp_path / "genre", photos, lambda path: 9.0 * build_ball(16, 0.42) - 5
    )
    genre = {"reconstruction": "genre", "genre_files": directory}
    (caveat,) = inspect_small_task(photos, **genre).caveats
    assert caveat.startswith("6 GenRe") and "tape_cutter_8_001" in caveat and "disc" not in caveat

    first, name = tmp_path / "genre/batch0000.npz", ["disc_10_001.png"]
    for arrays, message in (
        ({"pred_voxel": np.zeros((16, 16, 16)), "rgb_path": name}, "must be logits"),
        ({"rgb_path": np.array(name, object)}, "batch0000.npz has no readable rgb_path"),
        ({"rgb_path": ["other.png"]}, "no volume for disc/disc_10/disc_10_001"),
        ({"rgb_path": ["disc_10_002.png"]}, "both reconstruct"),
    ):
        np.savez(first, **arrays)
        with pytest.raises(ValueError, match=message):
            inspect_small_task(photos, **genre)


def test_keys_of_disabled_branches_are_ignored():
    resolver = Resolver(load_registry())
    image = {"task": "recognition", "branches": "image"}
    others = {"reconstruction": "inflation", "selection": "nearest", "views_lr": 1, "steps": 7}
    assert resolver.resolve_config(image) == resolver.resolve_config(image | others)
    assert resolver.resolve_config(image) != resolver.resolve_config(image | {"turns": 4})


def test_paper_sweeps_use_published_hyperparameters(tmp_path):
    def plan_configs(name):
        sweep = read_sweep(name, [f"data={write_photos(tmp_path)}", "pretrained=false"])
        return [trial.config for trial in plan_sweep(sweep).trials]

    keys = "view_rolls", "views_epochs", "views_batch", "turns", "image_decay", "bandwidth"
    recipes = {tuple(config[key] for key in keys) for config in plan_configs("paper-recognition")}
    assert recipes == {(4, 500, 512, 12, 0, 112), (1, 120, 2048, 4, 350, 112)}
    angle_counts = [config["turns"] for config in plan_configs("paper-recognition-turns")]
    assert sorted(angle_counts) == sorted(2 * [0, 4, 12, 36, 72, 360])


@pytest.mark.slow
def test_eth80_loads_completely(real_data):
    counts = inspect_small_task(real_data / "ETH-80").counts
    assert list(counts.values()) == [64, 64 * 40, 16 * 41, 0, 0]
