"""Mathematical properties of the representations and the gradients."""

from functools import partial

import numpy as np
import pytest
import roma
import scipy.optimize
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from rotbench.layers import Representation, RotationLayer, SphereLayer, matrix_to_quaternion
from rotbench.layers.registry import REPRESENTATIONS

from .support import (
    MANIFOLD_REPRESENTATIONS,
    REFERENCE_DECODERS,
    assert_rotations,
    build_autograd_layer,
    compute_gradient,
    compute_l2,
    every_manifold,
    every_method,
    every_representation,
    measure_worst_float32_error,
    sample_batch,
    unpack_symmetric,
)


@pytest.mark.parametrize("name", REPRESENTATIONS)
@pytest.mark.slow(but="torch")
def test_decode_matches_reference(name, backend):
    x, _ = sample_batch(build_autograd_layer(name), 200)
    assert_close(build_autograd_layer(name)(x), REFERENCE_DECODERS[name](x), atol=1e-10, rtol=0)


@every_representation
@given(
    st.lists(
        st.floats(-(2.0**40), 2.0**40, width=32) | st.sampled_from([0.0, 1.0, -1.0]),
        min_size=16,
        max_size=16,
    )
)
def test_any_finite_output_decodes_to_a_rotation(name, numbers):
    representation = REPRESENTATIONS[name]
    x = torch.tensor(numbers[: representation.dim])
    assert_rotations(build_autograd_layer(name)(x))
    assert_rotations(representation.decode(x))


@every_representation
def test_autograd_gradient_passes_gradcheck(name, backend):
    head = build_autograd_layer(name)
    x, target = sample_batch(head, 2)
    for function in (head, lambda x: head.loss(x, target)):
        assert torch.autograd.gradcheck(function, x.requires_grad_(), fast_mode=True)
        assert torch.autograd.gradgradcheck(function, x, fast_mode=True)


@every_method
def test_kernels_match_torch_fallback(name, gradient, disable_kernels):
    head = RotationLayer(name, gradient, tau=0.1)
    x, target = sample_batch(head, 150)
    forms = [lambda x: head.loss(x, target), lambda x: compute_l2(head(x), target)]
    if name in ("quat", "9d"):
        forms.append(lambda x: head.loss(x, target, kind="geodesic"))
    if (name, gradient) == ("quat", "rpmg"):
        forms += [partial(head.loss, target=target, kind=k) for k in ("angle", "chordal", "l1")]
    assert type(head.loss(x.requires_grad_(), target).grad_fn).__name__ == "KernelLossBackward"
    compiled = [(form(x), compute_gradient(form, x)) for form in forms]
    disable_kernels()
    assert_close(
        [(form(x), compute_gradient(form, x)) for form in forms], compiled, atol=1e-8, rtol=1e-7
    )


def test_quadmobius_gradient_matches_reference():
    head = build_autograd_layer("quadmobius")
    x, target = sample_batch(head, 50)
    expected = compute_gradient(
        lambda x: compute_l2(REFERENCE_DECODERS["quadmobius"](x), target), x
    )
    assert_close(compute_gradient(lambda x: head.loss(x, target), x), expected)


@pytest.mark.parametrize("name", [*MANIFOLD_REPRESENTATIONS, "quadmobius"])
@pytest.mark.slow(but="9d")
def test_decode_inverts_canonical_code(name):
    x, rotation = sample_batch(build_autograd_layer(name), 100)
    assert_close(
        build_autograd_layer(name)(REPRESENTATIONS[name].canonical_code(rotation, x)), rotation
    )


def _parameterize_codes(name, rotation):
    """Return the number of free parameters, and the map from them to the codes of `rotation`."""
    r1, r2, _ = rotation.T
    q = matrix_to_quaternion(torch.from_numpy(rotation)).numpy()
    projector = np.eye(4) - np.outer(q, q)

    def build_10d_code(p):
        matrix = projector @ unpack_symmetric(torch.from_numpy(p[None, :10]))[0].numpy() @ projector
        return (matrix + p[10] * np.outer(q, q))[np.triu_indices(4)]

    def build_2vec_code(p):
        cos, sin = np.cos(p[2]), np.sin(p[2])
        return np.r_[p[0] * (cos * r1 + sin * r2), p[1] * (sin * r1 + cos * r2)]

    return {
        "quat": (1, lambda p: p[0] * q),
        "6d": (3, lambda p: np.r_[p[0] * r1, p[1] * r1 + p[2] * r2]),
        "9d": (9, lambda p: ((p.reshape(3, 3) + p.reshape(3, 3).T) @ rotation).ravel()),
        "10d": (11, build_10d_code),
        "2vec": (3, build_2vec_code),
    }[name]


@every_manifold
def test_nearest_code_matches_least_squares_fit(name):
    rng = np.random.default_rng(0)
    for x, rotation in zip(*sample_batch(build_autograd_layer(name), 5), strict=True):
        size, code = _parameterize_codes(name, rotation.numpy())
        fits = [
            scipy.optimize.least_squares(
                lambda p, code=code, x=x: code(p) - x.numpy(), start, ftol=1e-14
            )
            for start in rng.normal(size=(4, size))
        ]
        best = code(min(fits, key=lambda fit: fit.cost).x)
        np.testing.assert_allclose(REPRESENTATIONS[name].nearest_code(rotation, x), best, atol=1e-5)


@pytest.mark.parametrize("name", ["9d", "10d"])
@pytest.mark.slow(but="compiled-9d")
def test_float32_error_is_bounded_by_condition_number(name, backend):
    assert measure_worst_float32_error(name, 20_000) < (2 if backend == "compiled" else 16)


def test_inf_on_9d_is_twice_mg_with_the_target_as_goal():
    inf, mg = RotationLayer("9d", "inf"), RotationLayer("9d", "mg", tau="gt")
    x, target = sample_batch(inf, 8)
    expected = 2 * compute_gradient(lambda x: mg.loss(x, target), x)
    assert_close(compute_gradient(lambda x: inf.loss(x, target), x), expected)
    assert_close(
        compute_gradient(lambda x: inf.loss(x, fn=lambda m: compute_l2(m, target)), x), expected
    )


def test_sphere_gradient_matches_closed_form(backend):
    x, target = torch.randn(2, 20, 3, dtype=torch.float64)
    u, target = (each / each.norm(dim=-1, keepdim=True) for each in (x, target))
    slope = 2 * (u - target)
    step = -0.3 * (slope - u * (u * slope).sum(-1, keepdim=True))
    angle = step.norm(dim=-1, keepdim=True)
    goal = angle.cos() * u + angle.sin() * step / angle
    nearest = (x * goal).sum(-1, keepdim=True) * goal
    head, expected = SphereLayer(tau=0.3), x - nearest + 0.01 * (nearest - goal)
    assert_close(head(x), u)
    assert_close(compute_gradient(lambda x: head.loss(x, target), x), expected)
    assert_close(compute_gradient(lambda x: (head(x) - target).square(), x), expected)


class SvdNineD(Representation):
    name, dim = "svd", 9

    def decode(self, x):
        return roma.special_procrustes(x.unflatten(-1, (3, 3)))

    def canonical_code(self, rotation, x):
        return rotation.flatten(-2)

    def nearest_code(self, rotation, x):
        stretch = x.unflatten(-1, (3, 3)) @ rotation.mT
        return ((stretch + stretch.mT) / 2 @ rotation).flatten(-2)


@pytest.mark.parametrize("gradient", ["autograd", "inf", "mg", "pmg", "rpmg", "tpmg", "spmg"])
@pytest.mark.slow(but="rpmg")
def test_custom_representation_supports_every_gradient(gradient):
    custom, built_in = RotationLayer(SvdNineD(), gradient), RotationLayer("9d", gradient)
    x, target = sample_batch(custom, 10)
    assert_close(
        *(compute_gradient(lambda x, h=h: h.loss(x, target), x) for h in (custom, built_in))
    )
