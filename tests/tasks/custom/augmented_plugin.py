"""Tasks whose Dataset uses every type of random generator, with and without loader workers."""

import os
import random
import time

import numpy as np
import torch

from rotbench.layers import wxyz_to_matrix
from rotbench.tasks import from_torch


class AugmentedDataset(torch.utils.data.Dataset):
    def __init__(self, count, seed):
        quaternions = torch.randn(count, 4, generator=torch.Generator().manual_seed(seed))
        self.rotations, self.rng = wxyz_to_matrix(quaternions), np.random.default_rng()

    def __len__(self):
        return len(self.rotations)

    def __getitem__(self, index):
        if torch.utils.data.get_worker_info():
            time.sleep(float(os.environ.get("LOADING_DELAY_S", 0)))
        noise = torch.randn(9) + random.random() + np.random.rand() + self.rng.random()
        return {"features": self.rotations[index].flatten() + noise / 20}, self.rotations[index]


class Network(torch.nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Dropout(0.1), torch.nn.Linear(9, outputs))

    def forward(self, inputs):
        return self.layers(inputs["features"])


def build_task(name, workers):
    splits = {"train": AugmentedDataset(50, 0), "test": AugmentedDataset(10, 1)}
    return from_torch(name, **splits, network=Network, workers=workers, steps=60, batch_size=4)


TWO_WORKERS, NO_WORKERS = build_task("two-workers", 2), build_task("no-workers", 0)
