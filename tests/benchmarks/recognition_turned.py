"""Train the spherical CNN on upright ModelNet meshes, and test it upright and randomly rotated.

python -m tests.benchmarks.recognition_turned path/to/ModelNet10
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from rotbench.harness.training.trainer import train_task
from rotbench.layers import RotationLayer
from rotbench.sweeps.identity import CodeVersion
from rotbench.tasks import Dataset, Errors, Metric, Stage, Task, TrialConfig
from rotbench.tasks.data.meshes import find_shapes, read_mesh
from rotbench.tasks.data.rotation_sampling import random_rotations
from rotbench.tasks.recognition import TinyGrayResNet
from rotbench.tasks.recognition.reconstruction.surface import Surface
from rotbench.tasks.recognition.spherical.network import ARCHITECTURES, SphericalCNN
from rotbench.tasks.registry import ComponentVersion

ROTATION_COUNT = 10
CODE_VERSION = CodeVersion(1, *(ComponentVersion(name, 1) for name in ("upright", "s2cnn", "9d")))


def load_maps(root, bandwidth):
    """Return the maps and labels of the training, upright test and rotated test meshes."""
    rng, examples = np.random.default_rng(0), {"train": [], "upright": [], "rotated": []}
    for label, directory in enumerate(sorted(path for path in root.iterdir() if path.is_dir())):
        for split, files in find_shapes(directory).splits.items():
            for vertices, faces in map(read_mesh, files.values()):
                surface = Surface(vertices, faces, np.full(len(vertices), 128))
                poses = [("train" if split == "train" else "upright", surface)]
                if split == "test":
                    rotations = random_rotations("haar", ROTATION_COUNT, rng).numpy()
                    poses += [("rotated", surface.rotate(rotation)) for rotation in rotations]
                for name, posed in poses:
                    examples[name].append((posed.compute_spherical_maps(bandwidth), label))
    return {
        name: [torch.from_numpy(np.stack(column)) for column in zip(*pairs, strict=True)]
        for name, pairs in examples.items()
    }


class UprightTask(Task):
    name = "upright"
    ranked_by = "accuracy"
    metrics = (Metric("accuracy", "Accuracy", "correct", np.mean, higher_is_better=True),)
    worst_errors = {"correct": 0.0}  # noqa: RUF012

    def __init__(self, config, data, architecture):
        # The trainer requires a backbone and a head, which this task does not use.
        super().__init__(config, TinyGrayResNet(), RotationLayer("9d"), torch.device("cpu"), "test")
        self.data, self.architecture = data, architecture

    @classmethod
    def inspect(cls, config, split):
        return Dataset("in memory")

    def build_model(self):
        maps, labels = self.data["train"]
        return SphericalCNN(self.architecture, maps.shape[-1] // 2, int(labels.max()) + 1)

    def stages(self, model):
        optimizer = torch.optim.SGD(model.parameters(), self.config.lr, momentum=0.9)
        return [Stage("train", self.config.steps, optimizer, lambda t: 0.1 ** int(3 * t), 1)]

    def batches(self, stage, first_step):
        """Yield class-balanced batches."""
        maps, labels = self.data["train"]
        weights = 1 / np.bincount(labels)[labels]
        for step in itertools.count(first_step):
            rng = np.random.default_rng([self.config.seed, step])
            indices = rng.choice(len(labels), self.config.batch_size, p=weights / weights.sum())
            yield maps[indices], labels[indices]

    def loss(self, model, batch, score):
        return torch.nn.functional.cross_entropy(model(batch[0]), batch[1])

    def evaluate(self, model, poses="upright"):
        maps, labels = self.data[poses]
        predictions = torch.cat([model(batch).argmax(1) for batch in maps.split(8)])
        return Errors(labels.tolist(), {"correct": (predictions == labels).double().numpy()})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--size", choices=ARCHITECTURES, default="tiny")
    parser.add_argument("--bandwidth", type=int, default=32)
    parser.add_argument("--steps", type=int, default=900)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    data, rows = load_maps(options.data, options.bandwidth), []
    for seed in range(options.seeds):
        recipe = {"steps": options.steps, "batch_size": 12, "lr": 0.1, "seed": seed}
        config = TrialConfig(task="upright", backbone="spherical", **recipe)
        task = UprightTask(config, data, ARCHITECTURES[options.size])
        model, row = train_task(task, CODE_VERSION).model.eval(), {}
        for poses in ("upright", "rotated"):
            with torch.no_grad():
                errors = task.evaluate(model, poses)
            correct = pd.Series(100 * errors.values["correct"], errors.samples)
            row["all meshes", poses] = correct.mean()
            row["mean of classes", poses] = correct.groupby(level=0).mean().mean()
        rows.append(pd.Series(row, name=f"seed {seed}"))
    table, sizes = pd.DataFrame(rows).sort_index(axis=1), np.bincount(data["upright"][1])
    print(pd.concat([table, table.agg(["mean", "std"])]).round(1))
    print(f"{len(data['train'][1])} training and {sizes.sum()} test meshes")
    print(f"{ROTATION_COUNT} rotations of each test mesh")
    print(f"Constant baseline: {100 * sizes.max() / sizes.sum():.1f} and {100 / len(sizes):.1f}")


if __name__ == "__main__":
    main()
