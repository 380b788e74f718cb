"""The adapters' checks as a run makes them: with no adapter, with a stuck one, and unasked."""

import os

import pytest
from support.adapter_trees import Tree, put
from support.histories import history
from support.parts import Captured
from support.runs import write

from pytest_gpuaccept.limits.spec import load_spec
from pytest_gpuaccept.probes.capture import Capture
from pytest_gpuaccept.probes.host import read_host
from pytest_gpuaccept.probes.system import SIMULATION_VARIABLE
from pytest_gpuaccept.record.host import Driver
from pytest_gpuaccept.running.machine.port_watch import CHECKS, PortWatch
from pytest_gpuaccept.running.processes.deadlines import Deadlines
from pytest_gpuaccept.running.recorder import Recorder


@pytest.fixture
def tree(tmp_path, monkeypatch):
    monkeypatch.setenv(SIMULATION_VARIABLE, str(tmp_path))
    return Tree(tmp_path / "root")


def machine_of(tree, spec=None):
    """Return a captured card in the machine that the tree lays out."""
    card = history(0)
    capture = Capture(
        Driver(version="580.65.06", card_count=1), (card.card,), (card.state,), (), ()
    )
    machine = Captured(capture, Recorder(spec))
    discovery = machine.rig.discovery
    discovery.host = read_host(tree.root)
    discovery.logged = machine.capture = None  # only a live machine's ports are watched
    return machine


def watch_of(tree):
    machine = machine_of(tree)
    return PortWatch(machine.rig, machine.recorder, machine.deadlines)


@pytest.mark.parametrize(
    ("built_in", "own", "outcomes"),
    [
        ([], None, []),
        (["delivery"], None, ["not-available"]),
        (["delivery"], "false", []),
        ([], "true", ["not-run"]),
    ],
)
def test_no_adapter_is_no_finding_unless_your_spec_asks_for_loopback(tree, built_in, own, outcomes):
    files = [str(write(tree.root, "spec.toml", f"network_loopback = {own}"))] if own else []
    machine = machine_of(tree, load_spec([*built_in, *files]))
    checker = machine.start().checker
    assert {x.outcome for name in CHECKS for x in checker.make(name, None)} == {"not-available"}
    machine.recorder.tier = "standard"
    assert [check.outcome for check in checker.make("network.loopback", None)] == outcomes


def test_a_link_that_narrows_during_the_run_is_found(tree):
    tree.add("mlx5_0")
    watch = watch_of(tree)
    assert [check.outcome for check in watch.checks("network.link")] == ["pass"]
    put(tree.device("mlx5_0"), current_link_width=8)
    assert [check.outcome for check in watch.checks("network.link")] == ["warn"]
    put(tree.device("mlx5_0"), current_link_width=4)
    assert [check.outcome for check in watch.checks("network.link")] == ["fail"]


def test_a_counter_that_never_answers_holds_nothing_up_and_does_not_pass(tree, monkeypatch):
    tree.add("mlx5_0")
    counter = tree.port("mlx5_0") / "counters/symbol_error"
    counter.unlink()
    os.mkfifo(counter)
    watch = watch_of(tree)
    monkeypatch.setattr(Deadlines, "reading_s", 0.2)
    [check] = watch.checks("network.errors")
    os.close(os.open(counter, os.O_WRONLY | os.O_NONBLOCK))  # lets the reader go
    assert (check.outcome, check.seen) == ("not-run", "Reading the adapters never returned")
