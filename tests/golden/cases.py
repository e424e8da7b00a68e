"""Short trials whose numbers are pinned, and the command that pins them again.

python -m tests.golden.cases

It records the cases that are new or whose id has changed with a version, and no others.
"""

import itertools
import json
import os
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import pandas as pd
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.nn.parameter import is_lazy

from ..harness.support import invoke_cli, read_trials

PINNED = Path(__file__).with_name("numbers.json")
_AS_PUBLISHED = "normalisation=upright-box symmetry=none"
_POSE_FREE = "steps=4 batch_size=8 points=16"
_CLOUDS = f"{_POSE_FREE} {_AS_PUBLISHED}"
_IMAGES = "steps=4 batch_size=8 size=16"
CASES = [
    *(f"{_CLOUDS} gradient={name}" for name in ("autograd", "inf", "mg", "pmg", "rpmg")),
    f"{_CLOUDS} representation=quat loss=geodesic tau=gt lam=linear:0:1 rotations=haar",
    f"{_CLOUDS} representation=6d loss=flow sampling=random",
    f"{_CLOUDS} gradient=autograd loss=fisher",
    f"{_CLOUDS} gradient=autograd loss=laplace",
    f"{_CLOUDS} backbone=pointnet-frames",
    f"{_CLOUDS} task=self-supervised escape=false",
    f"{_CLOUDS} task=unit-vector",
    f"{_POSE_FREE} category=chair-like+bottle-like",
    f"{_POSE_FREE} partial=true noise=0.01 max_angle=90 train_share=0.5 loss=angle",
    *(f"{_POSE_FREE} gradient={name}" for name in ("tpmg", "spmg")),
    f"{_POSE_FREE} task=self-supervised",
    f"{_POSE_FREE} task=unit-vector",
    f"{_IMAGES} task=modelnet-images views=4 {_AS_PUBLISHED}",
    f"{_IMAGES} task=modelnet-images views=4",
    f"{_IMAGES} task=pascal3d decay=thirds",
    f"{_IMAGES} task=relocalization weight_decay=0.1 weighting=published",
    f"{_IMAGES} task=images",
    f"{_IMAGES} task=bop",
    "steps=4 batch_size=8 task=arrays",
    "steps=4 batch_size=8 task=autoencoder test_count=100",
    "steps=4 batch_size=8 task=wahba-pairs test_count=100",
    "steps=4 batch_size=8 task=fourier representation=quat sign=augmented",
    "steps=4 batch_size=8 task=inverse-kinematics",
    "task=recognition reconstruction=inflation test_views=1 image_size=16 voxels=16 bandwidth=8 "
    "spherical_epochs=0.6 object_bandwidth=1 object_epochs=0.2 view_rings=1 view_azimuths=2 "
    "view_rolls=1 views_epochs=0.8 selection_steps=2 image_epochs=1.6",
]


def run_case(case, output_directory):
    """Train `case`, and return its identity, its curves and the norm of its first gradients."""
    options = "--cpus-per-trial", 1, "--gpus-per-trial", 0, "--out", output_directory
    full_curves = patch("rotbench.harness.training.trainer.TRAIN_SAMPLES_PER_EVAL_SAMPLE", 1e-9)
    with record_first_gradients() as norms, full_curves:
        invoke_cli("train", *case.split(), *options)
    (row,) = read_trials(output_directory).itertuples()
    curves = pd.read_parquet(Path(output_directory, "curves.parquet"))
    curves = curves[curves.split.isin(["train", "test"])]
    curves = curves[
        curves.metric.isin(["loss", "output_length", "mean_deg", "median_m", "mean_cm", "rmse"])
    ]
    numbers = {**dict(iter(curves.groupby("metric").value)), "gradient": [sum(norms.values())]}
    return {
        "code_version": row.code_version,
        "trial_id": row.trial_id,
        "numbers": {name: [float(f"{v:.6g}") for v in values] for name, values in numbers.items()},
    }


@contextmanager
def record_first_gradients():
    """Yield a dict that collects the norm of the first gradient of each new parameter."""
    norms, indices = {}, itertools.count()

    def register_hook(module, name, parameter):
        def record_norm(parameter, index=next(indices)):  # noqa: B008
            norms.setdefault(index, float(parameter.grad.norm()))

        if parameter.requires_grad and not is_lazy(parameter):
            parameter.register_post_accumulate_grad_hook(record_norm)

    with register_module_parameter_registration_hook(register_hook):
        yield norms


def pin_cases():
    pinned, updated = json.loads(PINNED.read_text()), {}
    for case in CASES:
        with tempfile.TemporaryDirectory() as output_directory:
            actual = run_case(case, output_directory)
        is_unchanged = pinned.get(case, {}).get("trial_id") == actual["trial_id"]
        updated[case] = pinned[case] if is_unchanged else actual
        print("kept    " if is_unchanged else "recorded", case)
    lines = (f"{json.dumps(case)}:\n  {json.dumps(numbers)}" for case, numbers in updated.items())
    PINNED.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:  # The user's cache may hold stale data.
        os.environ["ROTBENCH_CACHE"] = cache
        pin_cases()
