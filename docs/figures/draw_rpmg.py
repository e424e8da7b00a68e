"""Draws rpmg.png, with the points that SphereLayer computes in the plane z = 0."""

from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

from rotbench.layers import SphereLayer

LAM = 0.3  # Far above the default, to be visible.
x, target = torch.tensor([1.9, 0.35, 0]), torch.tensor([0.17, 0.985, 0])


def compute_endpoint(gradient):
    """Return x minus its gradient, which is the point that the gradient pulls x to."""
    leaf = x.clone().requires_grad_()
    SphereLayer(gradient, tau=0.3, lam=LAM).loss(leaf, target).backward()
    return (x - leaf.grad)[:2].numpy()


figure = Figure(figsize=(7, 4.3))
axes = figure.subplots()
arc = np.linspace(-0.1, 1.65, 100)
axes.plot(np.cos(arc), np.sin(arc), color="black")
raw, goal = x[:2].numpy(), compute_endpoint("mg")
axes.plot(*np.array([[0, 0], raw]).T, ":", color="gray")
axes.plot(*np.array([[0, 0], 2 * goal]).T, "--", color="gray")
axes.annotate("all codes of the goal", 2 * goal, (4, 4), textcoords="offset points", color="gray")
for gradient, color, offset in (
    ("mg", "#de8f05", (30, -30)),
    ("pmg", "#029e73", (16, -12)),
    ("rpmg", "#0173b2", (-14, -46)),
):
    end = compute_endpoint(gradient)
    axes.annotate("", end, raw, arrowprops={"arrowstyle": "-|>", "color": color, "lw": 2})
    shift = (offset[0] + 22, offset[1] - 4)
    axes.annotate(gradient.upper(), end, shift, textcoords="offset points", color=color)
for label, point, offset in (
    ("raw output $x$", raw, (6, -4)),
    ("prediction", raw / np.linalg.norm(raw), (6, -14)),
    ("target", target[:2].numpy(), (2, 8)),
    ("goal $x_g$", goal, (-52, -2)),
    ("nearest code $x_p$", compute_endpoint("pmg"), (-92, 6)),
):
    axes.plot(*point, "o", color="black", markersize=5)
    axes.annotate(label, point, offset, textcoords="offset points")
axes.set_aspect("equal")
axes.set_axis_off()
figure.savefig(Path(__file__).with_name("rpmg.png"), dpi=110, bbox_inches="tight")
