"""Negative log-likelihoods of a rotation, with respect to the Haar measure.

Both densities are functions of t = s1 + s2 + s3 − tr(AᵀR), for the signed singular values s of
the parameter A. In the frame of A, t is a quadratic form of R's quaternion with the eigenvalues 0,
a = 2(s2 + s3), b = 2(s1 + s3) and c = 2(s1 + s2). The mean of F′(t) over rotations is then the
contour integral of F(z) / √(z (z − a) (z − b) (z − c)) / 2πi (Carlson, "Special Functions of
Applied Mathematics", 1977), so each normalizer is one short sum.
"""

import cmath
import math
from typing import Any

import torch
from torch import Tensor

from ..backends import Kernel, get_device_constant
from ..geometry.algebra import compute_top_eigenvector, dot, matmul, matvec, outer
from ..geometry.rotations import build_orthonormal_frame
from ..geometry.spaces import Space
from ..representations import Representation
from ..representations.matrices import NineD
from .base import Loss

_MIN_T = 1e-8


class _Likelihood(Loss):
    reads_raw_output = True

    def conflict(self, representation: Representation, gradient: Any) -> str | None:
        if representation.raw_is_prediction:
            return None
        return f"the {self.name} loss reads a 3×3 matrix, so it needs the 9d representation"


class Fisher(_Likelihood):
    """The negative log-likelihood of the matrix Fisher density (Mohlin et al., NeurIPS 2020)."""

    name = "fisher"
    version = 2

    def forward(self, space: Space, x: Tensor, target: Tensor, /) -> Tensor:
        t, rates = _evaluate_quadratic_form(x, target)
        real, imaginary, weights, phases = get_device_constant(_build_contour, x)
        # Each z + rate is divided by 1 + rate, which keeps the terms near 1 for sharp densities.
        scales = 1 / (1 + rates.detach()[..., None])
        real, imaginary = (real + rates[..., None]) * scales, imaginary * scales
        moduli = (real * real + imaginary * imaginary).prod(-2) ** -0.25
        terms = weights * moduli * (phases - 0.5 * imaginary.atan2(real).sum(-2)).cos()
        return t + terms.sum(-1).log() + 0.5 * scales.log().sum((-1, -2))


class Laplace(_Likelihood):
    """The negative log-likelihood of the rotation Laplace density (Yin et al., ICLR 2023)."""

    name = "laplace"
    version = 2

    def forward(self, space: Space, x: Tensor, target: Tensor, /) -> Tensor:
        t, rates = _evaluate_quadratic_form(x, target)
        # The mean of exp(−√t)/√t is 4/π ∫ sin u / √((u² + a)(u² + b)(u² + c)) du over u > 0.
        squares, weights = get_device_constant(_build_sine_quadrature, x)
        a, b, c = (squares + rates[..., None]).rsqrt().unbind(-2)
        t = t.clamp(min=_MIN_T)
        return t.sqrt() + 0.5 * t.log() + dot(weights * a, b * c).log()


def _evaluate_quadratic_form(x: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Return t at the target, and the form's three eigenvalues (..., 3) besides 0."""
    # Values are linear in x along fixed singular vectors, so gradients stay finite at ties.
    compute = _PAIRS_KERNEL if _PAIRS_KERNEL.can_run(x) else _compute_singular_pairs
    (pairs,) = compute(x.detach())
    nearest = pairs.sum(-2)
    rates = matvec(2 * (nearest[..., None, :] - pairs), x)
    # Rounding may leave a rate just below 0.
    return dot(x, nearest - target.flatten(-2)), rates - rates.detach().clamp(max=0)


def _compute_singular_pairs(x: Tensor) -> tuple[Tensor]:
    """Return u vᵀ for each signed singular value, largest first: (..., 3, 9)."""
    rotation = NineD().decode(x)
    stretch = matmul(rotation.mT, x.unflatten(-1, (3, 3)))
    stretch = stretch + stretch.mT
    largest, smallest = compute_top_eigenvector(stretch), compute_top_eigenvector(-stretch)
    first, third, second = build_orthonormal_frame(largest, smallest)
    pairs = [outer(matvec(rotation, v), v).flatten(-2) for v in (first, second, third)]
    return (torch.stack(pairs, -2),)


_PAIRS_KERNEL = Kernel(_compute_singular_pairs, (9,))


def _build_contour() -> Tensor:
    """Return Weideman and Trefethen's contour for the inverse Laplace transform, (4, nodes).

    The rows are Re z and Im z of the nodes in the upper half-plane, and the modulus and phase of
    each weight times eᶻ / √z (Math. Comp., 2007).
    """
    count = 20
    rows = []
    for index in range(count // 2):
        angle = (2 * index + 1) * math.pi / count
        z = count * (0.1309 - 0.1194 * angle**2 + 0.25j * angle)
        weight = -2j * (0.25j - 2 * 0.1194 * angle) * cmath.exp(z) / cmath.sqrt(z)
        rows.append((z.real, z.imag, *cmath.polar(weight)))
    return torch.tensor(rows, dtype=torch.float64).T


def _build_sine_quadrature() -> Tensor:
    """Return Ooura and Mori's quadrature for 4/π ∫ f(u) sin u du over u > 0, (2, nodes).

    The rows are the squared nodes, offset to match the clamp on t, and the weights (J. Comput.
    Appl. Math., 1991).
    """
    spacing = 0.04
    rows = []
    for index in range(-48, 48):
        s = spacing * index or 1e-9
        decay = -math.expm1(-6 * math.sinh(s))
        slope = (1 - 6 * s * math.cosh(s) * (1 - decay) / decay) / decay if index else 0.5
        u = math.pi / spacing * s / decay
        rows.append((u * u + (4 / math.pi) ** 2 * _MIN_T, 4 * slope * math.sin(u)))
    return torch.tensor(rows, dtype=torch.float64).T
