"""The driver and its cards, through NVML.

Any of these calls can hang on a sick card, so they belong in a worker with a deadline.
None of them raises, and importing this package does not import pynvml.
"""

from contextlib import suppress

from pytest_gpuaccept.record.card import Card, State
from pytest_gpuaccept.record.host import Driver
from pytest_gpuaccept.record.reading import Reading

from .device import device_at
from .identity import identify
from .library import bindings, describe_driver
from .pulse import Pulse, take_pulse
from .state import take_state
from .xids import xid_watch

__all__ = ["Pulse", "read_card", "read_driver", "read_pulse", "read_state", "warm_up", "watch_xids"]


def warm_up() -> None:
    """Pay for the imports, without touching the driver. `read_driver` says if they fail."""
    with suppress(Exception):
        bindings()


def read_driver() -> Driver:
    return describe_driver()


def read_card(index: int) -> Card:
    """What a card is. Of a lost card, only what helps to find it is known."""
    return identify(device_at(index))


def read_state(index: int) -> State:
    """Every sensor and counter. Checking the InfoROM makes this too slow for each second."""
    return take_state(device_at(index))


def read_pulse(index: int) -> Reading[Pulse]:
    """The few readings that are taken each second; absent if the card no longer answers."""
    return take_pulse(device_at(index))


def watch_xids(index: int) -> Reading[bool]:
    """From now on, this process's pulses of the card carry its Xid events."""
    return xid_watch(device_at(index)).start()
