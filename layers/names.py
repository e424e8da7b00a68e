"""Resolves names that users type. This module does not import torch."""

import difflib
from collections.abc import Iterable, Mapping

from .errors import InputError


def resolve_name(
    category: str,
    value: object,
    names: Iterable[str],
    aliases: Mapping[str, str] | None = None,
    extra_choice: str = "",
) -> str:
    """Return the entry of `names` that `value` spells, ignoring case and separators.

    Otherwise raise InputError, with the closest match and a list of `names` and `extra_choice`.
    """
    names = list(names)
    if value in names:
        return str(value)
    lookup = {_normalize_name(alias): name for alias, name in (aliases or {}).items()}
    lookup |= {_normalize_name(name): name for name in names}
    normalized = _normalize_name(str(value))
    if normalized in lookup:
        return lookup[normalized]
    matches = difflib.get_close_matches(normalized, lookup, n=1, cutoff=0.5)
    hint = f" Did you mean {lookup[matches[0]]!r}?" if matches else ""
    choices = ", ".join([*names, extra_choice] if extra_choice else names)
    raise InputError(f"unknown {category} {value!r}.{hint} Choose from: {choices}.")


def _normalize_name(name: str) -> str:
    return name.strip().casefold().replace("_", "-").replace(" ", "-")
