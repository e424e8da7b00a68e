"""A vectorized parser for lines of whitespace-separated numbers."""

from typing import NamedTuple

import numpy as np

from .....layers.errors import InputError


class NumberRows(NamedTuple):
    """A ragged array, whose row i is `values[starts[i] : starts[i] + counts[i]]`."""

    values: np.ndarray
    starts: np.ndarray
    counts: np.ndarray

    def take(self, rows: slice) -> "NumberRows":
        return NumberRows(self.values, self.starts[rows], self.counts[rows])

    def to_points(self) -> np.ndarray:
        """Return the first three numbers of each row, as (rows, 3)."""
        if (self.counts < 3).any():
            raise InputError(f"vertex {(self.counts < 3).argmax() + 1} lacks a coordinate")
        return self.values[self.starts[:, None] + np.arange(3)]


def normalize_newlines(content: bytes) -> bytes:
    """End every line with a line feed, and remove the byte order mark."""
    content = content.removeprefix(b"\xef\xbb\xbf")
    return content.replace(b"\r\n", b"\n").replace(b"\r", b"\n") + b"\n"


def parse_number_rows(text: bytes) -> NumberRows:
    """Parse one row from each line of `text` that is not blank."""
    codes = np.frombuffer(b" " + text + b"\n", np.uint8)
    is_space = codes <= ord(" ")
    token_starts = np.flatnonzero(is_space[:-1] > is_space[1:])
    ends = token_starts.searchsorted(np.flatnonzero(codes == ord("\n")))
    counts = np.diff(ends, prepend=0)
    is_integer = not text.translate(None, b"0123456789 \t\n")  # Integers parse much faster.
    try:
        values = np.fromstring(text, np.int64 if is_integer else np.float64, sep=" ")
    except ValueError:
        values = np.empty(0)
    if len(token_starts) and len(values) != len(token_starts):
        token = _find_invalid_token(text)[:40].decode(errors="replace")
        raise InputError(f"expected a number, found {token!r}")
    return NumberRows(values.astype(np.float64), (ends - counts)[counts > 0], counts[counts > 0])


def _find_invalid_token(text: bytes) -> bytes:
    for token in text.split():
        try:
            float(token)
        except ValueError:
            return token
    return b""
