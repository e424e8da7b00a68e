"""Which rotation head suits your network and your data? Run: python own_model.py"""

import torch
from torch import nn

from rotbench.harness import run
from rotbench.layers import wxyz_to_matrix
from rotbench.tasks import from_torch


class Hands(torch.utils.data.Dataset):
    """An example Dataset: four markers on each of 21 joints, and the joints' rotations."""

    def __init__(self, count, seed, jitter=0.0):
        quaternions = torch.randn(count, 21, 4, generator=torch.Generator().manual_seed(seed))
        self.rotations, self.jitter = wxyz_to_matrix(quaternions), jitter

    def __len__(self):
        return len(self.rotations)

    def __getitem__(self, index):
        markers = torch.eye(4, 3) @ self.rotations[index].mT
        return {"markers": markers + self.jitter * torch.randn(21, 4, 3)}, self.rotations[index]


class HandNet(nn.Module):
    """Returns `outputs` numbers per sample, divided equally among the joints."""

    def __init__(self, outputs):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(12, 64), nn.ReLU(), nn.Linear(64, outputs // 21))

    def forward(self, inputs):
        return self.layers(inputs["markers"].flatten(2)).flatten(1)


train, test = Hands(2000, seed=0, jitter=0.02), Hands(100, seed=1)
hands = from_torch("hands", train=train, test=test, network=HandNet, steps=200, lr=0.01)
sweep = {"task": "hands", "representation": ["quat", "6d", "9d"], "seed": range(3)}
results = run(sweep, plugins=[hands], gradient=["autograd", "tpmg"])
