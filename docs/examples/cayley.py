"""A plugin: the Cayley map as a representation.

rotbench train plugins=docs/examples/cayley.py representation=cayley gradient=autograd
"""

import torch

from rotbench.layers import Representation, quaternion_to_matrix


class Cayley(Representation):
    name = "cayley"
    label = "Cayley"
    dim = 3

    def decode(self, x):
        quaternion = torch.cat([torch.ones_like(x[..., :1]), x], -1)
        return quaternion_to_matrix(quaternion / quaternion.norm(dim=-1, keepdim=True))
