"""The `recognition` task: object classification from novel views."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from ...layers.errors import InputError
from ..core import capabilities
from ..core.metrics import Errors, Metric
from ..core.stages import Stage
from ..core.task import Dataset, Score, Task
from ..data.caching import compute_fingerprint
from ..data.validation import validate_no_duplicates
from .backbones import GrayBackbone, TinyGrayResNet
from .config import VERSION, RecognitionConfig
from .data.collection import format_names, get_class_name
from .data.photo_collection import contains_photos
from .data.split import Split, load_split
from .inference import predict_probabilities
from .measurements import measure_model
from .model import Recognizer, fuse_probabilities, list_readouts
from .reconstruction.dataset import ReconstructionDataset
from .reconstruction.genre_files import GenReFiles
from .reconstruction.sources import VolumeSource, build_untrained_source
from .stage_plan import StagePlan

_FUSION_STAGE = "fusion"


def _to_percent(correct: np.ndarray) -> float:
    return 100 * float(correct.mean()) if len(correct) else np.nan


class RecognitionTask(
    Task,
    capabilities.SupportsPrediction,
    capabilities.SupportsPreviews,
    capabilities.SupportsDataDiscovery,
    capabilities.SupportsInitialization,
    capabilities.SupportsConstantBaseline,
    capabilities.SupportsExtraSplits,
):
    """Classify an object from a novel view, after training on one view per object."""

    name = "recognition"
    inputs = GrayBackbone.inputs
    default_backbone = TinyGrayResNet.name
    version = VERSION
    Config = RecognitionConfig
    metrics: ClassVar[tuple[Metric, ...]] = (
        Metric("acc_seen", "Seen objects (%)", "correct", _to_percent, higher_is_better=True),
        Metric("acc_unseen", "Unseen objects (%)", "correct", _to_percent, higher_is_better=True),
    )
    ranked_by = "acc_unseen"
    config: RecognitionConfig

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # Both attributes depend on the config: each metric reduces only its subset of the samples,
        # and there is one error column per readout.
        self.metrics = tuple(  # type: ignore[misc]
            replace(metric, reduce=partial(self._compute_accuracy, metric.name))
            for metric in self.metrics
        )
        names = ["correct", *(f"correct_{name}" for name in list_readouts(self.config))]
        self.worst_errors = dict.fromkeys(names, 0.0)  # type: ignore[misc]

    @classmethod
    def find_categories(cls, data: Path) -> list[str | None]:
        return [None] if contains_photos(data) else []

    @classmethod
    def inspect(cls, config: RecognitionConfig, split: str) -> Dataset:
        data = load_split(config, split)
        collection, samples = data.collection, data.train + data.eval_samples
        caveats = _list_data_caveats(data)
        key = test_key = collection.fingerprint
        if config.genre_files is not None:
            files = GenReFiles(Path(config.genre_files))
            caveats += files.validate(collection, samples)
            key = compute_fingerprint(key, files.fingerprint)
        elif config.reconstruction == "learned":
            reconstruction_data = ReconstructionDataset(config)
            reconstruction_data.validate_disjoint_classes(collection.classes)
            if config.reconstruction_data is not None:
                key = compute_fingerprint(key, reconstruction_data.meshes.fingerprint)
        elif config.needs_reconstruction:
            build_untrained_source(config, collection)  # It rejects the oracle on photos.
        counts = {
            "train": len(data.train),
            f"{split}: seen objects": len(data.seen),
            f"{split}: unseen objects": len(data.unseen),
            "unused views": sum(map(len, collection.views.values())) - len(samples),
            "dropped: no foreground": len(collection.empty_samples),
        }
        name, is_generated = f"{len(collection.classes)} classes", config.data is None
        dataset = Dataset(key, name, is_generated, counts, (*caveats,), test_fingerprint=test_key)
        return validate_no_duplicates(dataset, data.find_duplicates(), config.repeats)

    @classmethod
    def render_previews(cls, config: RecognitionConfig, count: int) -> list[tuple[str, np.ndarray]]:
        data = load_split(config, "test")
        samples = data.train[:: max(1, len(data.train) // count)][:count]
        return [(sample.name, data.collection.load_image(sample, 128).gray) for sample in samples]

    @cached_property
    def data(self) -> Split:
        return load_split(self.config, self.split)

    def build_model(self) -> Recognizer:
        return Recognizer(self.config, self.backbone, len(self.data.collection.classes))

    def initialize_weights(self, model: Recognizer) -> None:
        if self.config.pretrained:
            for trunk in model.trunks:
                self.backbone.load_pretrained(trunk, self.config)

    def stages(self, model: Any) -> list[Stage]:
        """Return the shared stages, and a last one that only logs the fused training loss."""
        self.plan = StagePlan(model, self.data)
        shared = [stage.build_stage(self.config.precision) for stage in self.plan.stages.values()]
        dummy_optimizer = torch.optim.SGD([nn.Parameter(torch.zeros(()))])
        return [*shared, Stage(_FUSION_STAGE, 1, dummy_optimizer, evaluations=1)]

    def batches(self, stage: Stage, first_step: int) -> Iterator[tuple[Any, ...]]:
        """Yield tuples of the stage's name and the arguments of its loss."""
        if stage.name != _FUSION_STAGE:
            for batch in self.plan.stages[stage.name].iterate_batches(first_step, self.device):
                yield stage.name, *batch
            return
        model, samples = self.plan.model, self.data.train
        model.is_trained.fill_(True)
        readouts = predict_probabilities(model, self.data.collection, self._source, samples)
        fused = fuse_probabilities(self.config, readouts)
        likelihoods = fused[np.arange(len(samples)), self.data.labels(samples)]
        yield stage.name, torch.from_numpy(likelihoods[fused.any(1)])

    def loss(self, model: Recognizer, batch: tuple[Any, ...], score: Score) -> Tensor:
        stage_name, *tensors = batch
        if stage_name == _FUSION_STAGE:
            return -tensors[0].clamp(min=1e-30).log().mean().requires_grad_()
        return self.plan.stages[stage_name].loss(*tensors)

    def evaluate(self, model: Recognizer) -> Errors:
        data, samples = self.data, self.data.eval_samples
        if model.is_trained:
            readouts = predict_probabilities(model, data.collection, self._source, samples)
        else:  # Predict class 0, to avoid reconstructing every sample with an untrained network.
            one_hot = np.eye(len(data.collection.classes))[np.zeros(len(samples), int)]
            readouts = dict.fromkeys(list_readouts(self.config), one_hot)
        labels = data.labels(samples)

        def score(probabilities: np.ndarray) -> np.ndarray:
            # The argmax of an abstention or of NaNs is 0, which must not count as class 0.
            return ((probabilities.argmax(1) == labels) & (probabilities.max(1) > 0)).astype(float)

        values = {"correct": score(fuse_probabilities(self.config, readouts))}
        values |= {f"correct_{name}": score(readouts[name]) for name in readouts}
        names = [f"seen/{sample.name}" for sample in data.seen]
        return Errors(names + [f"unseen/{sample.name}" for sample in data.unseen], values)

    def evaluate_constant_baseline(self, model: nn.Module, stage: Stage) -> Errors:
        """Return the errors of always predicting the most frequent training class."""
        data, samples = self.data, self.data.eval_samples
        correct = data.labels(samples) == np.bincount(data.labels(data.train)).argmax()
        return Errors([sample.name for sample in samples], {"correct": correct.astype(float)})

    def read_input(self, source: Any) -> Tensor:
        raise InputError("predict returns only rotations, but a recognition model outputs classes")

    def evaluate_extra_splits(self, model: Recognizer) -> Mapping[str, Errors]:
        return measure_model(model, self.data, self._source)

    @property
    def _source(self) -> VolumeSource | None:
        return self.plan.source if self.config.needs_reconstruction else None

    def _compute_accuracy(self, metric: str, correct: np.ndarray) -> float:
        seen_count = len(self.data.seen)
        return _to_percent(correct[:seen_count] if metric == "acc_seen" else correct[seen_count:])


def _list_data_caveats(data: Split) -> list[str]:
    caveats = []
    if empty := data.collection.empty_samples:
        caveats.append(f"Dropped {len(empty)} image(s) with no foreground: {format_names(empty)}.")
    class_counts = Counter(get_class_name(sample.object_id) for sample in data.unseen)
    majority_class, max_count = class_counts.most_common()[0]
    if max_count > 2 * min(class_counts.values()):
        caveats.append(
            f"The classes are imbalanced: always predicting {majority_class} scores "
            f"{100 * max_count / len(data.unseen):.0f}% on unseen objects."
        )
    return caveats
