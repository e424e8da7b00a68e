"""The directory layouts of shape data sets, and the reporting of skipped files."""

import os
import shutil

import h5py
import numpy as np
import pytest
import trimesh

from rotbench.tasks.data.meshes.categories import open_category
from rotbench.tasks.data.meshes.generated import generate_chair

from ...harness.support import invoke_cli, read_trials, write_shapes


def write_chairs(directory, *names):
    for name in names:
        (path := directory / name).parent.mkdir(parents=True, exist_ok=True)
        mesh = trimesh.Trimesh(*generate_chair(np.random.default_rng(list(name.encode()))))
        if name.endswith(".xyz"):
            np.savetxt(path, mesh.sample(50))
        else:
            mesh.export(path)


def test_nested_files_are_read_and_skipped_files_are_reported(tmp_path):
    write_chairs(
        tmp_path, "train/a.obj", "train/b.glb", "train/batch2/a.xyz", "test/c.ply", "val/d.stl"
    )
    for name in ("train/e.fbx", "train/a.mtl", "train/Thumbs.db", "README.txt"):
        (tmp_path / name).touch()
    category = open_category(str(tmp_path), None)
    assert list(category.shapes["train"]) == ["a", "b", "batch2~a"]
    assert len(category.read("train", lambda shape: shape)) == 3
    (caveat,) = category.dataset.caveats
    assert "2 file(s)" in caveat and "train/e.fbx, val/d.stl" in caveat


def test_obj_truncated_within_vertices_is_reported(tmp_path):
    write_chairs(tmp_path, "train/a.obj", "train/b.obj", "train/c.obj", "test/d.obj")
    (path := tmp_path / "train/b.obj").write_text("\n".join(path.read_text().split("\n")[:20]))
    assert "b.obj has no faces" in invoke_cli("data", "check", tmp_path, code=1).stdout


@pytest.mark.parametrize("name", ["models/model_normalized.obj", "model.obj"])
def test_shapenet_layout(tmp_path, name):
    write_chairs(
        tmp_path, *(f"{synset}/m{i}/{name}" for synset in ("0300", "0269") for i in range(7))
    )
    (tmp_path / "0300/m0/solid.binvox").touch()
    category = open_category(str(tmp_path), "0300")
    assert (category.dataset.counts, category.up) == ({"train": 6, "test": 1}, "y")
    assert len(category.dataset.caveats) == 1
    assert open_category(str(tmp_path / "0300"), None).dataset == category.dataset


def test_modelnet_hdf5_layout(tmp_path):
    clouds = np.random.default_rng(0).exponential((1, 2, 4), (3, 6, 40, 3))
    for name, data in zip(("train0", "train1", "test0"), clouds, strict=True):
        with h5py.File(tmp_path / f"ply_data_{name}.h5", "w") as file:
            file["data"], file["label"] = data, np.array([[0], [1], [1]] * 2, np.uint8)
    (tmp_path / "shape_names.txt").write_text("airplane\nchair\n")
    category = open_category(str(tmp_path), "chair")
    assert (category.dataset.counts, category.up) == ({"train": 8, "test": 4}, "y")
    np.testing.assert_array_equal(
        category.read("test", lambda s: s.vertices), clouds[2, [1, 2, 4, 5]]
    )
    os.truncate(tmp_path / "ply_data_train1.h5", 3000)
    assert "train1.h5" in invoke_cli("train", f"data={tmp_path}", "category=chair", code=2).stderr


@pytest.mark.slow
def test_non_utf8_file_name_trains(tmp_path):
    data = write_shapes(tmp_path / "shapes")
    shutil.move(f"{data}/thing/test/test_0.npy", os.fsencode(data) + b"/thing/test/caf\xe9.npy")
    invoke_cli("train", f"data={data}", "steps=1", "--out", tmp_path)
    assert read_trials(tmp_path).status[0] == "done"
    assert r"caf\xe9/0" in invoke_cli("query", tmp_path, "SELECT sample FROM errors").stdout
