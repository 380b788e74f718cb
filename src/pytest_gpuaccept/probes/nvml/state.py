"""Reads all of a card's sensors and error counters at one moment."""

import time

from msgspec.structs import replace

from pytest_gpuaccept.probes.pci import aer_errors
from pytest_gpuaccept.probes.plausible import CORRUPT_INFOROM, NEEDS_RESET, all_absent, positive
from pytest_gpuaccept.record.card import State
from pytest_gpuaccept.record.reading import UNSUPPORTED, Absent, Reading, known_or

from . import sensors
from .device import NvmlDevice, device_at, first_supported, then
from .fabric import read_fabric
from .library import bindings
from .memory_health import with_memory_health
from .nvlink import read_nvlinks
from .processes import read_processes

_QUICK_S = 0.25  # for a validation of the InfoROM
_REST_FOR_EACH_S = 200  # so a slow validation takes 0.5% of the time; DCGM repeats it hourly
# nvmlDeviceGpuRecoveryAction_t, in nvidia-smi's words where it has them.
_RECOVERY_ACTIONS = {
    0: "None",
    1: "Reset",
    2: "Reboot",
    3: "Drain P2P",
    4: "Drain and Reset",
    5: "Recover IMEX Domain",
    6: "Bus Reset",
    7: "System Reboot",
}


def read_state(index: int) -> State:
    """Read every sensor and counter. Checking the InfoROM makes this too slow for each second."""
    device = device_at(index)
    failure = device.begin()
    if failure is not None:
        return all_absent(State(), failure)
    state = replace(
        with_memory_health(device, sensors.read_sensors(device)),
        power_limit_w=positive(sensors.watts(device.ask("nvmlDeviceGetEnforcedPowerLimit"))),
        memory_mhz=device.ask("nvmlDeviceGetClockInfo", bindings().NVML_CLOCK_MEM),
        memory_used_mib=then(sensors.memory(device), lambda info: info.used // sensors.MIB),
        drives_display=then(device.ask("nvmlDeviceGetDisplayActive"), bool),
        processes=read_processes(device),
        pcie_replays=device.ask("nvmlDeviceGetPcieReplayCounter"),
        nvlinks=read_nvlinks(device),
        fabric=read_fabric(device),
        licensed=_licensed(device),
        # These two come last, since an earlier call's error may have shown either fault.
        inforom_valid=_inforom_valid(device),
        recovery_action=_recovery(device),
    )
    failure = device.why_unreachable()
    if failure is not None:
        return all_absent(State(), failure)
    if isinstance(device.pci, Absent):
        return replace(state, aer_correctable=UNSUPPORTED, aer_uncorrectable=UNSUPPORTED)
    correctable, uncorrectable = aer_errors(device.pci)
    return replace(state, aer_correctable=correctable, aer_uncorrectable=uncorrectable)


def _inforom_valid(device: NvmlDevice) -> Reading[bool]:
    """Validate the InfoROM. This reads flash memory, so it is repeated less often if slow."""
    began, validation = time.monotonic(), None
    if began >= device.inforom_trusted_until:
        validation = device.ask("nvmlDeviceValidateInforom")
        took_s = time.monotonic() - began
        if took_s > _QUICK_S and not isinstance(validation, Absent):
            device.inforom_trusted_until = began + _REST_FOR_EACH_S * took_s
    if CORRUPT_INFOROM in device.failures:
        return False
    return then(validation, lambda _: True)


def _licensed(device: NvmlDevice) -> Reading[bool]:
    if device.vgpu is not True:
        return UNSUPPORTED
    licence = device.ask("nvmlDeviceGetGridLicensableFeatures")
    if isinstance(licence, Absent):
        return licence
    features = licence.gridLicensableFeatures[: licence.licensableFeaturesCount]
    if not licence.isGridLicenseSupported or not features:
        return UNSUPPORTED
    return any(feature.featureState for feature in features)


def _recovery(device: NvmlDevice) -> Reading[str]:
    action = first_supported(
        lambda: device.field("GET_GPU_RECOVERY_ACTION"), lambda: _action_by_flags(device)
    )
    if NEEDS_RESET in device.failures and (isinstance(action, Absent) or action == 0):
        return "Reset"
    return then(action, lambda code: _RECOVERY_ACTIONS.get(code, f"action {code}"))


def _action_by_flags(device: NvmlDevice) -> Reading[int]:
    """Work out the recovery action from the two reset flags that driver 560 has instead."""
    nvml = bindings()
    required = device.field("RESET_STATUS")
    if required != 0:
        return then(required, lambda _: int(nvml.NVML_GPU_RECOVERY_ACTION_GPU_RESET))
    drain = known_or(device.field("DRAIN_AND_RESET_STATUS"), 0)
    return nvml.NVML_GPU_RECOVERY_ACTION_DRAIN_AND_RESET if drain else 0
