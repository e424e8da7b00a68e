"""Prints each dependency pinned to its lower bound, as a constraints file for pip or uv."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text("utf-8"))["project"]
for requirement in project["dependencies"]:
    match = re.match(r"([\w.-]+)(?:\[\w+\])?>=([\d.]+)", requirement)
    if not match:
        raise SystemExit(f"{requirement!r} has no lower bound; write it as NAME>=VERSION")
    print(f"{match[1]}=={match[2]}")
