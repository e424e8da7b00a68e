"""Annotations of a task's keys, as in `noise: Annotated[float, Role.TEST_SET] = 0.0`."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from pathlib import Path
from typing import Annotated, Any, get_args

from pydantic import BaseModel, BeforeValidator, ValidationInfo

from ...layers.keys import parse_integer
from ...layers.names import resolve_name


class Role(Enum):
    """The purpose of a key. A key with no role is a condition that the methods of a table share.

    Attributes:
        PATH: a file or directory, relative to the sweep file. Its content enters the trial id and
            the path does not. With `TRAINING_DATA` or `TEST_SET`, `inspect` must hash that
            content; otherwise rotbench does. A key of type `Path` has this role already.
        TRAINING_DATA: changes what is trained on. Its values are ranked in one table.
        TEST_SET: changes what is tested. Its values are never ranked together, nor searched.
        READING: changes how `inspect` reads or checks the data.
        METHOD: a setting that each method may choose for itself, such as its learning rate.
    """

    PATH = auto()
    TRAINING_DATA = auto()
    TEST_SET = auto()
    READING = auto()
    METHOD = auto()


DATA_ROLES = Role.PATH, Role.TRAINING_DATA, Role.TEST_SET, Role.READING
"""The roles of the keys that `inspect` may read."""


@dataclass(frozen=True)
class _OneOf(BeforeValidator):
    names: tuple[str, ...] = ()


def restrict_to(*names: str) -> BeforeValidator:
    """Return a validator that accepts `names` in any letter case, and suggests the nearest one."""

    def validate(value: Any, info: ValidationInfo) -> str:
        return resolve_name(info.field_name or "value", value, names)

    return _OneOf(validate, names=names)


Integer = Annotated[int, BeforeValidator(parse_integer)]


@cache
def get_keys_with_role(task: Any, *roles: Role) -> tuple[str, ...]:
    """Return the task's keys that have any of `roles`, in its `Config` or in a base class."""
    attributes = {Role.TEST_SET: "test_keys", Role.READING: "data_keys"}  # They list keys by name.
    keys = {key for r in attributes.keys() & roles for key in getattr(task, attributes[r], ())}
    markers = [*roles, Path] if Role.PATH in roles else roles
    for config in task.Config.__mro__:
        for key in config.model_fields if issubclass(config, BaseModel) else ():
            if any(item is marker for item in _list_annotations(config, key) for marker in markers):
                keys.add(key)
    return tuple(key for key in task.Config.model_fields if key in keys)


def get_value_type(config: type[BaseModel], key: str) -> type:
    """Return bool, int or float, or else str, since any other value is stored as text."""
    annotation: Any = config.model_fields[key].annotation
    while hasattr(annotation, "__metadata__") or get_args(annotation)[1:] == (type(None),):
        annotation = get_args(annotation)[0]
    return annotation if annotation in (bool, int, float) else str


def describe_allowed_values(config: type[BaseModel], key: str) -> str:
    """Return a phrase such as "an integer ≥ 1" or "adam, adamw, sgd"."""
    if description := config.model_fields[key].description:
        return description
    items = _list_annotations(config, key)
    if names := [name for item in items if isinstance(item, _OneOf) for name in item.names]:
        return ", ".join(names)
    type_names = {bool: "true, false", int: "an integer", float: "a number", str: "text"}
    signs = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}
    bounds = [f"{signs[op]} {getattr(i, op):,}" for op in signs for i in items if hasattr(i, op)]
    return f"{type_names[get_value_type(config, key)]} {' and '.join(bounds)}".strip()


def _list_annotations(config: type[BaseModel], key: str) -> list[Any]:
    """Return a key's types and metadata, including those nested in `Annotated[...] | None`."""
    field = config.model_fields[key]
    return [*field.metadata, *_walk_annotation(field.annotation)]


def _walk_annotation(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in get_args(annotation):
        yield from _walk_annotation(argument)
