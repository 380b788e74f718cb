"""Maps system paths such as /sys to the real machine's files, or to the simulator's."""

import os
from pathlib import Path

SIMULATION_VARIABLE = "GPUACCEPT_SIMULATION"


def is_simulation() -> bool:
    return bool(os.environ.get(SIMULATION_VARIABLE))


def own_path(path: str) -> Path:
    """Return the path itself or, in a simulation, always the simulated machine's version.

    Unlike `system_path`, it never falls back on the real machine's file.
    """
    root = Path("/")
    if is_simulation():
        root = Path(os.environ[SIMULATION_VARIABLE], "root")
    return root / path.lstrip("/")


def system_path(path: str) -> Path:
    """Return the path itself or, in a simulation that has this file, the simulated version."""
    if is_simulation() and os.path.lexists(own_path(path)):
        return own_path(path)
    return Path(path)
