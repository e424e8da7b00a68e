"""A trial stores small images of its median and worst predictions, which the report shows."""

import base64
import io

import numpy as np
import pytest
from PIL import Image

from rotbench.results import load, merge, remove
from rotbench.results.store.sidecars import MAX_VISUALIZATION_BYTES, read_visualizations
from rotbench.tasks.data.visualization import draw_cloud_prediction

from ..patches import apply_patches
from ..support import invoke_cli


@pytest.mark.parametrize(
    ("task", "error", "panel_count"),
    [
        ("pointcloud", "angle_deg", 2),
        ("bop", "angle_deg", 3),
        ("inverse-kinematics", "distance_cm", 2),
    ],
)
@pytest.mark.slow(but="pointcloud")
def test_images_show_median_and_largest_error(tmp_path, task, error, panel_count):
    invoke_cli("train", f"task={task}", "steps=3", "--out", run := tmp_path / "run")
    assert next((run / "pictures").iterdir()).stat().st_size <= MAX_VISUALIZATION_BYTES
    merge(run, merged := tmp_path / "merged")
    results = load(merged)
    typical, worst = read_visualizations(results.storages, results.trials.trial_id[0])
    errors = results.query("FROM errors WHERE metric = ?", [error]).set_index("sample").value
    assert errors[worst.sample] == worst.value == errors.max()
    assert errors[typical.sample] == typical.value == errors.quantile(0.5, "higher")
    assert Image.open(io.BytesIO(base64.b64decode(worst.webp))).size == (128 * panel_count, 128)
    with apply_patches(["no-figures"]):
        invoke_cli("report", merged)
    assert worst.webp in (merged / "report/index.html").read_text()
    remove(merged, "true")
    assert not any((merged / "pictures").iterdir())


def test_cloud_is_drawn_with_rotation_not_its_inverse():
    rotation_90_deg = np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1.0]])
    image = draw_cloud_prediction(np.array([[0.6, 0.6, 0]]), np.eye(3), rotation_90_deg)
    is_gray = (np.ptp(image[20:], axis=2) == 0) & (image[20:, :, 0] < 150)
    truth, prediction = (np.argwhere(half).mean(0) for half in np.hsplit(is_gray, 2))
    assert truth[0] == prediction[0] < 30 and prediction[1] < 64 < truth[1]
