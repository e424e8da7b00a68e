"""The example plugins, `rotbench check`, and installed plugins."""

from pathlib import Path

import pytest

from rotbench.tasks.registry import Registry

from ...harness.support import invoke_cli, read_trials

EXAMPLES = Path(__file__).parents[3] / "docs/examples"


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("cayley", ["representation=cayley", "gradient=autograd"]),
        ("mean_pointnet", ["backbone=mean-pointnet"]),
        ("wahba", ["task=wahba", "noise=0.05"]),
    ],
)
@pytest.mark.slow(but="cayley")
def test_example_plugins_conform_and_learn(tmp_path, name, settings):
    assert "  ok " in invoke_cli("check", EXAMPLES / f"{name}.py").stdout
    invoke_cli("train", f"plugins={EXAMPLES / name}.py", *settings, "steps=300", "--out", tmp_path)
    assert read_trials(tmp_path).median_deg[0] < 55


@pytest.mark.parametrize(
    ("name", "original", "replacement", "check_name"),
    [
        ("cayley", " / quaternion.norm(dim=-1, keepdim=True)", "", "decode gives rotations"),
        ("wahba", "count(first_step)", "count()", "batches resume"),
        ("wahba", "self.config.seed, ", "", "batches change with the seed"),
        ("wahba", "else 2", "else 1", "validation is not the test set"),
        ("wahba", '{"angle_deg"', '{"angle"', "evaluate gives the errors"),
        ("wahba", "noise: Annotated", "device: int = 0\n    noise: Annotated", "no key or metric"),
    ],
)
def test_check_detects_contract_violation(tmp_path, name, original, replacement, check_name):
    (path := tmp_path / "mine.py").write_text(
        (EXAMPLES / f"{name}.py").read_text().replace(original, replacement)
    )
    assert f"FAILED {check_name}" in invoke_cli("check", path, code=1).stdout


def test_installed_plugin_is_found_and_edits_change_its_version(tmp_path, monkeypatch):
    (info := tmp_path / "my_maps-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: my-maps\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[rotbench.plugins]\nmaps = my_maps\n")
    (package := tmp_path / "my_maps").mkdir()
    (package / "__init__.py").write_text("from .inner import Cayley\n")
    (package / "inner.py").write_text(source := (EXAMPLES / "cayley.py").read_text())
    monkeypatch.syspath_prepend(tmp_path)
    before = Registry(())
    (package / "inner.py").write_text(source + "EDITED = True\n")
    registries = before, Registry(())
    versions = {each.get_version(each.representations["cayley"]) for each in registries}
    assert len(versions) == 2 and list(before.components_by_plugin) == ["maps"]
