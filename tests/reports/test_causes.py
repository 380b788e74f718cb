"""A cause is named once, with its effects under it, and only a card's own fault is returned."""

import random

import pytest
from support.journals import MadeUpRun

from pytest_gpuaccept.record.catalogue import CATALOGUE
from pytest_gpuaccept.record.check import Limit
from pytest_gpuaccept.reports.causes import findings, next_commands
from pytest_gpuaccept.reports.summary import summary
from pytest_gpuaccept.reports.terminal import verdict_lines

FLOOR = Limit(at_least=100.0, origin="a floor")


def listed(run):
    """Return each finding's heading, its effects, and whether it offers a return."""
    result = run.finish().result()
    return [
        (
            finding.heading,
            sorted(effect.name for effect in finding.effects),
            "--return" in "".join(next_commands(result, finding).values()),
        )
        for finding in findings(result)
    ]


def slowed(share, tflops, **slowdown):
    run = MadeUpRun().judge("throttle.thermal", 0, "warn", value=share, **slowdown)
    return run.judge("compute.flops", 0, "fail", value=tflops, limit=FLOOR)


def test_a_slowdown_that_explains_a_failed_speed_leads_it():
    assert listed(slowed(0.8, 75.0)) == [
        ("FAIL throttle.thermal on GPU 0 (cooling)", ["compute.flops"], False)
    ]


@pytest.mark.parametrize(("share", "tflops"), [(0.8, 70.0), (None, 85.0)])
def test_regulation_does_not_excuse_a_card_that_is_slower_still(share, tflops):
    assert listed(slowed(share, tflops)) == [
        ("FAIL compute.flops on GPU 0 (hardware)", [], True),
        ("WARN throttle.thermal on GPU 0 (cooling)", [], False),
    ]


def test_a_waiver_is_not_extended_to_a_failure():
    headings = [heading for heading, _, _ in listed(slowed(0.8, 75.0, waiver="a hot room"))]
    assert headings[0].startswith("FAIL compute.flops")


def test_a_card_that_only_regulates_is_not_listed_with_one_that_it_fails():
    run = slowed(0.8, 75.0).judge("throttle.thermal", 1, "warn")
    assert [heading for heading, _, _ in listed(run)] == [
        "FAIL throttle.thermal on GPU 0 (cooling)",
        "WARN throttle.thermal on GPU 1 (cooling)",
    ]


def test_one_riser_is_one_finding_and_no_return():
    run = MadeUpRun().judge("collective.allreduce", None, "warn").fail("p2p.bandwidth", 0)
    effects = ["pcie.aer", "pcie.bandwidth", "pcie.generation", "pcie.integrity", "pcie.replays"]
    for name in ("pcie.width", *effects):
        run.fail(name, 1)
    assert listed(run) == [
        (
            "FAIL pcie.width on GPU 1 (cabling)",
            ["collective.allreduce", "p2p.bandwidth", *effects],
            False,
        )
    ]


@pytest.mark.parametrize(
    ("failure", "warnings"),
    [
        ("pcie.replays", ["pcie.aer", "pcie.width"]),
        ("throttle.thermal", ["thermal.core", "thermal.peers"]),
    ],
)
def test_milder_signs_of_the_same_trouble_go_under_its_failure(failure, warnings):
    run = MadeUpRun().fail(failure, 0)
    for name in warnings:
        run.judge(name, 0, "warn")
    [(heading, effects, _)] = listed(run)
    assert (heading.split()[1], effects) == (failure, warnings)


def test_wrong_data_on_a_hot_card_is_still_its_own_fault():
    run = MadeUpRun().fail("thermal.core", 0).fail("memory.pattern", 0).fail("compute.gemm", 0)
    assert listed(run.fail("pcie.integrity", 0)) == [
        ("FAIL memory.pattern on GPU 0 (hardware)", ["compute.gemm", "pcie.integrity"], True),
        ("FAIL thermal.core on GPU 0 (cooling)", [], False),
    ]


def test_a_hot_card_explains_the_machines_training_slowing_down():
    run = MadeUpRun().fail("resnet.sustained", None).fail("thermal.fan", 1)
    assert listed(run) == [("FAIL thermal.fan on GPU 1 (cooling)", ["resnet.sustained"], False)]


def test_the_terminal_gives_the_cause_then_its_effects_then_the_remedy():
    run = slowed(0.8, 75.0, advice="Have the thermal pads renewed.")
    starts = [line.split()[0] for line in verdict_lines(run.finish().result())[:4]]
    assert starts == ["FAIL", "On", "Related:", "Try"]


def test_the_certificates_summary_names_the_cause_too():
    run = slowed(0.8, 75.0).judge("peers.spread", 0, "fail", value=80.0, limit=FLOOR)
    cell = summary(run.finish().result()).rows[0][-1]
    assert (cell.outcome, cell.note) == ("fail", "Heat slows the card down")


def test_any_findings_are_each_listed_once_and_no_failure_under_a_warning():
    chance = random.Random(1)
    linked = {x for name, kind in CATALOGUE.items() for x in kind.explained_by}
    names = sorted(linked | {name for name, kind in CATALOGUE.items() if kind.explained_by})
    for _ in range(60):
        run = MadeUpRun()
        for name in chance.sample(names, 10):
            gpu = chance.choice([0, 0, 1])
            if CATALOGUE[name].per == "machine":
                gpu = None
            outcome, waiver = chance.choice([("fail", ""), ("warn", ""), ("warn", "agreed")])
            run.judge(name, gpu, outcome, waiver=waiver, value=chance.choice([1, 95]), limit=FLOOR)
        result = run.finish().result()
        rows = [(x, row) for x in findings(result) for row in (*x.checks, *x.effects)]
        assert len({row.name for _, row in rows}) == len(rows) == 10
        assert all(x.outcome == "fail" and not x.waiver for x, row in rows if row.outcome == "fail")
