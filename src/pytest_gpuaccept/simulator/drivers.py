"""Knows each driver branch's CUDA version and NVML calls, and builds a simulated NVML to match."""

import re
from pathlib import Path

from pytest_gpuaccept.installing.packages import installed_cuda_major
from pytest_gpuaccept.record.errors import InputError

from .compiler import C_FOLDER, build_library, machine_library, nvidia_header

DEFAULT_VERSION = "575.57.08"  # the branch of the headers that the stand-ins are compiled against
_FOR_CUDA_13 = "580.65.06"
OLDEST_BRANCH = 470

# The newest CUDA that a branch serves, as cuDriverGetVersion gives it.
_CUDA_BY_BRANCH = {
    470: 11040,
    495: 11050,
    510: 11060,
    515: 11070,
    520: 11080,
    525: 12000,
    530: 12010,
    535: 12020,
    545: 12030,
    550: 12040,
    555: 12050,
    560: 12060,
    565: 12070,
    570: 12080,
    575: 12090,
    580: 13000,
    590: 13010,
    595: 13020,
    610: 13030,
}
# The branch of the first nvml.h that declares each call.
_ADDED_IN_BRANCH = {
    "nvmlDeviceGetComputeRunningProcesses_v3": 510,
    "nvmlDeviceGetGraphicsRunningProcesses_v3": 510,
    "nvmlDeviceGetMPSComputeRunningProcesses_v3": 510,
    "nvmlDeviceGetMemoryBusWidth": 510,
    "nvmlDeviceGetMemoryInfo_v2": 510,
    "nvmlDeviceGetNumFans": 510,
    "nvmlDeviceGetGpuFabricInfo": 525,
    "nvmlDeviceGetCurrentClocksEventReasons": 535,
    "nvmlDeviceGetC2cModeInfoV": 545,
    "nvmlDeviceGetGpuFabricInfoV": 550,
    "nvmlDeviceGetSramEccErrorStatus": 550,
    "nvmlDeviceGetTemperatureV": 565,
    "nvmlDeviceGetMarginTemperature": 570,
    "nvmlDeviceGetRepairStatus": 580,
    "nvmlDeviceGetUnrepairableMemoryFlag_v1": 590,
}


def branch_of(version: str) -> int:
    match = re.fullmatch(r"(\d{3})(\.\d{1,3}){0,2}", version, re.ASCII)
    if not match or int(match[1]) < OLDEST_BRANCH:
        raise InputError(
            f"--driver={version} is not a version from {OLDEST_BRANCH} on, like {DEFAULT_VERSION}"
        )
    return int(match[1])


def cuda_version(version: str) -> int:
    return max(cuda for branch, cuda in _CUDA_BY_BRANCH.items() if branch <= branch_of(version))


def nvml_library(branch: int | None) -> Path:
    """Build the NVML stand-in, without calls newer than this driver branch. None keeps all."""
    too_new = [
        symbol
        for symbol, added in _ADDED_IN_BRANCH.items()
        if branch is not None and added > branch
    ]
    return build_library(
        "libnvidia-ml.so.1",
        sorted((C_FOLDER / "nvml").glob("*.c")),
        headers=[nvidia_header("nvml.h")],
        flags=["-Wl,-Bsymbolic", *(f"-D{symbol}=not_yet_{symbol}" for symbol in too_new)],
        libraries=[machine_library()],
    )


def default_version() -> str:
    """Return a driver version that is new enough for the installed CUDA libraries."""
    if (installed_cuda_major() or 0) >= 13:
        return _FOR_CUDA_13
    return DEFAULT_VERSION
