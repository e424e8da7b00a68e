"""Stored trials are reused while their id stands, so numbers may change only with a version."""

import json

import pytest

from .cases import CASES, PINNED, run_case

# Forcing torch, MKL, oneDNN, OpenBLAS and Numba down to SSE moves the numbers by under half of
# this. Adam turns the rounding of a gradient near zero into a whole step, hence the second.
BEFORE_ANY_STEP, AFTER_STEPS = 2e-4, 3e-2


@pytest.mark.parametrize("case", CASES)
def test_numbers_change_only_with_the_code_version(case, tmp_path):
    pinned, actual = json.loads(PINNED.read_text())[case], run_case(case, tmp_path)
    for key in ("code_version", "trial_id"):
        assert actual[key] == pinned[key], "if that is meant, run python -m tests.golden.cases"
    remedy = "raise a version, as docs/development.md says"
    assert actual["numbers"].keys() == pinned["numbers"].keys()
    for name, (first, *later) in pinned["numbers"].items():
        assert actual["numbers"][name][0] == pytest.approx(first, rel=BEFORE_ANY_STEP), remedy
        assert actual["numbers"][name][1:] == pytest.approx(later, rel=AFTER_STEPS), remedy


def test_every_task_is_pinned():
    from rotbench.tasks.registry import load_registry

    pinned = {entry["code_version"].split()[1] for entry in json.loads(PINNED.read_text()).values()}
    assert {version.partition("@")[0] for version in pinned} == set(load_registry().tasks)
