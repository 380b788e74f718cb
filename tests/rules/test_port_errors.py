"""A port's error counters over a run: steady, rising and flapping."""

import shutil

import pytest
from support.adapter_trees import DOWN, ROCE, UP, put

from pytest_gpuaccept.limits.spec import load_spec
from pytest_gpuaccept.probes.adapters import read_counters, read_port
from pytest_gpuaccept.rules.port_errors import COUNTERS, PortHistory


class Watched:
    """One port, read after each change."""

    def __init__(self, tree, **port):
        tree.add("mlx5_0", **port)
        self._tree, self._port = tree, read_port("mlx5_0:1")
        self.history = PortHistory(self._port)

    def at(self, time_s, port=None, **counters):
        if port or counters:
            put(self._tree.port("mlx5_0"), **port or {})
            self._tree.count("mlx5_0", **counters)
        self.history.add(time_s, read_port("mlx5_0:1"), read_counters(self._port, COUNTERS))
        return self.history.check


@pytest.mark.parametrize(
    ("first", "last", "outcome", "words"),
    [
        ({}, {}, "pass", "no error counter rose"),
        ({"symbol_error": 900, "link_downed": 4}, {}, "pass", "no error counter rose"),
        ({"port_xmit_discards": 65535}, {}, "pass", ""),
        ({}, {"symbol_error": 120}, "pass", "symbol_error rose by 120"),
        ({}, {"symbol_error": 121}, "warn", "symbol_error rose by 121 within an hour"),
        ({}, {"local_link_integrity_errors": 1}, "warn", "rose by 1"),
        ({"link_downed": 4}, {"link_downed": 7}, "fail", "went down 3 times"),
        (
            {"link_downed": 4, "symbol_error": 900},
            {"link_downed": 0, "symbol_error": 0},
            "pass",
            "",
        ),
        ({"symbol_error": 900}, {"symbol_error": 500}, "warn", "rose by 500"),
        ({"link_downed": 200}, {}, "warn", "link_downed stood at 200"),
        ({"symbol_error": 65535}, {}, "warn", "symbol_error has saturated"),
        ({"symbol_error": 65530}, {"symbol_error": 65535}, "warn", "symbol_error has saturated"),
        ({}, {"symbol_error": "N/A (no PMA)"}, "not-run", "could no longer be read"),
    ],
)
def test_counters_are_judged_by_their_rise(tree, first, last, outcome, words):
    port = Watched(tree)
    port.at(0, **first)
    check = port.at(2, **last)
    assert (check.outcome, words in check.seen) == (outcome, True), check.seen


def test_a_burst_is_not_diluted_by_a_long_soak_and_a_trickle_does_not_add_up(tree):
    port = Watched(tree)
    for hour in range(48):
        assert port.at(hour * 3600, symbol_error=hour * 100).outcome == "pass"
    port.at(48 * 3600, symbol_error=4800)
    port.at(48 * 3600 + 600, symbol_error=4830)
    assert port.at(96 * 3600).outcome == "warn"


def test_a_flap_shows_even_where_the_count_of_drops_has_saturated(tree):
    port = Watched(tree)
    port.at(0, link_downed=255)
    assert "and is down" in port.at(2, DOWN).seen
    assert (port.at(4, UP).outcome, port.at(6).seen[:17]) == ("fail", "It went down once")


def test_a_roce_port_counts_drops_on_its_interface(tree):
    port = Watched(tree, **ROCE)
    assert port.at(0).outcome == "pass"
    put(tree.interface("mlx5_0"), carrier_down_count=2)
    assert port.at(2).outcome == "fail"


def test_an_uncabled_port_is_left_alone_until_it_comes_up(tree):
    port = Watched(tree, **DOWN)
    port.at(0, link_downed=3)
    assert not port.history.in_use
    assert port.at(2, UP, link_downed=4).outcome == "pass"
    assert port.at(4, DOWN).outcome == "fail"


def test_a_port_without_counters_does_not_pass_and_one_that_vanishes_fails(tree):
    port = Watched(tree)
    shutil.rmtree(tree.port("mlx5_0") / "counters")
    assert port.at(0).outcome == "not-available"
    (tree.root / "sys/class/infiniband/mlx5_0").unlink()
    assert (port.at(2).outcome, "disappeared" in port.at(4).seen) == ("fail", True)


def test_delivery_fails_a_worn_port(tree):
    check = Watched(tree).at(0, symbol_error=65535, link_downed=200)
    assert (check.outcome, load_spec(["delivery"]).apply(check).outcome) == ("warn", "fail")
