"""Reads YAML with every scalar as text, and limits its size and depth."""

from pathlib import Path
from typing import Any

import yaml

from ..layers.errors import InputError

MAX_BYTES = 128 * 1024
MAX_DEPTH = 8
MAX_VALUES = 100_000


def read_yaml(path: Path) -> Any:
    """Return nested dicts, lists and strings. YAML's typing would read 03001627 as octal."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES // 1024} KiB; write ranges as 0..999")
    content = path.read_bytes()
    remaining = MAX_VALUES

    def convert(node: yaml.Node, depth: int) -> Any:
        nonlocal remaining
        remaining -= 1
        if remaining < 0 or depth > MAX_DEPTH:
            raise InputError(f"{path}: aliases nest too deeply or exceed {MAX_VALUES:,} values")
        if isinstance(node, yaml.ScalarNode):
            return node.value
        if isinstance(node, yaml.SequenceNode):
            return [convert(item, depth + 1) for item in node.value]
        inherited: dict[str, Any] = {}
        explicit: dict[str, Any] = {}
        for key_node, value_node in node.value:
            key, value = convert(key_node, depth + 1), convert(value_node, depth + 1)
            location = f"{path}, line {key_node.start_mark.line + 1}"
            if not isinstance(key, str):
                raise InputError(f"{location}: a key must be a name")
            key = key.strip().lower().replace("-", "_")
            if key in explicit:
                raise InputError(f"{location}: {key!r} is set twice; list several values as [a, b]")
            if key == "<<" and isinstance(value, dict):
                inherited |= value
            else:
                explicit[key] = value
        return inherited | explicit

    try:
        depth = 0
        for event in yaml.parse(content, yaml.CBaseLoader):  # `compose` has no recursion limit.
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise InputError(f"{path} nests more than {MAX_DEPTH} levels deep")
        root = yaml.compose(content, yaml.CBaseLoader)
    except yaml.YAMLError as error:
        detail = " ".join(str(error).replace('in "<byte string>",', "at").split())
        raise InputError(f"{path} is not valid YAML: {detail}") from None
    return None if root is None else convert(root, 0)
