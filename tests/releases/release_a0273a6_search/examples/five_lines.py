"""Adds RPMG to a network. The five marked lines are all that it takes."""

import torch

from rotbench.layers import RotationLayer, geodesic_angle, quaternion_to_matrix  # 1

torch.manual_seed(0)
points, steps = torch.randn(8, 3), 500


def make_batch(size):
    rotations = quaternion_to_matrix(torch.nn.functional.normalize(torch.randn(size, 4)))
    return (points @ rotations.mT).flatten(1), rotations


head = RotationLayer("9d")  # 2
net = torch.nn.Sequential(torch.nn.Linear(24, 64), torch.nn.ReLU(), torch.nn.Linear(64, head.dim))
optimizer = torch.optim.Adam(net.parameters(), 3e-3)
for step in range(steps):
    inputs, target = make_batch(64)
    head.set_progress(step / steps)  # 3
    loss = head.loss(net(inputs), target).mean()  # 4
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

inputs, target = make_batch(1000)
prediction = head(net(inputs))  # 5
print(f"median error {geodesic_angle(prediction, target).median().rad2deg():.1f}°")
