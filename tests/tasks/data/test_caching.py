import os

import numpy as np
import pytest

from rotbench.tasks.data import caching


def test_cached_fingerprint_detects_edit_with_same_size_and_mtime(tmp_path, monkeypatch):
    (path := tmp_path / "file").write_text("one")
    uncached, stat = caching.fingerprint_files([path]), path.stat()
    monkeypatch.setattr(caching, "_MIN_FILE_AGE_NS", 0)
    assert caching.fingerprint_files([path]) == uncached
    while path.stat().st_ctime_ns == stat.st_ctime_ns:
        path.write_text("two")
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert caching.fingerprint_files([path]) != uncached


def test_failed_computation_is_not_cached_and_successful_one_runs_once(tmp_path):
    key = caching.compute_fingerprint(tmp_path)
    with pytest.raises(ZeroDivisionError):
        caching.get_or_create_arrays("test", key, lambda: 1 / 0)
    caching.get_or_create_arrays("test", key, lambda: {"a": np.arange(3)})["a"][0] = 7
    assert caching.get_or_create_arrays("test", key, lambda: 1 / 0)["a"].tolist() == [0, 1, 2]
