"""Volumes, textures, renders and maps, on shapes with analytic reference values."""

import numpy as np
import pytest
import torch
import trimesh
from scipy.spatial.transform import Rotation

from rotbench.tasks.data.meshes import Mesh
from rotbench.tasks.recognition.data.collection import Sample
from rotbench.tasks.recognition.data.generated import MESH_GENERATORS
from rotbench.tasks.recognition.data.images import (
    FILL_RATIO,
    MaskedImage,
    build_camera_grid,
    find_nearest_view,
    frame_mesh,
    render_mesh,
)
from rotbench.tasks.recognition.model import ViewSelection, rotate_in_plane
from rotbench.tasks.recognition.reconstruction.genre_files import GenReFiles
from rotbench.tasks.recognition.reconstruction.learned import Projections, find_best_threshold
from rotbench.tasks.recognition.reconstruction.sources import build_untrained_source
from rotbench.tasks.recognition.reconstruction.surface import (
    Surface,
    build_textured_surface,
)
from rotbench.tasks.recognition.reconstruction.volume import (
    Volume,
    compute_chamfer_distance,
    compute_iou,
    fill_diagonal_gaps,
    inflate_silhouette,
    voxelize_mesh,
)
from rotbench.tasks.recognition.spherical.network import ARCHITECTURES, SphericalCNN
from rotbench.tasks.recognition.spherical.transforms import build_sphere_grid

from .support import build_ball, build_small_task


def build_uniform_surface(vertices, faces):
    return Surface(np.asarray(vertices), np.asarray(faces), np.full(len(vertices), 51))


def generate_mesh(class_name, seed):
    return MESH_GENERATORS[class_name](np.random.default_rng(seed))


def build_disk(size, radius):
    return build_ball(size, radius).any(2)


@pytest.mark.parametrize("seed", range(3))
def test_voxelized_box_is_accurate_to_half_a_voxel(seed):
    rng = np.random.default_rng(seed)
    sides, rotation = rng.uniform(0.2, 1.3, 3), Rotation.random(rng=rng).as_matrix()
    box = trimesh.creation.box(sides)
    solid = voxelize_mesh(Mesh(box.vertices @ rotation.T, box.faces), 32)
    centers = Volume(solid).indices_to_points(np.indices(solid.shape).reshape(3, -1).T)
    outside = (np.abs(centers @ rotation) - sides / 2).max(1).reshape(solid.shape)
    assert solid[outside < -1e-4].all() and not solid[outside > 0.5 / 32 + 1e-4].any()


def test_voxelization_preserves_occluded_thin_sheet():
    sheets = [
        trimesh.creation.box((0.8, 0.8, 1e-3)).apply_translation((0, 0, z))
        for z in (-0.3, 0.01, 0.3)
    ]
    joined = trimesh.util.concatenate(sheets)
    solid = voxelize_mesh(Mesh(joined.vertices, joined.faces), 16)
    assert np.flatnonzero(solid[8, 8]).tolist() == [3, 8, 12]


@pytest.mark.parametrize("seed", range(3))
def test_slanted_sheet_has_no_holes(seed):
    sheet, rotation = trimesh.creation.box((0.6, 0.6, 1e-3)), Rotation.random(rng=seed).as_matrix()
    solid = fill_diagonal_gaps(voxelize_mesh(Mesh(sheet.vertices @ rotation.T, sheet.faces), 32))
    black = MaskedImage(np.zeros((64, 64), np.uint8), np.ones((64, 64), bool))
    (face_on,) = build_textured_surface(Volume(solid), black).render(rotation.T[None], 128)
    assert not face_on[32:96, 32:96].any()


def test_disk_inflates_to_ball():
    assert compute_iou(inflate_silhouette(build_disk(128, 0.4)), build_ball(64, 0.4)) > 0.88
    assert not inflate_silhouette(np.zeros((32, 32), bool)).any()


def test_iou_and_chamfer_distance_of_concentric_balls():
    small, large = build_ball(64, 0.2), build_ball(64, 0.4)
    assert compute_iou(small, large) == pytest.approx(1 / 8, abs=0.005)
    assert compute_chamfer_distance(small, large) == pytest.approx(0.2, abs=0.01)


@pytest.mark.parametrize("reconstruction", ["oracle", "inflation"])
def test_volume_projects_onto_image_mask(reconstruction):
    task = build_small_task(None, reconstruction=reconstruction, voxels=64)
    collection = task.data.collection
    source = build_untrained_source(task.config, collection)
    for sample in (Sample("mug/0", "008"), Sample("table/1", "015"), Sample("dumbbell/2", "009")):
        actual = source.reconstruct(sample).render_mask(32)
        mask = collection.load_image(sample, 32).mask
        flipped_ious = [compute_iou(actual, np.flip(mask, axis)) for axis in (0, 1)]
        assert compute_iou(actual, mask) > max(0.7, *flipped_ious)


def test_genre_volumes_are_filled_and_use_genre_camera(tmp_path):
    away, up, right = -0.3, 0.25, 0.125
    shell = build_ball(128, 0.06, (away, up, right)) & ~build_ball(128, 0.04, (away, up, right))
    logits = np.where(shell, -1.0, -1.2)[None, None]  # They straddle sigmoid = 0.25.
    np.savez(tmp_path / "batch0000.npz", pred_voxel=logits, rgb_path=["a/view_rgb.png"])
    volume = GenReFiles(tmp_path).load_volume(Sample("class/object", "view"))
    assert (volume.solid == build_ball(128, 0.06, (right, up, -away))).all()
    in_crop = 418.3 * np.array([-up, right]) / (away + 2.2)
    expected = 0.5 + in_crop / (256 * 310 / 480) * FILL_RATIO
    actual = np.ravel(volume.points_to_pixels(np.array([[right, up, -away]]), 1000)) / 1000
    assert np.abs(actual - expected).max() < 0.002


def test_occluded_vertices_copy_nearest_visible_texture():
    mask = build_disk(64, 0.4)
    gray = np.where(mask, 100, 255).astype(np.uint8)
    gray[:32, :32][mask[:32, :32]], gray[build_disk(64, 0.1)] = 200, 0
    surface = build_textured_surface(Volume(build_ball(32, 0.4)), MaskedImage(gray, mask))
    front, back = surface.render(build_camera_grid(1, 2), 32)
    front_pixels = [front[16, 16], front[8, 8], front[8, 24], front[24, 8], front[0, 0]]
    assert front_pixels == [0, 200, 100, 100, 255]
    assert [back[8, 8], back[8, 24], back[24, 24]] == [100, 200, 100] and back.min() == 100


def test_depth_and_radius_maps_match_voxels():
    mesh = frame_mesh(generate_mesh("mug", 0), Rotation.random(rng=0).as_matrix())
    view, solid, projections = render_mesh(mesh, 64), voxelize_mesh(mesh, 32), Projections(32)
    distances = projections.depth_to_distances(
        *(torch.tensor(each)[None] for each in (view.depth, view.mask))
    )
    assert solid[(distances[0] > 0) & (distances[0] < 2 / 32)].mean() > 0.8
    assert solid[distances[0] < -1 / 32].mean() < 0.002

    solid = build_ball(32, 0.3, (0.15, -0.1, 0.05))
    radii = projections.solid_to_radii(torch.tensor(solid)[None])
    assert compute_iou((projections.radii_to_distances(radii)[0] > 0).numpy(), solid) > 0.8


@pytest.mark.parametrize("max_probability", [0.2, 1.0])
def test_best_threshold_maximizes_iou(max_probability):
    rng = np.random.default_rng(0)
    probabilities = max_probability * rng.random(200_000) ** 3
    truth = rng.random(len(probabilities)) < probabilities
    best = max(
        compute_iou(probabilities > threshold, truth)
        for threshold in np.linspace(0, max_probability, 50)
    )
    assert compute_iou(probabilities > find_best_threshold(probabilities), truth) > 0.99 * best


def test_spherical_maps_of_cube():
    cube = trimesh.creation.box().apply_translation((3, 0, 1))
    maps = build_uniform_surface(cube.vertices, cube.faces).compute_spherical_maps(8)
    cosine = np.abs(build_sphere_grid(8)).max(-1)
    expected = [1 - 0.99 / np.sqrt(3) / cosine, cosine, np.sqrt(1 - cosine**2)]
    assert np.abs(maps - [*expected, *expected, np.full_like(cosine, 0.2)]).max() < 1e-4


def test_ray_through_torus_hits_only_convex_hull():
    ring = trimesh.creation.torus(1, 0.2)
    at_pole = build_uniform_surface(ring.vertices, ring.faces).compute_spherical_maps(8)[:, 0, 0]
    assert at_pole == pytest.approx([1, 0, 0, 1 - 0.99 * 0.2 / 1.2, 1, 0.1, 1], abs=0.01)


def test_spherical_features_are_nearly_rotation_invariant():
    chair, table = (
        build_uniform_surface(*generate_mesh(class_name, 0)) for class_name in ("chair", "table")
    )
    rotated = [chair.rotate(rotation) for rotation in Rotation.random(4, rng=0).as_matrix()]
    surfaces = chair, table, *rotated
    maps = torch.tensor(np.stack([surface.compute_spherical_maps(48) for surface in surfaces]))
    torch.manual_seed(0)
    with torch.no_grad():
        features = SphericalCNN(ARCHITECTURES["tiny"], 48, 2).eval().extract_features(maps)
    distances = (features[1:] - features[0]).norm(dim=1)
    assert distances[1:].max() < 0.2 * distances[0]


def test_cameras_lie_on_spherical_grid():
    directions = build_camera_grid(6, 6)[:, 2]
    grid = build_sphere_grid(3).reshape(-1, 3)[:, [1, 2, 0]]
    assert (directions @ grid.T).max(0) == pytest.approx(1)
    cameras = build_camera_grid(10, 16, 4)
    assert len(np.unique(cameras.round(6), axis=0)) == 640
    nearest = Rotation.from_matrix(cameras[find_nearest_view(cameras)])
    assert nearest.magnitude() == pytest.approx(np.pi / 20)


def test_in_plane_rotation_is_counterclockwise_without_clipping():
    gray = torch.full((3, 64, 64), 255, dtype=torch.uint8)
    gray[:, 5:15, 5:15] = 0
    upright, rotated_90, rotated_45 = rotate_in_plane(gray, torch.tensor([0, np.pi / 2, np.pi / 4]))
    assert (rotated_90 - upright.rot90()).abs().max() < 0.1
    assert abs((255 - rotated_45).sum() / (255 - upright).sum() - 1) < 0.03


def test_view_selection_starts_at_mean_and_can_select_one_view():
    selection, features, logits = ViewSelection(3, 3), torch.eye(3)[None], torch.randn(1, 3, 4)
    assert all(
        torch.allclose(x, logits.mean(1), atol=1e-6) for x in selection(features, logits).values()
    )
    selection.weighted.data[0], selection.attention.data[2] = 50, 50
    selected = selection(features, logits)
    assert torch.allclose(selected["weighted"], logits[:, 0])
    assert torch.allclose(selected["attention"], logits[:, 2])
