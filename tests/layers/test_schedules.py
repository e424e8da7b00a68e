"""Parsing and evaluating schedules."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rotbench.layers import RotationLayer
from rotbench.layers.schedules import Schedule

ends = st.floats(1e-6, 1e3)


@given(st.sampled_from(["stairs", "linear", "cosine", "geometric"]), ends, ends, st.floats(0, 1))
def test_schedule_is_bounded_and_round_trips_through_text(curve, start, end, progress):
    schedule = Schedule.parse(f"{curve}:{start}:{end}")
    assert (schedule(0), schedule(1)) == (start, end)
    assert min(start, end) * 0.999 <= schedule(progress) <= max(start, end) * 1.001
    assert Schedule.parse(str(schedule))(progress) == schedule(progress)


@pytest.mark.parametrize(
    ("text", "expected"),
    [("linear:1:9", 3), ("geometric:1:16", 2), ("cosine:0:2", 1 - 0.5**0.5), ("stairs:0:9", 2)],
)
def test_schedule_values_at_quarter_progress(text, expected):
    assert Schedule.parse(text)(0.25) == pytest.approx(expected)


def test_auto_tau_has_ten_equal_plateaus():
    head, taus = RotationLayer(gradient="rpmg"), []
    for step in range(30):
        head.set_progress(step / 30)
        taus.append(head.current_steps()[0])
    assert taus == pytest.approx([0.05 + 0.2 * (step // 3) / 9 for step in range(30)])


@pytest.mark.parametrize("text", ["nan", "inf", "-1", "linear:1", "stair:1:2", "geometric:0:1", ""])
def test_invalid_schedule_raises(text):
    with pytest.raises(ValueError):
        Schedule.parse(text)
