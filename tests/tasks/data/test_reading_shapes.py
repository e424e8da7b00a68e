import io

import numpy as np
import pandas as pd
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree

from rotbench.layers import InputError
from rotbench.tasks import read_shape
from rotbench.tasks.data.meshes.mesh import normalize_to_box
from rotbench.tasks.data.meshes.reading import parse_shape
from rotbench.tasks.data.shapes.clouds import load_category, sample_cloud

from .shape_files import ENCODERS, MESH_ENCODERS, compute_area, generate_polygons

BOX = trimesh.creation.box((1, 2, 3))
OFF = BOX.export(file_type="off")
POINTS = np.array([[0.5, -1.25, 3], [2, 0.75, -1], [-4.5, 2, 0.25], [1, 1.5, 7.5], [3, 2, 1]])


def read_cloud(content, suffix):
    return sample_cloud(parse_shape(content, suffix))


def encode_array(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


@pytest.mark.parametrize("suffix", ["off", "obj", "ply", "stl"])
def test_mesh_surface_is_sampled_uniformly(suffix):
    content = BOX.export(file_type=suffix)
    cloud = read_cloud(content.encode() if isinstance(content, str) else content, f".{suffix}")
    on_face = np.isclose(np.abs(cloud), np.array([1, 2, 3]) / 2 / 14**0.5, atol=1e-6)
    assert cloud.shape == (4096, 3) and on_face.any(1).all()
    assert on_face.mean(0) == pytest.approx(np.array([6, 3, 2]) / 11, abs=0.03)


def test_ply_without_faces_is_point_cloud():
    cloud = read_cloud(trimesh.PointCloud(POINTS).export(file_type="ply"), ".ply")
    np.testing.assert_allclose(cloud, normalize_to_box(POINTS))


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace("OFF\n", "OFF"),
        lambda text: text.replace("OFF\n", "OFF\n\n# a comment\n"),
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    ],
)
def test_off_header_variants_parse_identically(edit):
    np.testing.assert_array_equal(
        read_cloud(edit(OFF).encode(), ".off"), read_cloud(OFF.encode(), ".off")
    )


@given(
    separator=st.sampled_from([" ", ",", ", ", "\t", ";", "   "]),
    line_end=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    preamble=st.sampled_from(["", "\ufeff", "5\n", "My scan\nX,Y,Z\n", "# note\n"]),
    normals=st.booleans(),
    decimal_comma=st.booleans(),
)
def test_point_table_dialects_parse_identically(
    separator, line_end, preamble, normals, decimal_comma
):
    rows = np.hstack([POINTS, -POINTS]) if normals else POINTS
    preamble = preamble.replace("Z", "Z,nx,ny,nz") if normals else preamble
    text = line_end.join(separator.join(f"{value:g}" for value in row) for row in rows)
    if decimal_comma and "," not in separator:
        text = text.replace(".", ",")
    np.testing.assert_array_equal(
        read_cloud((preamble + text).encode(), ".txt"), normalize_to_box(POINTS)
    )


@pytest.mark.parametrize(
    ("content", "suffix", "cause"),
    [
        (OFF[: len(OFF) // 2].encode(), ".off", "declares 8 vertices"),
        (b"OFF\n3 1 0\n0 0 0\n1 0 0\n0 1 0\n3 0 1 7\n", ".off", "vertices"),
        (b"OFF\n3 1 0\n0 0 0\n1 0 0\n2 0 0\n3 0 1 2\n", ".off", "no surface"),
        (b"", ".off", "must start"),
        (b"nonsense", ".ply", "not a valid"),
        (b"nonsense", ".obj", "not a valid .obj"),
        (BOX.export(file_type="stl")[:200], ".stl", "not a valid .stl"),
        (BOX.export(file_type="ply", encoding="ascii")[:-40], ".ply", "truncated"),
        (encode_array(POINTS.T), ".npy", "N×3"),
        (encode_array(np.zeros((3, 900))), ".npy", "N×3"),
        (encode_array(np.array([{}])), ".npy", "pickle"),
        (encode_array(POINTS * np.nan), ".npy", "not finite"),
        (b"1 2 3\n4 5\n", ".pts", "line 2"),
        (b"1 2 3\n4 five 6\n", ".pts", "line 2"),
        (b"1 2 tree\n4 5 6\n", ".pts", "line 1"),
        (b"n/a 2 3\n4 5 6\n", ".pts", "line 1"),
        (b"1,234.5 2 3\n", ".pts", "commas within"),
        (b"x,y,z\n0,1,2,3\n", ".txt", "line 2 should hold 3"),
        (b"1,2,3\n#DIV/0!,2,3\n4,5,6\n", ".csv", "line 2"),
        (b"#N/A 2 3\n4 5 6\n", ".xyz", "line 1"),
        (b"0,1,2\n4,5,6\n1,0,1\n7,7,1\n2,2,2\n", ".csv", "could be a point"),
        (b"east,north,id,up\n1,2,3,4\n", ".csv", "names x, y and z"),
        (b"ax,ay,az,bx,by,bz\n1,2,3,4,5,6\n", ".csv", "ambiguous"),
        ("1 2 3\n".encode("utf-16"), ".xyz", "UTF-8"),
        (b"v 1 2 3\nv 1 x 3\n", ".obj", "expected a number, found 'x'"),
        (b"v 0 0 0\nv 1 0 0\nv 0 1 0\nf 0 1 2\n", ".obj", "must refer to the 3"),
        (b"0 1 2 9\n1 5 6 7\n2 0 1 0\n3 4 4 4\n", ".txt", "row numbers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_error_names_cause(content, suffix, cause):
    with pytest.raises(ValueError, match=cause):
        read_cloud(content, suffix)


@pytest.mark.parametrize("suffix", ENCODERS)
@given(seed=st.integers(0, 2**32))
def test_valid_file_keeps_geometry_and_truncated_file_is_rejected(suffix, seed):
    rng = np.random.default_rng(seed)
    polygons, area = generate_polygons(rng)
    content, corners = ENCODERS[suffix](polygons, rng), np.vstack(polygons)

    def assert_geometry(vertices, faces):
        assert compute_area(vertices, faces) == pytest.approx(
            area * (suffix in MESH_ENCODERS), rel=1e-4
        )
        assert np.ptp(vertices, axis=0) == pytest.approx(np.ptp(corners, axis=0), abs=1e-4)

    assert_geometry(*parse_shape(content, suffix))
    truncated = content[: rng.integers(len(content))]
    # Truncation within the last row of a text file is undetectable, and OBJ declares no counts.
    rows = [
        line for line in content[len(truncated) :].splitlines()[1:] if line.strip()[:1] not in b"#"
    ]
    is_text = suffix in (".off", ".pts") or b"ascii" in content[:300] or b"facet" in content
    if suffix != ".obj" and (rows or not is_text):
        with pytest.raises(InputError):
            parse_shape(truncated, suffix)


def encode_box_obj(sides, first=1, start="", delimiter=" "):
    box = trimesh.creation.box(sides)
    lines = [f"v {x} {y} {z}" for x, y, z in box.vertices]
    faces = [delimiter.join(["f", *map(str, face + first)]) for face in box.faces]
    return "\n".join([*lines, *faces[:6], *(start + face for face in faces[6:]), ""]).encode()


U_SHAPE = (0, 0), (3, 0), (3, 3), (2, 3), (2, 1), (1, 1), (1, 3), (0, 3)


@pytest.mark.parametrize(
    ("content", "suffix", "area", "points"),
    [
        (
            b"o a\n" + encode_box_obj((1, 2, 3), -8) + b"o b\n" + encode_box_obj((1, 3, 4), -8),
            ".obj",
            60,
            16,
        ),
        (b"".join(b"v %d %d 0\n" % xy for xy in U_SHAPE) + b"f 1 2 3 4 5 6 7 8", ".obj", 7, 8),
        (encode_box_obj((1, 2, 3), start="\t"), ".obj", 22, 8),
        (encode_box_obj((1, 2, 3), delimiter="\t"), ".obj", 22, 8),
        (b"\xef\xbb\xbf" + encode_box_obj((1, 2, 3)) + b"v 0 0 0 # spare", ".obj", 22, 9),
        (
            b"COFF\n5 0 0\n" + b"".join(b"%f %f %f 9 9 9 255\n" % (*p,) for p in POINTS),
            ".off",
            0,
            5,
        ),
        (
            b"//X;Y;Z;Intensity\n5\n" + b"".join(b"%f;%f;%f;1\n" % (*p,) for p in POINTS),
            ".pts",
            0,
            5,
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_that_mesh_libraries_misread(content, suffix, area, points):
    vertices, faces = parse_shape(content, suffix)
    assert (compute_area(vertices, faces), len(vertices)) == (pytest.approx(area), points)


@pytest.mark.parametrize(
    "write",
    [
        lambda frame: frame.set_axis(range(3), axis=1).to_csv(index=False),
        lambda frame: frame.set_axis(range(3), axis=1).to_csv(),
        lambda frame: frame.add_prefix("p").to_csv(index_label="id"),
        lambda frame: "# " + frame[["z", "y", "x"]].to_csv(index=False),
        lambda frame: frame.add_suffix(" [mm]").to_csv(sep=";", decimal=","),
        lambda frame: (-frame).add_prefix("n").join(frame.add_prefix("Pos_")).to_csv(sep="\t"),
        lambda frame: frame.assign(kind="wall, wet").to_csv(index=False, quoting=1),
    ],
)
def test_header_selects_position_columns(write):
    text = write(pd.DataFrame(POINTS, columns=[*"xyz"]))
    np.testing.assert_array_equal(parse_shape(text.encode(), ".csv").vertices, POINTS)


def test_oversized_file_is_rejected_before_reading(tmp_path):
    with (path := tmp_path / "huge.ply").open("wb") as file:
        file.truncate(2**40)
    with pytest.raises(InputError, match="1,024 MiB"):
        read_shape(path)


def test_real_files_load_in_every_layout(real_data):
    for data, category, counts in [
        ("ModelNet10", "night_stand", [10, 4]),
        ("modelnet40-points", "Chair", [889, 100]),
        ("modelnet40-points/toilet", None, [344, 100]),
        ("samples/modelnet40_normal_resampled", None, [1, 1]),
    ]:
        splits = load_category(str(real_data / data), category)[1]
        assert [len(split.names) for split in splits.values()] == counts
    for name in ("glued-header/bathtub_0002.off", "shapenet-plane.pts"):
        path = real_data / "samples" / name
        cloud = read_cloud(path.read_bytes(), path.suffix)
        assert np.linalg.norm(np.ptp(cloud, axis=0)) == pytest.approx(1)


def test_generated_chairs_are_varied_and_asymmetric():
    dataset, splits = load_category(None, None)
    clouds = splits["test"].points[:20]
    assert dataset.generated and np.ptp(clouds, axis=1).std(0).min() > 0.02
    for cloud in clouds:
        for signs in ([-1, -1, 1], [1, -1, -1], [-1, 1, -1]):
            assert KDTree(cloud).query(cloud * signs)[0].mean() > 0.02
