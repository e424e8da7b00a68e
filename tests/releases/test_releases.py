"""What each release stored opens whole, and the programs in its manual still run.

Each release_* directory was written by that release, and its examples/ is a copy of that
release's docs/examples. Only the paths in one stored traceback were shortened. None of these files
may change.
"""

import json
import math
import re
import runpy
import shutil
import sys
import warnings
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from scipy.spatial.transform import Rotation

from rotbench.harness import load_model
from rotbench.results import compare, figures, leaderboard, load, merge
from rotbench.sweeps import read_sweep
from rotbench.sweeps.plan import plan_sweep

from ..harness.support import invoke_cli, read_trials, run_subprocess

A0273A6_SEARCH = Path(__file__).with_name("release_a0273a6_search")
A0273A6_MODELS = Path(__file__).with_name("release_a0273a6_models")
DA68349 = Path(__file__).with_name("release_da68349")
EXPECTED = {
    fixture: json.loads((fixture / "expected.json").read_text())
    for fixture in (A0273A6_SEARCH, A0273A6_MODELS, DA68349)
}
SUMMED_COLUMNS = {
    "trials": "median_deg",
    "curves": "value",
    "errors": "value",
    "costs": "forward_ms",
}
MODELS = [
    pytest.param(fixture, model, id=f"{fixture.name}-{model['task']}-{model['backbone']}")
    for fixture in (A0273A6_MODELS, DA68349)
    for model in EXPECTED[fixture]["models"]
]
WAHBA = A0273A6_SEARCH / "examples/wahba.py"
each_fixture = pytest.mark.parametrize("fixture", EXPECTED, ids=lambda path: path.name)


def copy_results(fixture, tmp_path):
    return shutil.copytree(fixture / "results", tmp_path / "results")


def make_inputs(recipe, shape):
    """Return the inputs that write_fixture.py made for this recipe."""
    if isinstance(shape, dict):
        return {name: make_inputs(recipe[name], shape[name]) for name in shape}
    inputs = np.random.default_rng(0).random(shape, dtype=np.float32)
    if recipe == "points":
        inputs *= np.array([1.0, 0.6, 0.3], np.float32)
        inputs -= inputs.mean(-2, keepdims=True)
    if recipe in ("grey", "uint8"):
        inputs = (255 * inputs).astype(np.uint8 if recipe == "uint8" else np.float32)
    if recipe == "rotation":
        inputs = Rotation.from_quat(inputs).as_matrix().astype(np.float32)
    return torch.from_numpy(inputs)


def assert_outputs_match(actual, expected):
    if isinstance(actual, dict):
        actual, expected = tuple(actual[name] for name in expected), expected.values()
    outputs = actual if isinstance(actual, tuple) else (actual,)
    for output, expected_values in zip(outputs, expected, strict=True):
        assert output.flatten().tolist() == pytest.approx(expected_values, abs=1e-4)


def assert_tables_match(results, expected):
    for table, column in SUMMED_COLUMNS.items():
        count, total = results.query(f"SELECT count(*), sum({column}) FROM {table}").iloc[0]
        assert count == expected["counts"][table]
        assert not count or total == pytest.approx(expected["sums"][table])


@each_fixture
def test_tables_and_leaderboard_are_unchanged(fixture):
    results = load(fixture / "results")
    assert_tables_match(results, EXPECTED[fixture])
    board = leaderboard(results)[["test_set", "label", "seeds"]]
    assert board.to_numpy().tolist() == EXPECTED[fixture]["leaderboard"]


@each_fixture
def test_rewriting_in_format_2_loses_and_repeats_nothing(fixture, tmp_path):
    merge(fixture / "results", tmp_path)
    header = json.loads(pq.read_schema(tmp_path / "trials.parquet").metadata[b"rotbench"])
    assert header["format"] == 2
    before, after = load(fixture / "results"), load(tmp_path)
    assert_tables_match(after, EXPECTED[fixture])
    assert after.tasks == before.tasks
    columns = before.trials.columns.drop(["stored_us", "search_scores"])
    before_rows, after_rows = (
        results.trials[columns].set_index("trial_id").sort_index().astype(str)
        for results in (before, after)
    )
    assert after_rows.equals(before_rows)


def test_search_and_costs_of_a0273a6_can_be_analyzed():
    results = load(A0273A6_SEARCH / "results")
    assert "upright bounding box" in invoke_cli("query", A0273A6_SEARCH / "results").stdout
    assert compare(results, baseline="9D (tuned)").seeds.tolist() == [2]
    assert figures.search_history(results) and figures.runtime_and_memory(results)


def test_uncopied_trial_of_a0273a6_is_read_from_pending(tmp_path):
    results = copy_results(A0273A6_MODELS, tmp_path)
    table = pq.read_table(results / "trials.parquet")
    row = table.to_pylist()[0] | {"trial_id": "pending0", "seed": 99}
    entry = {
        "row": row,
        "types": {f.name: "list" if f.type.num_fields else str(f.type) for f in table.schema},
        "task": json.loads(table.schema.metadata[b"rotbench"])["tasks"][row["task"]],
        "curves": {"step": [1], "split": ["test"], "metric": ["mean_deg"], "value": [7.0]},
        "errors": {"split": ["test"], "sample": ["a"], "metric": ["angle_deg"], "value": [7.0]},
    }
    (results / "pending").mkdir(exist_ok=True)
    (results / "pending/1799088048406544527-pending0.json").write_text(json.dumps(entry))
    pending = load(results).where(seed=99)
    assert pending.trials.normalisation.tolist() == ["upright-box"]
    assert pending.query("SELECT value FROM errors").value.tolist() == [7.0]


@pytest.mark.parametrize(("fixture", "expected"), MODELS)
def test_model_predicts_as_it_did(fixture, expected):
    plugins = [fixture / plugin for plugin in expected["plugins"]]
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*plugin.*")
        model = load_model(fixture / "results", expected["trial_id"], plugins=plugins)
    with torch.no_grad():
        outputs = model(make_inputs(expected["inputs"], expected["shape"]))
    assert_outputs_match(outputs, expected["outputs"])
    if prediction := expected.get("predict"):
        source = make_inputs(prediction["inputs"], prediction["shape"]).numpy()
        assert_outputs_match(model.predict(source), prediction["outputs"])


@pytest.mark.parametrize("trial_id", EXPECTED[A0273A6_SEARCH]["predictions"])
def test_model_of_the_search_fixture_predicts_as_it_did(trial_id):
    shape, rotations = EXPECTED[A0273A6_SEARCH]["predictions"][trial_id].values()
    inputs = torch.arange(math.prod(shape)).float().sin().view(shape) / 4
    model = load_model(A0273A6_SEARCH / "results", trial_id, plugins=[WAHBA])
    assert_outputs_match(model(inputs), [rotations])


def test_frames_model_of_a0273a6_is_migrated_without_its_row(tmp_path):
    (expected,) = (m for m in EXPECTED[A0273A6_MODELS]["models"] if "frames" in m["backbone"])
    shutil.copytree(A0273A6_MODELS / "results/weights", tmp_path / "weights")
    model = load_model(tmp_path, expected["trial_id"])
    assert_outputs_match(model(make_inputs("points", expected["shape"])), expected["outputs"])


def test_model_of_a_plugin_is_refused_without_it():
    (expected,) = (m for m in EXPECTED[DA68349]["models"] if m["backbone"] == "mean-pointnet")
    with pytest.raises(ValueError, match="plugin"):
        load_model(DA68349 / "results", expected["trial_id"])


@pytest.mark.parametrize(("fixture", "expected"), MODELS)
@pytest.mark.slow(but="pointcloud-pointnet-small")
def test_trial_is_reused_unless_its_code_has_changed(fixture, expected, monkeypatch):
    monkeypatch.chdir(fixture)
    arguments, is_reused = expected["arguments"], True
    if fixture is A0273A6_MODELS:
        if expected["task"] in ("pointcloud", "unit-vector", "self-supervised"):
            arguments = [*arguments, "normalisation=upright-box", "symmetry=none"]
        if expected["task"] == "self-supervised":
            arguments.append("escape=false")
        has_new_version = expected["task"] == "relocalization" or "frames" in expected["backbone"]
        is_reused = not (has_new_version or expected["plugins"])
    (trial,) = plan_sweep(read_sweep({}, arguments)).trials
    assert (trial.trial_id == expected["trial_id"]) == is_reused


def test_search_of_da68349_is_reused():
    arguments = DA68349 / "search.yaml", "--out", DA68349 / "results", "--dry-run"
    assert re.search(r"(\d+) trials: \1 done, 0 to do\n", invoke_cli("run", *arguments).stdout)


def test_checkpoint_of_da68349_resumes(tmp_path, monkeypatch):
    results, expected = copy_results(DA68349, tmp_path), EXPECTED[DA68349]["checkpoint"]
    monkeypatch.chdir(DA68349)
    invoke_cli("train", *expected["arguments"], "--out", results)
    row = read_trials(results).set_index("trial_id").loc[expected["trial_id"]]
    assert row.resumed_at == expected["resumed_at"]
    assert row.mean_deg == pytest.approx(expected["resumed_mean_deg"], rel=1e-4)


def test_checkpoint_of_a0273a6_resumes(tmp_path):
    results = copy_results(A0273A6_SEARCH, tmp_path)
    arguments = f"plugins={WAHBA}", "task=wahba", "steps=30", "seed=7"
    # That release hashed a plugin differently, so the file needs the trial's present id.
    (trial,) = plan_sweep(read_sweep({}, arguments)).trials
    (checkpoint,) = results.glob("checkpoints/*.pt")
    checkpoint.rename(checkpoint.with_stem(trial.trial_id))
    invoke_cli("train", *arguments, "--out", results)
    row = read_trials(results).iloc[-1]
    assert row.resumed_at == 27
    assert row.mean_deg == pytest.approx(EXPECTED[A0273A6_SEARCH]["resumed_mean_deg"], rel=1e-4)
    assert leaderboard(load(results)).test_set.nunique() == 2


def test_components_given_to_a0273a6_agree_with_the_built_in_ones():
    from rotbench.harness.training.rows import _describe_component
    from rotbench.tasks.registry import load_registry

    registry, stored = load_registry(), load(A0273A6_MODELS / "results").tasks["pointcloud"]
    for key, built_in in (("gradient", registry.gradients), ("loss", registry.losses)):
        infos = stored["components"][key]
        assert infos == {name: _describe_component(built_in[name]) for name in infos}


@pytest.mark.parametrize(
    "plugin",
    [
        *(A0273A6_SEARCH / f"examples/{n}.py" for n in ("cayley", "mean_pointnet", "wahba")),
        *(
            DA68349 / f"examples/{n}.py"
            for n in ("blend", "cayley", "huber", "mean_pointnet", "wahba")
        ),
    ],
    ids=lambda path: f"{path.parents[1].name}-{path.stem}",
)
@pytest.mark.slow(but="wahba")
def test_example_plugin_conforms(plugin):
    assert "  ok " in invoke_cli("check", plugin).stdout


def test_example_task_of_a0273a6_keeps_test_sets_apart(tmp_path):
    for noise in (0.01, 0.5):
        arguments = f"plugins={WAHBA}", "task=wahba", "steps=1", f"noise={noise}"
        invoke_cli("train", *arguments, "--out", tmp_path)
    assert leaderboard(load(tmp_path)).test_set.nunique() == 2


@pytest.mark.parametrize("fixture", [A0273A6_SEARCH, DA68349], ids=lambda path: path.name)
@pytest.mark.slow
def test_five_line_example_learns(fixture, capsys):
    runpy.run_path(str(fixture / "examples/five_lines.py"))
    assert float(re.search(r"[\d.]+", capsys.readouterr().out)[0]) < 5


@pytest.mark.slow
def test_custom_model_example_of_da68349_ends_with_a_report(tmp_path):
    run_subprocess(DA68349 / "examples/own_model.py", cwd=tmp_path, program=[sys.executable])
    (results,) = tmp_path.glob("runs/*")
    assert (results / "report/index.html").exists()
    assert set(read_trials(results).status) == {"done"}
