"""What a new user reads after a failed run, and the commands that it gives them."""

from pathlib import Path

import pytest
from support.journals import MadeUpRun, made_up_card

from pytest_gpuaccept.record.check import Limit, judge
from pytest_gpuaccept.reports.clearing.retest_command import retest_commands
from pytest_gpuaccept.reports.summary import summary
from pytest_gpuaccept.rules.unused import unrun_tests


def retest_of(name, **start):
    result = MadeUpRun(**start).fail(name, 1).finish().result()
    [(purpose, command)] = retest_commands(result, Path("first")).items()
    return purpose, command


@pytest.mark.parametrize(("name", "is_asked"), [("memory.pattern", True), ("pcie.width", False)])
def test_the_retest_of_wrong_data_asks_for_the_repair_and_makes_none_up(name, is_asked):
    purpose, command = retest_of(name)
    assert ("--gpu-repair" in purpose) == is_asked
    assert command == "pytest --gpu-retest=first"


def test_a_simulated_failure_is_retested_on_the_simulator():
    _, command = retest_of("pcie.width", source="simulation")
    assert command == "gpuaccept simulate -- pytest --gpu-retest=first"


@pytest.mark.parametrize(("vram_mib", "shown"), [(64, "64 MiB"), (24564, "24 GiB")])
def test_a_small_card_is_not_shown_with_no_memory(vram_mib, shown):
    result = MadeUpRun([made_up_card(0, vram_mib=vram_mib)]).finish().result()
    [row] = summary(result).rows
    assert shown in [cell.note for cell in row[1:]]


def test_one_model_is_not_a_plural():
    assert judge(
        "order.uniform", 1, Limit(at_most=1, origin="a spec"), unit="models"
    ).summary.startswith("1 model;")


def test_a_spec_s_tests_outside_the_tier_say_how_to_include_them():
    file = Path("test_site.py")
    [check] = unrun_tests([file], [file], [file], [])
    assert 'gpu_tier("gate")' in check.advice
