import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(trylast=True)
def pytest_configure(config):
    os.environ["OMP_NUM_THREADS"] = "1"  # Each xdist worker has one core.
    # With this set, every subprocess would compile all the source again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    if "ROTBENCH_CACHE" not in os.environ:
        # The workers and their subprocesses share one cache, separate from the user's.
        cache = tempfile.TemporaryDirectory()
        os.environ["ROTBENCH_CACHE"] = cache.name
        config.add_cleanup(cache.cleanup)
        if hasattr(config, "cache"):
            # A kernel's file name is a hash of its source, so it is safe to keep between runs.
            Path(cache.name, "kernels").symlink_to(config.cache.mkdir("kernels"))


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("ROTBENCH_TEST_DATA"):
        pytest.skip("ROTBENCH_TEST_DATA is not set")
    return Path(os.environ["ROTBENCH_TEST_DATA"]).absolute()


def pytest_itemcollected(item):
    """Remove `slow(but=TEXT)` from the cases whose id contains TEXT."""
    marker = item.get_closest_marker("slow")
    if marker and "but" in marker.kwargs and marker.kwargs["but"] in item.callspec.id:
        item.own_markers.remove(marker)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no CUDA device")
