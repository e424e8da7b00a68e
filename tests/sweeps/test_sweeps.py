"""Reading, overriding and planning sweeps."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rotbench.sweeps import Sweep, read_sweep
from rotbench.sweeps.plan import plan_sweep
from rotbench.tasks.data.shapes.clouds import load_category

from ..harness.support import TINY_PLUGIN, write_shapes


@pytest.fixture
def plan(tmp_path):
    def plan_text(text, *overrides):
        (tmp_path / "sweep.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        load_category.cache_clear()
        return plan_sweep(read_sweep(str(tmp_path / "sweep.yaml"), overrides))

    return plan_text


def get_ids(plan):
    return [trial.trial_id for trial in plan.trials]


def get_values(plan, *keys):
    return [tuple(trial.config[key] for key in keys) for trial in plan.trials]


def test_quick_has_thirteen_methods_and_three_seeds():
    trials = plan_sweep(read_sweep("quick")).trials
    assert len(trials) == 39 and len({trial.cell_id for trial in trials[:13]}) == 13


def test_paper_sweep_matches_published_protocol(tmp_path):
    paper = plan_sweep(
        read_sweep("paper-pointcloud", [f"data={write_shapes(tmp_path)}", "category=thing"])
    )
    assert (
        get_values(paper, "backbone", "steps", "batch_size", "points", "lr")
        == [("pointnet2-msg", 30000, 20, 1024, 1e-3)] * 11
    )


def test_ignored_axes_collapse_and_conflicts_give_one_notice(plan):
    planned = plan(
        "representation: [euler, 6d]\ngradient: [autograd, pmg, rpmg]\n"
        "tau: [auto, 0.1]\nlam: [0.01, 0.1]"
    )
    assert get_values(planned, "representation", "gradient", "tau", "lam")[:4] == [
        ("euler", "autograd", None, None),
        ("6d", "autograd", None, None),
        ("6d", "pmg", "auto", None),
        ("6d", "pmg", "0.1", None),
    ]
    assert len(planned.trials) == 8 and len(planned.notices) == 1


def test_groups_multiply_and_overrides_replace_everywhere(plan):
    text = "vary:\n  a: [{lr: 0.1}, {lr: [0.2, 0.3], steps: 5}]\n  b: [{seed: 1}, {seed: 2..3}]"
    assert len(plan(text).trials) == 9
    assert sorted(get_values(plan(text, "lr=0.5", "seed=7"), "lr", "steps", "seed")) == [
        (0.5, 5, 7),
        (0.5, 2000, 7),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "\ufefflr: 1e-3\r\nrepresentation: Quaternion\r\ntau: .250\r\n",
        "LR: 0.0010\n\nRepresentation: QUAT\ntau: 'linear:0.25:0.25'\nsteps: 2e3\nname: other",
        "lr: [0.001, 1E-3]\nrepresentation: quat\ntau: 25e-2\nbatch-size: 032".encode("utf-16"),
    ],
)
def test_equivalent_spellings_give_same_trial_id(plan, text):
    assert get_ids(plan(text)) == get_ids(plan("lr: 0.001\nrepresentation: quat\ntau: 0.25"))


def test_numeric_category_stays_text_and_data_is_relative_to_sweep_file(plan, tmp_path):
    write_shapes(tmp_path / "shapes", category="03001627")
    assert get_values(plan("data: shapes\ncategory: 03001627"), "category") == [("03001627",)]


def test_ids_depend_on_data_content_not_path(plan, tmp_path):
    write_shapes(tmp_path / "a")
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    assert get_ids(plan("data: a")) == get_ids(plan("data: b"))
    np.save(tmp_path / "b/thing/test/test_0.npy", np.random.default_rng(9).random((50, 3)))
    assert get_ids(plan("data: a")) != get_ids(plan("data: b"))


def test_plugin_edit_changes_only_ids_of_its_trials(plan, tmp_path):
    shutil.copy(TINY_PLUGIN, tmp_path / "mine.py")
    text = "plugins: mine.py\ntask: [pointcloud, tiny]"
    before = get_ids(plan(text))
    (tmp_path / "mine.py").write_text(TINY_PLUGIN.read_text().replace("(9, ", "(9,  ") + "# Hm.")
    assert get_ids(plan(text)) == before
    (tmp_path / "mine.py").write_text(TINY_PLUGIN.read_text().replace("(0.05)", "(0.06)"))
    assert [a == b for a, b in zip(before, get_ids(plan(text)), strict=True)] == [True, False]


ALIAS_BOMB = "a0: &a0 [1, 1, 1, 1, 1, 1, 1, 1, 1]\n" + "".join(
    f"a{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 9)}]\n" for i in range(1, 12)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stpes: 5", "mean 'steps'"),
        ("lambda: 0.1", "mean 'lam'"),
        ("serach: {trials: 3}", "mean 'search'"),
        ("representation: 9dd", "mean '9d'"),
        ("backbone: pointnet-smal", "mean 'pointnet-small'"),
        ("rotations: har", "mean 'haar'"),
        ("tau: -0.1\ngradient: autograd", "tau: .*negative"),
        ("tau: atuo", "mean 'auto'"),
        ("lam: 2", "between 0"),
        ("lr: nan", "lr: .*finite"),
        ("lr: 0,001", "lr: '0,001'"),
        ("steps: 30.000", "not an integer"),
        ("seed: 0,1", "seed"),
        ("seed: []", "needs a value"),
        ("seed:", "needs a value"),
        ("lr: 1\nLR: 2", "line 2.*twice"),
        ("lr: [1", "not valid YAML"),
        ("", "key: value"),
        ("category: chair", "needs data="),
        ("data: nowhere", "no directory at .*nowhere"),
        ("representation: euler", "nothing to train"),
        ("vary: {a: [{lr: 1}], b: [{lr: 2}]}", "both set"),
        ("lr: 1\nsearch: {trials: 2, space: {lr: 'log:1:2'}}", "both set and searched"),
        ("search: {trials: 2, space: {lam: 'log:0.1:2'}}", "between 0"),
        ("search: {trials: 2, space: {lrr: 'log:1:2'}}", "mean 'lr'"),
        ("search: {trials: 2, space: {tau_end: 'log:1:2'}}", "both ends"),
        ("seed: 0..999\nsteps: 1..1001", "1,001,000 trials"),
        ("seed: 0..99999999999", "limit"),
        pytest.param(ALIAS_BOMB, "aliases", id="alias bomb"),
        ("a: &a [*a]", "aliases"),
        pytest.param("a: " + "[" * 50_000, "nest", id="deep"),
    ],
)
def test_invalid_sweep_error_names_cause(plan, text, message):
    with pytest.raises(ValueError, match=message):
        plan(text)


@given(st.lists(st.text("ab=,.[]0 1", max_size=8), max_size=3))
def test_any_override_is_parsed_or_rejected(assignments):
    sweep = Sweep("any")
    try:
        sweep.override(assignments)
    except ValueError:
        return
    assert len(sweep.axes) == len(assignments) and all(all(each) for each in sweep.axes.values())


def test_explicit_default_gives_same_trial_id():
    def plan_ids(*overrides):
        return [trial.trial_id for trial in plan_sweep(read_sweep("quick", overrides)).trials]

    assert plan_ids("compile=false", "unaligned=Refuse") == plan_ids() != plan_ids("compile=true")
