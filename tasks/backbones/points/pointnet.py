"""A PointNet (Qi et al., CVPR 2017) in plain torch, which trains in seconds on one core.

Copy this file to try another architecture. `fused/pointnet.py` computes the same function faster.
"""

from torch import Tensor, nn


class PointNet(nn.Module):
    """Maps clouds (B, N, 3) to raw outputs (B, outputs)."""

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.per_point = nn.Sequential(
            nn.Linear(3, 32), nn.ReLU(), nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 128)
        )
        self.pooled = nn.Sequential(
            nn.BatchNorm1d(128),
            *(nn.Linear(128, 256), nn.BatchNorm1d(256), nn.LeakyReLU()),
            *(nn.Linear(256, 128), nn.BatchNorm1d(128), nn.LeakyReLU()),
            nn.Linear(128, outputs),
        )

    def forward(self, clouds: Tensor) -> Tensor:
        # A cloud's diameter is about 1. Unscaled, the first layer's biases would dominate.
        return self.pooled(self.per_point(3 * clouds).max(1).values)
