"""The `autoencoder`, `wahba-pairs` and `fourier` tasks."""

import itertools

import pytest
import torch
from scipy.spatial.transform import Rotation

from rotbench.layers import geodesic_angle
from rotbench.results import against_published, load
from rotbench.tasks.synthetic.fourier import EarlyStoppingModel
from rotbench.tasks.synthetic.regression import solve_wahba

from ...harness.support import invoke_cli, make_task, run_training


@pytest.mark.slow
def test_autoencoder_max_error_reveals_quaternion_discontinuity():
    def measure_max_error(name):
        task = make_task(task="autoencoder", representation=name, gradient="autograd", steps=600)
        return run_training(task).metrics["max_deg"]

    assert measure_max_error("6d") < 30 and measure_max_error("quat") > 120


def test_wahba_pairs_match_labels_and_solver_matches_scipy():
    task = make_task(task="wahba-pairs", max_angle=10)
    pairs, rotations = next(task.batches(None, 0))
    u, v = pairs.split(3, -1)
    assert u.norm(dim=-1).std() < 1e-6
    assert (v - u @ rotations.mT).std() == pytest.approx(0.01, rel=0.05)
    assert 5 < geodesic_angle(rotations, torch.eye(3)).rad2deg().max() <= 10
    expected = Rotation.align_vectors(v[0].double(), u[0].double())[0].as_matrix()
    assert solve_wahba(pairs)[0].numpy() == pytest.approx(expected, abs=1e-8)
    assert "mean error of 0.11" in task.inspect(task.config, "test").caveats[0]


@pytest.mark.slow
def test_published_figures_depend_on_max_angle(tmp_path):
    settings = "task=wahba-pairs", "representation=quat", "gradient=autograd", "steps=1"
    for angle in (10, 180):
        invoke_cli("train", *settings, f"max_angle={angle}", "--out", tmp_path)
    comparison = against_published(load(tmp_path))
    assert comparison.median_deg_published.tolist() == [0.5, 6.6]
    assert (
        "steps=1 (published: 500)" in comparison.reasons[0]
        and "max_angle" not in comparison.reasons[0]
    )


def test_fourier_splits_are_disjoint_and_share_standardization():
    samples = make_task(task="fourier")._samples
    inputs = torch.cat([inputs for inputs, _ in samples.values()])
    assert len(inputs.unique(dim=0)) == 2200
    assert samples["train"][1].std() == pytest.approx(1) != samples["test"][1].std()
    quaternion_samples = make_task(task="fourier", representation="quat", sign="random")._samples
    assert torch.equal(quaternion_samples["test"][1], samples["test"][1])


@pytest.mark.parametrize(
    ("sign", "min_w"), [("half-space", 0), ("augmented", -0.1), ("random", -1)]
)
def test_sign_controls_quaternion_hemisphere(sign, min_w):
    task = make_task(task="fourier", representation="quat", sign=sign)
    w = torch.cat([inputs[:, 0] for inputs, *_ in itertools.islice(task.batches(None, 0), 24)])
    assert min_w <= w.min() < min_w + 0.1
    assert (task._samples["test"][0][:, 0].min() < 0) == (min_w == -1)


def test_early_stopping_keeps_best_weights_after_stopping():
    model, one = EarlyStoppingModel(torch.nn.Linear(1, 1, bias=False)), torch.ones(1, 1)
    for weight in (5, 3, 2, *[4] * 10, 1):
        torch.nn.init.constant_(model.network.weight, weight)
        model.update_best(one, torch.zeros(1))
    assert model(one) == 2


@pytest.mark.slow
def test_matrix_input_beats_random_sign_quaternion():
    def measure_rmse(**keys):
        return run_training(make_task(task="fourier", steps=300, **keys)).metrics["rmse"]

    matrix_rmse = measure_rmse(representation="9d")
    assert matrix_rmse < 0.5 * measure_rmse(representation="quat", sign="random")
