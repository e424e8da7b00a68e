"""Hashes live Python objects by their code and their state."""

import dis
import hashlib
import random
import sys
from collections.abc import Container
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np
import torch

RNG_TYPES = np.random.Generator, np.random.RandomState, torch.Generator, random.Random
_METADATA_NAMES = ("__doc__", "__module__", "__firstlineno__", "__annotations__", "__dict__")
_DERIVED_PREFIXES = (
    "__pydantic",
    "__signature__",
    "__dataclass",
    "__weakref__",
    "_abc_",
    "__slotnames__",
)


class ObjectHasher(cloudpickle.Pickler):
    """A pickler that hashes its output, and omits what differs from run to run.

    It omits addresses, line numbers, docstrings, set order, the state of random generators, and
    the class attributes named in `skipped_attributes`.

    Attributes:
        modules: the modules that `root` references by name, whose source is not in `digest`.
        generators: the random generators that `root` holds.
    """

    def __init__(self, root: Any, skipped_attributes: Container[str] = ()) -> None:
        self.modules: set[str] = set()
        self.generators: list[Any] = []
        self._hash, self._skipped_attributes = hashlib.sha256(), skipped_attributes
        self._memo: dict[int, tuple[int, Any]] = {}
        super().__init__(self, protocol=5)
        self.fast = True  # Disable pickle's memo, which distinguishes equal strings by address.
        self.dump(root)
        self.digest = self._hash.hexdigest()[:16]

    def write(self, content: bytes) -> None:
        self._hash.update(content)

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, int | float | str | bytes | tuple | PurePath) or value is None:
            return None
        if id(value) in self._memo:
            return self._memo[id(value)][0]
        self._memo[id(value)] = len(self._memo), value
        if isinstance(value, RNG_TYPES):
            self.generators.append(value)
            return type(value).__name__
        if isinstance(value, set | frozenset):
            return str(sorted(ObjectHasher(member).digest for member in value))
        return None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
            return _reduce_to_tuple(value.__name__)
        if isinstance(value, torch.Tensor):
            raw = value.detach().cpu().to_dense().flatten().contiguous().view(torch.uint8)
            return _reduce_to_tuple(str(value.dtype), tuple(value.shape), raw.numpy())
        if isinstance(value, CodeType):
            return _reduce_to_tuple(value.co_varnames, *self._list_instructions(value))
        if isinstance(value, FunctionType) and not _is_importable(value):
            return self._reduce_function(value)
        if isinstance(value, type) and not _is_importable(value):
            return self._reduce_class(value)
        if isinstance(value, FunctionType | type):
            self.modules.add(value.__module__)
        return super().reducer_override(value)

    def _reduce_function(self, function: FunctionType) -> Any:
        names = sorted(_find_global_names(function.__code__) & function.__globals__.keys())
        referenced = [(name, function.__globals__[name]) for name in names]
        cells = function.__closure__ or ()
        return _reduce_to_tuple(
            function.__code__, function.__defaults__, function.__kwdefaults__, referenced, cells
        )

    def _reduce_class(self, cls: type) -> Any:
        attributes = [
            (name, value)
            for name, value in sorted(vars(cls).items())
            if name not in _METADATA_NAMES and not name.startswith(_DERIVED_PREFIXES)
            if name not in self._skipped_attributes
        ]
        return _reduce_to_tuple(cls.__name__, cls.__bases__, attributes)

    def _list_instructions(self, code: CodeType) -> list[tuple[str, Any]]:
        listing: list[tuple[str, Any]] = []
        for instruction in dis.get_instructions(code):
            name, argument = instruction.opname, instruction.argval
            if name == "STORE_NAME" and argument in _METADATA_NAMES:
                listing.pop()  # Also drop the instruction that loaded the value.
            elif name != "NOP":
                listing.append((name, argument))
            if name == "IMPORT_NAME":  # The previous instruction loaded the `from` list.
                self.modules |= {argument, *(f"{argument}.{item}" for item in listing[-2][1] or ())}
        return listing


def _reduce_to_tuple(*values: Any) -> Any:
    """Return a `__reduce__` value that is only hashed, and never unpickled."""
    return tuple, (values,)


def _is_importable(value: Any) -> bool:
    resolved: Any = sys.modules.get(value.__module__) if value.__module__ != "__main__" else None
    for attribute in value.__qualname__.split("."):
        resolved = getattr(resolved, attribute, None)
    return resolved is value or value.__module__ == "builtins"


def _find_global_names(code: CodeType) -> set[str]:
    loads = (i for i in dis.get_instructions(code) if i.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    inner = (_find_global_names(item) for item in code.co_consts if isinstance(item, CodeType))
    return {instruction.argval for instruction in loads}.union(*inner)
