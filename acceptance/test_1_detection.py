"""Is the driver there, and is every card?

In these acceptance tests, `check(name)` runs the built-in check of that name. Given also a value
and its bounds, it judges that value instead.
"""

import pytest

pytestmark = pytest.mark.gpu_tier("gate")


def test_driver_answers(machine):
    machine.check("driver.loaded")


def test_driver_is_new_enough(machine):
    """The driver must be new enough for the installed CUDA libraries, and for the spec.

    Saved nvidia-smi output names no libraries, so only a spec can set a minimum for it.
    """
    machine.check("driver.version")


def test_every_card_is_present(machine):
    machine.check("gpu.count")


def test_card_is_on_the_bus(gpu):
    """A card that fell off the bus, or does not answer, fails while this test is set up."""
    gpu.check("gpu.reachable")


def test_nobody_else_uses_the_card(gpu):
    gpu.check("gpu.idle")


def test_like_cards_share_their_firmware(gpu):
    gpu.check("gpu.firmware")
