"""The runner that selects and runs the checks for each component of a plugin."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ...layers import Gradient, Loss, Representation
from ...sweeps import Sweep
from ...sweeps.resolve import Resolver
from ...tasks import Backbone
from ...tasks.registry import Plugin, load_registry
from ..training.rows import validate_column_names
from .methods import Check, build_gradient_checks, build_loss_checks, build_representation_checks
from .tasks import SmokeTrialRunner, build_backbone_checks, build_task_checks


def run_plugin_checks(name: str, overrides: Sequence[str]) -> bool:
    """Return whether all checks pass for `name`, a plugin file or an installed entry point."""
    sweep = Sweep("check")
    sweep.override(overrides)
    is_installed = name in load_registry().components_by_plugin and not Path(name).is_file()
    paths = [*sweep.plugins, *([] if is_installed else [Path(name)])]
    resolver = Resolver(load_registry(tuple(map(Plugin.read, paths))))
    resolver.validate_keys(sweep.axes, resolver.registry.tasks)
    runner = SmokeTrialRunner(resolver, next(sweep.iterate_combinations()))
    all_passed = True
    for component in resolver.registry.components_by_plugin[Path(name).name]:
        print(component.name)
        for description, check in _build_checks(component, runner):
            try:
                passed = bool(check())
            except Exception as error:
                passed = False
                description += f": {type(error).__name__}: {error}"
            print(f"  {'ok' if passed else 'FAILED':6} {description}")
            all_passed &= passed
    return all_passed


def _build_checks(component: Any, runner: SmokeTrialRunner) -> Iterator[Check]:
    registry = runner.resolver.registry

    def has_no_reserved_names() -> bool:
        validate_column_names(component)
        return True

    if isinstance(component, Representation):
        yield from build_representation_checks(component, registry.gradients.values())
    elif isinstance(component, Backbone):
        yield from build_backbone_checks(component, runner)
    elif isinstance(component, Gradient | Loss):
        yield "no key has the name of a results column", has_no_reserved_names
        if isinstance(component, Gradient):
            yield from build_gradient_checks(component, registry.representations.values())
        else:
            yield from build_loss_checks(component)
        settings = {"gradient" if isinstance(component, Gradient) else "loss": component.name}
        yield "trains on a task reproducibly", partial(runner.is_reproducible, **settings)
    else:
        yield "no key or metric has the name of a results column", has_no_reserved_names
        yield from build_task_checks(component, runner)
