"""NVMe drives, as sysfs shows them, and their wear as udisks last read it. No device is opened."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any, NamedTuple

from pytest_gpuaccept.record.host import NvmeDrive
from pytest_gpuaccept.record.network import PcieLink
from pytest_gpuaccept.record.reading import Absent, Reading

from .pci import links
from .sysfs import entries, read_integer, read_value
from .system import system_path

_UDISKS = "org.freedesktop.UDisks2"
_CONTROLLER = f"{_UDISKS}.NVMe.Controller"
_UDISKS_S = 10


class DriveWear(NamedTuple):
    """An NVMe drive's wear and errors, from its SMART log."""

    used_percent: int  # of its rated life; it can pass 100
    media_errors: int
    warnings: tuple[str, ...] = ()  # its critical warnings, in udisks's words


class DriveHealth(NamedTuple):
    drive: NvmeDrive
    state: str  # "live" when it works
    link: PcieLink | None = None
    best_link: PcieLink | None = None  # what the drive and its port both offer
    is_too_hot: bool = False
    wear: DriveWear | None = None


def nvme_drives() -> Reading[tuple[NvmeDrive, ...]]:
    """List the drives in this machine, without those reached over a fabric."""
    if not os.path.lexists(system_path("/sys/class")):
        return Absent("unsupported", "This system does not show its drives")
    return tuple(
        NvmeDrive(x.name, read_value(x / "model"), read_value(x / "serial"))
        for x in entries(system_path("/sys/class/nvme"))
        if read_value(x / "transport") == "pcie"
    )


def read_health(drives: tuple[NvmeDrive, ...]) -> list[DriveHealth]:
    """Read each drive's health. This can hang: the temperature alarm queries the drive itself."""
    wear, found = _wear_by_serial(), []
    for drive in drives:
        folder = system_path("/sys/class/nvme") / drive.name
        device = Path(os.path.realpath(folder / "device"))
        link, own, port = links(device.name)
        alarms = (*folder.glob("hwmon*/temp1_alarm"), *device.glob("hwmon/hwmon*/temp1_alarm"))
        state = read_value(folder / "state") if folder.exists() else "gone"
        best_link = None
        if own and port:
            best_link = _lesser(own, port)
        found.append(
            DriveHealth(
                drive,
                state=state,
                link=link,
                best_link=best_link,
                is_too_hot=any(map(read_integer, alarms)),
                wear=wear.get(drive.serial),
            )
        )
    return found


def _lesser(one: PcieLink, other: PcieLink) -> PcieLink:
    return PcieLink(min(one.generation, other.generation), min(one.lanes, other.lanes))


def _wear_by_serial() -> dict[str, DriveWear]:
    """Return each drive's wear from udisks 2.10 or newer, which unlike SMART needs no root."""
    if not system_path("/run/udisks2").exists():
        return {}
    wear, top = {}, "/org/freedesktop/UDisks2"
    for path, parts in _ask(top, "org.freedesktop.DBus.ObjectManager", "GetManagedObjects").items():
        if _CONTROLLER in parts:
            log = _ask(path, _CONTROLLER, "SmartGetAttributes", "a{sv}", "0")
            if {"percent_used", "media_errors"} <= log.keys():
                wear[parts[f"{_UDISKS}.Drive"]["Serial"]["data"]] = DriveWear(
                    log["percent_used"]["data"],
                    log["media_errors"]["data"],
                    tuple(parts[_CONTROLLER]["SmartCriticalWarning"]["data"]),
                )
    return wear


def _ask(*call: str) -> dict[str, Any]:
    """Call a D-Bus method of udisks, and return its answer, or {} if the call fails."""
    command = ["busctl", "--json=short", "--auto-start=no", "call", _UDISKS, *call]
    try:
        done = subprocess.run(command, capture_output=True, timeout=_UDISKS_S, check=True)
        return dict(json.loads(done.stdout)["data"][0])
    except (OSError, subprocess.SubprocessError, ValueError):
        return {}
