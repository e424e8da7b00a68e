import io
import shutil
import tarfile
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import trimesh
from PIL import Image
from scipy.spatial import KDTree

from rotbench.tasks.data.meshes.generated import generate_chair
from rotbench.tasks.data.shapes.clouds import load_category
from rotbench.tasks.data.shapes.registration import CUBE_ROTATIONS

from ..tasks.data.shape_files import write_meshes
from ..tasks.images.native_files import write_cambridge
from .support import invoke_cli, read_trials, write_shapes


@pytest.fixture
def server(tmp_path):
    (served_directory := tmp_path / "served").mkdir()
    handler = partial(SimpleHTTPRequestHandler, directory=served_directory)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,)).start()
        yield served_directory, f"http://127.0.0.1:{http.server_port}"
        http.shutdown()


def write_tar(path, name):
    with tarfile.open(path, "w:gz") as tar:
        (member := tarfile.TarInfo(name)).size = 2
        tar.addfile(member, io.BytesIO(b"hi"))


def test_fetch_shows_terms_then_extracts(server, tmp_path):
    (served_directory, url), out = server, tmp_path / "data"
    write_tar(served_directory / "a.tar.gz", "set/file")
    fetch = "data", "fetch", "ModelNet10-SO3", "--url", f"{url}/a.tar.gz", "--out", out
    assert "terms apply" in invoke_cli(*fetch, input="n\n", code=2).stderr and not out.exists()
    assert "SHA-256" in invoke_cli(*fetch, input="y\n").stdout
    assert (out / "file").read_text() == "hi" and not list(tmp_path.glob(".*"))
    assert "exists" in invoke_cli(*fetch, "--yes", code=2).stderr


def test_fetch_output_is_usable_as_data(server, tmp_path, monkeypatch):
    monkeypatch.delattr(tarfile.TarFile, "extractall")  # Its filter is newer than Python 3.11.2.
    (served_directory, url), fetch = server, ("data", "fetch", "cambridge", "--yes", "--url")
    write_shapes(tmp_path / "source/ModelNet")
    shutil.move(
        shutil.make_archive(served_directory / "a", "gztar", tmp_path / "source"),
        served_directory / "content",
    )
    invoke_cli(*fetch, f"{url}/content", "--out", tmp_path / "shapes")
    assert load_category(str(tmp_path / "shapes"), "thing")[0].counts["train"] == 8

    with zipfile.ZipFile(inner := io.BytesIO(), "w") as archive:
        archive.writestr("seq-01/frame-000000.pose.txt", "")
    with zipfile.ZipFile(served_directory / "chess", "w") as archive:
        archive.writestr("chess/seq-01.zip", inner.getvalue())
    invoke_cli(*fetch, f"{url}/chess", "--out", tmp_path / "chess")
    assert (tmp_path / "chess/seq-01/frame-000000.pose.txt").exists()

    (served_directory / "page").write_text("<!DOCTYPE html><p>Sign in")
    assert "web page" in invoke_cli(*fetch, f"{url}/page", "--out", tmp_path / "x", code=2).stderr
    for name in ("cambridge", "render-for-cnn"):
        assert "reported offline" in invoke_cli("data", "fetch", name, code=2).stderr


def test_fetch_confines_extraction_and_reports_failures(server, tmp_path):
    served_directory, url = server
    write_tar(served_directory / "a.tgz", "../../../escaped")
    (served_directory / "cut.zip").write_bytes(b"PK\3\4")
    with zipfile.ZipFile(served_directory / "a.zip", "w") as archive:
        archive.writestr("../../../escaped", "hi")
    fetch = "data", "fetch", "pascal3d", "--yes", "--out", tmp_path / "data", "--url"
    for name, cause in (("a.tgz", "unsafe"), ("cut.zip", "corrupt"), ("none.zip", "404")):
        assert cause in invoke_cli(*fetch, f"{url}/{name}", code=2).stderr
    invoke_cli(*fetch, f"{url}/a.zip")
    assert list(tmp_path.rglob("escaped")) == [tmp_path / "data/escaped"]


def test_check_lists_invalid_files_and_draws_contact_sheet(tmp_path):
    write_shapes(shapes := tmp_path / "shapes")
    for index in (1, 5):
        (shapes / f"thing/train/train_{index}.npy").write_text("no")
    stdout = invoke_cli("data", "check", shapes, "--out", tmp_path, code=1).stdout
    assert "train_1.npy" in stdout and "train_5.npy" in stdout

    write_cambridge(scene := tmp_path / "hall")
    assert "ok (train 6, test 2)" in invoke_cli("data", "check", scene, "--out", tmp_path).stdout
    assert np.asarray(Image.open(tmp_path / "relocalization-hall.png")).std() > 10
    (scene / "seq1/frame00002.png").unlink()
    assert "line 6" in invoke_cli("data", "check", scene, "--out", tmp_path, code=1).stdout
    prepare = "data", "prepare", "quick-relocalization", f"data={scene}"
    assert "broken=drop" in invoke_cli(*prepare, code=2).stderr
    assert "train 5, test 2, dropped: broken 1" in invoke_cli(*prepare, "broken=drop").stdout


def test_rotated_meshes_are_rejected_until_aligned(tmp_path):
    rng, upright = np.random.default_rng(0), CUBE_ROTATIONS[CUBE_ROTATIONS[:, 2, 2] == 1]
    originals = [generate_chair(rng) for _ in range(40)]
    rotated = [
        trimesh.Trimesh(vertices @ upright[index % 5 % 4].T, faces, process=False)
        for index, (vertices, faces) in enumerate(originals)
    ]
    write_meshes(tmp_path / "in/chair", rotated)
    train = "train", "steps=2", "--out", tmp_path / "run"
    assert "data align" in invoke_cli(*train, f"data={tmp_path}/in", code=2).stderr
    assert "contradict" in invoke_cli(*train, f"data={tmp_path}/in", "unaligned=allow").stderr
    assert "contradict" in read_trials(tmp_path / "run").caveats[0]
    invoke_cli(*train, f"data={tmp_path}/in", "task=unit-vector")  # The up axes agree.

    invoke_cli("data", "align", tmp_path / "in", "--out", tmp_path / "out")
    for index, (vertices, _) in enumerate(originals[1:], 1):
        copy = trimesh.load(tmp_path / f"out/chair/train/{index}.off", process=False)
        assert copy.vertices == pytest.approx(vertices, abs=1e-6)
    invoke_cli("data", "check", tmp_path / "out", "--out", tmp_path)


@pytest.mark.slow
def test_check_on_real_data(real_data, tmp_path):
    check = partial(invoke_cli, "data", "check", "--out", tmp_path)
    category_count = len(list(real_data.glob("modelnet40-points/*/train")))
    assert check(real_data / "modelnet40-points").stdout.count(": ok (") == category_count >= 6
    assert check(real_data / "ModelNet10").stdout.count(": ok (") == 10
    assert "ok (" in check(real_data / "7scenes").stdout
    assert "are not aligned" in check(real_data / "modelnet40-unaligned", code=1).stdout
    shutil.copytree(real_data / "CambridgeLandmarks/GreatCourt", tmp_path / "GreatCourt")
    assert "line 1470: seq5/frame00297.png is 3" in check(tmp_path / "GreatCourt", code=1).stdout


@pytest.mark.slow
def test_aligned_airplanes_match_reference_orientation(real_data, tmp_path):
    invoke_cli("data", "align", real_data / "modelnet40-unaligned", "--out", tmp_path)
    aligned, reference = (
        {
            name: points
            for clouds in load_category(str(data), "airplane")[1].values()
            for name, points in zip(clouds.names, clouds.points, strict=True)
        }
        for data in (tmp_path, real_data / "modelnet40-points")
    )
    rotation_ids = [
        KDTree(reference[name]).query(points[::8] @ CUBE_ROTATIONS.mT)[0].mean(1).argmin()
        for name, points in aligned.items()
    ]
    print(f"{np.bincount(rotation_ids).max()} of {len(rotation_ids)} agree")
    assert np.bincount(rotation_ids).max() >= 90 and len(rotation_ids) == 100
