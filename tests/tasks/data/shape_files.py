"""Encodes random polygon meshes in each file format, with random valid variations."""

import io
import struct

import numpy as np
import trimesh
from scipy.spatial.transform import Rotation

from rotbench.tasks.data.meshes.reading import parse_shape


def generate_polygons(rng):
    """Return randomly posed, mostly concave planar polygons (corners, 3) and their total area."""
    polygons, area = [], 0.0
    for count in rng.choice([3, 3, 4, 5, 8, 13], rng.integers(2, 7)):
        angles = 2 * np.pi * (np.arange(count) + rng.uniform(0, 0.4, count)) / count
        ring = (rng.uniform(0.2, 1, count) * np.exp(1j * angles))[:: rng.choice([1, -1])]
        area += abs((ring.conj() * np.roll(ring, -1)).imag.sum()) / 2
        planar = np.column_stack([ring.real, ring.imag, np.zeros(count)])
        polygons.append(Rotation.random(rng=rng).apply(planar) + rng.normal(0, 2, 3))
    return polygons, area


def compute_area(vertices, faces):
    return trimesh.triangles.area(vertices[faces]).sum()


def write_meshes(directory, meshes, test_count=1):
    """Write each trimesh as <index>.off, with the first `test_count` in the test split."""
    for index, mesh in enumerate(meshes):
        split_directory = directory / ("test" if index < test_count else "train")
        split_directory.mkdir(parents=True, exist_ok=True)
        mesh.export(split_directory / f"{index}.off")


def index_polygons(polygons):
    ends = np.cumsum([len(polygon) for polygon in polygons])
    faces = [list(range(end - len(p), end)) for p, end in zip(polygons, ends, strict=True)]
    return np.vstack(polygons), faces


def _encode_lines(lines, rng, comment=None):
    delimiter, end = rng.choice([" ", "\t", "  "]), rng.choice(["\n", "\r\n", "\r"])
    text = ""
    for tokens in lines:
        text += rng.choice(["", "", " ", "\t"]) + delimiter.join(map(str, tokens))
        if comment:
            text += rng.choice(["", "", f" {comment} v 1 caf\xe9", f"{end}{comment} f 1 2 3", end])
        text += end
    return text.encode("latin-1")


def _format_numbers(point, rng):
    return [format(value, rng.choice([".9f", ".9e", "+.10G"])) for value in point]


def encode_obj(polygons, rng):
    lines, count = [["mtllib", "absent.mtl"]], 0
    for polygon in polygons:
        extra = [[], [1.0], [0.5, 0.5, 0.5]][rng.integers(3)]
        lines += [[rng.choice(["o", "g", "usemtl"]), "part"], ["vt", 0, 1], ["vn", 0, 0, 1]]
        lines += [["v", *_format_numbers(point, rng), *extra] for point in polygon]
        first = rng.choice([count + 1, -len(polygon)])
        index_suffix = rng.choice(["", "/1", "//1", "/1/1"])
        corners = [f"{first + corner}{index_suffix}" for corner in range(len(polygon))]
        corners[0] += rng.choice(["", " \\\n"])
        lines += [["s", "off"], ["f", *corners], ["l", 1, 2]]
        count += len(polygon)
    return [b"", b"\xef\xbb\xbf"][rng.integers(2)] + _encode_lines(lines, rng, "#")


def encode_off(polygons, rng):
    vertices, faces = index_polygons(polygons)
    keyword, extra = [("OFF", 0), ("COFF", 4), ("NOFF", 3), ("STOFF", 2)][rng.integers(4)]
    counts = [len(vertices), len(faces), 0]
    lines = [[[keyword], counts], [[keyword, *counts]], [[f"{keyword}{counts[0]}", *counts[1:]]]]
    rows = [[*_format_numbers(point, rng), *[1] * extra] for point in vertices]
    rows += [[len(face), *face, *[0.5] * rng.choice([0, 3, 4])] for face in faces]
    return _encode_lines(lines[rng.integers(3)] + rows, rng, "#")


def encode_ply(polygons, rng):
    vertices, faces = index_polygons(polygons)
    encoding = rng.choice(["ascii", "binary_little_endian", "binary_big_endian"])
    real, count, index = (
        choices[rng.integers(len(choices))]
        for choices in (
            [("float", "f"), ("double", "d"), ("float32", "f")],
            [("uchar", "B"), ("uint8", "B"), ("int", "i"), ("ushort", "H")],
            [("int", "i"), ("uint", "I"), ("int16", "h")],
        )
    )
    order = rng.permutation(3)
    vertex = [f"element vertex {len(vertices)}", "property uchar red"]
    vertex += [f"property {real[0]} {'xyz'[axis]}" for axis in order]
    face = [f"element face {len(faces)}", "property list uchar float texcoord"]
    face += [
        f"property list {count[0]} {index[0]} {rng.choice(['vertex_index', 'vertex_indices'])}"
    ]
    face_rows = [
        (f"B{uv}f{count[1]}{len(f)}{index[1]}b", [uv, *[0.5] * uv, len(f), *f, -1])
        for f, uv in zip(faces, rng.integers(3, size=len(faces)), strict=True)
    ]
    elements = [
        (vertex, [(f"B3{real[1]}", [10, *point[order]]) for point in vertices]),
        ([*face, "property char flag"], face_rows),
        (["element camera 1", "property float x"], [("f", [99])]),
        (["element edge 0", "property int vertex1"], []),
    ]
    elements = [elements[position] for position in rng.permutation(4)]
    header = ["ply", f"format {encoding} 1.0", "comment caf\xe9 end_header", "obj_info mine"]
    header += [line for lines, _ in elements for line in lines] + ["end_header", ""]
    start = rng.choice(["\n", "\r\n"]).join(header).encode("latin-1")
    rows = [row for _, rows in elements for row in rows]
    if encoding == "ascii":
        return start + _encode_lines([values for _, values in rows], rng)
    byte_order = "<" if "little" in encoding else ">"
    return start + b"".join(struct.pack(byte_order + layout, *values) for layout, values in rows)


def _triangulate_polygons(polygons):
    return [
        trimesh.Trimesh(
            *parse_shape(encode_off([p], np.random.default_rng(0)), ".off"), process=False
        )
        for p in polygons
    ]


def encode_stl(polygons, rng):
    meshes = _triangulate_polygons(polygons)
    if rng.integers(2):
        return (
            b"solid mine".ljust(80) + trimesh.util.concatenate(meshes).export(file_type="stl")[80:]
        )
    return trimesh.util.concatenate(meshes).export(file_type="stl_ascii").encode()


def encode_glb(polygons, rng):
    scene = trimesh.Scene()
    for mesh in _triangulate_polygons(polygons):
        pose = np.eye(4)
        pose[:3] = np.column_stack([2 * Rotation.random(rng=rng).as_matrix(), rng.normal(size=3)])
        scene.add_geometry(mesh.apply_transform(np.linalg.inv(pose)), transform=pose)
    return scene.export(file_type="glb")


def encode_pcd(polygons, rng):
    from pypcd4 import Encoding, PointCloud

    points = np.vstack([*polygons, [[np.nan] * 3]])
    cloud = PointCloud.from_xyzi_points(np.column_stack([points, np.ones(len(points))]))
    encoding = [Encoding.ASCII, Encoding.BINARY, Encoding.BINARY_COMPRESSED][rng.integers(3)]
    cloud.save(file := io.BytesIO(), encoding)
    return file.getvalue()


def encode_npy(polygons, rng):
    np.save(file := io.BytesIO(), np.vstack(polygons).astype(rng.choice(["<f4", ">f8"]), order="F"))
    return file.getvalue()


def encode_pts(polygons, rng):
    points = np.vstack(polygons)
    return _encode_lines(
        [[len(points)], *([*_format_numbers(point, rng), 7] for point in points)], rng
    )


MESH_ENCODERS = {
    ".obj": encode_obj,
    ".off": encode_off,
    ".ply": encode_ply,
    ".stl": encode_stl,
    ".glb": encode_glb,
}
ENCODERS = MESH_ENCODERS | {".pcd": encode_pcd, ".npy": encode_npy, ".pts": encode_pts}
