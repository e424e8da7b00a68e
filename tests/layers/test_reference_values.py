"""Exact float64 values of the manifold gradient for the l2 loss."""

import json
from pathlib import Path

import pytest
import torch

from rotbench.layers import RotationLayer

REFERENCE_LINES = Path(__file__).with_name("rpmg-vectors.jsonl").read_text().splitlines()


def compute_via_target(head, x, target):
    return head.loss(x, target).sum()


def compute_via_fn(head, x, target):
    return head.loss(x, target, fn=lambda rotation: (rotation - target).square().sum((-1, -2)))


def compute_via_drop_in(head, x, target):
    return (head(x) - target).square().sum()


@pytest.mark.parametrize("form", [compute_via_target, compute_via_fn, compute_via_drop_in])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-9), (torch.float32, 1e-4)])
@pytest.mark.slow(but="torch")
def test_rotation_and_gradient_match_reference(form, dtype, tolerance, backend):
    assert len(REFERENCE_LINES) == 48
    for case in map(json.loads, REFERENCE_LINES):
        head = RotationLayer(case["representation"], tau=case["tau"], lam=case["lam"])
        x, target, rotation, gradient = (
            torch.tensor(case[key], dtype=dtype) for key in ("x", "target", "rotation", "gradient")
        )
        torch.testing.assert_close(head(x), rotation, atol=tolerance, rtol=0)
        loss = form(head, x.requires_grad_(), target)
        if form is compute_via_drop_in and case["tau"] == "gt":
            with pytest.raises(RuntimeError, match=r"head\.loss.*tau=0\.25"):
                loss.backward()
            continue
        loss.backward()
        torch.testing.assert_close(x.grad, gradient, atol=tolerance, rtol=0)
