"""A score is marked comparable only where the protocol and the data match."""

import json

import pytest

from rotbench.results import against_published, load
from rotbench.results.analysis.labels import format_value
from rotbench.results.analysis.published_matching import find_setting_differences
from rotbench.results.published import PROTOCOLS, load_published_scores
from rotbench.sweeps import read_sweep
from rotbench.sweeps.plan import plan_sweep
from rotbench.sweeps.resolve import Resolver
from rotbench.tasks.core.stages import RECIPE_KEYS
from rotbench.tasks.registry import load_registry

from .synthetic import make_trial, write_trials

TASK_PROTOCOLS = PROTOCOLS["tasks"]
PAPER_SETTINGS = {"backbone": "pointnet2-msg", "points": 1024, "sampling": "random", "steps": 30000}
PAPER_SETTINGS |= {"batch_size": 20, "lr": 1e-3}
AIRPLANES = {"category": "airplane", "data_counts": json.dumps({"train": 626, "test": 100})}
BOTTLES = {"category": "bottle", "data_counts": json.dumps({"train": 335, "test": 100})}


@pytest.mark.parametrize(
    ("changes", "median", "reason"),
    [
        ({}, 3.1, ""),
        ({"gradient": "inf"}, 3.7, ""),
        ({"steps": 29999}, 3.1, "steps=29999 (published: 30000)"),
        ({"rotations": "haar"}, 3.1, "rotations=haar"),
        ({"lam": "0.1"}, 3.1, "lam=0.1"),
        ({"generated": True}, 3.1, "generated"),
        ({"data_counts": None}, 3.1, "not recorded"),
        ({"data_counts": '{"train": 888, "test": 100}'}, 3.1, "888 training"),
        ({"search_id": "s"}, 3.1, "a search"),
        (AIRPLANES, 2.0, "manually_aligned"),
        (
            AIRPLANES | {"data": "/d/modelnet40_manually_aligned", "loss": "flow", "tau": "2.5"},
            2.1,
            "",
        ),
        (BOTTLES | {"task": "unit-vector", "representation": "3d", "gradient": "inf"}, 1.1, ""),
        ({"task": "self-supervised", "loss": "chamfer", "tau": "0.1"}, 1.2, "one chair"),
    ],
)
def test_each_protocol_deviation_is_reported(tmp_path, changes, median, reason):
    rows = [
        make_trial(**PAPER_SETTINGS | changes),
        make_trial(category="lamp"),
        make_trial(loss="geodesic"),
    ]
    (row,) = against_published(load(write_trials(tmp_path, rows))).itertuples()
    assert row.median_deg_published == median
    assert row.comparable == (not reason) and reason in row.reasons and ";" not in row.reasons


def test_published_tasks_have_protocols_and_sample_counts():
    scores = load_published_scores().dropna(subset="category")
    assert set(scores.task) == set(TASK_PROTOCOLS)
    for task, categories in scores.groupby("task").category:
        if not {"doubt", "generated"} & TASK_PROTOCOLS[task].keys():
            assert set(categories) <= set(TASK_PROTOCOLS[task]["counts"])


@pytest.mark.slow(but="pointcloud")
@pytest.mark.parametrize("name", [*TASK_PROTOCOLS, "flow"])
def test_paper_sweeps_match_protocols_in_every_key(name):
    sweep, resolver = read_sweep(f"paper-{name}"), Resolver(load_registry(()))
    configs = [
        resolver.resolve_config(values).model_dump(mode="json")
        for values in sweep.iterate_combinations()
    ]
    for config in configs:
        settings = {key: format_value(value) for key, value in config.items()}
        assert find_setting_differences(config["task"], settings) == []
    join_keys = {"task", "category", "loss", "representation", "gradient", "seed"}
    if not config["category"]:  # The category comes from the data, as Wahba's angle range does.
        configs = [trial.config for trial in plan_sweep(sweep).trials]
        join_keys |= {"max_angle"}
    # `repeats` changes no score.
    for key in {*sweep.axes, *RECIPE_KEYS} - join_keys - {"repeats"}:
        assert find_setting_differences(config["task"], settings | {key: "other"}), key
    published = load_published_scores(config["task"])
    published = published[published.loss == config["loss"]]
    assert {each["category"] for each in configs} == set(published.category)
    task = resolver.get_task(config["task"])
    assert set(published.metric) <= {metric.name for metric in task.metrics}
    typed_configs = [task.Config.from_stored(each) for each in configs]
    labels = {resolver.registry.get_method_label(each) for each in typed_configs}
    assert set(published.method) <= labels
