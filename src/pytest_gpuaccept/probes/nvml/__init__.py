"""The driver and its cards, through NVML.

Any of these calls can hang on a sick card, so they belong in a worker with a deadline.
None of them raises, and importing this package does not import pynvml.
"""

from contextlib import suppress

from .identity import read_card
from .library import bindings, read_driver
from .pulse import Pulse, read_pulse
from .state import read_state
from .xids import watch_xids

__all__ = ["Pulse", "read_card", "read_driver", "read_pulse", "read_state", "warm_up", "watch_xids"]


def warm_up() -> None:
    """Import pynvml, without touching the driver. `read_driver` says if that fails."""
    with suppress(Exception):
        bindings()
