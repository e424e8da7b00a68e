"""`autoencoder` (Zhou et al., CVPR 2019) and `wahba-pairs` (Peretroukhin et al., RSS 2020)."""

import itertools
from abc import abstractmethod
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from ...layers import geodesic_angle
from ...layers.registry import REPRESENTATIONS
from ..backbones.mlp import initialize_lazy_layers
from ..core.capabilities import SupportsConstantBaseline, SupportsGraphCapture
from ..core.config import TrialConfig
from ..core.constant_baseline import bypass_network, evaluate_mean_label
from ..core.devices import to_device
from ..core.keys import Integer, Role, restrict_to
from ..core.metrics import ANGLE_METRICS, MAX_ANGLE_METRIC, Errors
from ..core.stages import Stage
from ..core.task import Dataset, Regressor, Task
from ..data.rotation_sampling import DISTRIBUTIONS, MaxAngle, random_rotations

# These prefixes of RNG seeds differ, so that no trial trains on evaluation samples.
_TRAIN_STREAM, _VALIDATION_STREAM, _TEST_STREAM = range(3)
TestCount = Annotated[Integer, Field(ge=1, le=10**6), Role.TEST_SET]


class SyntheticConfig(TrialConfig):
    rotations: Annotated[str, restrict_to(*DISTRIBUTIONS), Role.TEST_SET] = "uniform-angle"
    max_angle: MaxAngle = 180.0
    test_count: TestCount = 1000


class SyntheticTask(Task, SupportsGraphCapture, SupportsConstantBaseline):
    """A regression task that generates the input of each sample from a new random rotation."""

    metrics = (*ANGLE_METRICS[:2], MAX_ANGLE_METRIC, *ANGLE_METRICS[2:])
    samples_per_chunk: ClassVar[int]

    @classmethod
    @abstractmethod
    def generate_inputs(cls, config: Any, rotations: Tensor, rng: np.random.Generator) -> Tensor:
        """Return the network inputs whose labels are `rotations` (B, 3, 3)."""

    def batches(self, stage: Stage, first_step: int) -> Iterator[tuple[Tensor, ...]]:
        config, size = self.config, self.config.batch_size
        step_count = max(1, self.samples_per_chunk // size)
        first_chunk, skip_count = divmod(first_step, step_count)
        for chunk in itertools.count(first_chunk):
            tensors = self._generate(config, step_count * size, _TRAIN_STREAM, config.seed, chunk)
            columns = [to_device(tensor, self.device).split(size) for tensor in tensors]
            yield from itertools.islice(zip(*columns, strict=True), skip_count, None)
            skip_count = 0

    def evaluate(self, model: Any) -> Errors:
        count = len(self.to_score(self.config.test_count))
        angles = [
            geodesic_angle(model(to_device(inputs, self.device)).cpu().double(), rotations)
            for inputs, rotations in self._iter_split(self.config, self.split, count)
        ]
        return Errors([*map(str, range(count))], {"angle_deg": torch.cat(angles).rad2deg().numpy()})

    def evaluate_constant_baseline(self, model: Any, stage: Stage) -> Errors | None:
        with bypass_network(model, model.head.dim):
            return evaluate_mean_label(self, model, stage)

    @classmethod
    def _generate(cls, config: Any, count: int, *seed: int) -> tuple[Tensor, Tensor]:
        rng = np.random.default_rng(seed)
        rotations = random_rotations(config.rotations, count, rng, config.max_angle)
        return cls.generate_inputs(config, rotations, rng), rotations

    @classmethod
    def _iter_split(cls, config: Any, split: str, count: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the inputs and labels of the first `count` samples of `split`, in chunks."""
        stream = _TEST_STREAM if split == "test" else _VALIDATION_STREAM
        for start in range(0, count, cls.samples_per_chunk):
            inputs, rotations = cls._generate(config, cls.samples_per_chunk, stream, start)
            yield inputs[: count - start], rotations[: count - start]


class AutoencoderConfig(SyntheticConfig):
    test_count: TestCount = 10_000


class AutoencoderTask(SyntheticTask):
    """A rotation matrix from itself. The maximum error reveals a discontinuous representation."""

    name = "autoencoder"
    inputs = "arrays"
    default_backbone = "mlp-narrow"
    Config = AutoencoderConfig
    ranked_by = "mean_deg"
    samples_per_chunk = 4096

    @classmethod
    def inspect(cls, config: Any, split: str) -> Dataset:
        return Dataset(cls.name, config.rotations, True, {"test": config.test_count})

    @classmethod
    def generate_inputs(cls, config: Any, rotations: Tensor, rng: np.random.Generator) -> Tensor:
        return rotations

    def build_model(self) -> nn.Module:
        head = self.build_head()
        network = initialize_lazy_layers(self.backbone.build(head.dim), (3, 3), self.config.seed)
        return Regressor(network, head)


class WahbaConfig(SyntheticConfig):
    pairs: Annotated[Integer, Field(ge=2, le=4096), Role.TEST_SET] = 100
    noise: Annotated[float, Field(ge=0, le=1), Role.TEST_SET] = 0.01


class WahbaTask(SyntheticTask):
    """The rotation between unit vectors u and their noisy images v = Ru."""

    name = "wahba-pairs"
    inputs = "vector-pairs"
    default_backbone = "pair-pointnet-small"
    Config = WahbaConfig
    samples_per_chunk = 200

    @classmethod
    def inspect(cls, config: Any, split: str) -> Dataset:
        chunks = cls._iter_split(config, "test", config.test_count)
        angles = [geodesic_angle(solve_wahba(pairs), rotations) for pairs, rotations in chunks]
        errors_deg = torch.cat(angles).rad2deg().numpy()
        category = f"up to {config.max_angle:g}°"
        caveat = (
            f"The error floor {category}: Wahba's closed-form solution has a mean error of "
            f"{errors_deg.mean():.3f}° and a median of {np.median(errors_deg):.3f}°."
        )
        return Dataset(cls.name, category, True, {"test": config.test_count}, (caveat,))

    @classmethod
    def generate_inputs(cls, config: Any, rotations: Tensor, rng: np.random.Generator) -> Tensor:
        generator = torch.Generator().manual_seed(int(rng.integers(2**63)))
        u, noise = torch.randn(2, len(rotations), 3, config.pairs, generator=generator)
        u *= u.square().sum(1, keepdim=True).rsqrt()
        return torch.cat([u, noise.baddbmm(rotations, u, beta=config.noise)], 1).mT


def solve_wahba(pairs: Tensor) -> Tensor:
    """Return the least-squares rotations for `pairs` (B, N, 6): the nearest ones to Σ v uᵀ."""
    u, v = pairs.double().split(3, -1)
    return REPRESENTATIONS["9d"].decode((v.mT @ u).flatten(1))
