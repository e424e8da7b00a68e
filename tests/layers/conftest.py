import pytest
import torch

from rotbench.layers.backends import kernel


@pytest.fixture(autouse=True)
def _fixed_seed():
    torch.manual_seed(0)


@pytest.fixture
def disable_kernels(monkeypatch):
    """A function that makes CPU tensors take the torch fallback instead of the Numba kernels."""
    return lambda: monkeypatch.setattr(kernel, "is_in_cpu_memory", lambda tensor: False)


@pytest.fixture(params=["compiled", "torch"])
def backend(request, disable_kernels):
    """Runs a test with the Numba kernels and with the torch fallback."""
    if request.param == "torch":
        disable_kernels()
    return request.param
