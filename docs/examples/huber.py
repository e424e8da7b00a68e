"""A loss: the squared angle up to `delta` radians, and linear in the angle beyond.

rotbench train plugins=docs/examples/huber.py loss=huber delta=0.2
"""

import torch

from rotbench.layers import Key, Loss


class Huber(Loss):
    name = "huber"
    label = "Huber"
    keys = (Key("delta", 0.5, low=0.01),)
    spaces = ("rotations", "directions")

    def forward(self, space, prediction, target, delta):
        angle = space.angle(prediction, target)
        return torch.where(angle < delta, angle**2, delta * (2 * angle - delta))
