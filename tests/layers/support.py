"""Shared parameters and helpers, and independent reference implementations of the decoders."""

import math

import pytest
import roma
import torch

from rotbench.layers import RotationLayer
from rotbench.layers.registry import REPRESENTATIONS

MANIFOLD_REPRESENTATIONS = ["quat", "6d", "9d", "10d", "2vec"]
METHODS = [(name, "autograd") for name in REPRESENTATIONS]
METHODS += [(name, "rpmg") for name in MANIFOLD_REPRESENTATIONS]
METHODS += [("9d", "spmg"), ("quat", "spmg")]
ROTATION_180 = torch.diag(torch.tensor([1.0, -1, -1]))


def build_case(name, *values):
    """Return a test case that is slow unless it is for 9d, because each compiles other kernels."""
    return pytest.param(name, *values, marks=() if name == "9d" else pytest.mark.slow)


every_representation = pytest.mark.parametrize("name", list(map(build_case, REPRESENTATIONS)))
every_manifold = pytest.mark.parametrize("name", list(map(build_case, MANIFOLD_REPRESENTATIONS)))
every_method = pytest.mark.parametrize(("name", "gradient"), [build_case(*m) for m in METHODS])


def sample_batch(head, *batch, dtype=torch.float64):
    return torch.randn(*batch, head.dim, dtype=dtype), roma.random_rotmat(batch, dtype=dtype)


def compute_gradient(function, x):
    x = x.detach().requires_grad_()
    return torch.autograd.grad(function(x).sum(), x)[0]


def compute_l2(rotation, target):
    return (rotation - target).square().sum((-1, -2))


def build_autograd_layer(name):
    return RotationLayer(name, "autograd")


def assert_rotations(rotation, tolerance=1e-5):
    eye = torch.eye(3, dtype=rotation.dtype).expand_as(rotation)
    torch.testing.assert_close(rotation.mT @ rotation, eye, atol=tolerance, rtol=0)
    assert (torch.linalg.det(rotation) > 0).all()


def _normalize(v):
    return v / v.norm(dim=-1, keepdim=True)


def _from_wxyz(q):
    return roma.unitquat_to_rotmat(_normalize(q).roll(-1, -1))


def _apply_gram_schmidt(a, b):
    return roma.special_gramschmidt(torch.stack([a, b], -1))


def unpack_symmetric(x):
    matrix = x.new_zeros(len(x), 4, 4)
    rows, columns = torch.triu_indices(4, 4)
    matrix[:, rows, columns] = matrix[:, columns, rows] = x
    return matrix


def _unpack_hermitian(x):
    matrix, numbers = torch.zeros(len(x), 4, 4, dtype=torch.complex128), iter(x.T)
    for row, column in torch.triu_indices(4, 4).T:
        entry = next(numbers) + (0j if row == column else 1j * next(numbers))
        matrix[:, row, column], matrix[:, column, row] = entry, entry.conj()
    return matrix


def _decode_5d(x):
    v = x[:, 2:] * x.new_tensor([1 + math.sqrt(2), 1 + math.sqrt(2), math.sqrt(2)])
    norm = v.norm(dim=-1, keepdim=True)
    return _apply_gram_schmidt(torch.cat([x[:, :2], (norm**2 - 1) / (2 * norm)], -1), v)


def _decode_2vec(x):
    """Return the least-squares fit of the first two axes to the two directions."""
    columns = [_normalize(x[:, :3]), _normalize(x[:, 3:]), torch.zeros_like(x[:, :3])]
    return roma.special_procrustes(torch.stack(columns, -1))


def _decode_quadmobius(x):
    m = torch.linalg.eigh(_unpack_hermitian(x)).eigenvectors[..., 0].reshape(-1, 2, 2)
    n = m / torch.linalg.det(m).sqrt()[:, None, None]
    alpha, beta = n[:, 0, 0] + n[:, 1, 1].conj(), n[:, 0, 1] - n[:, 1, 0].conj()
    return _from_wxyz(torch.stack([alpha.real, -beta.imag, beta.real, alpha.imag], -1))


REFERENCE_DECODERS = {
    "euler": lambda x: roma.euler_to_rotmat("XZY", x[:, [0, 2, 1]]),
    "axis-angle": lambda x: roma.rotvec_to_rotmat(x[:, :1] * _normalize(x[:, 1:])),
    "rotvec": roma.rotvec_to_rotmat,
    "quat": _from_wxyz,
    "6d": lambda x: _apply_gram_schmidt(x[:, :3], x[:, 3:]),
    "9d": lambda x: roma.special_procrustes(x.reshape(-1, 3, 3)),
    "10d": lambda x: _from_wxyz(torch.linalg.eigh(unpack_symmetric(x)).eigenvectors[..., 0]),
    "5d": _decode_5d,
    "2vec": _decode_2vec,
    "quadmobius": _decode_quadmobius,
}


def measure_worst_float32_error(name, count):
    """Return the worst error against float64, in units of ε times the input's condition number.

    The inputs cover all scales, with gaps down to 1e-8 in double and triple ties.
    """
    size = 3 if name == "9d" else 4
    values = torch.randn(count, size, dtype=torch.float64).abs().sort(descending=True).values
    gaps = 10 ** -(8 * torch.rand(count, 2, dtype=torch.float64))
    values[::4, -3] = values[::4, -2] * (1 + gaps[::4, 0])
    values[::2, -1] = values[::2, -2] * (1 - gaps[::2, 1])
    values *= 10 ** (12 * torch.rand(count, 1, dtype=torch.float64) - 6)
    left, right = (
        torch.linalg.qr(torch.randn(count, size, size, dtype=torch.float64)).Q for _ in range(2)
    )
    if name == "9d":
        x = (left * values[:, None] @ right).flatten(1).float()
        u, s, vh = torch.linalg.svd(x.double().view(-1, 3, 3))
        sign = torch.linalg.det(u @ vh)
        u[..., 2] *= sign[:, None]
        exact, condition = u @ vh, s[:, 0] / (s[:, 1] + sign * s[:, 2])
    else:
        x = (left * values[:, None] @ left.mT)[:, *torch.triu_indices(4, 4)].float()
        s, vectors = torch.linalg.eigh(unpack_symmetric(x.double()))
        exact, condition = (
            REFERENCE_DECODERS["quat"](vectors[..., 0]),
            s[:, 3] / (s[:, 1] - s[:, 0]),
        )
    actual = build_autograd_layer(name)(x)
    assert_rotations(actual)
    in_ulps = (actual - exact).abs().amax((1, 2)) / torch.finfo().eps / condition.abs().clamp(min=1)
    return float(in_ulps.max())
