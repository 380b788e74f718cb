"""What a host reads in the terminal: while a run goes, and when it has ended."""

import math
from pathlib import Path

import msgspec
import pytest
from support.journals import MadeUpRun, made_up_card

from pytest_gpuaccept.record import entries as e
from pytest_gpuaccept.record.catalogue import CATALOGUE
from pytest_gpuaccept.record.check import Check, Limit
from pytest_gpuaccept.record.host import Driver, Host
from pytest_gpuaccept.reports import words
from pytest_gpuaccept.reports.ending import card_lines, command_lines
from pytest_gpuaccept.reports.summary import summary
from pytest_gpuaccept.running.progress import _Status

FOLDER = Path("gpuaccept-results/mining-rig-07-20260301T093000Z")
OF_CARDS = [name for name, kind in CATALOGUE.items() if kind.per == "gpu" and not kind.ordered]


def ending(result):
    certificate = f"Certificate: {FOLDER}/certificate.html"
    commands = command_lines(result, FOLDER)
    return [*card_lines(result, 100), words.headline(result), certificate, *commands]


@pytest.mark.parametrize("name", OF_CARDS)
def test_eight_cards_with_two_faults_end_within_24_rows(name):
    run = MadeUpRun(8, source="simulation", specs=("vast",))
    lines = ending(run.fail("memory.pattern", 2).fail(name, 5).finish().result())
    assert sum(math.ceil(len(line) / 100) for line in lines) <= 24
    cards = [line for line in lines if line.startswith("GPU ")]
    assert [" FAIL " in line for line in cards] == [x in (2, 5) for x in range(8)]


def test_a_line_says_where_the_card_is_what_is_wrong_and_what_to_do_once():
    run = MadeUpRun(3).fail("memory.pattern", 0).fail("memory.pattern", 2).fail("pcie.width", 2)
    first, second, third = card_lines(run.finish().result())
    assert first.startswith("GPU 0 (slot 1, PCI 0000:41:00.0): FAIL Memory errors")
    assert first.endswith(CATALOGUE["memory.pattern"].advice)
    assert second.endswith(": no fault found")
    assert "(pcie.width)" in third
    assert third.endswith("Also: FAIL memory.pattern.")
    run = MadeUpRun(2).fail("pcie.width", 0).fail("pcie.width", 1)
    assert card_lines(run.finish().result())[1].endswith("Do as for GPU 0.")


def test_a_card_that_was_not_fully_tested_is_not_cleared_and_the_reason_is_given():
    run = MadeUpRun(2).judge("compute.gemm", 1, "not-run", seen="A library is missing")
    lines = card_lines(run.fail("gpu.count", None, seen="1 is missing").finish().result())
    assert lines[1].endswith(": not fully tested")
    assert lines[2].startswith("On the machine: FAIL A card is missing (gpu.count). 1 is missing.")
    assert lines[3] == "NOT RUN compute.gemm on GPU 1: A library is missing."


def test_a_users_own_check_is_shown_with_what_it_saw():
    [line] = card_lines(MadeUpRun(1).fail("site.fans", 0, seen="Too loud").finish().result())
    assert line.endswith("(site.fans). Too loud")


def test_text_from_outside_stays_one_harmless_line():
    run = MadeUpRun(1).fail("site\x1b[2J", 0, advice="one\n::error::two")
    assert all(line.isprintable() for line in card_lines(run.finish().result()))


def test_a_speed_with_no_floor_is_not_called_slow():
    unbounded = {"value": 900.0, "limit": Limit(origin="no floor: an unknown card")}
    run = MadeUpRun(1).judge("resnet.speed", 0, "warn", **unbounded)
    run.judge("transformer.speed", 0, "warn", **unbounded)
    [row] = summary(run.finish().result()).rows
    assert "too slowly" not in row[3].note
    assert "none known" not in row[3].note


def status(budget_s):
    return _Status(msgspec.structs.replace(MadeUpRun(1).start, budget_s=budget_s))


def judged(outcome):
    return e.Judged(check=Check(name="memory.pattern", gpu=0, outcome=outcome))


def test_a_long_run_says_once_that_it_may_be_stopped_after_a_failure():
    long_run = status(7200)
    assert long_run.offer_to_stop(judged("warn")) is None
    assert "stop it now" in long_run.offer_to_stop(judged("fail"))
    assert long_run.offer_to_stop(judged("fail")) is None
    assert [status(x).offer_to_stop(judged("fail")) for x in (None, 60)] == [None, None]


def test_a_lost_card_s_last_readings_are_not_shown_as_current():
    going = status(60)
    going.add(e.Inventory(driver=Driver(), host=Host(), cards=(made_up_card(0),), selected=(0,)))
    going.add(e.Sample(gpu=0, temperature_c=68, power_w=245))
    assert going.line().endswith("GPU 0 68 °C 245 W")
    going.add(e.Event(what="set-aside", gpu=0, text="It is lost"))
    assert going.line().endswith("GPU 0 set aside")


def test_a_run_that_outlasts_its_budget_does_not_count_on_against_it():
    going = status(60)
    assert "[0 s of 1 min]" in going.heading()
    going._began -= 158
    assert "[2 min 38 s, past the planned 1 min]" in going.heading()


@pytest.mark.parametrize("scope", ["gate", "burn"])
def test_a_vast_host_s_next_command_keeps_its_spec(scope):
    result = msgspec.structs.replace(MadeUpRun(specs=("vast",)).finish().result(), scope=scope)
    [line] = command_lines(result, FOLDER)
    assert line.endswith("pytest --gpu-hours=2 --gpu-spec=vast")
