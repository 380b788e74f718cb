"""Where the machine's own files are. A simulated machine brings some of its own."""

import os
from pathlib import Path

SIMULATION_VARIABLE = "GPUACCEPT_SIMULATION"


def is_simulation() -> bool:
    return bool(os.environ.get(SIMULATION_VARIABLE))


def system_path(path: str) -> Path:
    """An absolute path such as /sys/bus/pci/devices, or the simulated machine's, if it has one."""
    if is_simulation():
        simulated = Path(os.environ[SIMULATION_VARIABLE], "root", path.lstrip("/"))
        if os.path.lexists(simulated):
            return simulated
    return Path(path)
