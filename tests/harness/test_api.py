"""`run` and `train` from a script and from a notebook."""

import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pytest

from rotbench.harness import TrialsFailed, dry_run, run, train
from rotbench.layers import InputError, Loss
from rotbench.sweeps import read_sweep

from .patches import apply_patches
from .support import TINY_PLUGIN, invoke_cli, run_subprocess

EXAMPLES = Path(__file__).parents[2] / "docs/examples"
TINY_SWEEP = {"task": "tiny", "plugins": TINY_PLUGIN}


@pytest.fixture(autouse=True)
def no_ray_or_figures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with apply_patches(["no-ray", "no-figures"]):
        yield


@pytest.mark.slow
def test_example_notebook_runs_twice_in_one_kernel(tmp_path, monkeypatch):
    for name in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    notebook = nbformat.read(EXAMPLES / "own_model.ipynb", 4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    script = (EXAMPLES / "own_model.py").read_text()
    assert script.endswith("\n\n\n".join(cell.source for cell in code[:-1]) + "\n")
    assert len(code[-2].source.splitlines()) + script.count("from rotbench") <= 10
    nbclient.execute(notebook, cwd=tmp_path, timeout=300)
    pages = [output.data["text/html"] for output in code[-2].outputs if "data" in output]
    assert "<progress" in pages[0] and "18 of 18 trials finished" in pages[0]
    by_joint, ranked = pages[1].split("<h4>")[1:]
    assert "joint 20" in by_joint and ranked.index("TPMG-9D") < ranked.index("Quaternion")
    assert ranked.count("±") >= 6 * 5
    printed = "".join(output.get("text", "") for output in code[-1].outputs)
    assert "Reusing 6 stored" in printed and "Training 6 of 12" in printed


@pytest.mark.slow
def test_run_is_rejected_if_ray_is_already_imported(tmp_path):
    script = "import ray\nfrom rotbench.harness import run\n"
    script += f"try: run({{'task': 'tiny'}}, plugins={str(TINY_PLUGIN)!r})\n"
    script += "except ValueError as error: print(error)"
    assert "already imported Ray" in run_subprocess("-c", script, program=[sys.executable]).stdout


def test_dict_sweep_equals_yaml_sweep(tmp_path):
    (tmp_path / "s.yaml").write_text(
        "seed: 0..2\nlr: [0.1, 0.001]\ncompile: False\ndata: shapes\n"
        "vary: {m: [{gradient: rpmg, lam: 0.5}]}\nsearch: {trials: 3, space: {clip: 'log:1:2'}}"
    )
    sweep = {"seed": range(3), "lr": np.array([0.1, 1e-3]), "compile": False, "name": "s"}
    sweep |= {"data": Path("shapes"), "vary": {"m": [{"gradient": "rpmg", "lam": 0.5}]}}
    sweep |= {"search": {"trials": 3, "space": {"clip": "log:1:2"}}, "category": None}
    assert read_sweep(sweep) == read_sweep(tmp_path / "s.yaml")


def test_run_returns_results_and_reuses_stored_trials(capsys):
    handler = signal.getsignal(signal.SIGTERM)
    first = run(TINY_SWEEP, seed=[0, 1])
    with ThreadPoolExecutor(1) as thread:
        second = thread.submit(run, TINY_SWEEP, seed=range(3)).result()
    assert (len(first.trials), len(second.trials)) == (2, 3)
    assert "Reusing 2 stored" in capsys.readouterr().err
    assert (
        Path("runs/tiny/report/index.html").exists() and signal.getsignal(signal.SIGTERM) == handler
    )
    dry_run(TINY_SWEEP, seed=range(4))
    assert "4 trials: 3 done, 1 to do" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"sead": 1}, "Did you mean 'seed'"),
        ({"patience": 60}, "now called step_timeout"),
        ({"seed": []}, "needs a value"),
        ({"plugins": [3]}, "neither"),
        ({"plugins": [dict]}, "is no Gradient"),
        ({"cpus_per_trial": 0}, "positive integer"),
        ({"out": "/dev/null/x"}, "another --out"),
    ],
)
def test_bad_input_raises_and_writes_nothing(arguments, cause):
    with pytest.raises(InputError, match=cause):
        run(TINY_SWEEP, **arguments)
    assert not Path("runs").exists()


def test_patience_option_is_rejected_with_its_new_name():
    assert "--step-timeout" in invoke_cli("run", "quick", "--patience", 60, code=2).stderr
    assert not Path("runs").exists()


@pytest.mark.parametrize(("fault", "cause"), [("raise", "asked to fail"), ("exit", "SystemExit")])
def test_failed_trial_raises_with_results(fault, cause):
    with pytest.raises(TrialsFailed, match="1 of 2") as raised:
        run(TINY_SWEEP, fault=["none", fault])
    assert cause in raised.value.results.where(status="failed").trials.error[0]


def test_plugin_class_identity_follows_behavior():
    def make_loss(power, docstring):
        class Power(Loss):
            __doc__, name = docstring, "power"

            def forward(self, space, prediction, target):
                return space.angle(prediction, target) ** power

        return Power

    def count_stored_trials(*arguments):
        keys = {"loss": "power", "gradient": "autograd"}
        return len(train(TINY_SWEEP, plugins=[make_loss(*arguments)], **keys).trials)

    assert [
        count_stored_trials(2, "One."),
        count_stored_trials(2, "Another."),
        count_stored_trials(3, "One."),
    ] == [1, 1, 2]


def test_train_prints_steps_and_settings(capsys):
    train(TINY_SWEEP, pause=0.06, lr=0.02)
    captured = capsys.readouterr()
    assert "of 20: loss " in captured.err and " left" in captured.err and "lr=0.02" in captured.out
