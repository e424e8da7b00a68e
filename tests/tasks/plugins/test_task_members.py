"""A plugin task's hooks are either called or rejected, and never ignored."""

from functools import reduce

import numpy as np
import pytest

from rotbench import tasks
from rotbench.harness import load_model
from rotbench.results import load
from rotbench.tasks import InputError, Role
from rotbench.tasks.core.keys import get_keys_with_role
from rotbench.tasks.registry import Plugin, load_registry, unload_plugins

from ...harness.support import invoke_cli, read_trials
from .test_plugins import EXAMPLES

SETTINGS = "task=wahba", "steps=1"


@pytest.fixture
def write_task(tmp_path):
    def write(members, *capabilities):
        """Write the example task with further `members` and base classes."""
        bases = "".join(f"tasks.{name}, " for name in capabilities)
        source = (EXAMPLES / "wahba.py").read_text()
        source = source.replace("class Wahba(Task)", f"class Wahba({bases}Task)")
        path = tmp_path / "mine.py"
        path.write_text(f"from rotbench import tasks\n{source}\n    {members.strip()}\n")
        return path

    yield write
    unload_plugins()


def load_task(path):
    return load_registry((Plugin.read(path),)).tasks["wahba"]


@pytest.mark.parametrize(
    ("old_name", "new_name"),
    [
        ("check", "Config.validate_settings"),
        ("ignored_keys", "Config.get_ignored_keys"),
        ("method", "Config.get_method_label"),
        ("caveats", "Config.list_caveats"),
        ("fixed_representation", "Config.fixed_representation"),
        ("outputs", "SupportsPrediction.output_names"),
        ("input_caveats", "SupportsPrediction.list_input_caveats"),
        ("previews", "SupportsPreviews.render_previews"),
        ("categories", "SupportsDataDiscovery.find_categories"),
        ("initialise", "SupportsInitialization.initialize_weights"),
        ("constant_guess", "SupportsConstantBaseline.evaluate_constant_baseline"),
        ("details", "SupportsExtraSplits.evaluate_extra_splits"),
    ],
)
def test_renamed_hook_is_rejected_with_new_name(write_task, old_name, new_name):
    with pytest.raises(InputError, match=rf"Wahba\.{old_name} is not used.* define {new_name} "):
        load_task(write_task(f"def {old_name}(self): ..."))
    reduce(getattr, new_name.replace("Config", "TrialConfig").split("."), tasks)  # It exists.


@pytest.mark.parametrize(
    ("member", "capability"),
    [
        ("output_names", "SupportsPrediction"),
        ("list_input_caveats", "SupportsPrediction"),
        ("render_previews", "SupportsPreviews"),
        ("find_categories", "SupportsDataDiscovery"),
        ("layout", "SupportsInitialization"),
        ("initialize_weights", "SupportsInitialization"),
        ("evaluate_constant_baseline", "SupportsConstantBaseline"),
        ("evaluate_extra_splits", "SupportsExtraSplits"),
    ],
)
def test_capability_member_requires_base_class(write_task, member, capability):
    definition = f"def {member}(self): ..."
    with pytest.raises(InputError, match=rf"defines {member}, so add rotbench.tasks.{capability} "):
        load_task(write_task(definition))
    assert issubclass(load_task(write_task(definition, capability)), getattr(tasks, capability))


def test_declared_training_capabilities_are_called(write_task, tmp_path):
    members = """
    def initialize_weights(self, model):
        self.initial_error = 7.0

    def evaluate_constant_baseline(self, model, stage):
        return Errors(["a"], {"angle_deg": np.array([self.initial_error])})

    def evaluate_extra_splits(self, model):
        return {"extra": Errors(["b"], {"angle_deg": np.array([11.0])})}
    """
    capabilities = "SupportsInitialization", "SupportsConstantBaseline", "SupportsExtraSplits"
    plugin = write_task(members, *capabilities)
    invoke_cli("train", f"plugins={plugin}", *SETTINGS, "--out", tmp_path / "out")
    assert read_trials(tmp_path / "out").constant_median_deg.tolist() == [7]
    extra_errors = load(tmp_path / "out").query("FROM errors WHERE split = 'extra'")
    assert extra_errors.value.tolist() == [11]


def train_and_load_model(plugin, directory):
    invoke_cli("train", f"plugins={plugin}", *SETTINGS, "--out", directory, "--keep-weights")
    return load_model(directory, read_trials(directory).trial_id[0], plugins=[plugin])


READ_INPUT = """
    def read_input(self, source):
        return self.sample_pairs(1, int(source))[0][0]
"""


def test_read_input_needs_no_base_class(write_task, tmp_path):
    model = train_and_load_model(write_task(READ_INPUT), tmp_path / "out")
    first, repeated, other = model.predict(["1", "1", "2"])
    assert first.shape == (3, 3)
    assert np.allclose(first, repeated) and not np.allclose(first, other)


def test_declared_prediction_capability_is_called(write_task, tmp_path):
    members = f"""
    output_names = ("pose",)

    def list_input_caveats(self):
        return ["Inputs are seeds."]
    {READ_INPUT}"""
    model = train_and_load_model(write_task(members, "SupportsPrediction"), tmp_path / "out")
    with pytest.warns(UserWarning, match="Inputs are seeds"):
        model.predict("1")
    assert model.predict.output_names == ("pose",)


@pytest.mark.parametrize(
    ("attribute", "role"), [("test_keys", Role.TEST_SET), ("data_keys", Role.READING)]
)
def test_listed_keys_get_role(write_task, attribute, role):
    assert "batch_size" not in get_keys_with_role(load_task(write_task("")), role)
    task = load_task(write_task(f'{attribute} = ("batch_size",)'))
    assert "batch_size" in get_keys_with_role(task, role)
