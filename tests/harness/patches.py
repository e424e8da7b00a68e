"""Patches that remove slow work from the command line. As a script, it runs the patched command.

Its first argument is a comma-separated list of patch names, and the rest go to `rotbench`.
"""

import sys
from contextlib import ExitStack, contextmanager
from unittest.mock import patch


@contextmanager
def apply_patches(names):
    """Skip drawing ("no-figures"), skip Ray ("no-ray"), or lower Ray's limits ("short-rounds")."""
    with ExitStack() as stack:
        if "no-figures" in names:
            stack.enter_context(patch("rotbench.results.report.page._DRAWING_BUDGET", 0))
        if "no-ray" in names:
            stack.enter_context(
                patch("rotbench.harness.execution.ray.run_with_ray", _run_without_ray)
            )
        if "short-rounds" in names:
            from rotbench.harness.execution.ray import connection

            connection.import_isolated_ray()
            package = "rotbench.harness.execution.ray"
            stack.enter_context(patch(f"{package}.scheduler.MAX_TRIALS_PER_ROUND", 6))
            stack.enter_context(patch(f"{package}.tuner.MAX_RESTARTS", 1))
        yield


def _run_without_ray(session, address, machine):
    from rotbench.harness.execution.in_process import run_in_process

    run_in_process(session, machine)


if __name__ == "__main__":
    from rotbench.harness.cli import main

    with apply_patches(sys.argv.pop(1).split(",")):
        main()
