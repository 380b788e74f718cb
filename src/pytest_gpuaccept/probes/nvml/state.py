"""Everything that a card reads at one moment."""

from typing import Any

from msgspec.structs import replace

from pytest_gpuaccept.probes.pci import aer_errors
from pytest_gpuaccept.probes.plausible import CORRUPT_INFOROM, NEEDS_RESET, all_absent, positive
from pytest_gpuaccept.record.card import State
from pytest_gpuaccept.record.reading import UNSUPPORTED, Absent, Reading

from . import sensors
from .device import Device, first_supported, then
from .library import bindings, meaning_of
from .nvlink import read_nvlinks
from .processes import read_processes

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


def take_state(device: Device) -> State:
    if (silence := device.begin()) is not None:
        return all_absent(State(), silence)
    state = _with_memory_health(device, _sensors_and_links(device))
    # These two come last, since any call before them may have been refused with their news.
    state = replace(state, inforom_valid=_inforom_valid(device), recovery_action=_recovery(device))
    if (silence := device.silence()) is not None:
        return all_absent(State(), silence)
    correctable, uncorrectable = (
        (UNSUPPORTED, UNSUPPORTED) if isinstance(device.pci, Absent) else aer_errors(device.pci)
    )
    return replace(state, aer_correctable=correctable, aer_uncorrectable=uncorrectable)


def _sensors_and_links(device: Device) -> State:
    nvml = bindings()
    return State(
        temperature_c=sensors.temperature_c(device),
        margin_c=device.ask("nvmlDeviceGetMarginTemperature"),  # from driver 570
        memory_temperature_c=sensors.memory_temperature_c(device),
        fans_percent=sensors.fans_percent(device),
        power_w=sensors.watts(device, "nvmlDeviceGetPowerUsage"),
        power_limit_w=positive(sensors.watts(device, "nvmlDeviceGetEnforcedPowerLimit")),
        sm_mhz=device.ask("nvmlDeviceGetClockInfo", nvml.NVML_CLOCK_SM),
        memory_mhz=device.ask("nvmlDeviceGetClockInfo", nvml.NVML_CLOCK_MEM),
        clock_events=sensors.clock_events(device),
        utilization_percent=sensors.utilization_percent(device),
        memory_used_mib=then(sensors.memory(device), lambda info: info.used // sensors.MIB),
        processes=read_processes(device),
        pcie_gen=positive(device.ask("nvmlDeviceGetCurrPcieLinkGeneration")),
        pcie_width=positive(device.ask("nvmlDeviceGetCurrPcieLinkWidth")),
        pcie_replays=device.ask("nvmlDeviceGetPcieReplayCounter"),
        nvlinks=read_nvlinks(device),
        fabric=_fabric(device),
        licensed=_licensed(device),
    )


def _with_memory_health(device: Device, state: State) -> State:
    nvml = bindings()
    corrected = nvml.NVML_MEMORY_ERROR_TYPE_CORRECTED
    uncorrected = nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED
    single_bit = nvml.NVML_PAGE_RETIREMENT_CAUSE_MULTIPLE_SINGLE_BIT_ECC_ERRORS
    double_bit = nvml.NVML_PAGE_RETIREMENT_CAUSE_DOUBLE_BIT_ECC_ERROR
    errors = "nvmlDeviceGetTotalEccErrors"
    sram = device.fill("nvmlDeviceGetSramEccErrorStatus", nvml.c_nvmlEccSramErrorStatus_v1_t)
    remaps = device.ask("nvmlDeviceGetRemappedRows")
    return replace(
        state,
        ecc_enabled=then(device.ask("nvmlDeviceGetEccMode"), lambda modes: bool(modes[0])),
        corrected_errors=device.ask(errors, corrected, nvml.NVML_VOLATILE_ECC),
        uncorrected_errors=device.ask(errors, uncorrected, nvml.NVML_VOLATILE_ECC),
        lifetime_corrected_errors=device.ask(errors, corrected, nvml.NVML_AGGREGATE_ECC),
        lifetime_uncorrected_errors=device.ask(errors, uncorrected, nvml.NVML_AGGREGATE_ECC),
        sram_threshold_exceeded=then(sram, lambda status: bool(status.bThresholdExceeded)),
        remapped_correctable=then(remaps, lambda rows: rows[0]),
        remapped_uncorrectable=then(remaps, lambda rows: rows[1]),
        remap_pending=then(remaps, lambda rows: bool(rows[2])),
        remap_failed=then(remaps, lambda rows: bool(rows[3])),
        retired_single_bit=then(device.ask("nvmlDeviceGetRetiredPages", single_bit), len),
        retired_double_bit=then(device.ask("nvmlDeviceGetRetiredPages", double_bit), len),
        retirement_pending=then(device.ask("nvmlDeviceGetRetiredPagesPendingStatus"), bool),
    )


def _fabric(device: Device) -> Reading[str]:
    nvml = bindings()
    # nvidia-ml-py 12.570 has the same structure under its earlier name.
    version_2 = getattr(nvml, "c_nvmlGpuFabricInfo_v2_t", None) or nvml.c_nvmlGpuFabricInfoV_t
    info = first_supported(
        lambda: device.fill("nvmlDeviceGetGpuFabricInfoV", version_2),
        lambda: device.fill("nvmlDeviceGetGpuFabricInfo", nvml.c_nvmlGpuFabricInfo_t),
    )
    return then(info, _fabric_words)


def _fabric_words(info: Any) -> Reading[str]:
    nvml = bindings()
    if info.state == nvml.NVML_GPU_FABRIC_STATE_NOT_SUPPORTED:
        return UNSUPPORTED
    if info.state == nvml.NVML_GPU_FABRIC_STATE_NOT_STARTED:
        return "not started"
    if info.state != nvml.NVML_GPU_FABRIC_STATE_COMPLETED:
        return "in progress"
    # The status means nothing until the state is "completed".
    return f"failed: {meaning_of(info.status).detail or info.status}" if info.status else "ready"


def _licensed(device: Device) -> Reading[bool]:
    if device.vgpu is not True:
        return UNSUPPORTED
    licence = device.ask("nvmlDeviceGetGridLicensableFeatures")
    if isinstance(licence, Absent):
        return licence
    features = licence.gridLicensableFeatures[: licence.licensableFeaturesCount]
    if not licence.isGridLicenseSupported or not features:
        return UNSUPPORTED
    return any(feature.featureState for feature in features)


def _inforom_valid(device: Device) -> Reading[bool]:
    validation = device.ask("nvmlDeviceValidateInforom")
    return False if CORRUPT_INFOROM in device.failures else then(validation, lambda _: True)


def _recovery(device: Device) -> Reading[str]:
    action = first_supported(
        lambda: device.field("GET_GPU_RECOVERY_ACTION"),
        lambda: then(device.field("RESET_STATUS"), lambda required: int(bool(required))),
    )
    if NEEDS_RESET in device.failures and (isinstance(action, Absent) or action == 0):
        return "Reset"
    return then(action, lambda code: _RECOVERY_ACTIONS.get(code, f"action {code}"))
