"""A user's project: a plugin, with its network in a package beside it."""

PLUGIN_SOURCE = """
from rotbench.tasks import Backbone

class Mine(Backbone):
    name, inputs = "mine", "arrays"

    def build(self, outputs):
        from nets import build
        return build(outputs)
"""
NETWORK_SOURCE = """
from torch import nn
from .sizes import WIDTH

def build(outputs):
    return nn.Sequential(nn.Flatten(), nn.Linear(48, WIDTH), nn.ReLU(), nn.Linear(WIDTH, outputs))
"""
PROJECT_SETTINGS = "task=arrays", "backbone=mine", "steps=3"


def write_project(directory, sizes="WIDTH = 8"):
    (directory / "nets").mkdir(parents=True, exist_ok=True)
    (directory / "nets/__init__.py").write_text(NETWORK_SOURCE)
    (directory / "nets/sizes.py").write_text(sizes)
    (directory / "mine.py").write_text(PLUGIN_SOURCE)
    return f"plugins={directory / 'mine.py'}"
