"""The verdict: a pass must be earned by every check that the plan requires."""

import pytest
from msgspec.structs import replace

from pytest_gpuaccept.record import entries as e
from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.check import Check
from pytest_gpuaccept.record.host import Driver, Host
from pytest_gpuaccept.record.result_builder import ResultBuilder

START = e.Start(format=1, started="", source="hardware", scope="gate", hostname="node01")
CARDS = tuple(Card(index=index) for index in range(3))
MACHINE = e.Inventory(driver=Driver(), host=Host(), cards=CARDS, selected=(0, 1))
END = e.End(how="completed")


def needs(gpu=0, tier="gate", name="pcie.width"):
    return e.Plan(required=(e.Requirement(name, gpu, tier),))


def judged(outcome="pass", gpu=0, tier="gate", name="pcie.width", **fields):
    return e.Judged(check=Check(name=name, gpu=gpu, outcome=outcome, tier=tier, **fields))


def set_aside(gpu):
    return e.Event(what="set-aside", text="It is busy", gpu=gpu)


def result(*entries, start=START, unfinished="in-progress"):
    builder = ResultBuilder()
    for entry in (start, MACHINE, *entries):
        builder.add(entry)
    return builder.result(unfinished)


def row(found, name="pcie.width", gpu=0):
    [check] = [x for x in found.checks if (x.name, x.gpu) == (name, gpu)]
    return check


WHOLE = (needs(), judged())


@pytest.mark.parametrize(
    ("outcome", "verdict", "code", "reason"),
    [
        ("pass", "pass", 0, ""),
        ("warn", "pass", 0, ""),
        ("not-available", "pass", 0, ""),
        ("not-run", "incomplete", 10, "ecc.sram"),
        ("fail", "fail", 1, "ecc.sram"),
    ],
)
def test_verdict_follows_the_worst_check(outcome, verdict, code, reason):
    found = result(*WHOLE, judged(outcome, name="ecc.sram"), judged(name="ecc.sram"), END)
    assert (found.verdict, found.exit_code, found.reason) == (verdict, code, reason)


@pytest.mark.parametrize("need", [needs(gpu=1), needs(tier="soak"), needs(name="ecc.sram")])
def test_requirement_left_unjudged_never_passes(need):
    found = result(need, *WHOLE, END)
    [missing] = [x for x in found.checks if x.outcome == "not-run"]
    assert (found.verdict, missing.seen) == ("incomplete", "Its test did not run")


@pytest.mark.parametrize(
    ("gone", "seen"), [([0], "Its test did not run"), ([0, 1], "No card was left to test")]
)
def test_a_check_of_the_machine_says_when_no_card_was_left_for_it(gone, seen):
    found = result(needs(None, name="collective.integrity"), *map(set_aside, gone), END)
    assert (found.verdict, row(found, "collective.integrity", None).seen) == ("incomplete", seen)


def test_warning_in_one_tier_does_not_excuse_the_next():
    assert result(needs(tier="soak"), judged("warn"), END).verdict == "incomplete"


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ((*WHOLE, None), "damaged"),
        ((*WHOLE, set_aside(1)), "Not every card"),
        ((*WHOLE, judged("warn"), set_aside(None)), "Not every card"),
        ((needs(), judged("not-available")), "Nothing was judged"),
        ((judged(),), "what had to be checked"),
        ((*WHOLE, replace(START, source="capture")), "A capture"),
    ],
)
def test_run_that_reached_its_end_may_still_be_in_doubt(entries, words):
    found = result(*entries, END)
    assert (found.verdict, found.reason) == ("incomplete", "run.completed")
    assert words in row(found, "run.completed", None).seen


@pytest.mark.parametrize(("outcome", "verdict"), [("pass", "pass"), ("warn", "pass")])
def test_users_own_tests_need_no_plan(outcome, verdict):
    assert result(judged(outcome), END, start=replace(START, scope="custom")).verdict == verdict


def test_failure_is_the_one_cause_of_a_card_set_aside():
    found = result(needs(tier="soak"), needs(name="ecc.sram"), judged("fail"), set_aside(0), END)
    assert (found.verdict, found.reason) == ("fail", "pcie.width")
    assert row(found, "ecc.sram").seen == "It is busy"
    assert row(found, "run.completed", None).outcome == "pass"
    assert (found.cards_tested, found.cards_present) == (1, 3)
    assert result(set_aside(None)).cards_tested == 0


@pytest.mark.parametrize("cause", [(set_aside(0), END), (e.End(how="interrupted"),)])
@pytest.mark.parametrize(("earlier", "shown"), [("warn", "warn"), ("pass", "not-run")])
def test_card_that_dropped_out_keeps_its_warning_but_not_its_pass(cause, earlier, shown):
    found = result(needs(tier="soak"), judged(earlier), *cause)
    assert (found.verdict, row(found).outcome) == ("incomplete", shown)


@pytest.mark.parametrize(
    ("how", "outcome", "code"),
    [("stopped-early", "pass", 10), ("interrupted", "pass", 2), ("interrupted", "fail", 1)],
)
def test_run_that_was_stopped_never_passes(how, outcome, code):
    assert result(needs(), judged(outcome), e.End(how=how)).exit_code == code


@pytest.mark.parametrize(
    ("unfinished", "verdict", "cause"),
    [
        ("in-progress", "incomplete", None),
        ("process-died", "fail", "software"),
        ("rebooted", "fail", "hardware"),
        ("cut-off", "fail", "hardware"),
    ],
)
def test_journal_without_an_end_never_passes(unfinished, verdict, cause):
    found = result(*WHOLE, e.Step(name="Power steps", tier="soak"), unfinished=unfinished)
    check = row(found, "run.completed", None)
    assert (found.verdict, check.cause) == (verdict, cause)
    assert ("Power steps" in check.seen) == (verdict == "fail")
    assert ("killed" in check.advice) == (cause == "software")


def test_empty_journal_never_passes():
    assert (ResultBuilder().result().verdict, ResultBuilder().result().load_s) == ("incomplete", 0)


def test_latest_of_equal_outcomes_is_shown_in_the_catalogues_order():
    found = result(judged(name="mine"), judged("fail", value=2), judged("fail", value=1), END)
    assert [x.name for x in found.checks] == ["pcie.width", "run.completed", "mine"]
    assert row(found).value == 1


def test_time_under_load_is_the_least_loaded_tested_cards():
    loads = (
        e.LoadChange(t=10, gpus=(0, 1), on=True),
        e.LoadChange(t=15, gpus=(1,), on=False),
        e.LoadChange(t=20, gpus=(0,), on=True),
        e.Sample(t=40, gpu=0),
        e.Sample(t=39, gpu=1),
    )
    found = result(*loads)
    assert ([x.load_s for x in found.gpus], found.load_s, found.duration_s) == ([30, 5, 0], 5, 40)
    assert result(*loads, set_aside(1)).load_s == 30


def test_only_soak_steps_with_cards_count_as_soak():
    steps = (
        e.Step(t=1, name="Kernels", tier="standard", gpus=(0,)),
        e.Step(t=10, name="Burn", tier="soak", gpus=(0,)),
        e.Step(t=30, name="Closing checks", tier="soak"),
        e.Step(t=70, name="Training", tier="soak", gpus=(0,)),
    )
    assert result(*steps, e.Sample(t=75, gpu=0)).soak_s == 25


def test_notes_are_said_once_and_the_last_figure_stands():
    note = e.Event(what="note", text="Hot", gpu=1)
    figures = [e.Measurement(name="power.peak", value=watts, unit="W") for watts in (1, 2)]
    events = (e.Event(what="not-tested", text="Ports"), e.Event(t=3, what="first-kernel"))
    found = result(note, note, *figures, *events, e.Software(versions={"numba": "1"}))
    assert (found.notes, found.not_tested, found.first_kernel_s) == (("GPU 1: Hot",), ("Ports",), 3)
    assert ([x.value for x in found.measurements], found.software) == ([2], {"numba": "1"})
