"""The quick sweep as a user would write it on Ray Tune, with Tune's default trial settings.

It loads presampled clouds, and trains and evaluates as much as rotbench does.
"""

import statistics
import sys

import roma
import torch

from rotbench.harness.execution.ray import connect_to_cluster
from rotbench.harness.execution.resources import detect_local_resources
from rotbench.tasks.backbones.points.pointnet import PointNet

from . import textbook

METHODS = [(name, "autograd") for name in textbook.DIMS] + [("9d", "inf")]
METHODS += [(name, "rpmg") for name in ("quat", "6d", "9d", "10d")]


def sample_rotations(count):
    axes = torch.nn.functional.normalize(torch.randn(count, 3))
    return roma.rotvec_to_rotmat(axes * torch.pi * torch.rand(count, 1))


def run_trial(config):
    from ray import tune

    (name, gradient), steps = config["method"], 2000
    train, test = torch.load(config["clouds"], weights_only=True)
    torch.manual_seed(0)
    test_rotations = sample_rotations(10 * len(test))
    test = test.repeat(10, 1, 1) @ test_rotations.mT
    torch.manual_seed(config["seed"])
    model = PointNet(textbook.DIMS[name])
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, steps // 10, 0.7)
    for step in range(steps):
        target = sample_rotations(32)
        x = model(train[torch.randint(len(train), (32,))] @ target.mT)
        if gradient == "rpmg":
            rotation = textbook.Rpmg.apply(x, name, 0.05 + 0.2 * (10 * step // steps) / 9, 0.01)
        else:
            rotation = x.view(-1, 3, 3) if gradient == "inf" else textbook.DECODE[name](x)
        optimizer.zero_grad()
        (rotation - target).square().sum().backward()
        optimizer.step()
        scheduler.step()
        if (step + 1) % (steps // 10) == 0:
            with torch.no_grad():
                predicted = textbook.DECODE[name](model.eval()(test))
            model.train()
            errors = roma.rotmat_geodesic_distance(predicted, test_rotations).rad2deg()
            tune.report({"median_deg": errors.median().item()})


if __name__ == "__main__":
    clouds, reuse = sys.argv[1], sys.argv[2] == "reuse"
    with connect_to_cluster(None, detect_local_resources()) as (_, scratch):
        from ray import tune

        space = {"method": tune.grid_search(METHODS), "seed": tune.grid_search([0, 1, 2])}
        results = tune.Tuner(
            run_trial,
            param_space=space | {"clouds": clouds},
            tune_config=tune.TuneConfig(reuse_actors=reuse),
            run_config=tune.RunConfig(storage_path=str(scratch / "tune")),
        ).fit()
        assert len(results) == 33 and not results.errors
        medians = [
            r.metrics["median_deg"] for r in results if tuple(r.config["method"]) == ("9d", "rpmg")
        ]
        print(f"RPMG-9D median: {statistics.mean(medians):.2f}°", file=sys.stderr)
