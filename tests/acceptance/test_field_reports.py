"""Ways in which other tools went wrong, where no test of a single part shows it."""

import pytest

from pytest_gpuaccept.probes.capture import read_captures


@pytest.mark.parametrize("name", ["rtx3090_525.xml", "rtx3060_570.xml"])
def test_power_draw_is_read_under_its_old_name_and_its_new(captures, name):
    [state] = read_captures([captures / "smi" / name]).states
    assert 1 < state.power_w < 100
