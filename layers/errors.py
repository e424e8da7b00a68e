"""The errors and warnings that every package can raise. This module imports nothing."""


class InputError(ValueError):
    """An input from the user is invalid. The message names the cause and the remedy."""


class SlowFallbackWarning(UserWarning):
    """A fast path is unavailable, and slower code runs in its place."""
