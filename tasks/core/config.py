"""The keys that every task has."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from ...layers import Representation
from .backbone import Backbone
from .keys import Integer, Role, restrict_to
from .stages import DECAYS, OPTIMIZERS

LossName = Annotated[str, Role.METHOD]
"""The name of a registered `Loss`. A task with custom loss names gives `loss` another type."""
OptimizerName = Annotated[str, restrict_to(*OPTIMIZERS)]
DecayName = Annotated[str, restrict_to(*DECAYS)]
_NONE_AS_ZERO = BeforeValidator(lambda value: 0 if str(value).lower() == "none" else value)


class TrialConfig(BaseModel):
    """A trial's settings. Each is a key of sweeps and a column of results.

    A task subclasses this pydantic model to add keys and change defaults, and marks a key with
    its `Role`. The keys of the trial's gradient and loss are attributes too.
    """

    model_config = ConfigDict(frozen=True, extra="allow", allow_inf_nan=False)

    fixed_representation: ClassVar[Representation | None] = None
    """Overrides `representation` in a task that predicts something other than a rotation."""

    task: str
    data: Annotated[str | None, Role.PATH, Role.TRAINING_DATA] = None
    category: Annotated[str | None, Role.TEST_SET] = None
    backbone: str
    representation: Annotated[str, Role.METHOD] = "9d"
    gradient: Annotated[str, Role.METHOD] = "rpmg"
    # A gradient that uses `tau` or `lam` validates the value and supplies the default.
    tau: Annotated[str | float | None, Role.METHOD] = None
    lam: Annotated[str | float | None, Role.METHOD] = None
    loss: LossName = "l2"
    steps: Integer = Field(2000, ge=1, le=10**9)
    batch_size: Integer = Field(32, ge=2, le=65536)  # BatchNorm needs two samples.
    lr: Annotated[float, Role.METHOD] = Field(1e-3, gt=0)
    optimizer: OptimizerName = "adam"
    weight_decay: Annotated[float, Field(ge=0)] = 0.0
    decay: DecayName = "tenths"
    warmup: Annotated[Integer, Field(ge=0), _NONE_AS_ZERO] = 0
    clip: Annotated[float, Field(ge=0), _NONE_AS_ZERO] = 0.0
    seed: Integer = Field(0, ge=0, lt=2**32)
    precision: Annotated[str, restrict_to("float32", "tf32", "bfloat16")] = "float32"
    compile: bool = False
    deterministic: bool = True

    def __hash__(self) -> int:
        return hash(tuple(self))  # Pydantic's hash omits the keys of the gradient and the loss.

    @classmethod
    def from_stored(cls, values: Mapping[str, Any]) -> Self:
        """Build a config from a trial's stored `values`, in which each ignored key is None."""
        used = {key: value for key, value in values.items() if value is not None}
        return cls(**used).model_copy(update=dict.fromkeys(values.keys() - used.keys()))

    def validate_settings(self, backbone: Backbone) -> None:
        """Raise InputError if the settings conflict with each other or with `backbone`."""

    def get_ignored_keys(self) -> set[str]:
        """Return the keys that have no effect under these settings. They are stored as None."""
        return set()

    def get_method_label(self, representation: Representation) -> str | None:
        """Return the trial's name in tables, or None for that of its gradient."""
        return None

    def list_caveats(self) -> list[str]:
        """Return a sentence for each setting that biases the scores."""
        return []
