"""Builds every Triton kernel of the layer for sm_75, sm_80 and sm_90. It needs no GPU.

python -m tests.benchmarks.triton_builds
"""

import itertools

from rotbench.layers import RotationLayer, symmetry
from rotbench.layers.registry import DIRECTION, GRADIENTS, LOSSES, REPRESENTATIONS, find_conflict
from rotbench.tasks.backbones.points import principal_axes

from ..layers.triton_support import compile_kernel_for_gpu


def iterate_kernels():
    """Yield kernels for each representation and gradient under l2, and for 9d under each loss."""
    yield from (
        symmetry._DISCRETE_KERNEL,
        symmetry._CONTINUOUS_KERNEL,
        principal_axes._FRAME_KERNEL,
    )
    for representation, gradient, loss in itertools.product(
        [*REPRESENTATIONS.values(), DIRECTION], GRADIENTS.values(), LOSSES.values()
    ):
        is_selected = loss.name == "l2" or (
            representation.name == "9d" and not loss.reads_raw_output
        )
        if is_selected and not find_conflict(representation, gradient, loss, ["target"]):
            formulas = RotationLayer(representation, gradient, loss=loss)._formulas
            yield formulas._build_kernel(loss)
            if loss.name == "l2" and gradient.name == "autograd":
                yield formulas._build_kernel("decode")
            if loss.name == "l2" and gradient.name != "inf" and "target" not in gradient.needs:
                yield formulas._build_kernel("backward")


if __name__ == "__main__":
    for count, kernel in enumerate(iterate_kernels(), 1):
        assert all(
            compile_kernel_for_gpu(kernel, capability)["cubin"] for capability in (75, 80, 90)
        )
        print(f"{count} kernels built", end="\r", flush=True)
    print()
