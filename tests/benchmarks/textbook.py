"""Baseline implementations without rotbench, from plain modules, roma and torch.linalg."""

import roma
import torch
from torch import nn

DIMS = {"euler": 3, "axis-angle": 4, "quat": 4, "6d": 6, "9d": 9, "10d": 10}
ROWS, COLUMNS = torch.triu_indices(4, 4)


def sample_farthest_points(clouds, count):
    batch = torch.arange(len(clouds), device=clouds.device)
    points, distances = [clouds[:, 0]], torch.full_like(clouds[..., 0], torch.inf)
    for _ in range(count - 1):
        distances = torch.minimum(distances, (clouds - points[-1][:, None]).square().sum(-1))
        points.append(clouds[batch, distances.argmax(1)])
    return torch.stack(points, 1)


def _build_mlp(channels, widths):
    layers = []
    for width in widths:
        layers += [nn.Conv2d(channels, width, 1), nn.BatchNorm2d(width), nn.ReLU()]
        channels = width
    return nn.Sequential(*layers)


class SetAbstraction(nn.Module):
    def __init__(self, center_count, channels, radii, counts, widths):
        super().__init__()
        self.center_count, self.radii, self.counts = center_count, radii, counts
        self.branches = nn.ModuleList(_build_mlp(channels + 3, mlp) for mlp in widths)

    def forward(self, clouds, features):
        centers = sample_farthest_points(clouds, self.center_count)
        distances = (centers[:, :, None] - clouds[:, None]).norm(dim=-1)
        point_count, pooled = clouds.shape[1], []
        batch = torch.arange(len(clouds), device=clouds.device)[:, None, None]
        for radius, count, branch in zip(self.radii, self.counts, self.branches, strict=True):
            index = (
                torch.where(
                    distances <= radius,
                    torch.arange(point_count, device=clouds.device),
                    point_count,
                )
                .sort()
                .values[..., :count]
            )
            index = torch.where(index == point_count, index[..., :1], index)
            grouped = torch.cat(
                [features[batch, index], clouds[batch, index] - centers[:, :, None]], -1
            )
            pooled.append(branch(grouped.permute(0, 3, 1, 2)).max(-1).values.mT)
        return centers, torch.cat(pooled, -1)


class PointNet2(nn.Module):
    def __init__(self, outputs):
        super().__init__()
        widths = [(32, 32, 64), (64, 64, 128), (64, 96, 128)]
        self.first = SetAbstraction(512, 3, (0.1, 0.2, 0.4), (32, 64, 128), widths)
        self.second = SetAbstraction(
            128, 320, (0.4, 0.8), (64, 128), [(128, 128, 256), (128, 196, 256)]
        )
        self.third = _build_mlp(515, (256, 512, 1024))
        self.head = nn.Sequential(nn.Linear(1024, 512), nn.LeakyReLU(), nn.Linear(512, outputs))

    def forward(self, clouds):
        centers, features = self.second(*self.first(clouds, clouds))
        return self.head(self.third(torch.cat([features, centers], -1).mT[..., None]).amax((2, 3)))


def _normalize(v):
    return nn.functional.normalize(v, dim=-1)


def _to_symmetric(x):
    matrix = x.new_zeros(*x.shape[:-1], 4, 4)
    matrix[..., ROWS, COLUMNS] = x
    matrix[..., COLUMNS, ROWS] = x
    return matrix


DECODE = {
    "euler": lambda x: roma.euler_to_rotmat("XZY", x[:, [0, 2, 1]]),
    "axis-angle": lambda x: roma.rotvec_to_rotmat(x[:, :1] * _normalize(x[:, 1:])),
    "quat": lambda x: roma.unitquat_to_rotmat(_normalize(x)),
    "6d": lambda x: roma.special_gramschmidt(x.view(-1, 2, 3).mT),
    "9d": lambda x: roma.special_procrustes(x.view(-1, 3, 3)),
    "10d": lambda x: roma.unitquat_to_rotmat(
        torch.linalg.eigh(_to_symmetric(x)).eigenvectors[..., 0]
    ),
}


def _project_to_preimage(name, x, goal):
    """Return the raw output nearest to `x` that decodes to `goal`, and the canonical one."""
    if name == "9d":
        stretch = x.view(-1, 3, 3) @ goal.mT
        return ((stretch + stretch.mT) / 2 @ goal).flatten(1), goal.flatten(1)
    if name == "6d":
        columns = goal.mT[:, :2]
        return ((x.view(-1, 2, 3) @ columns.mT).tril() @ columns).flatten(1), columns.flatten(1)
    q = roma.rotmat_to_unitquat(goal)
    if name == "quat":
        overlap = (x * q).sum(-1, keepdim=True)
        return overlap * q, overlap.sign() * q
    b = torch.einsum("kij,nj->nik", _to_symmetric(torch.eye(10, dtype=x.dtype)), q)
    solved_x, solved_q = torch.linalg.solve(
        b @ b.mT, torch.cat([b @ x[..., None], q[..., None]], -1)
    ).unbind(-1)
    mu = ((q * solved_x).sum(-1) / (q * solved_q).sum(-1))[:, None]
    nearest = x + (b.mT @ (mu * solved_q - solved_x)[..., None])[..., 0]
    return nearest, (torch.eye(4) - q[:, :, None] * q[:, None])[:, ROWS, COLUMNS]


class Rpmg(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, name, tau, lam):
        rotation = DECODE[name](x)
        ctx.save_for_backward(x, rotation)
        ctx.settings = name, tau, lam
        return rotation

    @staticmethod
    def backward(ctx, grad):
        (x, rotation), (name, tau, lam) = ctx.saved_tensors, ctx.settings
        skew = rotation.mT @ grad - grad.mT @ rotation
        goal = rotation @ roma.rotvec_to_rotmat(-tau * skew[:, [2, 0, 1], [1, 2, 0]])
        nearest, canonical = _project_to_preimage(name, x, goal)
        return x - nearest + lam * (nearest - canonical), None, None, None
