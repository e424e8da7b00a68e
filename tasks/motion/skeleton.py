"""A kinematic tree and its forward kinematics."""

import numpy as np
import torch
from torch import Tensor, nn

from ..core.devices import multiply_exactly


class Skeleton(nn.Module):
    """`parents[i]` is the parent index of node i, and is below i. The root is 0, with parent −1."""

    jumps: Tensor  # Row n holds each node's ancestor 2ⁿ levels up. A sentinel is above the root.
    ancestry: Tensor  # (J, J), 1 where the column is the row's node or one of its ancestors.

    def __init__(self, parents: list[int]) -> None:
        super().__init__()
        count = len(parents)
        jumps = [np.array([count, *parents[1:], count])]
        while (next_jump := jumps[-1][jumps[-1]]).min() < count:
            jumps.append(next_jump)
        ancestry = np.eye(count, dtype=np.float32)
        for node, parent in enumerate(parents[1:], 1):
            ancestry[node] += ancestry[parent]
        self.register_buffer("jumps", torch.from_numpy(np.array(jumps)), persistent=False)
        self.register_buffer("ancestry", torch.from_numpy(ancestry), persistent=False)

    def forward(self, rotations: Tensor, offsets: Tensor) -> Tensor:
        """Return positions (B, J, 3) from local `rotations` (B, J, 3, 3) and `offsets` (B, J, 3).

        Pointer jumping doubles the number of composed ancestors in each iteration, so a chain of
        16 nodes takes four. The batch dimension is moved last, so that the inner loops are long.
        """
        identity = torch.eye(3, dtype=rotations.dtype, device=rotations.device)
        sentinel = identity[None, ..., None].expand(1, 3, 3, len(offsets))
        world = torch.cat([rotations.permute(1, 2, 3, 0), sentinel])
        for ancestors in self.jumps:
            world = (world.index_select(0, ancestors)[:, :, :, None] * world[:, None]).sum(2)
        parent_rotations = world.index_select(0, self.jumps[0, :-1])
        bones = (parent_rotations * offsets.permute(1, 2, 0)[:, None]).sum(2)
        positions = multiply_exactly(self.ancestry.to(bones), bones.flatten(1))
        return positions.view(bones.shape).permute(2, 0, 1)
