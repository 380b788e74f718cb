"""Builds a simulated machine from saved `nvidia-smi -q` output, so that NVML gives its readings."""

from collections.abc import Mapping
from operator import attrgetter
from pathlib import Path
from typing import Any

from msgspec.structs import asdict, replace

from pytest_gpuaccept.limits.models import model_of
from pytest_gpuaccept.probes.capture import read_captures
from pytest_gpuaccept.probes.plausible import FABRIC_TROUBLES
from pytest_gpuaccept.record.card import Card, Process, State
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.record.host import Driver
from pytest_gpuaccept.record.reading import NOT_CAPTURED, Absent, known, known_or

from . import cards, drivers
from .layout import ABSENT, DEFINES, STRUCTS, Part, assign

_NOT_SUPPORTED, _CORRUPTED_INFOROM, _UNKNOWN = 3, 14, 999
_NVML_ERRORS = {"denied": 4, "lost": 15, "error": _UNKNOWN}
_START_ERRORS = {None: 0, "no-library": 9, "not-loaded": 9, "mismatch": 18, "denied": 4}
_RECOVERY_ACTIONS = {"None": 0, "Reset": 1, "Reboot": 2, "Drain P2P": 3, "Drain and Reset": 4}
_FABRIC_STATES = {"not started": 1, "in progress": 2, "ready": 3}
_FABRIC_HEALTH_BITS = (1 << 0, 1 << 2, 1 << 4, 1 << 6, 2 << 8)

# Each reading's field in `struct card`, and the NVML call (after nvmlDevice) that gives it
# alone. Where it is absent, that call is refused; with no such call, the field is ABSENT.
_READINGS: dict[str, tuple[str | None, str | None]] = {
    "uuid": (None, "GetUUID"),
    "name": ("name", "GetName"),
    "serial": ("serial", "GetSerial"),
    "part_number": ("part_number", "GetBoardPartNumber"),
    "vbios": ("vbios", "GetVbiosVersion"),
    "module": ("module", "GetModuleId"),
    "pci": (None, "GetPciInfo"),
    "pci_device_id": ("pcie.device_id", None),
    "pci_subsystem_id": ("pcie.subsystem_id", None),
    "c2c": ("c2c", "GetC2cModeInfo"),
    "capability": (None, "GetCudaComputeCapability"),
    "vram_mib": (None, "GetMemoryInfo"),
    "bus_bits": ("bus_bits", "GetMemoryBusWidth"),
    "max_sm_mhz": ("power.max_sm_mhz", "GetMaxClockInfo"),
    "max_memory_mhz": ("power.max_memory_mhz", "GetMaxClockInfo"),
    "default_power_limit_w": ("power.default_limit_mw", "GetPowerManagementDefaultLimit"),
    "pcie_max_gen": ("pcie.max_gen", "GetMaxPcieLinkGeneration"),
    "pcie_max_width": ("pcie.max_width", "GetMaxPcieLinkWidth"),
    "slowdown_c": ("cooling.slowdown_c", None),
    "shutdown_c": ("cooling.shutdown_c", None),
    "max_operating_c": ("cooling.max_operating_c", None),
    "memory_max_c": ("cooling.memory_max_c", None),
    "slowdown_margin_c": ("cooling.slowdown_margin_c", None),
    "shutdown_margin_c": ("cooling.shutdown_margin_c", None),
    "mig_enabled": ("mig_enabled", "GetMigMode"),
    "vgpu": ("vgpu", "GetVirtualizationMode"),
    "temperature_c": ("recording.core_c", None),
    "margin_c": ("recording.margin_c", "GetMarginTemperature"),
    "memory_temperature_c": ("recording.memory_c", None),
    "fans_percent": (None, "GetFanSpeed"),
    "power_w": ("recording.power_mw", "GetPowerUsage"),
    "power_limit_w": ("power.limit_mw", "GetEnforcedPowerLimit"),
    "sm_mhz": ("recording.sm_mhz", None),
    "memory_mhz": ("recording.memory_mhz", None),
    "clock_events": ("recording.clock_events", "GetCurrentClocks"),
    "utilization_percent": ("recording.utilization_percent", "GetUtilizationRates"),
    "drives_display": ("display_active", "GetDisplayActive"),
    "processes": (None, "GetComputeRunningProcesses"),
    "pcie_gen": ("recording.pcie_gen", "GetCurrPcieLinkGeneration"),
    "pcie_width": ("pcie.width", "GetCurrPcieLinkWidth"),
    "pcie_replays": ("pcie.replays.count", "GetPcieReplayCounter"),
    "ecc_enabled": ("ecc.enabled", "GetEccMode"),
    "corrected_errors": ("ecc.corrected.count", None),
    "uncorrected_errors": ("ecc.uncorrected", None),
    "lifetime_corrected_errors": ("ecc.lifetime_corrected", None),
    "lifetime_uncorrected_errors": ("ecc.lifetime_uncorrected", None),
    "sram_threshold_exceeded": ("ecc.sram_threshold_exceeded", "GetSramEccErrorStatus"),
    "remapped_correctable": ("ecc.remapped_correctable", "GetRemappedRows"),
    "remapped_uncorrectable": ("ecc.remapped_uncorrectable", None),
    "remap_pending": ("ecc.remap_pending", None),
    "remap_failed": ("ecc.remap_failed", None),
    "spent_banks": ("ecc.spent_banks", "GetRowRemapperHistogram"),
    "retired_single_bit": ("ecc.retired_single_bit", None),
    "retired_double_bit": ("ecc.retired_double_bit", None),
    "retirement_pending": ("ecc.retirement_pending", "GetRetiredPagesPendingStatus"),
    "fabric": (None, "GetGpuFabricInfo"),
    "licensed": ("licensed", "GetGridLicensableFeatures"),
    "inforom_valid": (None, "ValidateInforom"),
}


def read_recording(path: Path, *, live: bool = False) -> tuple[Part, list[Part]]:
    """Read a capture into a `struct driver` and a `struct card` for each card.

    With `live`, the cards are as the capture describes them, but idle, and respond to load.
    """
    capture = read_captures([path])
    if not isinstance(capture.kernel_events, Absent):
        raise InputError(f"{path} is a kernel log; only nvidia-smi -q output can be simulated")
    if len(capture.cards) > DEFINES["MAX_GPUS"]:
        raise InputError(f"{path} has more cards than the simulator's {DEFINES['MAX_GPUS']}")
    build = _live_card if live else _card
    return _driver(capture.driver), list(map(build, capture.cards, capture.states))


def _driver(recorded: Driver) -> Part:
    """Build the simulated driver from a capture's.

    CUDA itself keeps the default driver's version, so that loads can run with any capture.
    """
    driver = STRUCTS["driver"](cuda_version=drivers.cuda_version(drivers.DEFAULT_VERSION))
    assign(driver, {"version": known_or(recorded.version, "")})
    cuda = known(recorded.cuda)
    driver.recorded_cuda_version = ABSENT
    if cuda:
        driver.recorded_cuda_version = cuda[0] * 1000 + cuda[1] * 10
    driver.nvml_error = _START_ERRORS.get(recorded.problem, _UNKNOWN)
    return driver


def _card(recorded: Card, state: State) -> Part:
    card = cards.healthy_card(recorded.index)
    card.is_recording = True
    model = model_of(recorded)
    if model:
        cards.set_model(card, model)
    readings = asdict(recorded) | asdict(state)
    card.lost = isinstance(recorded.name, Absent) and recorded.name.why == "lost"
    if not card.lost:
        _copy_readings(card, readings)
    _copy_identity(card, recorded)
    _copy_use(card, recorded, state)
    _copy_health(card, state)
    # Links are woken by load, and no capture says how far.
    card.pcie.loaded_gen = card.pcie.max_gen
    return card


def _live_card(recorded: Card, state: State) -> Part:
    """Build a simulated card from a captured one, but idle and able to respond to load.

    Readings that the capture lacks take a healthy card's values.
    """
    if recorded.name != NOT_CAPTURED and isinstance(recorded.name, Absent):
        return _card(recorded, state)  # nothing can be known of it
    card = cards.healthy_card(recorded.index)
    model = model_of(recorded)
    if model:
        cards.set_model(card, model)
    readings = asdict(recorded) | asdict(state)
    _copy_readings(card, {name: x for name, x in readings.items() if x != NOT_CAPTURED})
    _copy_identity(card, recorded)
    desktop = tuple(x for x in known_or(state.processes, ()) if x.type != "C")
    _copy_use(card, recorded, replace(state, processes=desktop, memory_used_mib=0))
    _copy_health(card, state)
    _complete_cooling(card, state)
    card.pcie.loaded_gen, card.pcie.port_width = card.pcie.max_gen, card.pcie.width
    if model is None:
        card.power.loaded_sm_mhz = card.power.max_sm_mhz
    return card


def _complete_cooling(card: Part, state: State) -> None:
    """Fill in the temperature limits that the capture lacks, so that heat can be simulated."""
    cooling, healthy = card.cooling, cards.healthy_card(0).cooling
    cooling.has_memory_sensor = not isinstance(state.memory_temperature_c, Absent)
    if cooling.slowdown_c == ABSENT:
        _refuse(card, "GetTemperatureThreshold", _NOT_SUPPORTED)
    for limit in ("max_operating_c", "slowdown_c", "shutdown_c"):
        if getattr(cooling, limit) == ABSENT:
            setattr(cooling, limit, getattr(healthy, limit))


def _copy_readings(card: Part, readings: Mapping[str, Any]) -> None:
    for name, (field, call) in _READINGS.items():
        if name not in readings:
            continue
        reading = readings[name]
        if isinstance(reading, Absent) and call:
            _refuse(card, call, _NVML_ERRORS.get(reading.why, _NOT_SUPPORTED))
        elif field and isinstance(reading, Absent):
            _set(card, field, ABSENT)
        elif field and name.endswith("_w"):
            _set(card, field, round(reading * 1000))  # NVML counts milliwatts
        elif field:
            _set(card, field, reading)


def _copy_identity(card: Part, recorded: Card) -> None:
    uuid = known(recorded.uuid)
    if uuid:
        cards.set_uuid(card.uuid, uuid)
    address = known(recorded.pci)
    if address:
        numbers = address.partition(".")[0].split(":")
        card.pcie.domain, card.pcie.bus, card.pcie.device = (int(word, 16) for word in numbers)
    capability = known(recorded.capability)
    if capability:
        card.capability_major, card.capability_minor = capability
    for instance, uuid in zip(card.mig, recorded.mig_uuids, strict=False):
        cards.set_uuid(instance, uuid)
        card.mig_count += 1


def _copy_use(card: Part, recorded: Card, state: State) -> None:
    vram_mib = known(recorded.vram_mib)
    if vram_mib:
        card.vram_bytes = vram_mib * cards.MIB
    card.used_bytes = known_or(state.memory_used_mib, 0) * cards.MIB
    assign(card, {"strangers": [_stranger(process) for process in known_or(state.processes, ())]})
    fans = known_or(state.fans_percent, (0,))[: DEFINES["MAX_FANS"]]
    card.cooling.fan_count = len(fans)
    card.recording.fans_percent[: len(fans)] = fans


def _stranger(process: Process) -> dict[str, Any]:
    held_bytes = ABSENT
    if process.memory_mib is not None:
        held_bytes = process.memory_mib * cards.MIB
    return {
        "pid": process.pid,
        "name": process.name,
        "bytes": held_bytes,
        "computes": "C" in process.type,
        "draws": "G" in process.type,
    }


def _copy_health(card: Part, state: State) -> None:
    fabric = known(state.fabric)
    if fabric:
        # Any other words are those of a registration that completed, and failed or is unhealthy.
        card.nvlink.fabric_state = _FABRIC_STATES.get(fabric, _FABRIC_STATES["ready"])
        card.nvlink.fabric_status = _UNKNOWN if fabric.startswith("failed") else 0
        troubles = zip(FABRIC_TROUBLES, _FABRIC_HEALTH_BITS, strict=True)
        card.nvlink.fabric_health = sum(bits for words, bits in troubles if words in fabric)
    action = known(state.recovery_action)
    card.recovery_action = ABSENT
    if action:
        card.recovery_action = _RECOVERY_ACTIONS.get(action, 1)
    if not card.lost and state.inforom_valid is False:
        _refuse(card, "ValidateInforom", _CORRUPTED_INFOROM)


def _refuse(card: Part, call: str, error: int) -> None:
    assign(card, {"refusals": [{"call": f"nvmlDevice{call}", "error": error}]})


def _set(card: Part, field: str, value: object) -> None:
    inner, _, name = field.rpartition(".")
    part = attrgetter(inner)(card) if inner else card
    assign(part, {name: value})
