"""Like cards are compared again late in each burn."""

import pytest
from support.histories import history, later, sampled
from support.runs import SOAK_ONLY, run

from pytest_gpuaccept.loads.products.hot_speeds import HotSpeed, against_hot_peers


def burn(*stretches):
    """Each stretch is a number of seconds, and the TFLOPS during them."""
    speed = HotSpeed()
    reports = [tflops for seconds, tflops in stretches for _ in range(2 * seconds)]
    for place, tflops in enumerate(reports):
        speed.add(place / 2, tflops)
    return speed


def outcomes(burns):
    return [against_hot_peers(card, burns).outcome for card in burns]


@pytest.mark.parametrize(
    ("own", "outcome"),
    [
        ([(200, 100), (100, 89)], "fail"),
        ([(200, 100), (100, 91)], "pass"),
        ([(200, 70), (100, 100)], "pass"),
        ([(270, 100), (30, 50)], "pass"),  # the host was busy
    ],
)
def test_only_a_speed_that_stays_low_late_in_the_burn_fails(own, outcome):
    assert outcomes({history(): burn(*own), history(1): burn((300, 100))}) == [outcome, "pass"]


def test_a_card_that_joined_late_is_too_cool_to_be_a_peer():
    burns = {history(): burn((40, 100), (100, 86)), history(1): burn((30, 100))}
    assert outcomes(burns) == ["not-available", "pass"]


@pytest.mark.parametrize(("limit_w", "outcome"), [(200.0, "pass"), (249.0, "fail")])
def test_a_limit_lowered_during_the_burn_excuses_what_it_explains(limit_w, outcome):
    lowered = later(history(), power_limit_w=limit_w)
    assert outcomes({lowered: burn((300, 85)), history(1): burn((300, 100))})[0] == outcome


@pytest.mark.parametrize(("core_c", "cause"), [(82, "cooling"), (62, None)])
def test_a_slow_card_that_is_also_far_hotter_has_a_cooling_fault(core_c, cause):
    slow, other = sampled(history(), 20, temperature_c=core_c), history(1)
    burns = {slow: burn((300, 85)), sampled(other, 20, temperature_c=60): burn((300, 100))}
    assert against_hot_peers(slow, burns).cause == cause


@pytest.mark.slow
def test_a_soak_finds_bad_pads_and_a_hot_card_among_geforce_cards(tmp_path):
    machine = ["--gpus=4", "--name=NVIDIA GeForce RTX 3090", "--oddity=geforce"]
    done = run(
        tmp_path, *SOAK_ONLY, "-v", machine=[*machine, "--fault=hot-memory:0", "--fault=dead-fan:1"]
    )
    hot = [done.judged("peers.spread", gpu)[-1] for gpu in (0, 2, 3)]
    assert [check["outcome"] for check in hot] == ["fail", "pass", "pass"]
    assert hot[0]["value"] == pytest.approx(0.8, abs=0.03)
    assert [done.check("thermal.peers", x)["outcome"] for x in (1, 2, 3)] == [
        "warn",
        "pass",
        "pass",
    ]
    summary = done.output[done.output.index("FAIL throttle.thermal on GPU 0 (cooling): ") :]
    assert "thermal pads" in summary
    assert "Related: peers.spread on GPU 0" in summary
    assert "Related: thermal.peers on GPU 1" in summary
    assert "--return" not in done.output + done.certificate
