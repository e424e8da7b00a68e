"""A planned trial as plain data, which is sent to a worker."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..tasks import Dataset
from .identity import CodeVersion, hash_json


@dataclass(frozen=True)
class Proposal:
    """The index of a search trial within its search, and the values that it tries."""

    number: int
    params: dict[str, float]
    previous_curves: tuple[tuple[float, ...], ...]
    """The validation curves of the earlier trials that it is pruned against."""


@dataclass(frozen=True)
class Trial:
    config: dict[str, Any]
    dataset: Dataset
    code_version: CodeVersion
    settings_id: str
    """A hash of `config`, `dataset` and `code_version`, without the seed."""
    search_id: str | None = None
    """The search that it is part of, or that chose its settings."""
    proposal: Proposal | None = None

    @property
    def role(self) -> str:
        return "search" if self.proposal else "final"

    @property
    def split(self) -> str:
        return "validation" if self.proposal else "test"

    @cached_property
    def cell_id(self) -> str:
        if self.proposal:
            return hash_json(self.search_id, self.proposal.number)
        return self.settings_id

    @cached_property
    def trial_id(self) -> str:
        return hash_json(self.cell_id, self.config["seed"])
