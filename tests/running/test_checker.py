"""Shipped checks made by name, on captures of two A100s."""

import pytest
from msgspec.structs import replace
from support.histories import history
from support.parts import Captured
from support.runs import write

from pytest_gpuaccept.limits.spec import load_spec
from pytest_gpuaccept.loads.base import all_loads
from pytest_gpuaccept.probes.capture import Capture
from pytest_gpuaccept.record.catalogue import CATALOGUE
from pytest_gpuaccept.record.check import worst
from pytest_gpuaccept.record.host import Driver, KernelEvent, PciGpu
from pytest_gpuaccept.record.reading import NOT_CAPTURED, Absent
from pytest_gpuaccept.running.recorder import Recorder

SWITCH_FAULT = KernelEvent(kind="sxid", pci="0000:05:00.0", line="", code=1, says_fatal=True)
GATE = [name for name, kind in CATALOGUE.items() if "gate" in kind.tiers]
AGAIN = [name for name, kind in CATALOGUE.items() if kind.again and kind.per == "gpu"]
NO_KERNEL = {(x, gpu): "not-run" for x in ("gpu.responsive", "compute.kernels") for gpu in (0, 1)}


def checker_of(*cards, spec=None, tier="gate", driver="580.65.06", events=()):
    cards = cards or (history(0), history(1))
    facts, states = tuple(x.card for x in cards), tuple(x.state for x in cards)
    loaded = Driver(version=driver, card_count=len(cards))
    answered = frozenset(card.index for card in facts if card.name != NOT_CAPTURED)
    capture = Capture(loaded, facts, states, events, (), answered=answered)
    recorder = Recorder(spec)
    recorder.tier = tier
    return Captured(capture, recorder).start().checker


def outcomes(checker, names, **options):
    """Each check's worst outcome on each card, and on the machine."""
    found = {}
    for name in names:
        cards = checker._rig.duts if CATALOGUE[name].per == "gpu" else []
        for dut in cards + [None] * (not cards or name == "kernel.xid"):
            if made := checker.make(name, dut, **options):
                found[name, dut and dut.index] = worst(*made).outcome
    return found


def trouble(checker, names=GATE):
    found = outcomes(checker, names)
    return {key: x for key, x in found.items() if x not in ("pass", "not-available")}


def test_healthy_capture_earns_the_whole_gate_but_its_kernel():
    made = {name for name, _ in outcomes(checker_of(), GATE)}
    assert made == {name for name in GATE if not CATALOGUE[name].ordered}
    assert trouble(checker_of()) == NO_KERNEL


@pytest.mark.parametrize(
    ("readings", "name", "outcome"),
    [
        ({"sm_count": 56}, "gpu.identity", "fail"),
        ({"name": NOT_CAPTURED}, "gpu.reachable", "not-run"),
    ],
)
def test_reading_trips_its_own_check_on_its_own_card(readings, name, outcome):
    checker = checker_of(history(0), history(1, **readings))
    assert trouble(checker) == NO_KERNEL | {(name, 1): outcome}


def test_captures_driver_is_not_held_to_the_libraries_installed_here():
    assert trouble(checker_of(driver="410.48")) == NO_KERNEL


@pytest.mark.parametrize("tier", ["gate", "standard", "soak"])
def test_switchs_fault_is_the_machines_in_every_tier(tier):
    checker = checker_of(events=(SWITCH_FAULT,), tier=tier)
    assert trouble(checker, ["kernel.xid", "host.errors"]) == {("kernel.xid", None): "fail"}


def test_kernel_log_alone_counts_no_cards():
    checker = checker_of(history(0, name=NOT_CAPTURED))
    assert outcomes(checker, ["gpu.count"]) == {("gpu.count", None): "not-run"}


@pytest.mark.parametrize(
    ("container", "variable", "outcome"),
    [(False, None, "fail"), (True, None, "pass"), (False, "0", "pass")],
)
def test_bus_counts_only_on_a_whole_machine(monkeypatch, container, variable, outcome):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if variable:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", variable)
    discovery = (checker := checker_of())._rig.discovery
    on_bus = tuple(PciGpu(f"0000:4{n}:00.0", 0x20F1, "nvidia") for n in (1, 2, 3))
    discovery.host = replace(discovery.host, container=container, pci_gpus=on_bus)
    assert outcomes(checker, ["gpu.count"]) == {("gpu.count", None): outcome}


def test_order_is_judged_for_the_machine_and_for_each_card(tmp_path):
    order = '[order]\ncount = 3\ndriver = "590"\npcie_gen = 4\nuniform = true\n'
    spec = load_spec([str(write(tmp_path, "spec.toml", order))])
    checker = checker_of(history(0), history(1, pcie_max_gen=3), spec=spec)
    failed = [("gpu.count", None), ("driver.version", None), ("order.link", 1)]
    assert trouble(checker) == NO_KERNEL | dict.fromkeys(failed, "fail")
    assert outcomes(checker, ["order.uniform"]) == {("order.uniform", None): "pass"}


@pytest.mark.parametrize("tier", ["standard", "soak"])
def test_card_that_has_gone_silent_is_not_called_healthy_afterwards(tier):
    checker = checker_of(tier=tier)
    checker._rig.duts[1].lose(Absent("lost"))
    judged = outcomes(checker, AGAIN)
    assert {name for name, gpu in judged if gpu == 0} == set(AGAIN)
    assert [name for name, gpu in judged if gpu == 1] == []


@pytest.mark.parametrize("tier", ["gate", "standard", "soak"])
def test_card_that_got_no_load_earns_no_check_of_a_load(tier):
    of_loads = {name for load in all_loads() if load.tier != "gate" for name in load.checks}
    names = [*of_loads, *(x for x, kind in CATALOGUE.items() if kind.tiers == ("soak",))]
    assert set(outcomes(checker_of(tier=tier), names).values()) <= {"not-run"}
    asked = outcomes(checker_of(tier=tier), names, required=True)
    assert ({name for name, _ in asked}, set(asked.values())) == (set(names), {"not-run"})
