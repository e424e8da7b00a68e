"""Recovery when one file of a cache or a results directory is deleted, emptied or truncated."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from rotbench.harness.cli import app

from ..tasks.images.native_files import write_cambridge
from .support import (
    TINY_ARGUMENTS,
    invoke_cli,
    read_reproducible_results,
    run_subprocess,
    write_shapes,
)

CORRUPTIONS = {
    "deleted": Path.unlink,
    "emptied": lambda path: os.truncate(path, 0),
    "truncated": lambda path: os.truncate(path, path.stat().st_size * 2 // 3),
}


def list_files(directory):
    return [path.relative_to(directory) for path in sorted(directory.rglob("*")) if path.is_file()]


@pytest.mark.parametrize("task", ["pointcloud", "relocalization"])
@pytest.mark.slow(but="relocalization")
def test_corrupt_or_unwritable_cache_does_not_change_results(tmp_path, monkeypatch, task):
    from rotbench.harness import dry_run
    from rotbench.tasks.data import caching

    monkeypatch.setattr(caching, "_MIN_FILE_AGE_NS", 0)
    monkeypatch.setenv("ROTBENCH_CACHE", str(cache := tmp_path / "cache"))
    (write_shapes if task == "pointcloud" else write_cambridge)(tmp_path / "data")
    keys = {"task": task, "data": tmp_path / "data", "steps": 1, "gradient": "inf"}
    keys |= {"size": 16} if task == "relocalization" else {"backbone": "pointnet-plain"}

    def train_into(name):
        invoke_cli(
            "train", *(f"{key}={value}" for key, value in keys.items()), "--out", tmp_path / name
        )
        return read_reproducible_results(tmp_path / name)

    def read_cache():
        names = [name for name in list_files(cache) if name.suffix != ".lock"]
        return {name: (cache / name).read_bytes() for name in names if name.parts[0] != "kernels"}

    expected, intact = train_into("first"), read_cache()
    assert len(intact) > 10
    for name in intact:
        for corrupt in CORRUPTIONS.values():
            corrupt(cache / name)
            dry_run(keys, out=tmp_path / "first")
            assert read_cache() == intact, name
    assert train_into("again") == expected
    monkeypatch.setenv("ROTBENCH_CACHE", "/dev/null/cache")
    assert train_into("without") == expected


@pytest.mark.slow
def test_truncated_kernel_cache_is_recompiled(tmp_path):
    script = "import torch; from rotbench.layers import RotationLayer as L; "
    script += "print(L('quat')(torch.ones(1, 4)).sum())"
    options = {"program": [sys.executable, "-W", "error"], "env": {"ROTBENCH_CACHE": str(tmp_path)}}
    first = run_subprocess("-c", script, **options).stdout
    (compiled,) = tmp_path.rglob("*.nbc")
    CORRUPTIONS["truncated"](compiled)
    size = compiled.stat().st_size
    assert (
        run_subprocess("-c", script, **options).stdout == first and compiled.stat().st_size > size
    )


@pytest.fixture(scope="module")
def stored_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("stored")
    for seed in (0, 1):
        invoke_cli("train", *TINY_ARGUMENTS, f"seed={seed}", "--keep-weights", "--out", directory)
    return directory


@pytest.mark.parametrize("has_journal", [True, False])
@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.slow(but="truncated-True")
def test_commands_succeed_or_name_corrupt_file(stored_run, tmp_path, corruption, has_journal):
    intact, directory = shutil.copytree(stored_run, tmp_path / "intact"), tmp_path / "run"
    shutil.rmtree(intact / "tensorboard")
    if not has_journal:
        shutil.rmtree(intact / "journal")
    sql = "FROM trials SELECT (SELECT sum(value) FROM errors), (SELECT count() FROM curves)"
    commands = [
        ["query", directory, sql],
        ["merge", directory, "--out", tmp_path / "merged"],
        ["status", directory],
        ["train", *TINY_ARGUMENTS, "--out", directory],
    ]

    def run_commands(name=None):
        for old in (directory, tmp_path / "merged"):
            shutil.rmtree(old, ignore_errors=True)
        shutil.copytree(intact, directory)
        if name:
            CORRUPTIONS[corruption](directory / name)
        runs = [CliRunner().invoke(app, [*map(str, c)], catch_exceptions=False) for c in commands]
        return [(run.exit_code, run.stdout.split("Stored")[-1], run.stderr) for run in runs]

    expected = run_commands()
    for name in list_files(intact):
        file_name = str(name.parent if corruption == "deleted" and name.parent.name else name)
        for actual, (_, expected_stdout, _) in zip(run_commands(name), expected, strict=True):
            code, stdout, stderr = actual
            assert stdout == expected_stdout or (code == 2 and file_name in stderr), (name, actual)


def test_conflicted_copies_and_foreign_files_are_ignored(stored_run, tmp_path):
    directory, sql = shutil.copytree(stored_run, tmp_path / "run"), "SELECT count(*) FROM errors"
    expected = invoke_cli("query", directory, sql).stdout
    for path in [
        *directory.glob("*.parquet/*"),
        *directory.glob("journal/*"),
        directory / "trials.parquet",
    ]:
        shutil.copy(path, path.with_stem(f"{path.stem} (conflicted copy)"))
    (directory / "journal/Thumbs.db").touch()
    (thumbnails := directory / "errors.parquet/Thumbs.db").touch()
    assert invoke_cli("query", directory, sql).stdout == expected
    invoke_cli("train", *TINY_ARGUMENTS, "--out", directory)
    thumbnails.unlink()
    assert read_reproducible_results(directory) == read_reproducible_results(stored_run)
