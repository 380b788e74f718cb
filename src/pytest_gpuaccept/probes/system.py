"""Where the machine's own files are. A simulated machine brings some of its own."""

import os
from pathlib import Path

SIMULATION_VARIABLE = "GPUACCEPT_SIMULATION"


def is_simulation() -> bool:
    return bool(os.environ.get(SIMULATION_VARIABLE))


def own_path(path: str) -> Path:
    """Like `system_path`, for what a simulated machine never takes from the one it runs on."""
    root = Path(os.environ[SIMULATION_VARIABLE], "root") if is_simulation() else Path("/")
    return root / path.lstrip("/")


def system_path(path: str) -> Path:
    """An absolute path such as /sys/bus/pci/devices, or the simulated machine's, if it has one."""
    return own_path(path) if is_simulation() and os.path.lexists(own_path(path)) else Path(path)
