import json

import pandas as pd
import pytest

from rotbench.harness.cost import _build_layer_passes
from rotbench.harness.training.trainer import initialize_model
from rotbench.results.store.costs import store_costs
from rotbench.results.store.storage import open_storage

from .support import build_patched_command, invoke_cli, make_task, run_subprocess


@pytest.mark.slow
def test_cost_measures_layer_and_step_and_keeps_earlier_rows(tmp_path):
    options = "--repeats", 2, "--out", tmp_path
    run_subprocess(
        "cost",
        "representation=9d",
        "gradient=rpmg",
        *options,
        program=build_patched_command("no-figures"),
    )
    costs = pd.read_parquet(tmp_path / "costs.parquet")
    assert costs.groupby(["scope", "method"]).size().to_dict() == {
        ("layer", "RPMG-9D"): 2,
        ("step", "RPMG-9D"): 2,
    }
    assert costs.repeat.tolist() == [0, 1, 0, 1] and costs.peak_memory_mib.nunique() == 2
    assert (costs[["forward_ms", "backward_ms"]] > 0).all(axis=None)
    # The two hidden layers of 32 clouds of 64 points are 0.75 MiB by themselves.
    memory = costs.groupby("scope").peak_memory_mib.max()
    assert 0 < memory["layer"] < 0.1 and 0.75 < memory["step"] < 3
    assert "RPMG-9D" in (tmp_path / "report/index.html").read_text()

    store_costs([json.loads(costs.iloc[0].to_json()) | {"forward_ms": 7.0}], open_storage(tmp_path))
    after = pd.read_parquet(tmp_path / "costs.parquet")
    assert after.scope.tolist() == ["layer", "step", "step"] and after.forward_ms[0] == 7
    assert "one value of lr" in invoke_cli("cost", "lr=1,2", *options, code=2).stderr


def test_layer_is_timed_with_configured_loss():
    task = make_task(gradient="autograd", loss="fisher", points=16)
    forward, _ = _build_layer_passes(task)
    model = initialize_model(task)
    clouds, rotations = next(task.batches(None, 0))
    x = model.network(clouds)
    assert forward() == model.head.loss(x, rotations, kind="fisher").mean()
    assert forward() != model.head.loss(x, rotations, kind="l2").mean()
