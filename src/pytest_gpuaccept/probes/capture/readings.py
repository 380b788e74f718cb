"""Converts nvidia-smi's XML tree into the same readings that NVML gives in a live run."""

import re
from collections.abc import Sequence
from xml.etree.ElementTree import Element

from msgspec.structs import astuple

from pytest_gpuaccept.probes import plausible
from pytest_gpuaccept.probes.pci import pci_address
from pytest_gpuaccept.probes.plausible import absolute_limit_c, fabric_health, or_flags, positive
from pytest_gpuaccept.record.card import Card, ClockEvent, Process, State, process_type
from pytest_gpuaccept.record.host import Driver
from pytest_gpuaccept.record.reading import NOT_CAPTURED, UNSUPPORTED, Absent, Reading, known_or

from .snapshots import CardSnapshot, lost_card
from .values import Fields, most_telling

_GENERATION = "pci/pci_gpu_link_info/pcie_gen"
_WIDTH = "pci/pci_gpu_link_info/link_widths"
_POWER = ("gpu_power_readings/", "power_readings/")  # at any depth: driver 610 nests its limits
_MODULE = ("platformInfo/module_id", "platform_info/module_id", "module_id", "gpu_module_id")
_CLOCK_EVENTS = {
    "gpu_idle": ClockEvent.IDLE,
    "idle": ClockEvent.IDLE,
    "applications_clocks_setting": ClockEvent.APPLICATION_SETTING,
    "sw_power_cap": ClockEvent.SW_POWER_CAP,
    "hw_slowdown": ClockEvent.HW_SLOWDOWN,
    "sync_boost": ClockEvent.SYNC_BOOST,
    "sw_thermal_slowdown": ClockEvent.SW_THERMAL,
    "hw_thermal_slowdown": ClockEvent.HW_THERMAL,
    "hw_power_brake_slowdown": ClockEvent.POWER_BRAKE,
    "display_clocks_setting": ClockEvent.DISPLAY_SETTING,
    "display_clock_setting": ClockEvent.DISPLAY_SETTING,
}
_FABRIC_HEALTHY = {  # in the order of FABRIC_TROUBLES
    "bandwidth": "Full",
    "route_recovery_in_progress": "False",
    "route_unhealthy": "False",
    "access_timeout_recovery": "False",
    "incorrect_configuration": "None",
}
_CORRECTED = ("single_bit/total", "sram_correctable", "dram_correctable")
_UNCORRECTED = (
    "double_bit/total",
    "sram_uncorrectable",
    "sram_uncorrectable_parity",
    "sram_uncorrectable_secded",
    "dram_uncorrectable",
)


def driver_of(dump: Element) -> Driver:
    fields = Fields(dump)
    cuda = re.match(
        r"(\d{1,3})\.(\d{1,3})", known_or(fields.text("cuda_umd_version", "cuda_version"), "")
    )
    version = fields.text("kmd_version", "driver_version")
    if not cuda:
        return Driver(version=version)
    return Driver(version=version, cuda=(int(cuda[1]), int(cuda[2])))


def card_and_state(element: Element, *, may_be_lost: bool = True) -> CardSnapshot:
    """Read one card's properties and state.

    A card whose readings are mostly errors counts as lost. With `may_be_lost=False`, it does only
    if the driver says "GPU is lost".
    """
    gpu = Fields(element)
    card = plausible.with_module(_card(gpu), gpu.integer(*_MODULE))
    state = _state(gpu, vgpu=card.vgpu is True)
    values = [value for value in astuple(state) if value != NOT_CAPTURED]
    failures = [v for v in values if isinstance(v, Absent) and v.why in ("error", "lost")]
    if not may_be_lost:
        failures = []
    if gpu.says_anywhere(plausible.FALLEN_OFF):
        failures.append(plausible.FALLEN_OFF)
    answers = sum(not isinstance(value, Absent) for value in values)
    failure = plausible.why_unreachable(failures, answers)
    if failure is not None:
        return lost_card(card, failure)
    return CardSnapshot(card, state)


def _card(gpu: Fields) -> Card:
    address = pci_address(known_or(gpu.text("pci/pci_bus_id"), ""))
    mode = gpu.text("gpu_virtualization_mode/virtualization_mode")
    vgpu = mode if isinstance(mode, Absent) else mode.upper() == "VGPU"
    return Card(
        index=0,
        uuid=gpu.text("uuid"),
        name=gpu.text("product_name"),
        serial=gpu.text("serial"),
        part_number=gpu.text("board_part_number"),
        vbios=gpu.text("vbios_version"),
        pci=address or pci_address(gpu.element.get("id", "")) or NOT_CAPTURED,
        pci_device_id=_device_id(gpu),
        pci_subsystem_id=_subsystem_id(gpu),
        vram_mib=positive(gpu.integer("fb_memory_usage/total")),
        max_sm_mhz=positive(gpu.integer("max_clocks/sm_clock")),
        max_memory_mhz=positive(gpu.integer("max_clocks/mem_clock")),
        default_power_limit_w=positive(_watts(gpu, "default_power_limit")),
        pcie_max_gen=positive(gpu.integer(f"{_GENERATION}/max_link_gen")),
        pcie_max_width=positive(gpu.integer(f"{_WIDTH}/max_link_width")),
        c2c=gpu.flag("c2c_mode", "gpu_c2c_mode"),
        slowdown_c=absolute_limit_c(gpu.integer("temperature/gpu_temp_slow_threshold")),
        shutdown_c=absolute_limit_c(gpu.integer("temperature/gpu_temp_max_threshold")),
        max_operating_c=absolute_limit_c(gpu.integer("temperature/gpu_temp_max_gpu_threshold")),
        memory_max_c=absolute_limit_c(gpu.integer("temperature/gpu_temp_max_mem_threshold")),
        slowdown_margin_c=gpu.integer("temperature/gpu_temp_slow_tlimit_threshold"),
        shutdown_margin_c=gpu.integer("temperature/gpu_temp_max_tlimit_threshold"),
        mig_enabled=gpu.flag("mig_mode/current_mig"),
        vgpu=vgpu,
    )


def _state(gpu: Fields, *, vgpu: bool) -> State:
    fan = gpu.integer("fan_speed")
    fans_percent = fan if isinstance(fan, Absent) else (fan,)
    licensed = _licensed(gpu) if vgpu else UNSUPPORTED
    inforom_valid: Reading[bool] = NOT_CAPTURED
    if gpu.says_anywhere(plausible.CORRUPT_INFOROM):
        inforom_valid = False
    return State(
        temperature_c=plausible.core_temperature_c(gpu.integer("temperature/gpu_temp"), vgpu=vgpu),
        margin_c=gpu.integer("temperature/gpu_temp_tlimit"),
        memory_temperature_c=positive(gpu.integer("temperature/memory_temp")),
        fans_percent=fans_percent,
        power_w=_watts(gpu, "power_draw", "average_power_draw", "instant_power_draw"),
        power_limit_w=positive(
            _watts(gpu, "enforced_power_limit", "current_power_limit", "power_limit")
        ),
        sm_mhz=gpu.integer("clocks/sm_clock"),
        memory_mhz=gpu.integer("clocks/mem_clock"),
        clock_events=_clock_events(gpu),
        utilization_percent=gpu.integer("utilization/gpu_util"),
        memory_used_mib=gpu.integer("fb_memory_usage/used"),
        drives_display=gpu.flag("display_active"),
        processes=_processes(gpu),
        pcie_gen=positive(gpu.integer(f"{_GENERATION}/current_link_gen")),
        pcie_width=positive(gpu.integer(f"{_WIDTH}/current_link_width")),
        pcie_replays=gpu.integer("pci/replay_counter"),
        fabric=_fabric(gpu),
        recovery_action=_recovery_action(gpu),
        licensed=licensed,
        inforom_valid=inforom_valid,
        ecc_enabled=gpu.flag("ecc_mode/current_ecc"),
        corrected_errors=_ecc_total(gpu, "volatile", _CORRECTED),
        uncorrected_errors=_ecc_total(gpu, "volatile", _UNCORRECTED),
        lifetime_corrected_errors=_ecc_total(gpu, "aggregate", _CORRECTED),
        lifetime_uncorrected_errors=_ecc_total(gpu, "aggregate", _UNCORRECTED),
        sram_threshold_exceeded=gpu.flag("ecc_errors/aggregate/sram_threshold_exceeded"),
        remapped_correctable=gpu.integer("remapped_rows/remapped_row_corr"),
        remapped_uncorrectable=gpu.integer("remapped_rows/remapped_row_unc"),
        remap_pending=or_flags(
            gpu.flag("remapped_rows/remapped_row_pending"),
            gpu.flag("ecc_errors/channel_repair_pending"),
            gpu.flag("ecc_errors/tpc_repair_pending"),
        ),
        remap_failed=or_flags(
            gpu.flag("remapped_rows/remapped_row_failure"),
            gpu.flag("ecc_errors/unrepairable_memory"),
        ),
        spent_banks=gpu.integer(
            "remapped_rows/row_remapper_histogram/row_remapper_histogram_none",
            "remapped_rows/bank_remap_availability_histogram/none",
        ),
        retired_single_bit=gpu.integer(
            "retired_pages/multiple_single_bit_retirement/retired_count",
            "retired_pages/single_bit_ecc",
        ),
        retired_double_bit=gpu.integer(
            "retired_pages/double_bit_retirement/retired_count", "retired_pages/double_bit_ecc"
        ),
        retirement_pending=gpu.flag(
            "retired_pages/pending_retirement", "retired_pages/pending_blacklist"
        ),
    )


def _device_id(gpu: Fields) -> Reading[int]:
    words = gpu.text("pci/pci_device_id")
    if isinstance(words, Absent):
        return words
    both = re.fullmatch(r"(?:0x)?([0-9a-f]{1,4})10de", words, re.I)  # the device, then NVIDIA
    if not both:
        return NOT_CAPTURED
    return positive(int(both[1], 16))


def _subsystem_id(gpu: Fields) -> Reading[int]:
    words = gpu.text("pci/pci_sub_system_id", "pci/sub_system_id")
    if isinstance(words, Absent):
        return words
    if not re.fullmatch(r"(0x)?[0-9a-f]{1,8}", words, re.I):
        return NOT_CAPTURED
    return positive(int(words, 16))


def _watts(gpu: Fields, *names: str) -> Reading[float]:
    return gpu.decimal(*(f"{section}/{name}" for name in names for section in _POWER))


def _ecc_total(gpu: Fields, period: str, parts: tuple[str, ...]) -> Reading[int]:
    """Sum a card's ECC error counts for `period`, which is "volatile" or "aggregate".

    Counts that are missing or "N/A" are skipped. The total is absent if no count can be read, or if
    it is 0 and reading one of them gave an error.
    """
    counts = [gpu.integer(f"ecc_errors/{period}/{part}") for part in parts]
    return _combined(sum(known_or(count, 0) for count in counts), counts)


def _clock_events(gpu: Fields) -> Reading[int]:
    sections = ("clocks_event_reasons", "clocks_throttle_reasons")
    flags = []
    for section in sections:
        for field in gpu.element.iterfind(f"{section}//*"):
            bit = _CLOCK_EVENTS.get(field.tag.rpartition("_reason_")[2])
            if bit:
                flags.append((bit, Fields(field).flag(".")))
    if not flags:
        whole = gpu.text(*sections)
        return whole if isinstance(whole, Absent) else NOT_CAPTURED
    active = {int(bit) for bit, flag in flags if flag is True}
    return _combined(sum(active), [flag for _, flag in flags])


def _combined(total: int, parts: Sequence[Reading[int]]) -> Reading[int]:
    """Return `total`, which the caller worked out from `parts`, or the reason that it is unknown.

    The parts are ECC counts or clock event flags. The total is unknown if no part could be read, or
    if it is 0 and reading some part failed.
    """
    reasons = [part for part in parts if isinstance(part, Absent)]
    spoilt = any(why != NOT_CAPTURED and not why.by_design for why in reasons)
    if len(reasons) == len(parts) or (spoilt and not total):
        return most_telling(reasons)
    return total


def _processes(gpu: Fields) -> Reading[tuple[Process, ...]]:
    section = gpu.element.find("processes")
    if section is None:
        return NOT_CAPTURED
    words = gpu.text("processes")
    if isinstance(words, Absent) and words != NOT_CAPTURED:
        return words
    found = (_process(Fields(entry)) for entry in section.iterfind("process_info"))
    return tuple(sorted(found, key=lambda process: process.pid))


def _process(entry: Fields) -> Process:
    kinds = set(known_or(entry.text("type"), "C").split("+"))  # M is MPS, which computes
    kind = process_type(computes=kinds != {"G"}, draws="G" in kinds)
    return Process(
        known_or(entry.integer("pid"), 0),
        kind,
        known_or(entry.text("process_name"), ""),
        known_or(entry.integer("used_memory"), None),
    )


def _fabric(gpu: Fields) -> Reading[str]:
    state = gpu.text("fabric/state")
    if isinstance(state, Absent):
        return state
    if state.lower() != "completed":
        return state.lower()
    status = gpu.element.findtext("fabric/status", "").strip()
    if status not in ("Success", "NVML_SUCCESS", ""):
        return f"failed: {status}"
    return fabric_health(
        known_or(gpu.text(f"fabric/health/{tag}"), healthy) != healthy
        for tag, healthy in _FABRIC_HEALTHY.items()
    )


def _recovery_action(gpu: Fields) -> Reading[str]:
    """Read the recovery action, or the two flags that stood for it before driver 565."""
    action = gpu.text("gpu_recovery_action")
    if not isinstance(action, Absent) and action != "None":
        return action
    reset = gpu.flag("gpu_reset_status/reset_required")
    if reset is True or gpu.says_anywhere(plausible.NEEDS_RESET):
        return "Reset"
    if gpu.flag("gpu_reset_status/drain_and_reset_recommended") is True:
        return "Drain and Reset"
    return "None" if reset is False else action


def _licensed(gpu: Fields) -> Reading[bool]:
    status = gpu.text(
        "vgpu_software_licensed_product/license_status", "grid_licensed_product/license_status"
    )
    if isinstance(status, Absent):
        return status
    return status.lower().startswith("licensed")
