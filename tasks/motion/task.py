"""The `inverse-kinematics` task of Zhou et al. (CVPR 2019)."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from ...layers import InputError, RotationLayer, geodesic_angle
from ...layers.geometry.rotations import rotvec_to_matrix
from ..backbones.mlp import initialize_lazy_layers
from ..core.capabilities import (
    SupportsDataDiscovery,
    SupportsGraphCapture,
    SupportsInitialization,
    SupportsPrediction,
)
from ..core.config import DecayName, TrialConfig
from ..core.devices import to_device
from ..core.keys import Role, restrict_to
from ..core.metrics import Errors, Metric
from ..core.stages import Stage
from ..core.task import Dataset, Regressor, Score, Task
from ..data.splits import TrainShare, select_holdout, select_train_subset
from ..data.validation import ValidationPolicy, add_caveat, validate_no_duplicates
from ..data.visualization import draw_skeleton_prediction
from .clips import Frames, find_clips, load_frames
from .skeleton import Skeleton

_UNITS_CM = (1.0, 100.0, 0.1, 2.54, 2.54 / 0.45)  # cm, m, mm, inches and the CMU database's unit.
_MIN_CHAIN_CM, _MAX_CHAIN_CM = 150, 320  # The longest chain of bones in a human.
_ROOT_WEIGHT = 10
_FRAMES_PER_CHUNK = 1024


class MotionConfig(TrialConfig):
    loss: Annotated[str, restrict_to("positions")] = "positions"
    decay: DecayName = "cosine"
    unit_cm: Annotated[float, Field(gt=0), Role.TEST_SET] | None = None
    up: Annotated[str, restrict_to("x", "y", "z")] = "y"
    batching: Annotated[str, restrict_to("frames", "clip")] = "frames"
    train_share: TrainShare = 1.0
    repeats: ValidationPolicy = "refuse"


class PoseModel(Regressor):
    """Maps positions (B, J, 3) in meters to rotations (B, J, 3, 3) relative to each parent."""

    loss_weights: Tensor  # (J, 1), the weight of each node's squared position error.

    def __init__(self, network: nn.Module, head: RotationLayer, parents: list[int]) -> None:
        super().__init__(nn.Sequential(network, nn.Unflatten(1, (len(parents), head.dim))), head)
        self.skeleton = Skeleton(parents)
        is_root_child = torch.tensor(parents) == 0
        weights = (1 / len(parents) + _ROOT_WEIGHT * is_root_child / is_root_child.sum()) / 3
        self.register_buffer("loss_weights", weights[:, None], persistent=False)


class InverseKinematicsTask(
    Task, SupportsPrediction, SupportsDataDiscovery, SupportsGraphCapture, SupportsInitialization
):
    """Joint rotations from joint positions, trained through forward kinematics with no labels."""

    name = "inverse-kinematics"
    inputs = "arrays"
    default_backbone = "mlp"
    Config = MotionConfig
    metrics = (
        Metric("mean_cm", "Mean error (cm)", "distance_cm", np.mean),
        Metric("median_cm", "Median error (cm)", "distance_cm", np.median),
        Metric("max_cm", "Largest error (cm)", "distance_cm", np.max),
        Metric("root_deg", "Median error of the root (°)", "angle_deg", np.median),
    )
    ranked_by = "mean_cm"
    worst_errors = {"distance_cm": 1000.0, "angle_deg": 180.0}  # noqa: RUF012
    has_targets = False

    @classmethod
    def find_categories(cls, data: Path) -> list[str | None]:
        return [None] if find_clips(data) else []

    @classmethod
    def inspect(cls, config: Any, split: str) -> Dataset:
        dataset, frames = load_frames(config.data)
        train_count, eval_count = map(len, _split_rows(frames, config, split))
        unit_cm = _infer_unit_cm(frames, config)
        if train_count < 2 or eval_count == 0:
            raise InputError(f"{config.data}: a clip needs several frames, as its first is skipped")
        counts = {"train": train_count, split: eval_count, "nodes": len(frames.parents)}
        counts["cm in the longest chain"] = round(unit_cm * frames.longest_chain)
        if unit_cm != (config.unit_cm or 1):
            caveat = f"A human skeleton implies a unit of {unit_cm:.4g} cm; otherwise set unit_cm."
            dataset = add_caveat(dataset, caveat)
        clips = list(zip(frames.clips, frames.digests, frames.is_test, strict=True))
        train_clips = {digest: name for name, digest, is_test in clips if not is_test}
        duplicates = [
            f"the test clip {name} duplicates the training clip {train_clips[digest]}"
            for name, digest, is_test in clips
            if is_test and digest in train_clips
        ]
        return validate_no_duplicates(replace(dataset, counts=counts), duplicates, config.repeats)

    @cached_property
    def layout(self) -> list[int]:
        return self._frames.parents.tolist()

    def build_model(self) -> nn.Module:
        head, node_count = self.build_head(), len(self.layout)
        network = self.backbone.build(node_count * head.dim)
        initialize_lazy_layers(network, (node_count, 3), self.config.seed)
        return PoseModel(network, head, self.layout)

    def batches(self, stage: Stage, first_step: int) -> Iterator[tuple[Tensor, ...]]:
        step_count = max(1, _FRAMES_PER_CHUNK // self.config.batch_size)
        first_chunk, skip_count = divmod(first_step, step_count)
        for chunk in itertools.count(first_chunk):
            positions, offsets = self._sample_chunk(chunk, step_count)
            yield from zip(positions[skip_count:], offsets[skip_count:], strict=True)
            skip_count = 0

    def loss(self, model: PoseModel, batch: tuple[Tensor, Tensor], score: Score) -> Tensor:
        positions, offsets = batch

        def compute_pose_losses(rotations: Tensor) -> Tensor:
            residuals = model.skeleton(rotations, offsets) - positions
            return (residuals.square() * model.loss_weights).sum((1, 2))

        return score(model.head, model.network(positions), fn=compute_pose_losses).mean()

    def evaluate(self, model: PoseModel) -> Errors:
        frames, rows = self._frames, self._rows[1][self.to_score(len(self._rows[1]))]
        distances, angles = [], []
        for chunk in np.split(rows, range(_FRAMES_PER_CHUNK, len(rows), _FRAMES_PER_CHUNK)):
            positions, offsets = (to_device(x, self.device) for x in self._load_poses(chunk))
            rotations, roots = model(positions), torch.from_numpy(frames.roots[chunk])
            residuals = model.skeleton(rotations, offsets) - positions
            distances.append(100 * residuals.norm(dim=2).mean(1).cpu())
            angles.append(geodesic_angle(rotations[:, 0].cpu(), roots))
        clips = frames.clip_of[rows]
        frame_numbers = rows - frames.clip_of.searchsorted(clips) + 1
        samples = [f"{frames.clips[c]}/{n}" for c, n in zip(clips, frame_numbers, strict=True)]
        values = {"distance_cm": torch.cat(distances), "angle_deg": torch.cat(angles).rad2deg()}

        def draw(index: int) -> np.ndarray:
            target, offsets = (to_device(x, self.device) for x in self._load_poses(rows[[index]]))
            poses = target[0], model.skeleton(model(target), offsets)[0]
            upright = [pose.roll(1 - "xyz".index(self.config.up), 1).cpu() for pose in poses]
            return draw_skeleton_prediction(self.layout, upright[0].numpy(), upright[1].numpy())

        return Errors(samples, {name: x.numpy() for name, x in values.items()}, draw=draw)

    def read_input(self, source: Any) -> Tensor:
        positions, shape = super().read_input(source), (len(self.layout), 3)
        if positions.shape != shape:
            raise InputError(f"expected positions {shape} in metres, got {tuple(positions.shape)}")
        return positions - positions[0]

    def _sample_chunk(self, chunk: int, step_count: int) -> tuple[Tensor, Tensor]:
        """Return positions, randomly rotated about the up axis, and offsets (steps, B, J, 3)."""
        config, size, clip_of = self.config, self.config.batch_size, self._frames.clip_of
        rng = np.random.default_rng([config.seed, chunk])
        rows = rng.choice(self._rows[0], (step_count, 1 if config.batching == "clip" else size))
        rotvecs = rng.uniform(0, 2 * np.pi, (*rows.shape, 1)) * np.eye(3)["xyz".index(config.up)]
        if config.batching == "clip":  # Take consecutive frames, and wrap around at the clip's end.
            start, end = (clip_of.searchsorted(clip_of[rows], side) for side in ("left", "right"))
            rows = start + (rows - start + np.arange(size)) % (end - start)
        positions, offsets = self._load_poses(rows)
        rotated = positions @ rotvec_to_matrix(torch.from_numpy(rotvecs)).float().mT
        return to_device(rotated, self.device), to_device(offsets, self.device)

    def _load_poses(self, rows: np.ndarray) -> list[Tensor]:
        """Return the positions and offsets of the frames at `rows`, in meters."""
        arrays = self._frames.positions, self._frames.offsets
        return [torch.from_numpy(values[rows]).mul_(self._unit_m) for values in arrays]

    @cached_property
    def _frames(self) -> Frames:
        return load_frames(self.config.data)[1]

    @cached_property
    def _rows(self) -> list[np.ndarray]:
        return _split_rows(self._frames, self.config, self.split)

    @cached_property
    def _unit_m(self) -> float:
        return _infer_unit_cm(self._frames, self.config) / 100


def _split_rows(frames: Frames, config: Any, split: str) -> list[np.ndarray]:
    """Return the indices of the training frames and of the evaluation frames."""
    train, evaluation = np.flatnonzero(~frames.is_test), np.flatnonzero(frames.is_test)
    if split == "validation":
        is_held_out = select_holdout(frames.groups[train])
        train, evaluation = train[~is_held_out], train[is_held_out]
    train = train[select_train_subset(frames.groups[train].tolist(), config.train_share)]
    return [np.flatnonzero(np.isin(frames.clip_of, clips)) for clips in (train, evaluation)]


def _infer_unit_cm(frames: Frames, config: Any) -> float:
    """Return `config.unit_cm`, or the only common unit that gives a human size. BVH stores none."""
    chain = frames.longest_chain
    candidates = (unit for unit in _UNITS_CM if _MIN_CHAIN_CM < unit * chain < _MAX_CHAIN_CM)
    if not (unit := config.unit_cm or next(candidates, None)):
        raise InputError(
            f"the longest chain of bones in {config.data} is {chain:.3g} units long, which is no "
            "human size in a common unit; set the unit in centimetres, as in unit_cm=2.54"
        )
    return unit
