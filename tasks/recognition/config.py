"""The sweep keys of the `recognition` task. The defaults are the gMIRO hyperparameters."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from ...layers import Representation
from ...layers.errors import InputError
from ...layers.names import resolve_name
from ..core.backbone import Backbone
from ..core.config import DecayName, OptimizerName, TrialConfig
from ..core.keys import Integer, Role, restrict_to
from ..data.splits import TrainShare
from ..data.validation import ValidationPolicy
from .spherical.network import ARCHITECTURES

VERSION = 1
"""Increment when the task's numbers change. It also invalidates cached renders and maps."""
BRANCHES = ("spherical", "object", "views", "image")
BRANCH_KEYS = ("epochs", "batch", "lr", "decay")
_LEARNED_RECONSTRUCTION_KEYS = (
    *(f"reconstruction_{key}" for key in ("data", "shapes", "width", "batch")),
    *("depth_steps", "depth_lr", "completion_steps", "completion_lr", "solid_above"),
)
_ROTATION_KEYS = ("representation", "gradient", "tau", "lam", "loss")


def _normalize_branches(value: Any) -> str:
    names = {resolve_name("branch", name.strip(), BRANCHES) for name in str(value).split("+")}
    return "+".join(branch for branch in BRANCHES if branch in names)


DataPath = Annotated[str | None, Role.PATH, Role.TRAINING_DATA]
Positive = Annotated[float, Field(gt=0)]
Count = Annotated[Integer, Field(ge=1)]
BatchSize = Annotated[Integer, Field(ge=2)]  # BatchNorm needs two samples.
DecayEpochs = Annotated[float, Field(ge=0)]
"""The epochs between divisions of the learning rate by ten; 0 disables the decay."""
SelectionName = Annotated[str, restrict_to("nearest", "weighted", "attention")]


class RecognitionConfig(TrialConfig):
    # These two apply to every branch. Each branch has its own learning rate and step decay.
    optimizer: OptimizerName = "sgd"
    decay: DecayName = "none"
    test_views: Annotated[Integer | None, Role.TEST_SET] = Field(None, ge=1)
    split_seed: Annotated[Integer, Role.TEST_SET] = Field(0, ge=0)
    # `train_share` also determines which seen objects are evaluated.
    train_share: Annotated[TrainShare, Role.TEST_SET] = 1.0
    repeats: ValidationPolicy = "refuse"
    branches: Annotated[str, BeforeValidator(_normalize_branches)] = "object+views+image"
    image_size: Integer = Field(224, ge=16, le=1024)
    pretrained: bool = False

    reconstruction: Annotated[
        str, restrict_to("learned", "genre", "inflation", "oracle"), Role.TRAINING_DATA
    ] = "learned"
    genre_files: DataPath = None
    voxels: Integer = Field(128, ge=16, le=256)
    reconstruction_data: DataPath = None
    reconstruction_shapes: Annotated[Integer, Role.TRAINING_DATA] = Field(2000, ge=2)
    reconstruction_width: Count = 64
    reconstruction_batch: BatchSize = 4
    depth_steps: Count = 50000
    depth_lr: Positive = 1e-3
    completion_steps: Count = 50000
    completion_lr: Positive = 1e-4
    solid_above: float | None = Field(None, gt=0, lt=1)

    spherical_size: Annotated[str, restrict_to(*ARCHITECTURES)] = "full"
    bandwidth: Count = 112
    spherical_epochs: Positive = 300
    spherical_batch: BatchSize = 12
    spherical_lr: Positive = 0.1
    spherical_decay: DecayEpochs = 100

    object_bandwidth: Count = 3
    object_epochs: Positive = 500
    object_batch: BatchSize = 10
    object_lr: Positive = 0.1
    object_decay: DecayEpochs = 0

    view_rings: Count = 10
    view_azimuths: Count = 16
    view_rolls: Count = 4
    views_epochs: Positive = 500
    views_batch: BatchSize = 512
    views_lr: Positive = 0.01
    views_decay: DecayEpochs = 0
    selection: Annotated[SelectionName, Role.READING] = "attention"
    selection_steps: Count = 100
    selection_lr: Positive = 0.01

    turns: Integer = Field(12, ge=0)
    image_epochs: Positive = 1250
    image_batch: BatchSize = 512
    image_lr: Positive = 0.01
    image_decay: DecayEpochs = 0

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        if self.voxels.bit_count() != 1:
            raise InputError(f"voxels must be 16, 32, 64, 128 or 256, not {self.voxels}")
        min_bandwidth = ARCHITECTURES[self.spherical_size].bandwidths[0]
        if "spherical" in self.trained_branches and self.bandwidth < min_bandwidth:
            raise InputError(
                f"spherical_size={self.spherical_size} needs a bandwidth of {min_bandwidth} or "
                f"more; got bandwidth={self.bandwidth}"
            )
        uses_genre = self.needs_reconstruction and self.reconstruction == "genre"
        if uses_genre and self.genre_files is None:
            raise InputError("reconstruction=genre needs genre_files, GenRe's output directory")
        return self

    @property
    def fused_branches(self) -> list[str]:
        return self.branches.split("+")

    @property
    def trained_branches(self) -> list[str]:
        """The fused branches, plus `spherical` if `object`, which uses its features, is fused."""
        dependencies = ["spherical"] if "object" in self.fused_branches else []
        return [branch for branch in BRANCHES if branch in self.fused_branches + dependencies]

    @property
    def needs_reconstruction(self) -> bool:
        return self.fused_branches != ["image"]

    @property
    def fits_selection(self) -> bool:
        return "views" in self.fused_branches and self.selection != "nearest"

    def get_ignored_keys(self) -> set[str]:
        trained = self.trained_branches
        source = self.reconstruction if self.needs_reconstruction else None
        usage = {
            (*_ROTATION_KEYS, "category", "steps", "batch_size", "lr"): False,
            ("image_size", "pretrained"): trained != ["spherical"],
            ("reconstruction",): self.needs_reconstruction,
            ("genre_files",): source == "genre",
            ("voxels",): source not in (None, "genre"),
            _LEARNED_RECONSTRUCTION_KEYS: source == "learned",
            ("reconstruction_shapes",): self.reconstruction_data is None,
            ("spherical_size", "bandwidth"): "spherical" in trained,
            ("object_bandwidth",): "object" in trained,
            ("view_rings", "view_azimuths", "view_rolls", "selection"): "views" in trained,
            ("selection_steps", "selection_lr"): self.fits_selection,
            ("turns",): "image" in trained,
        }
        for branch in BRANCHES:
            usage[tuple(f"{branch}_{key}" for key in BRANCH_KEYS)] = branch in trained
        return {key for keys, is_used in usage.items() if not is_used for key in keys}

    def get_method_label(self, representation: Representation) -> str:
        return self.branches + (f" ({self.reconstruction})" if self.needs_reconstruction else "")

    def list_caveats(self) -> list[str]:
        caveat = "The oracle uses the true meshes, also of test objects, so it is an upper bound."
        return [caveat] if self.reconstruction == "oracle" else []

    def validate_settings(self, backbone: Backbone) -> None:
        if self.pretrained and type(backbone).load_pretrained is Backbone.load_pretrained:
            raise InputError(f"{backbone.name} has no pretrained weights; set pretrained=false")
