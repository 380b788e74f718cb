"""Asks systemd whether NVIDIA's fabric manager service has failed on this machine."""

import subprocess

from pytest_gpuaccept.record.host import KernelEvent

from .sysfs import entries, read_value
from .system import own_path

_UNIT = "nvidia-fabricmanager.service"
_PROCESS_NAME = "nv-fabricmanage"  # the kernel keeps 15 letters
_TIMEOUT_S = 3


def has_nvswitch_devices() -> bool:
    """Return whether NVIDIA's driver runs NVSwitches here. A guest may see only their links."""
    return bool(entries(own_path("/proc/driver/nvidia-nvswitch/devices")))


def read_failure() -> KernelEvent | None:
    """Return an event if nvidia-fabricmanager.service has failed, and otherwise None.

    A fabric manager process that runs outside the service makes up for the failure.
    """
    command = [str(own_path("/bin/systemctl")), "is-failed", "--quiet", _UNIT]
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_S, check=False
        )
    except (OSError, subprocess.SubprocessError):
        return None
    if done.returncode != 0 or _is_running():
        return None
    return KernelEvent(kind="fabric-failed", pci="", line=f"systemctl is-failed {_UNIT}: failed")


def _is_running() -> bool:
    processes = (path for path in entries(own_path("/proc")) if path.name.isdigit())
    return any(read_value(process / "comm") == _PROCESS_NAME for process in processes)
