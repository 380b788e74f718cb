"""Finds the tier that a test belongs to, and the catalogue's checks that it makes."""

import pytest

from pytest_gpuaccept.record.catalogue import CATALOGUE
from pytest_gpuaccept.record.check import TIERS, Tier

from .markers import uses_soak

ADDED_FOR = pytest.StashKey[str]()  # the check for which load_tests.py has added a test


def tier_of(item: pytest.Item) -> Tier:
    if uses_soak(item):
        return "soak"
    marker = item.get_closest_marker("gpu_tier")
    if marker is None:
        return "standard"
    given = (*marker.args, *marker.kwargs.values())
    for tier in TIERS:
        if given == (tier,):
            return tier
    tiers = ", ".join(TIERS)
    raise pytest.UsageError(f"{item.nodeid}: gpu_tier takes one of {tiers}, not {given}.")


def checks_of(item: pytest.Item) -> list[str]:
    """Return the names of the catalogue's checks that appear as strings in a test's body.

    For a test that `add_load_tests` generated, return the one check that it makes.
    """
    if ADDED_FOR in item.stash:
        return [item.stash[ADDED_FOR]]
    code = getattr(getattr(item, "function", None), "__code__", None)
    if code is None:
        return []
    return [word for word in code.co_consts if isinstance(word, str) and word in CATALOGUE]
