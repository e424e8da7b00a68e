"""The `data check` command, which reports counts and problems, and draws a contact sheet."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from ...layers.errors import InputError
from ...sweeps import Sweep
from ...sweeps.identity import inspect_data
from ...sweeps.resolve import Resolver
from ...tasks import SupportsDataDiscovery, SupportsPreviews
from ...tasks.data.validation import InvalidDataError
from ...tasks.registry import Plugin, load_registry

# These settings report the problems that would stop a sweep, and cache only thumbnails.
_DEFAULTS = {"unaligned": "allow", "narrow": "allow", "broken": "drop", "size": "96", "views": "2"}
_COLUMN_COUNT, _ROW_COUNT = 10, 5
_CELL_WIDTH, _CELL_HEIGHT = 120, 146  # A cell has a square thumbnail above its caption.


def check_data(path: Path, overrides: Sequence[str], output_directory: Path) -> bool:
    """Print the findings for each category at `path`, and return True if there are none."""
    if not path.exists():
        raise InputError(f"{path} does not exist")
    sweep = Sweep("check", {"data": [str(path.absolute())]})
    sweep.override(overrides)
    resolver = Resolver(load_registry(tuple(map(Plugin.read, sweep.plugins))))
    resolver.validate_keys(sweep.axes, sweep.axes.get("task") or resolver.registry.tasks)
    tasks = [resolver.get_task(name) for name in sweep.axes.get("task", resolver.registry.tasks)]
    for task in tasks:
        if issubclass(task, SupportsDataDiscovery) and (categories := task.find_categories(path)):
            if categories != [None]:
                sweep.axes.setdefault("category", list(map(str, categories)))
            break
    else:
        if "task" not in sweep.axes:
            raise InputError(f"{path} has no known layout; name its task with task=NAME")
        task = tasks[0]
    sweep.axes["task"] = [task.name]
    settings = (_DEFAULTS | values for values in sweep.iterate_combinations())
    results = [_check_category(resolver, values, output_directory) for values in settings]
    return all(results)


def _check_category(resolver: Resolver, values: dict[str, str], output_directory: Path) -> bool:
    config = resolver.resolve_config(values)
    task = resolver.get_task(config.task)
    title = " · ".join(values[key] for key in ("task", "category") if values.get(key))
    try:
        dataset = inspect_data(task, config, "test")
    except ValueError as error:
        problems = error.problems if isinstance(error, InvalidDataError) else [str(error)]
        print(f"{title}: cannot be used", *problems, sep="\n  ")
        return False
    findings = [*dataset.problems, *dataset.caveats]
    print(f"{title}: {'flagged' if findings else 'ok'} ({dataset.summary})", *findings, sep="\n  ")
    count = _COLUMN_COUNT * _ROW_COUNT
    if issubclass(task, SupportsPreviews) and (previews := task.render_previews(config, count)):
        output_directory.mkdir(parents=True, exist_ok=True)
        stem = re.sub(r"[^\w-]+", "_", f"{task.name}-{dataset.category}")
        _draw_contact_sheet(previews).save(sheet_path := output_directory / f"{stem}.png")
        print(f"  Contact sheet: {sheet_path}")
    return not findings


def _draw_contact_sheet(previews: list[tuple[str, np.ndarray]]) -> Image.Image:
    row_count = math.ceil(len(previews) / _COLUMN_COUNT)
    sheet = Image.new("RGB", (_COLUMN_COUNT * _CELL_WIDTH, row_count * _CELL_HEIGHT), "white")
    for index, (caption, pixels) in enumerate(previews):
        left, top = index % _COLUMN_COUNT * _CELL_WIDTH, index // _COLUMN_COUNT * _CELL_HEIGHT
        image = Image.fromarray(pixels.squeeze()).convert("RGB")
        thumbnail = ImageOps.pad(image, (_CELL_WIDTH - 4, _CELL_WIDTH - 4), color="white")
        sheet.paste(thumbnail, (left + 2, top + 2))
        text = "\n".join(line[-22:] for line in caption.splitlines())
        ImageDraw.Draw(sheet).text((left + 4, top + _CELL_WIDTH - 2), text, "black", spacing=1)
    return sheet
