"""The transforms and correlations, against independent reference implementations."""

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from scipy.special import eval_chebyu, eval_legendre, sph_harm_y

from rotbench.tasks.recognition.spherical.network import ARCHITECTURES, Correlation, SphericalCNN
from rotbench.tasks.recognition.spherical.transforms import (
    build_sphere_grid,
    compute_colatitudes,
    compute_inverse_fft,
    compute_longitudes,
    compute_s2_fft,
    compute_so3_fft,
    compute_wigner_d,
)

TOLERANCE = 1e-10
parametrize_domain = pytest.mark.parametrize("on_sphere", [True, False])


def build_so3_grid(bandwidth):
    longitudes = compute_longitudes(bandwidth)
    beta, gamma, alpha = np.meshgrid(
        compute_colatitudes(bandwidth), longitudes, longitudes, indexing="ij"
    )
    angles = np.stack([alpha, beta, gamma], -1).reshape(-1, 3)
    return Rotation.from_euler("ZYZ", angles).as_matrix().reshape(*beta.shape, 3, 3)


def make_band_limited(degrees, on_sphere, seed, channels=2):
    """Return a random closed-form function of rotations: a sum of zonal functions or characters."""
    rng = np.random.default_rng(seed)
    centers = Rotation.random(channels * degrees, rng=rng).as_matrix().reshape(channels, -1, 3, 3)
    weights, orders = rng.standard_normal((channels, degrees)), np.arange(degrees)

    def evaluate(rotations):
        if on_sphere:
            cosines = np.einsum("...i,cli->...cl", rotations[..., 2], centers[..., 2])
            terms = eval_legendre(orders, cosines)
        else:
            traces = np.einsum("...ij,clij->...cl", rotations, centers)
            terms = eval_chebyu(2 * orders, np.sqrt(np.maximum(traces + 1, 0)) / 2)
        return torch.from_numpy(np.moveaxis((terms * weights).sum(-1), -1, 0))[None]

    return evaluate


def sample_on_grid(function, bandwidth, on_sphere, rotation=None):
    rotations = build_so3_grid(bandwidth)
    rotations = rotations[:, 0] if on_sphere else rotations
    return function(rotations if rotation is None else rotation.inv().as_matrix() @ rotations)


def compute_wigner_matrix(degree, rotation):
    alpha, beta, gamma = rotation.as_euler("ZYZ")
    orders = np.arange(-degree, degree + 1)
    phases = np.exp(-1j * np.add.outer(orders * alpha, orders * gamma))
    return compute_wigner_d(degree, np.array([beta]))[0] * phases


def extract_full_block(spectrum, degree):
    """Return Fˡ as (channel, m, n), with the negative m that a real signal implies."""
    middle, orders = len(spectrum) // 2, np.arange(-degree, degree + 1)
    half = spectrum[middle + orders, : degree + 1, degree, 0].numpy().T
    signs = (-1.0) ** np.add.outer(orders[:degree], orders)
    return np.concatenate([signs * half[:, :0:-1, ::-1].conj(), half], 1)


@pytest.mark.parametrize(
    ("bandwidth", "on_sphere"), [(2, True), (7, True), (32, True), (2, False), (7, False)]
)
def test_inverse_fft_round_trips(bandwidth, on_sphere):
    signal = sample_on_grid(
        make_band_limited(bandwidth, on_sphere, bandwidth), bandwidth, on_sphere
    )
    spectrum = (compute_s2_fft if on_sphere else compute_so3_fft)(signal, bandwidth)
    assert (compute_inverse_fft(spectrum).squeeze(3) - signal).abs().max() < TOLERANCE


def test_so3_fft_round_trips_at_bandwidth_32():
    noise = torch.from_numpy(np.random.default_rng(0).standard_normal((1, 1, 64, 64, 64)))
    signal = compute_inverse_fft(compute_so3_fft(noise, 32))
    assert signal.std() > 0.1
    assert (compute_inverse_fft(compute_so3_fft(signal, 32)) - signal).abs().max() < TOLERANCE


def test_s2_fft_matches_gauss_legendre_quadrature():
    function, degrees = make_band_limited(40, on_sphere=True, seed=0, channels=1), 32
    heights, weights = np.polynomial.legendre.leggauss(40)
    beta, alpha = np.meshgrid(np.arccos(heights), np.arange(80) * np.pi / 40, indexing="ij")
    rotations = Rotation.from_euler("ZY", np.stack([alpha.ravel(), beta.ravel()], -1))
    values = function(rotations.as_matrix()).numpy().reshape(beta.shape)
    points = build_sphere_grid(112)[..., None].repeat(3, -1)
    spectrum = compute_s2_fft(function(points), degrees)[0, :, :, 0, 0]
    for degree in (0, 1, 2, 13, 31):
        harmonics = sph_harm_y(degree, np.arange(degree + 1)[:, None, None], beta, alpha).conj()
        expected = (values * harmonics).mean(2) @ weights * np.sqrt(np.pi / (2 * degree + 1))
        assert np.abs(spectrum[: degree + 1, degree].numpy() - expected).max() < TOLERANCE


def test_so3_fft_matches_quadrature_of_e3nn_matrices():
    from e3nn import o3

    function, degrees = make_band_limited(4, on_sphere=False, seed=0), 4
    heights, weights = np.polynomial.legendre.leggauss(degrees)
    longitudes = np.arange(7) * 2 * np.pi / 7
    angles = np.stack(np.meshgrid(np.arccos(heights), longitudes, longitudes, indexing="ij"), -1)
    angles = angles.reshape(-1, 3)[:, [1, 0, 2]]
    values = function(Rotation.from_euler("ZYZ", angles).as_matrix())[0].numpy()
    values = values * weights.repeat(49) / (2 * 49)
    spectrum = compute_so3_fft(sample_on_grid(function, 6, on_sphere=False), degrees)
    torch.set_default_dtype(torch.float64)  # e3nn builds its generators in the default type.
    try:
        for degree in range(degrees):
            basis = o3.change_basis_real_to_complex(degree, dtype=torch.float64).numpy()
            real = o3.wigner_D(degree, *torch.from_numpy(angles).T).numpy()
            # e3nn's real basis rotates in the opposite direction about the polar axis.
            expected = np.einsum("cs,smn->cmn", values, (basis @ real @ basis.conj().T).conj())
            assert np.abs(extract_full_block(spectrum, degree) - expected).max() < TOLERANCE
    finally:
        torch.set_default_dtype(torch.float32)


@parametrize_domain
def test_correlation_matches_direct_sum(on_sphere):
    torch.manual_seed(0)
    layer = Correlation(2, 3, 5, 4, on_sphere).double().requires_grad_(False)
    layer.bias.normal_()
    function = make_band_limited(4, on_sphere, seed=1)
    taps = Rotation.from_euler(
        "ZY", [(alpha, np.pi / 2) for alpha in compute_longitudes(5)]
    ).as_matrix()
    values = function(build_so3_grid(4)[..., None, :, :] @ taps)[0]
    expected = layer.scale * torch.einsum("ibgap,iop->bgao", values, layer.weight) + layer.bias
    actual = layer(sample_on_grid(function, 5, on_sphere))[0]
    assert (actual - expected.permute(3, 0, 1, 2)).abs().max() < TOLERANCE


@parametrize_domain
@pytest.mark.parametrize("seed", range(3))
def test_correlation_is_rotation_equivariant(on_sphere, seed):
    torch.manual_seed(seed)
    layer = Correlation(2, 3, 8, 6, on_sphere).double().requires_grad_(False)
    function, rotation = make_band_limited(8, on_sphere, seed), Rotation.random(rng=seed)
    original, rotated = (
        compute_so3_fft(layer(sample_on_grid(function, 8, on_sphere, each)), 6)
        for each in (None, rotation)
    )
    assert (original - rotated).abs().max() > 1e-3
    for degree in range(6):
        expected = compute_wigner_matrix(degree, rotation) @ extract_full_block(original, degree)
        assert np.abs(extract_full_block(rotated, degree) - expected).max() < TOLERANCE


@parametrize_domain
def test_gradients_match_finite_differences(on_sphere):
    torch.manual_seed(0)
    layer = Correlation(1, 2, 3, 2, on_sphere).double()
    signal = torch.randn(1, 1, *[6] * (2 if on_sphere else 3), dtype=torch.float64)

    def run_layer(signal, weight):
        return torch.func.functional_call(layer, {"weight": weight}, signal)

    assert torch.autograd.gradcheck(
        run_layer, (signal.requires_grad_(), layer.weight), fast_mode=True
    )


def test_full_network_has_published_parameter_count():
    network = SphericalCNN(ARCHITECTURES["full"], 112, class_count=12)
    assert sum(each.numel() for each in network.parameters()) == 1_386_022
