"""Times a step of each small experiment and of its textbook PyTorch loop.

python -m tests.benchmarks.small_tasks [path/to/bvh path/to/lmo]

Both sides train the same network with plain 6D on one thread, alternately.
"""

import itertools
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import roma
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from rotbench.harness.training import process, trainer
from rotbench.layers import RotationLayer
from rotbench.tasks.data.caching import compute_fingerprint, get_or_create_directory
from rotbench.tasks.images.readers.bop_files import list_instances

from ..harness.support import make_task


def decode_6d(x):
    return roma.special_gramschmidt(x.unflatten(-1, (2, 3)).mT)


def build_mlp(*widths, activation=nn.LeakyReLU):
    layers = [
        layer for pair in itertools.pairwise(widths) for layer in (nn.Linear(*pair), activation())
    ]
    return nn.Sequential(*layers[:-1])


def cycle_batches(dataset, size):
    while True:
        yield from DataLoader(dataset, size, shuffle=True, drop_last=True)


def build_autoencoder_baseline(task):
    network = build_mlp(9, 128, 128, 128, 6)

    def compute_loss():
        rotations = roma.random_rotmat(64)
        return nn.functional.mse_loss(decode_6d(network(rotations.flatten(1))), rotations)

    return network, compute_loss


def build_wahba_pairs_baseline(task):
    backbone, size = task.backbone, task.config.batch_size
    encoder = build_mlp(6, *backbone.pair_widths, activation=nn.PReLU)
    head = build_mlp(backbone.pair_widths[-1], *backbone.head_widths, 6, activation=nn.PReLU)
    network = nn.ModuleList([encoder, head])

    def compute_loss():
        rotations = roma.random_rotmat(size)
        u = nn.functional.normalize(torch.randn(size, 100, 3), dim=2)
        pairs = torch.cat([u, u @ rotations.mT + 0.01 * torch.randn_like(u)], 2)
        prediction = decode_6d(head(encoder(pairs).max(1).values))
        return (prediction - rotations).square().sum((1, 2)).mean()

    return network, compute_loss


def build_fourier_baseline(task):
    network = build_mlp(6, 256, 256, 1, activation=nn.ReLU)
    batches = cycle_batches(TensorDataset(*task._samples["train"]), 64)

    def compute_loss():
        inputs, targets = next(batches)
        return nn.functional.mse_loss(network(inputs)[:, 0], targets)

    return network, compute_loss


def build_inverse_kinematics_baseline(task):
    parents, (positions, offsets) = task.layout, task._load_poses(task._rows[0])
    network = build_mlp(3 * len(parents), *task.backbone.widths, 6 * len(parents))
    batches = cycle_batches(TensorDataset(positions), task.config.batch_size)

    def compute_loss():
        (targets,) = next(batches)
        local = decode_6d(network(targets.flatten(1)).unflatten(1, (-1, 6))).unbind(1)
        world, joints = [local[0]], [torch.zeros(len(targets), 3)]
        for node, parent in enumerate(parents[1:], 1):
            world.append(world[parent] @ local[node])
            joints.append(joints[parent] + world[parent] @ offsets[0, node])
        return nn.functional.mse_loss(torch.stack(joints, 1), targets)

    return network, compute_loss


class Crops(torch.utils.data.Dataset):
    def __init__(self, entries, size):
        self.entries, self.size = entries, size

    def __len__(self):
        return len(self.entries)

    def __getitem__(self, index):
        entry = self.entries[index]
        left, top, width, height = entry.extra
        crop = Image.open(entry.path).convert("RGB").crop((left, top, left + width, top + height))
        pixels = np.array(crop.resize((self.size, self.size)))
        return torch.from_numpy(pixels).permute(2, 0, 1) / 255, torch.tensor(entry.rotation).float()


def build_bop_baseline(task):
    key = compute_fingerprint(task.name, task.generator_version)
    root = Path(task.config.data or get_or_create_directory("generated", key, task.generate))
    entries = list_instances(root, int(task.config.category), False).entries["test"]
    network, batches = task.backbone.build(6), cycle_batches(Crops(entries, task.config.size), 32)

    def compute_loss():
        images, rotations = next(batches)
        return nn.functional.mse_loss(decode_6d(network(images)), rotations)

    return network, compute_loss


def compare_steps(name, build_baseline, **keys):
    task = make_task(task=name, representation="6d", gradient="autograd", **keys)
    model, (network, compute_loss) = trainer.initialize_model(task), build_baseline(task)
    stage, optimizer = task.stages(model)[0], torch.optim.Adam(network.parameters())
    batches, load_times = task.batches(stage, 0), []

    def step_rotbench():
        start, batch = time.perf_counter(), next(batches)
        load_times.append(time.perf_counter() - start)
        trainer.step_optimizer(
            stage, trainer.compute_training_loss(task, model, batch, RotationLayer.loss)
        )

    def step_baseline():
        optimizer.zero_grad()
        compute_loss().backward()
        optimizer.step()

    def time_step_ms(step):
        start, count = time.perf_counter(), 0
        while time.perf_counter() - start < 0.4:
            step()
            count += 1
        return 1000 * (time.perf_counter() - start) / count

    step_rotbench()  # The first step compiles the kernels.
    load_times.clear()
    ms, baseline_ms = np.median(
        [(time_step_ms(step_rotbench), time_step_ms(step_baseline)) for _ in range(7)], 0
    )
    load_fraction = 1000 * statistics.mean(load_times) / ms
    figures = f"{ms:.2f} {baseline_ms:.2f} {baseline_ms / ms:.1f}× {load_fraction:.0%}"
    print(name, task.backbone.name, figures)


if __name__ == "__main__":
    process.configure_process(1, torch.device("cpu"))
    clips, objects = (sys.argv[1:] or [None, None])[:2]
    print("task, backbone, ms, textbook ms, ratio, fraction spent loading")
    compare_steps("autoencoder", build_autoencoder_baseline)
    compare_steps("fourier", build_fourier_baseline)
    for backbone in ("pair-pointnet-small", "pair-pointnet"):
        compare_steps("wahba-pairs", build_wahba_pairs_baseline, backbone=backbone)
    for backbone in ("mlp", "mlp-wide"):
        compare_steps(
            "inverse-kinematics", build_inverse_kinematics_baseline, backbone=backbone, data=clips
        )
    compare_steps("bop", build_bop_baseline, data=objects, category="1", views=500)
