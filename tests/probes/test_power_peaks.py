"""Short peaks of power, from the driver to a card's history."""

import pytest
from support.histories import history, sampled
from support.simulated_machine import on_machine

from pytest_gpuaccept.probes import nvml


def after_load(seconds):
    def read(bench):
        bench.wait(5)
        bench.load(seconds)
        return nvml.read_pulse(0).sample

    return read


def test_the_drivers_samples_hold_a_peak_that_has_passed():
    sample = on_machine("--gpus=1", after_load(1))
    assert (sample.power_w, sample.instant_power_w, sample.sampled_peak_w) == (245, 245, 330.75)
    assert on_machine("--gpus=1", after_load(3)).sampled_peak_w == 245


@pytest.mark.parametrize(
    ("machine", "expected"),
    [("--oddity=no-power-sensor", (None, None)), ("--driver=470.256.02", (None, 330.75))],
)
def test_what_the_driver_lacks_is_absent(machine, expected):
    sample = on_machine(machine, after_load(1))
    assert (sample.instant_power_w, sample.sampled_peak_w) == expected


def test_one_high_sample_is_a_peak_unless_it_is_absurd():
    card = history(default_power_limit_w=700.0, power_limit_w=700.0)
    assert (card.sampled_peak_w, card.instant_peak_w) == (None, None)
    for watts in (113.0, 958.0, 113.0, 4294.0, 691.0):
        sampled(card, 1, power_w=400.0, sampled_peak_w=watts, instant_power_w=watts)
    assert (card.power.peak, card.sampled_peak_w, card.instant_peak_w) == (400, 958, 958)
