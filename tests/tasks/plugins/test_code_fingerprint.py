"""All user code is part of a trial's identity, except for its comments."""

import sys

import pytest

from rotbench.results import leaderboard, load
from rotbench.tasks.registry import Plugin

from ...harness.support import invoke_cli, read_trials
from ...harness.user_project import PLUGIN_SOURCE, PROJECT_SETTINGS, write_project


@pytest.mark.slow
def test_code_edit_retrains_and_tables_show_latest_version(tmp_path):
    def run_training(sizes, *keys):
        plugin = write_project(tmp_path / "code", sizes)
        return invoke_cli("train", plugin, *PROJECT_SETTINGS, *keys, "--out", tmp_path / "out")

    def get_leaderboard_score():
        (row,) = leaderboard(load(tmp_path / "out")).itertuples()
        assert row.seeds == 1
        return row.median_deg

    run_training("WIDTH = 8")
    assert "Reusing 1 stored" in run_training('"""Sizes."""\n\nWIDTH = (8)  # Small.').stderr
    assert "Training 1 of 1" in run_training("WIDTH = 9").stderr
    narrow, wide = read_trials(tmp_path / "out").median_deg
    assert get_leaderboard_score() == wide != narrow
    assert "Older versions of the code" in invoke_cli("query", tmp_path / "out").stdout
    run_training("WIDTH = 8")
    assert get_leaderboard_score() == narrow
    run_training("WIDTH = 9", "representation=6d")
    run_training("WIDTH = 8", "representation=quat")
    assert "different versions of mine" in invoke_cli("query", tmp_path / "out").stdout
    assert "nets" not in sys.modules and str(tmp_path / "code") not in sys.path


def test_package_on_sys_path_is_hashed(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path / "library")
    (tmp_path / "mine.py").write_text(PLUGIN_SOURCE)
    for sizes in ("WIDTH = 8", "WIDTH = 8  # Again.", "WIDTH = 9"):
        write_project(tmp_path / "library", sizes)
        invoke_cli(
            "train", f"plugins={tmp_path}/mine.py", *PROJECT_SETTINGS, "--out", tmp_path / "out"
        )
    trials = read_trials(tmp_path / "out")
    assert trials.median_deg.nunique() == len(trials) == 2


def test_import_by_computed_name_is_rejected(tmp_path):
    plugin = write_project(tmp_path)
    source = PLUGIN_SOURCE.replace(
        "from nets import build", "build = __import__('ne' + 'ts'[:]).build"
    )
    (tmp_path / "mine.py").write_text(source)
    stderr = invoke_cli(
        "train", plugin, *PROJECT_SETTINGS, "--out", tmp_path / "out", code=1
    ).stderr
    assert "add `import nets`" in stderr
    sys.modules.pop("nets.sizes", None)


@pytest.mark.parametrize("line", ["WIDTH = 1 / 0", "import sys; sys.exit(0)"])
def test_module_error_names_file_and_line(tmp_path, line):
    plugin = write_project(tmp_path, f"\n{line}")
    (tmp_path / "mine.py").write_text("import nets\n" + PLUGIN_SOURCE)
    assert "sizes.py, line 2" in invoke_cli("train", plugin, *PROJECT_SETTINGS, code=2).stderr


def test_plugin_digest_is_stable(tmp_path):
    """The digest is part of stored trial ids, so a change would retrain every plugin's trials."""
    (tmp_path / "helper.py").write_text("WIDTH = 8  # A comment.")
    (tmp_path / "mine.py").write_text('"""A docstring."""\nfrom helper import WIDTH')
    assert Plugin.read(tmp_path / "mine.py").digest == "d006c5a20537"
