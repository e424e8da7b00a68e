"""A task and its backbone: Wahba's problem, the rotation between two noisy sets of points.

rotbench train plugins=docs/examples/wahba.py task=wahba noise=0.05
"""

import itertools
from typing import Annotated

import numpy as np
import torch

from rotbench.layers import geodesic_angle
from rotbench.tasks import Backbone, Dataset, Errors, Role, Task, TrialConfig, random_rotations


class PairNet(Backbone):
    name = "pair-net"
    inputs = "pairs"

    def build(self, outputs):
        nn = torch.nn
        per_pair = nn.Conv1d(6, 64, 1), nn.ReLU(), nn.Conv1d(64, 64, 1), nn.ReLU()
        pooled = nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.BatchNorm1d(64)
        return nn.Sequential(*per_pair, *pooled, nn.Linear(64, outputs))


class WahbaConfig(TrialConfig):
    noise: Annotated[float, Role.TEST_SET] = 0.01


class Wahba(Task):
    name = "wahba"
    inputs = "pairs"
    default_backbone = "pair-net"
    Config = WahbaConfig

    @classmethod
    def inspect(cls, config, split):
        return Dataset("generated", generated=True)

    def batches(self, stage, first_step):
        for step in itertools.count(first_step):
            yield self.sample_pairs(self.config.batch_size, [0, self.config.seed, step])

    def evaluate(self, model):
        pairs, rotations = self.sample_pairs(500, [1 if self.split == "test" else 2])
        angles = geodesic_angle(model(pairs), rotations).rad2deg()
        return Errors([str(index) for index in range(500)], {"angle_deg": angles.cpu().numpy()})

    def sample_pairs(self, count, seed):
        rng = np.random.default_rng(seed)
        rotations = random_rotations("haar", count, rng)
        points, noise = torch.from_numpy(rng.standard_normal((2, count, 3, 50), np.float32))
        pairs = torch.cat([points, rotations @ points + self.config.noise * noise], 1)
        return pairs.to(self.device), rotations.to(self.device)
