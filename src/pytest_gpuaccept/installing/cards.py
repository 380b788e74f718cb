"""Detects this machine's cards without pynvml, even if the driver hangs."""

import ctypes
import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from .extras import BLACKWELL, HOPPER, TURING, VOLTA, Target

_DEADLINE_S = 20  # eight cards without persistence mode can take over 10 s to start

# NVIDIA numbers its chips in order of architecture, except that Hopper's lie among Ampere's.
_HOPPER_IDS = range(0x2300, 0x2380)
_FIRST_TURING_ID = 0x1E00
_FIRST_BLACKWELL_ID = 0x2900
_VGPU_MODE = 2  # NVML_GPU_VIRTUALIZATION_MODE_VGPU

_PROBE = f"import sys; sys.path.insert(0, sys.argv[1]); from {__name__} import probe; probe()"


def this_machine(deadline_s: float = _DEADLINE_S, root: Path = Path("/")) -> Target:
    """Detect the cards by NVML or, where a loaded driver gives no answer, by the PCI bus."""
    driver, capabilities, is_vgpu = _ask_nvml(deadline_s)
    loaded = loaded_driver(root)
    if not capabilities and loaded is not None:
        capabilities = [capability_class(device_id) for device_id in pci_device_ids(root)]
    return Target(tuple(capabilities), driver or loaded, is_vgpu=is_vgpu)


def machine_mark(root: Path = Path("/")) -> str:
    """Return a string that changes when the cards or the driver do. It queries no device."""
    nodes = [name for name in ("nvidiactl", "dxg") if (root / "dev" / name).exists()]
    cards = len(list(root.glob("dev/nvidia[0-9]*")))
    return repr((pci_device_ids(root), loaded_driver(root), nodes, cards))


def loaded_driver(root: Path) -> int | None:
    """Return the branch of the loaded kernel module, such as 580, or None if there is none."""
    try:
        return int((root / "sys/module/nvidia/version").read_text().split(".")[0])
    except (OSError, ValueError):
        return None


def pci_device_ids(root: Path) -> list[int]:
    found = set()
    for device in root.glob("sys/bus/pci/devices/*"):
        with suppress(OSError, ValueError):
            is_nvidia = int((device / "vendor").read_text(), 16) == 0x10DE
            if is_nvidia and (device / "class").read_text().startswith("0x03"):
                found.add(int((device / "device").read_text(), 16))
    return sorted(found)


def capability_class(device_id: int) -> tuple[int, int]:
    """Estimate a compute capability from a PCI device id, closely enough to choose extras."""
    if device_id >= _FIRST_BLACKWELL_ID:
        return BLACKWELL
    if device_id in _HOPPER_IDS:
        return HOPPER
    if device_id >= _FIRST_TURING_ID:
        return TURING
    return VOLTA


def _ask_nvml(deadline_s: float) -> tuple[int | None, list[tuple[int, int]], bool]:
    child = subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", _PROBE, str(Path(__file__).parents[2])],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )
    try:
        driver, capabilities, is_vgpu = json.loads(child.communicate(timeout=deadline_s)[0])
    except (subprocess.TimeoutExpired, ValueError):
        return None, [], False
    finally:
        child.kill()  # and no wait: a process that is stuck in the driver may never end
    return driver, [(major, minor) for major, minor in capabilities], is_vgpu


def probe() -> None:
    """Print as JSON the driver's branch, the cards' capabilities and whether one is a vGPU."""
    nvml = ctypes.CDLL("libnvidia-ml.so.1")
    version, count = ctypes.create_string_buffer(80), ctypes.c_uint()
    if nvml.nvmlInit_v2() or nvml.nvmlSystemGetDriverVersion(version, len(version)):
        return
    nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
    capabilities, mode, is_vgpu = [], ctypes.c_int(), False
    for index in range(count.value):
        card, major, minor = ctypes.c_void_p(), ctypes.c_int(), ctypes.c_int()
        if not (
            nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(card))
            or nvml.nvmlDeviceGetCudaComputeCapability(
                card, ctypes.byref(major), ctypes.byref(minor)
            )
        ):
            capabilities.append((major.value, minor.value))
            if not nvml.nvmlDeviceGetVirtualizationMode(card, ctypes.byref(mode)):
                is_vgpu |= mode.value == _VGPU_MODE
    branch = int(version.value.split(b".")[0])
    os.write(1, json.dumps([branch, capabilities, is_vgpu]).encode())
