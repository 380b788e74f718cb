"""The soak's plan fills its time, whatever that is."""

from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_gpuaccept.running.soak_plan import plan_soak


@given(st.floats(1, 30 * 86400), st.integers(1, 16), st.booleans())
def test_plan_ends_on_time_and_trains_for_the_largest_share(seconds, cards, power_steps):
    phases = plan_soak(seconds, cards, power_steps=power_steps)
    starts = [0, *(phase.ends_s for phase in phases)]
    lengths = [end - start for start, end in pairwise(starts)]
    training_s = sum(
        x for x, phase in zip(lengths, phases, strict=True) if phase.activity == "training"
    )
    assert phases[-1].ends_s == pytest.approx(seconds)
    assert training_s > seconds / 2
    assert max(lengths) < 3600
    assert ("steps" in {phase.activity for phase in phases}) == power_steps
    assert [bool(phase.join_gap_s) for phase in phases] == [True] + [False] * (len(phases) - 1)


def test_no_time_at_all_still_runs_each_load_once():
    activities = [phase.activity for phase in plan_soak(0, 2, power_steps=True)]
    assert activities == ["burn", "memory", "steps", "copies", "training"]
