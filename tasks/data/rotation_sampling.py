"""Random rotations, which the tasks use as labels."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field

from ...layers import quaternion_to_matrix
from ...layers.names import resolve_name
from ..core.keys import Role

MaxAngle = Annotated[float, Field(gt=0, le=180), Role.TEST_SET]
DISTRIBUTIONS = ("uniform-angle", "haar")


def random_rotations(
    distribution: str, count: int, rng: np.random.Generator, max_angle: float = 180
) -> torch.Tensor:
    """Sample random rotation matrices (count, 3, 3), in float32 on the CPU.

    Args:
        distribution: "haar" is uniform over rotations. "uniform-angle" has a uniform axis and a
            uniform angle, as in the experiments of Chen et al. (CVPR 2022).
        count: the number of rotations.
        rng: a NumPy generator, which is the only source of randomness.
        max_angle: the angle in degrees at which the distribution is truncated.
    """
    distribution = resolve_name("distribution", distribution, DISTRIBUTIONS)
    quaternions = rng.standard_normal((count, 4))
    if distribution == "uniform-angle":
        half_angles = rng.uniform(0, np.pi / 2, count)
        quaternions[:, 0] = np.linalg.norm(quaternions[:, 1:], axis=1) / np.tan(half_angles)
    quaternions /= np.linalg.norm(quaternions, axis=1, keepdims=True)
    if max_angle < 180:
        quaternions = _truncate_angles(quaternions, np.deg2rad(max_angle), distribution)
    return quaternion_to_matrix(torch.from_numpy(quaternions)).float()


def _truncate_angles(quaternions: np.ndarray, max_rad: float, distribution: str) -> np.ndarray:
    """Map each angle to the same quantile of the truncated distribution, and keep each axis."""

    def compute_cdf(angles: np.ndarray) -> np.ndarray:  # The result ranges from 0 to π.
        return angles - np.sin(angles) if distribution == "haar" else angles

    sines = np.linalg.norm(quaternions[:, 1:], axis=1, keepdims=True)
    quantiles = compute_cdf(2 * np.arctan2(sines, np.abs(quaternions[:, :1]))) / np.pi
    grid = np.linspace(0, max_rad, 1000)
    half_angles = np.interp(quantiles, compute_cdf(grid) / compute_cdf(grid[-1]), grid) / 2
    return np.hstack([np.cos(half_angles), np.sin(half_angles) * quaternions[:, 1:] / sines])
