"""Training and scoring towards the nearest equivalent pose."""

import pytest
import roma
import torch
from torch.testing import assert_close

from rotbench.layers import RotationLayer, SphereLayer, Symmetry, geodesic_angle
from rotbench.layers.registry import GRADIENTS, LOSSES, REPRESENTATIONS, find_conflict

from .support import ROTATION_180, compute_gradient, sample_batch


def build_axial_rotations(axis, count):
    angles = torch.arange(count).double() * 2 * torch.pi / count
    return roma.rotvec_to_rotmat(angles[:, None] * torch.tensor(axis).double())


@pytest.mark.parametrize(
    ("symmetry", "poses"),
    [
        (Symmetry.parse("z:2"), build_axial_rotations([0, 0, 1], 2)),
        (Symmetry.parse("X : 6"), build_axial_rotations([1, 0, 0], 6)),
        (Symmetry.parse("y:inf"), build_axial_rotations([0, 1, 0], 3600)),
        (
            Symmetry(torch.stack([torch.eye(3), ROTATION_180]), torch.tensor([0, 3.0, 4])),
            torch.cat(
                [
                    build_axial_rotations([0, 0.6, 0.8], 3600),
                    ROTATION_180.double() @ build_axial_rotations([0, 0.6, 0.8], 3600),
                ]
            ),
        ),
    ],
)
def test_nearest_pose_matches_exhaustive_search(symmetry, poses, backend):
    prediction, target = roma.random_rotmat((2, 4, 5), dtype=torch.float64)
    angles = geodesic_angle(prediction[..., None, :, :], target[..., None, :, :] @ poses)
    expected = target @ poses[angles.argmin(-1)]
    assert_close(symmetry.nearest(prediction, target), expected, atol=1e-3, rtol=0)


def test_symmetry_may_differ_per_sample(backend):
    target = roma.random_rotmat(3, dtype=torch.float64)
    rotations = torch.eye(3).repeat(3, 2, 1, 1)
    rotations[1, 1] = ROTATION_180
    symmetry = Symmetry(rotations, torch.tensor([[0.0, 0, 0], [0, 0, 0], [1, 0, 0]]))
    prediction = target @ roma.rotvec_to_rotmat(torch.tensor([3.0, 0, 0]).double())
    angles = geodesic_angle(prediction, symmetry.nearest(prediction, target))
    assert angles.tolist() == pytest.approx([3, torch.pi - 3, 0])


@pytest.mark.parametrize("gradient", GRADIENTS)
@pytest.mark.parametrize("loss", LOSSES)
def test_gradient_is_invariant_to_equivalent_targets(gradient, loss, disable_kernels):
    if find_conflict(REPRESENTATIONS["9d"], GRADIENTS[gradient], LOSSES[loss], ["target"]):
        with pytest.raises(ValueError, match=loss):
            RotationLayer("9d", gradient, loss=loss)
        return
    disable_kernels()
    head = RotationLayer("9d", gradient, loss=loss)
    x, target = sample_batch(head, 8)

    def compute_pull(target, symmetry):
        return compute_gradient(lambda x: head.loss(x, target, symmetry=symmetry), x)

    rotated = target @ build_axial_rotations([0, 0, 1], 3)[1]
    for symmetry in ("z:3", "z:inf"):
        assert_close(compute_pull(rotated, symmetry), compute_pull(target, symmetry))
    assert not torch.allclose(compute_pull(rotated, None), compute_pull(target, None))


def test_invalid_usage_raises_with_explanation():
    head = RotationLayer()
    x, target = sample_batch(head, 2)
    for call, message in (
        (lambda: head.loss(x, target, symmetry="z:1"), "order from 2"),
        (lambda: head.loss(x, target, symmetry=Symmetry(torch.eye(3))), "K, 3, 3"),
        (lambda: head.loss(x, fn=lambda r: r[:, 0, 0], symmetry="z:2"), "Symmetry.nearest"),
        (lambda: SphereLayer().loss(x[:, :3], target[:, 0], symmetry="z:2"), "Symmetry.nearest"),
    ):
        with pytest.raises(ValueError, match=message):
            call()
