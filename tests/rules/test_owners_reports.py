"""Cards that their owners reported, rebuilt from the readings in those reports.

All but the laptop, which has a log, are rebuilt by holding the reported values steady.
Where a report gives no power or temperature, one that suits its other readings stands in.
"""

import pytest
from support.telemetry import findings, reading, real_card, rows

from pytest_gpuaccept.record.card import State
from pytest_gpuaccept.rules import throttling
from pytest_gpuaccept.rules.history import captured_history

pytestmark = pytest.mark.parametrize("load", ["burn", "logged"])


def held(card, sample, load):
    return {found[1:] for found in findings([card], [[sample]] * 120, load)}


def test_an_rtx_a4000_held_at_628_mhz_by_bad_airflow_fails(load):
    card = real_card("NVIDIA RTX A4000", limit_w=140.0, max_sm_mhz=2100, slowdown_c=100)
    assert held(card, reading(94, 628, 100.0, 0x20), load) == {("throttle.thermal", "fail")}


def test_a_gtx_1070_flagged_from_its_first_sample_fails(load):
    card = real_card("NVIDIA GeForce GTX 1070", limit_w=151.0, max_sm_mhz=1911, slowdown_c=96)
    assert held(card, reading(90, 1202, 110.0, 0x20), load) == {("throttle.thermal", "fail")}


@pytest.mark.parametrize(
    ("mhz", "found"),
    [(481, {("throttle.clocks", "fail")}), (858, {("throttle.clocks", "fail")}), (2424, set())],
)
def test_a_gb10_held_at_a_third_of_its_clock_fails(load, mhz, found):
    card = real_card("NVIDIA GB10", max_sm_mhz=3003)
    assert held(card, reading(44, mhz, 20.0, 0), load) == found


def test_a_titan_v_at_82_degrees_with_no_load_warns(load):
    cards = [real_card("NVIDIA TITAN V", index, 250.0, slowdown_c=97) for index in (0, 1)]
    moment = [reading(82, 1200, 63.0, 0, percent=0), reading(36, 1200, 35.0, 0, percent=0)]
    assert findings(cards, [moment] * 120, load) == {(0, "thermal.core", "warn")}


@pytest.mark.parametrize("flag", [0x20, 0x68])
def test_an_rtx_3090_with_three_stray_flags_passes_as_a_load_and_as_a_dump(load, flag):
    card = real_card("NVIDIA GeForce RTX 3090", limit_w=350.0, max_sm_mhz=2100)
    moments = [[reading(65, 1860, 340.0, 0x04)] for _ in range(1272)]
    for place in (0, 600, 601):
        moments[place] = [reading(65, 1860, 340.0, flag)]
    assert findings([card], moments, load) == set()
    state = State(temperature_c=65, sm_mhz=1860, clock_events=flag, utilization_percent=100)
    assert throttling.slowdown(captured_history(card.card, state)).outcome == "pass"


@pytest.mark.parametrize("name", [None, "NVIDIA GeForce RTX 3050 Laptop GPU"])
def test_a_laptop_at_its_cap_warns(load, name, telemetry):
    events = {"1": 0x04, "2": 0x20, "16": 0x01}  # GPU-Z's reasons
    moments = [
        [
            reading(
                float(row["GPU Temperature [°C]"]),
                float(row["GPU Clock [MHz]"]),
                float(row["Board Power Draw [W]"]),
                events[row["PerfCap Reason []"].strip()],
                int(row["GPU Load [%]"]),
            )
        ]
        for row in rows(telemetry / "gpuz-laptop-thermal-cap.txt", "cp1252")
        if row["Date"].strip()[:1].isdigit()
    ]
    card = real_card(name, max_sm_mhz=2100)
    assert findings([card], moments, load) == {(0, "throttle.thermal", "warn")}


@pytest.mark.parametrize(("limit_w", "mhz"), [(60.0, 450), (40.0, 210)])
def test_an_rtx_4000_ada_near_idle_under_a_lowered_limit_warns(load, limit_w, mhz):
    card = real_card("NVIDIA RTX 4000 Ada Generation", 0, limit_w, 130.0, max_sm_mhz=3105)
    found = held(card, reading(55, mhz, limit_w - 0.5, 0x04), load)
    assert found == {("power.limit", "warn"), ("throttle.clocks", "warn")}
