"""Fourier transforms of real signals on the sphere and on SO(3).

The grid of bandwidth b has 2b colatitudes β, 2b longitudes α and, on SO(3), 2b values of γ.
The Wigner matrices are Dˡₘₙ(R) = exp(−imα) dˡₘₙ(β) exp(−inγ) for R = Rz(α) Ry(β) Rz(γ).

A signal is (batch, channel, β, α) on the sphere and (batch, channel, β, γ, α) on SO(3). Its
spectrum Fˡₘₙ = ∫ f Dˡₘₙ, for l < L, is a complex (n, m, l, batch, channel). n runs from 1 − L to
L − 1, or is 0 alone on the sphere. m runs from 0 to L − 1, since a real signal determines the
negative orders. The parameter `degrees` is L.
"""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor


def compute_colatitudes(bandwidth: int) -> np.ndarray:
    return np.pi * (2 * np.arange(2 * bandwidth) + 1) / (4 * bandwidth)


def compute_longitudes(bandwidth: int) -> np.ndarray:
    return np.pi * np.arange(2 * bandwidth) / bandwidth


def compute_quadrature_weights(bandwidth: int) -> np.ndarray:
    """Return one weight per colatitude. They sum to 1, and are exact for degrees below 2b."""
    beta, odd = compute_colatitudes(bandwidth), 2 * np.arange(bandwidth) + 1
    return np.sin(beta) / bandwidth * (np.sin(np.outer(beta, odd)) / odd).sum(1)


def build_sphere_grid(bandwidth: int) -> np.ndarray:
    """Return the grid points as unit vectors of shape (β, α, 3)."""
    alpha, beta = np.meshgrid(compute_longitudes(bandwidth), compute_colatitudes(bandwidth))
    return np.stack([np.sin(beta) * np.cos(alpha), np.sin(beta) * np.sin(alpha), np.cos(beta)], -1)


def compute_wigner_d(degree: int, beta: np.ndarray) -> np.ndarray:
    """Return dˡ(β) = exp(−iβJy) as (β, m, n), with m and n from −l to l.

    Diagonalizing Jy stays accurate at degrees where the factorial formula overflows.
    """
    orders = np.arange(-degree, degree + 1)
    raising = np.diag(np.sqrt(degree * (degree + 1) - orders[:-1] * (orders[:-1] + 1)), -1)
    vectors = np.linalg.eigh((raising - raising.T) / 2j).eigenvectors
    phases = np.exp(-1j * np.multiply.outer(beta, orders))
    return ((vectors * phases[:, None]) @ vectors.conj().T).real


def build_wigner_table(degrees: int, columns: int, beta: np.ndarray) -> np.ndarray:
    """Return dˡₘₙ(β) as (m, n, l, β) for the middle `columns` values of n. It is 0 beyond ±l."""
    table = np.zeros((2 * degrees - 1, 2 * degrees - 1, degrees, len(beta)))
    for degree in range(degrees):
        orders = slice(degrees - 1 - degree, degrees + degree)
        table[orders, orders, degree] = compute_wigner_d(degree, beta).transpose(1, 2, 0)
    start = degrees - 1 - columns // 2
    return table[:, start : start + columns]


def compute_s2_fft(signal: Tensor, degrees: int) -> Tensor:
    """Return the spectrum for l < `degrees`, which must not exceed the signal's bandwidth."""
    modes = torch.fft.rfft(signal, norm="forward")[..., None, :degrees]
    return _integrate_colatitudes(modes)


def compute_so3_fft(signal: Tensor, degrees: int) -> Tensor:
    """Return the spectrum for l < `degrees`, which must not exceed the signal's bandwidth."""
    modes = torch.fft.rfft2(signal, norm="forward")[..., :degrees]
    orders = torch.arange(1 - degrees, degrees, device=signal.device) % signal.shape[-1]
    return _integrate_colatitudes(modes.index_select(-2, orders))


def compute_inverse_fft(spectrum: Tensor) -> Tensor:
    """Return f = Σ (2l + 1) Fˡₘₙ conj(Dˡₘₙ) on the SO(3) grid of bandwidth L.

    A spectrum from the sphere yields a single γ.
    """
    columns, degrees = spectrum.shape[:2]
    table = _build_synthesis_table(degrees, columns, spectrum.real.dtype, spectrum.device)
    modes = multiply_real_complex(table, spectrum).permute(3, 4, 2, 0, 1)
    if columns > 1:
        nyquist = torch.zeros_like(modes[..., :1, :])
        modes = torch.cat([modes[..., degrees - 1 :, :], nyquist, modes[..., : degrees - 1, :]], -2)
    return torch.fft.irfft2(modes, (modes.shape[-2], 2 * degrees), norm="forward")


def multiply_real_complex(matrices: Tensor, values: Tensor) -> Tensor:
    """Multiply real (..., i, j) by complex (..., j, *dims), at half a complex product's cost."""
    start_dim = matrices.ndim - 1
    product = matrices @ torch.view_as_real(values.contiguous()).flatten(start_dim)
    return torch.view_as_complex(product.unflatten(-1, (*values.shape[start_dim:], 2)))


def _integrate_colatitudes(modes: Tensor) -> Tensor:
    rings, columns, degrees = modes.shape[2:]
    table = _build_analysis_table(rings // 2, degrees, columns, modes.real.dtype, modes.device)
    return multiply_real_complex(table, modes.permute(3, 4, 2, 0, 1))


@lru_cache(maxsize=16)
def _build_analysis_table(
    bandwidth: int, degrees: int, columns: int, dtype: torch.dtype, device: torch.device
) -> Tensor:
    """Return dˡₘₙ(β) times the quadrature weights as (n, m, l, β), for m ≥ 0."""
    table = build_wigner_table(degrees, columns, compute_colatitudes(bandwidth))[degrees - 1 :]
    table = table.swapaxes(0, 1) * compute_quadrature_weights(bandwidth)
    return torch.from_numpy(table).to(device, dtype).contiguous()


@lru_cache(maxsize=16)
def _build_synthesis_table(
    degrees: int, columns: int, dtype: torch.dtype, device: torch.device
) -> Tensor:
    """Return (2l + 1) dˡₘₙ(β) as (n, m, β, l), for m ≥ 0."""
    table = build_wigner_table(degrees, columns, compute_colatitudes(degrees))[degrees - 1 :]
    table = table.transpose(1, 0, 3, 2) * (2 * np.arange(degrees) + 1)
    return torch.from_numpy(table).to(device, dtype).contiguous()
