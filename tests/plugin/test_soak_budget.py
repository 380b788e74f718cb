"""A soak that did not get its time is no pass."""

import signal
import time

import pytest
from support.runs import Run, run, write

ONE_CARD = ["--gpus=1"]
SHARED = """
import time

import pytest


@pytest.fixture(scope="module")
def rested(soak_with):
    return soak_with(time.sleep, 0.01)


@pytest.mark.parametrize("turn", range(4))
def test_shares_a_fixtures_soak(gpu, rested, turn):
    gpu.check("fixture_s", rested.duration_s, at_least=0)


def test_has_its_own(gpu, soak_with):
    gpu.check("own_s", soak_with(time.sleep, 0.01).duration_s, at_least=0)
"""
COOL = """
import time


def test_cool(gpu, soak_with):
    series = soak_with(time.sleep, 0.01, seconds={seconds}).series(gpu)
    gpu.check("hot_seconds", sum(c > 80 for c in series.temperature_c), at_most=0)
    gpu.check("samples", len(series.elapsed_s), at_least=1)
"""


def test_soaks_share_the_budget_however_many_tests_read_them(tmp_path):
    write(tmp_path, "test_own.py", SHARED)
    done = run(tmp_path, "--gpu-minutes=0.4", "test_own.py", machine=ONE_CARD)
    first_s, second_s = (done.check(name, 0)["value"] for name in ("fixture_s", "own_s"))
    assert done.code == 0
    assert min(first_s, second_s) >= 6


def test_soak_with_no_time_left_is_not_run(tmp_path):
    write(tmp_path, "test_own.py", COOL.format(seconds=None))
    done = run(tmp_path, "--gpu-minutes=0.05", "test_own.py", machine=ONE_CARD)
    assert (done.code, done.check("test_cool", 0)["outcome"]) == (10, "not-run")
    assert "no time left" in done.check("run.soak")["seen"]


def test_shortest_soak_still_has_a_series(tmp_path):
    write(tmp_path, "test_own.py", COOL.format(seconds=0.001))
    done = run(tmp_path, "test_own.py", machine=ONE_CARD, out=None)
    assert (done.code, "1 passed" in done.output) == (0, True)


def test_readings_of_a_card_that_was_not_soaked_pass_no_test(tmp_path):
    test = "def test_cool(gpu, soak):\n    assert soak.peak_temperature_c(gpu) < 80\n"
    write(tmp_path, "test_own.py", test)
    machine = [*ONE_CARD, "--fault=busy"]
    done = run(tmp_path, "test_own.py", "--gpu-required", machine=machine, out=None)
    assert (done.code, "GPU 0 was not soaked" in done.output) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "step"),
    [
        (["test_own.py"], "Your test's sleep"),
        (["-p", "without_frameworks", "-k", "test_8"], "Tensor burn"),
    ],
    ids=["own", "shipped"],
)
def test_frozen_soak_is_incomplete(tmp_path, arguments, step):
    write(tmp_path, "test_own.py", COOL.format(seconds=None))
    frozen = Run(tmp_path, "--gpu-minutes=0.3", *arguments, machine=ONE_CARD)
    frozen.wait_for_step(step)
    frozen.process.send_signal(signal.SIGSTOP)
    time.sleep(12)
    frozen.process.send_signal(signal.SIGCONT)
    assert frozen.wait().code == 10
    assert "was stalled" in frozen.check("run.soak")["seen"]
