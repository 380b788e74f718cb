"""Adds a test to the built-in suite for each check of a load that no test in acceptance/ makes.

A load is a stress workload, such as training. Because of this, a new one runs with no edit outside
loads/ and the catalogue. Every built-in load has tests of its own, so nothing is added at present.
"""

import pytest

from pytest_gpuaccept.record.catalogue import CATALOGUE
from pytest_gpuaccept.record.check import Tier
from pytest_gpuaccept.running.handles import Machine

from .tiers import ADDED_FOR, checks_of, tier_of

_TIERS_WITH_LOADS: tuple[Tier, ...] = ("standard", "soak")


def add_load_tests(
    items: list[pytest.Item], shipped: list[pytest.Item], load_checks: list[str]
) -> None:
    """Add a test to `items` for each check in `load_checks` that no test in `shipped` makes.

    Each new test follows its tier's last test of a load, and so precedes the final health checks.
    """
    for tier in _TIERS_WITH_LOADS:
        in_tier = [item for item in shipped if tier_of(item) == tier]
        load_tests = [item for item in in_tier if set(checks_of(item)) & set(load_checks)]
        if not load_tests:
            continue
        last = load_tests[-1]
        tested = {name for item in load_tests for name in checks_of(item)}
        for name in dict.fromkeys(load_checks):
            if tier in CATALOGUE[name].tiers and name not in tested:
                items.insert(items.index(last) + 1, _new_test(name, tier, beside=last))


def _new_test(name: str, tier: Tier, beside: pytest.Item) -> pytest.Item:
    """Return a new test that makes the named check, in the same module as the test `beside`."""

    def test(machine: Machine) -> None:
        if CATALOGUE[name].per == "gpu":
            for gpu in machine.gpus:
                gpu.check(name)
        else:
            machine.check(name)

    if tier == "soak":
        test = pytest.mark.usefixtures("soak")(test)
    item: pytest.Item = pytest.Function.from_parent(
        beside.parent, name=f"test_{name}", callobj=test
    )
    item.stash[ADDED_FOR] = name
    return item
