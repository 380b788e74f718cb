"""Reads what is polled from each card once a second: sensors, processes and new Xid errors."""

from msgspec import Struct
from msgspec.structs import replace

from pytest_gpuaccept.probes.plausible import NEEDS_RESET
from pytest_gpuaccept.record.card import Process
from pytest_gpuaccept.record.entries import Sample
from pytest_gpuaccept.record.host import KernelEvent
from pytest_gpuaccept.record.reading import Absent, Reading, known

from . import sensors
from .device import device_at
from .processes import read_processes
from .xids import new_xids


class Pulse(Struct, frozen=True):
    """What one poll of a card gives: its sensors, its processes and any new Xid errors."""

    sample: Sample
    processes: tuple[Process, ...] | Absent
    xids: tuple[KernelEvent, ...]  # since the last pulse, once `watch_xids` has been called


def read_pulse(index: int) -> Reading[Pulse]:
    """Poll the card's sensors, processes and new Xids. Absent if the card no longer answers."""
    device = device_at(index)
    unreachable = device.begin()
    if unreachable is not None:
        return unreachable
    sample = replace(
        Sample.of(index, sensors.read_sensors(device)),
        # An H200 renews its instant reading every 0.1 s.
        instant_power_w=known(sensors.watts(device.field("POWER_INSTANT"))),
        sampled_peak_w=known(sensors.sampled_peak_power_w(device)),
    )
    pulse = Pulse(sample, read_processes(device), new_xids(device))
    failure = device.why_unreachable()
    if failure is None and sample.temperature_c is None and NEEDS_RESET in device.failures:
        failure = NEEDS_RESET  # no load may go on unwatched
    if failure is None:
        return pulse
    after_xid = "".join(f", after Xid {event.code}" for event in pulse.xids[:1])
    return Absent(failure.why, f"{failure}{after_xid}")
