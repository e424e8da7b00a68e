"""A restricted unpickler, which reads the pickles of data sets without executing their code."""

import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np

from ...layers.errors import InputError


def read_pickled_mapping(path: Path) -> dict[str, Any]:
    """Read a dictionary of plain values and numeric arrays, and convert its keys to `str`."""
    try:
        with path.open("rb") as file:
            mapping = _RestrictedUnpickler(file, encoding="latin1").load()
        return {
            decode_key(key): value.array if isinstance(value, _ArrayProxy) else value
            for key, value in mapping.items()
        }
    except FileNotFoundError:
        raise InputError(f"{path} is missing") from None
    except Exception as error:  # A corrupt pickle can raise almost any exception.
        raise InputError(f"{path} is not a pickled dictionary of numbers: {error}") from None


def decode_key(key: Any) -> str:
    return key.decode() if isinstance(key, bytes) else str(key)


class _DtypeProxy:
    """Replaces `np.dtype`, whose object arrays would take raw pointers from the file."""

    def __init__(self, code: str, *flags: object) -> None:
        self.dtype = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _ArrayProxy:
    def __init__(self, *placeholders: object) -> None:
        self.array = np.empty(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, dtype_proxy, is_fortran, content = state
        self.array = _from_buffer(content, dtype_proxy, shape, "F" if is_fortran else "C")


def _from_buffer(content: Any, proxy: _DtypeProxy, shape: Any = (), order: Any = "C") -> np.ndarray:
    content = content.encode("latin1") if isinstance(content, str) else content
    return np.frombuffer(content, proxy.dtype).reshape(shape, order=order)


_ALLOWED_GLOBALS: dict[tuple[str, str], Any] = {
    ("numpy", "dtype"): _DtypeProxy,
    ("numpy", "ndarray"): _ArrayProxy,
    ("numpy", "_reconstruct"): _ArrayProxy,
    ("numpy", "_frombuffer"): _from_buffer,
    ("numpy", "scalar"): lambda proxy, content: _from_buffer(content, proxy).item(),
    ("collections", "OrderedDict"): OrderedDict,
    ("_codecs", "encode"): lambda text, encoding: text.encode("latin1"),
}


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (key := (module.partition(".")[0], name)) not in _ALLOWED_GLOBALS:
            raise pickle.UnpicklingError(f"it would run {module}.{name}")
        return _ALLOWED_GLOBALS[key]
