"""The spherical CNN of Cohen et al., "Spherical CNNs" (ICLR 2018)."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn

from ...core.devices import disable_autocast
from . import transforms

MAP_COUNT = 7


class Correlation(nn.Module):
    """outₒ(R) = biasₒ + scale Σᵢₚ wᵢₒₚ fᵢ(R gₚ), truncated to degrees below `bandwidth_out`.

    The taps gₚ = Rz(2πp/P) Ry(π/2), with P = 2 `bandwidth_in`, lie on the equator. The input is
    on the sphere or on SO(3), and the output is on SO(3).
    """

    def __init__(
        self, inputs: int, outputs: int, bandwidth_in: int, bandwidth_out: int, on_sphere: bool
    ) -> None:
        super().__init__()
        taps = 2 * bandwidth_in
        self.weight = nn.Parameter(torch.empty(inputs, outputs, taps).uniform_(-1, 1))
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.degrees = bandwidth_out
        self.transform = transforms.compute_s2_fft if on_sphere else transforms.compute_so3_fft
        ratio = bandwidth_out / bandwidth_in
        self.scale = (taps * inputs) ** -0.5 * (2 / ratio if on_sphere else ratio**-1.5)

    def forward(self, signal: Tensor) -> Tensor:
        # f(Rg) has the spectrum F D(g)ᴴ. All taps share Ry(π/2), and Rz is diagonal in n, so the
        # sum over taps is one fixed matrix per degree and then one channel mixing per n.
        spectrum = self.transform(signal, self.degrees)
        tilt = _build_wigner_half_pi(self.degrees, len(spectrum), signal.dtype, signal.device)
        by_degree = spectrum.permute(2, 0, 1, 3, 4)
        tilted = transforms.multiply_real_complex(tilt, by_degree).permute(1, 2, 0, 3, 4)
        orders = torch.arange(1 - self.degrees, self.degrees, device=signal.device)
        filters = torch.fft.ifft(self.scale * self.weight, norm="forward")[..., orders]
        mixed = tilted.flatten(1, 3) @ filters.permute(2, 0, 1).contiguous()
        output = transforms.compute_inverse_fft(mixed.unflatten(1, tilted.shape[1:4]))
        return output + self.bias[:, None, None, None]


@lru_cache(maxsize=16)
def _build_wigner_half_pi(
    degrees: int, columns: int, dtype: torch.dtype, device: torch.device
) -> Tensor:
    """Return dˡₙₖ(π/2) as (l, n, k) for the middle `columns` values of k."""
    table = transforms.build_wigner_table(degrees, columns, np.array([np.pi / 2]))[..., 0]
    return torch.from_numpy(table).permute(2, 0, 1).to(device, dtype).contiguous()


@dataclass(frozen=True)
class Architecture:
    channels: tuple[int, ...]
    bandwidths: tuple[int, ...]
    uses_max_pool: bool


ARCHITECTURES = {
    "full": Architecture((50, 70, 350), (32, 22, 7), uses_max_pool=True),
    "small": Architecture((100, 100), (16, 10), uses_max_pool=False),
    "tiny": Architecture((16, 64), (8, 4), uses_max_pool=False),
}


class SphericalCNN(nn.Module):
    """A classifier of maps (batch, 7, β, α) with approximately rotation-invariant features."""

    def __init__(self, architecture: Architecture, bandwidth: int, class_count: int) -> None:
        super().__init__()
        self.architecture = architecture
        # The first layer standardizes each map with statistics of the training data only.
        layers: list[nn.Module] = [nn.BatchNorm2d(MAP_COUNT, affine=False)]
        inputs = MAP_COUNT
        sizes = zip(architecture.channels, architecture.bandwidths, strict=True)
        for index, (outputs, reduced) in enumerate(sizes):
            correlation = Correlation(inputs, outputs, bandwidth, reduced, on_sphere=index == 0)
            layers += [correlation, nn.BatchNorm3d(outputs), nn.ReLU(inplace=True)]
            inputs, bandwidth = outputs, reduced
        self.layers = nn.Sequential(*layers)
        self.normalise = nn.BatchNorm1d(inputs, affine=False)
        self.classifier = nn.Linear(inputs, class_count)
        self.ring_weights: Tensor
        weights = torch.from_numpy(transforms.compute_quadrature_weights(bandwidth)).float()
        self.register_buffer("ring_weights", weights, persistent=False)

    def extract_features(self, maps: Tensor) -> Tensor:
        with disable_autocast(maps.device):  # The FFT does not support bfloat16.
            signal = self.layers(maps)
        if self.architecture.uses_max_pool:
            return self.normalise(signal.amax((2, 3, 4)))
        return self.normalise(signal.mean((3, 4)) @ self.ring_weights)

    def forward(self, maps: Tensor) -> Tensor:
        return self.classifier(self.extract_features(maps))
