"""Adds the layer to a network. Only the five marked lines are needed."""

import torch

from rotbench.layers import RotationLayer, geodesic_angle, wxyz_to_matrix  # 1

torch.manual_seed(0)
points = torch.randn(8, 3)


def make_batch(size):
    rotations = wxyz_to_matrix(torch.randn(size, 4))
    return (points @ rotations.mT).flatten(1), rotations


head = RotationLayer("9d")  # 2
hidden = torch.nn.Linear(24, 64), torch.nn.ReLU()
net = torch.nn.Sequential(*hidden, torch.nn.Linear(64, head.dim))  # 3
optimizer = torch.optim.Adam(net.parameters(), 3e-3)
for _ in range(500):
    inputs, target = make_batch(64)
    loss = head.loss(net(inputs), target).mean()  # 4
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

inputs, target = make_batch(1000)
prediction = head(net(inputs))  # 5
print(f"median error {geodesic_angle(prediction, target).median().rad2deg():.1f}°")
