"""What systemd and NVIDIA's fabric manager log as that service starts and fails."""

import re

from pytest_gpuaccept.record.host import KernelEvent

WORTH_READING = (
    r"abric ?[Mm]anager|NV_WARN_NOTHING|available (?:GPUs and )?NVSwitches|Active: |vice - "
)

_SERVICE = r"(?:nvidia-fabricmanager|\"?NVIDIA fabric manager)"
_STARTING = re.compile(rf"\b(?:Starting|Failed to start) {_SERVICE}", re.I)
_STARTED = re.compile(rf"\bStarted {_SERVICE}|Successfully configured all the available", re.I)
_FAILED = re.compile(
    rf"\bFailed to start {_SERVICE}|nvidia-fabricmanager\.service: Failed with result"
    r"|nvidia-fabricmanager\.service entered failed state"
    r"|fabric manager NVIDIA GPU driver interface version .* match",
    re.I,
)
_NO_SWITCHES = "NV_WARN_NOTHING_TO_DO"
_STATUS_HEADING = re.compile(r"(?:\S{1,3} )?([\w@.-]+)\.service - ")
_STATUS = re.compile(r"Active: (failed|active)")


class FabricLines:
    """Finds the fabric manager's starts and failures in systemd's log and `systemctl status`."""

    def __init__(self) -> None:
        self._status_of = ""
        self._shows_starts = False

    def read(self, line: str) -> KernelEvent | None:
        heading = _STATUS_HEADING.match(line)
        if heading:
            self._status_of = heading[1]
            return None
        status = _STATUS.match(line)
        state = ""
        if status and self._status_of == "nvidia-fabricmanager":
            state = status[1]
        if _NO_SWITCHES in line:
            return KernelEvent(kind="no-nvswitch", pci="", line=line)
        if state == "active" or _STARTED.search(line):
            self._shows_starts = True
            return KernelEvent(kind="fabric-started", pci="", line=line)
        if state or _STARTING.search(line):
            self._shows_starts = True
        if state == "failed" or _FAILED.search(line):
            # A bug report keeps only lines with "nvidia-", which an older systemd's starts lack.
            return KernelEvent(
                kind="fabric-failed", pci="", line=line, may_be_outdated=not self._shows_starts
            )
        return None
