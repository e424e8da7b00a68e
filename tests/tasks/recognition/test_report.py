"""The tables and figures of the report's recognition section."""

from dataclasses import replace

import pytest

from rotbench.harness.sections.recognition import build_figures, build_tables
from rotbench.harness.training.job import Job, run_job
from rotbench.results import load
from rotbench.results.store.storage import open_storage
from rotbench.results.store.writing import Store
from rotbench.sweeps.resolve import Resolver
from rotbench.tasks.registry import load_registry

from ...results.support import make_result
from .support import SMALL_CONFIG, write_photos


def store_results(directory, results):
    store = Store(open_storage(directory))
    for result in results:
        store.commit(result)
    store.publish()
    return load(directory)


@pytest.fixture(scope="module")
def trial_result(tmp_path_factory):
    directory, resolver = tmp_path_factory.mktemp("photos"), Resolver(load_registry())
    overrides = {"branches": "spherical+image", "spherical_epochs": 2, "image_epochs": 2}
    trial = resolver.build_trial(
        resolver.resolve_config(SMALL_CONFIG | overrides | {"data": str(write_photos(directory))})
    )
    result, _ = run_job(Job(trial, 1, False, str(directory), "no checkpoints", 60, False))
    assert result.row["status"] == "done", result.row["error"]
    return result


def copy_result(trial_result, cell, seed, correct_counts, **changes):
    """Return a copy with `correct_counts` correct among ten seen and ten unseen samples."""
    rows = [
        ("test", f"{group}/disc/{index}", metric, float(index < count))
        for metric, count in correct_counts.items()
        for group in ("seen", "unseen")
        for index in range(10)
    ]
    errors = dict(zip(trial_result.errors, map(list, zip(*rows, strict=True)), strict=True))
    identity = {"trial_id": f"{cell}_{seed}", "cell_id": cell, "seed": seed}
    return replace(trial_result, row=trial_result.row | identity | changes, errors=errors)


def test_section_is_empty_for_other_tasks(tmp_path):
    results = store_results(tmp_path, [make_result()])
    assert build_tables(results) == build_figures(results) == {}


def test_section_shows_branches_modules_and_invariance(tmp_path, trial_result):
    results = store_results(tmp_path, [trial_result])
    branches, modules = build_tables(results).values()
    assert set(branches.Setting) == {"spherical+image (inflation)"}
    fusion = branches.set_index("Branch").loc["Fusion"]
    assert fusion["Seen objects (%)"] == f"{trial_result.row['acc_seen']:.1f}"
    assert fusion["Unseen objects (%)"] == f"{trial_result.row['acc_unseen']:.1f}"
    assert modules.Module.tolist() == ["spherical", "image"]
    (figure,) = build_figures(results).values()
    assert figure.axes[0].images[0].get_array().shape == (17, 64)


def test_seeds_are_averaged_and_settings_are_separate(tmp_path, trial_result):
    def make_counts(fusion, spherical, image):
        return {"correct": fusion, "correct_spherical": spherical, "correct_image": image}

    trials = [
        copy_result(trial_result, "a", 0, make_counts(7, 8, 5)),
        copy_result(trial_result, "a", 1, make_counts(7, 4, 5)),
        copy_result(trial_result, "a", 2, make_counts(0, 0, 0), role="search"),
        copy_result(trial_result, "b", 0, make_counts(0, 0, 0), bandwidth=9, status="diverged"),
        copy_result(trial_result, "c", 0, make_counts(1, 1, 1), test_fingerprint="other"),
    ]
    (table,) = (t for t in build_tables(store_results(tmp_path, trials)).values() if len(t) == 8)
    first, second = (each for _, each in table.groupby("Setting"))
    expected = ["60.0 ± 28.3", "50.0 ± 0.0", "70.0 ± 0.0", "+10.0 ± 28.3"]
    assert first["Unseen objects (%)"].tolist() == expected
    assert set(second.Seeds) == {"1 (1 diverged)"}


def test_ablation_groups_cells_by_rotation_count(tmp_path, trial_result):
    trials = [
        copy_result(
            trial_result,
            f"cell{angle_count}",
            seed,
            {"correct_image": count + 2 * seed},
            **settings,
        )
        for angle_count, lr, count in ((12, 0.1, 6), (0, 0.1, 2), (4, 0.1, 4), (36, 0.5, 0))
        for settings in [{"turns": angle_count, "image_lr": lr, "branches": "image"}]
        for seed in (0, 1)
    ]
    (figure,) = build_figures(store_results(tmp_path, trials)).values()
    for axes in figure.axes:
        assert [each.get_text() for each in axes.get_xticklabels()] == ["0", "4", "12"]
        assert axes.lines[0].get_ydata() == pytest.approx([30, 50, 70])
