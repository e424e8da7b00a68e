"""Conformance checks for representations, gradients and losses, on random rotations."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ...layers import Gradient, Loss, Representation, RotationLayer
from ...layers.registry import DIRECTION, GRADIENTS, LOSSES, REPRESENTATIONS, find_conflict
from ...tasks import random_rotations

Check = tuple[str, Callable[[], object]]
"""A description, and a function that returns a falsy value or raises if the check fails."""
_allclose = partial(torch.allclose, atol=1e-5)


def build_representation_checks(
    representation: Representation, gradients: Iterable[Gradient]
) -> Iterator[Check]:
    x, target = _generate_samples(representation)
    decode = representation.decode

    def check_rotations() -> bool:
        matrices = decode(x)
        is_orthogonal = _allclose(matrices @ matrices.mT, torch.eye(3).to(x))
        return is_orthogonal and bool((matrices.det() > 0).all())

    def check_batch_shape() -> bool:
        return _allclose(decode(x.view(4, 16, -1)).flatten(0, 1), decode(x))

    def check_canonical_code() -> bool:
        return _allclose(decode(representation.canonical_code(target, x)), target)

    def check_nearest_code() -> bool:
        nearest = representation.nearest_code(target, x)
        canonical = representation.canonical_code(target, x)
        is_nearer = (x - nearest).norm(dim=-1) <= (x - canonical).norm(dim=-1) + 1e-6
        projected = representation.nearest_code(target, canonical + x / 100)
        return bool(is_nearer.all()) and _allclose(decode(projected), target)

    yield "decode gives rotations", check_rotations
    yield "the batch shape does not change the result", check_batch_shape
    yield "a batch of three is no special case", lambda: _allclose(decode(x[:3]), decode(x)[:3])
    yield "decode preserves float32", lambda: decode(x.float()).dtype == torch.float32
    if representation.defines("canonical_code"):
        yield "canonical_code decodes to its rotation", check_canonical_code
    if representation.defines("nearest_code"):
        yield "nearest_code is a valid code, no farther than canonical_code", check_nearest_code
    for gradient in gradients:
        if _is_compatible(representation, gradient, LOSSES["l2"]):
            head = RotationLayer(representation, gradient, tau=0.25)
            yield f"gradient={gradient.name} converges", partial(_check_convergence, head)


def build_gradient_checks(
    gradient: Gradient, representations: Iterable[Representation]
) -> Iterator[Check]:
    candidates = [*representations, DIRECTION]
    compatible = [each for each in candidates if _is_compatible(each, gradient, LOSSES["l2"])]
    methods = "backward", "objective"
    yield "it defines backward or objective", lambda: any(map(gradient.defines, methods))
    yield "it is compatible with a representation", lambda: compatible
    if compatible:
        yield from _build_batch_checks(RotationLayer(compatible[0], gradient))
    for representation in compatible:
        head = RotationLayer(representation, gradient)
        yield f"{representation.name} converges", partial(_check_convergence, head)


def build_loss_checks(loss: Loss) -> Iterator[Check]:
    """Yield no checks if `loss` needs more than targets; it is then tested only on a task."""
    for representation in (REPRESENTATIONS["9d"], DIRECTION):
        space = representation.space.name
        for gradient in (GRADIENTS["autograd"], GRADIENTS["rpmg"]):
            if not _is_compatible(representation, gradient, loss):
                continue
            head = RotationLayer(representation, gradient, loss=loss)
            if not gradient.defines("backward"):
                for description, check in _build_batch_checks(head):
                    yield f"{space}: {description}", check
                yield f"{space}: it is finite at the target", partial(_is_finite_at_target, head)
            yield f"{space}: gradient={gradient.name} converges", partial(_check_convergence, head)


def _build_batch_checks(head: RotationLayer) -> Iterator[Check]:
    x, target = _generate_samples(head.representation)
    evaluate = partial(_compute_loss_and_gradient, head)

    def check_independence() -> bool:
        return _allclose(evaluate(x[:3], target[:3]), evaluate(x, target)[:3])

    def check_batch_shape() -> bool:
        actual = evaluate(x.unflatten(0, (4, 16)), target.unflatten(0, (4, 16)))
        return _allclose(actual.flatten(0, 1), evaluate(x, target))

    yield "samples are independent", check_independence
    yield "the batch shape does not change the result", check_batch_shape


def _is_compatible(representation: Representation, gradient: Gradient, loss: Loss) -> bool:
    return not find_conflict(representation, gradient, loss, ["target"])


def _generate_samples(representation: Representation) -> tuple[Tensor, Tensor]:
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(64, representation.dim, generator=generator, dtype=torch.float64)
    rotations = random_rotations("uniform-angle", 64, np.random.default_rng(0)).double()
    return x, rotations if representation.space.name == "rotations" else rotations[:, 0]


def _compute_loss_and_gradient(head: RotationLayer, x: Tensor, target: Tensor) -> Tensor:
    x = x.detach().requires_grad_()
    value = head.loss(x, target)
    return torch.cat([value.detach()[..., None], *torch.autograd.grad(value.sum(), x)], -1)


def _is_finite_at_target(head: RotationLayer) -> bool:
    """Check the loss at zero error, where a square root or an arccosine has a NaN gradient."""
    identity = torch.eye(3) if head.representation.space.name == "rotations" else torch.eye(3)[0]
    return bool(_compute_loss_and_gradient(head, identity.flatten(), identity).isfinite().all())


def _check_convergence(head: RotationLayer) -> bool:
    x, target = (tensor.float() for tensor in _generate_samples(head.representation))
    optimizer = torch.optim.Adam([x.requires_grad_()], 0.05)
    for step in range(150):
        head.set_progress(step / 150)
        optimizer.zero_grad()
        head.loss(x, target).sum().backward()
        optimizer.step()
    angles = head.representation.space.angle(head(x.detach()), target)
    return bool(x.isfinite().all() and angles.median() < 0.3)
