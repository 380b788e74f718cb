"""The example load's checks meet what other tests ask of the catalogue, once appended to it."""

from pathlib import Path

import msgspec
import pytest

EXAMPLE = Path(__file__).parents[2] / "examples/load/catalogue.toml"
CHECKS = msgspec.toml.decode(EXAMPLE.read_bytes())


@pytest.mark.parametrize("name", CHECKS)
def test_it_names_its_fault_and_sends_no_module_s_owner_to_a_riser(name):
    check = CHECKS[name]
    assert check["fault"]
    assert "riser" not in check.get("module_advice", check["advice"])
