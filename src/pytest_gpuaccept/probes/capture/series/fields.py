"""The fields of `nvidia-smi --query-gpu`, and where its XML dump has the same readings."""

import re
from typing import Literal, NamedTuple

from pytest_gpuaccept.record.card import ClockEvent

# "state" and "counter" change rarely, and are read when they do. "varying" changes all the
# time, though a sample does not hold it.
Role = Literal["time", "key", "sensor", "flag", "state", "counter", "varying"]


class Field(NamedTuple):
    name: str
    role: Role
    path: str = ""  # in a card's element of the dump
    unit: str = ""
    sensor: str = ""  # the field of a Sample
    flag: int = 0  # ClockEvent bits


ALL_FLAGS = sum(ClockEvent)
_LINK = "pci/pci_gpu_link_info"
_POWER = "gpu_power_readings"
_HEALTH = ("bandwidth", "route_recovery_in_progress", "route_unhealthy")
_HEALTH_OF_NEWER_DRIVERS = ("access_timeout_recovery", "incorrect_configuration")
_FLAGS = {
    "gpu_idle": ClockEvent.IDLE,
    "applications_clocks_setting": ClockEvent.APPLICATION_SETTING,
    "sw_power_cap": ClockEvent.SW_POWER_CAP,
    "hw_slowdown": ClockEvent.HW_SLOWDOWN,
    "sync_boost": ClockEvent.SYNC_BOOST,
    "sw_thermal_slowdown": ClockEvent.SW_THERMAL,
    "hw_thermal_slowdown": ClockEvent.HW_THERMAL,
    "hw_power_brake_slowdown": ClockEvent.POWER_BRAKE,
}


def _ecc_fields(period: str) -> list[Field]:
    corrected, uncorrected = f"ecc.errors.corrected.{period}", f"ecc.errors.uncorrected.{period}"
    at = f"ecc_errors/{period}"
    return [
        Field(f"{corrected}.total", "counter", f"{at}/single_bit/total"),
        Field(f"{corrected}.dram", "counter", f"{at}/dram_correctable"),
        Field(f"{corrected}.device_memory", "counter", f"{at}/dram_correctable"),
        Field(f"{corrected}.sram", "counter", f"{at}/sram_correctable"),
        Field(f"{uncorrected}.total", "state", f"{at}/double_bit/total"),
        Field(f"{uncorrected}.dram", "state", f"{at}/dram_uncorrectable"),
        Field(f"{uncorrected}.device_memory", "state", f"{at}/dram_uncorrectable"),
        Field(f"{uncorrected}.sram", "state", f"{at}/sram_uncorrectable"),
        Field(f"{uncorrected}.sram.parity", "state", f"{at}/sram_uncorrectable_parity"),
        Field(f"{uncorrected}.sram.secded", "state", f"{at}/sram_uncorrectable_secded"),
    ]


# Of two fields that give one reading, the earlier is preferred.
_ALL = [
    Field("timestamp", "time"),
    Field("index", "key"),
    Field("pci.bus_id", "key", "pci/pci_bus_id"),
    Field("uuid", "key", "uuid"),
    Field("serial", "key", "serial"),
    Field("hostname", "state"),
    Field("count", "state"),
    Field("name", "state", "product_name"),
    Field("driver_version", "state"),
    Field("compute_cap", "state"),
    Field("inforom.checksum_validation", "state"),
    Field("vbios_version", "state", "vbios_version"),
    Field("pci.device_id", "state", "pci/pci_device_id"),
    Field("platform.module_id", "state", "platformInfo/module_id"),
    Field("temperature.gpu", "sensor", "temperature/gpu_temp", "C", "temperature_c"),
    Field("temperature.gpu.tlimit", "sensor", "temperature/gpu_temp_tlimit", "C", "margin_c"),
    Field("temperature.memory", "sensor", "temperature/memory_temp", "C", "memory_temperature_c"),
    Field("power.draw", "sensor", f"{_POWER}/power_draw", "W", "power_w"),
    Field("power.draw.average", "sensor", f"{_POWER}/average_power_draw", "W", "power_w"),
    Field("power.draw.instant", "sensor", f"{_POWER}/instant_power_draw", "W", "power_w"),
    Field("clocks.current.sm", "sensor", "clocks/sm_clock", "MHz", "sm_mhz"),
    Field("clocks.current.graphics", "sensor", "clocks/sm_clock", "MHz", "sm_mhz"),
    Field("fan.speed", "sensor", "fan_speed", "%", "fans_percent"),
    Field("utilization.gpu", "sensor", "utilization/gpu_util", "%", "utilization_percent"),
    Field(
        "pcie.link.gen.gpucurrent", "sensor", f"{_LINK}/pcie_gen/current_link_gen", "", "pcie_gen"
    ),
    Field("pcie.link.gen.current", "sensor", f"{_LINK}/pcie_gen/current_link_gen", "", "pcie_gen"),
    Field("clocks_event_reasons.active", "flag", flag=ALL_FLAGS),
    *(Field(f"clocks_event_reasons.{x}", "flag", flag=int(bit)) for x, bit in _FLAGS.items()),
    Field("memory.used", "varying", "fb_memory_usage/used", "MiB"),
    Field("clocks.current.memory", "varying", "clocks/mem_clock", "MHz"),
    Field("memory.total", "state", "fb_memory_usage/total", "MiB"),
    Field("clocks.max.sm", "state", "max_clocks/sm_clock", "MHz"),
    Field("clocks.max.graphics", "state", "max_clocks/sm_clock", "MHz"),
    Field("clocks.max.memory", "state", "max_clocks/mem_clock", "MHz"),
    Field("enforced.power.limit", "state", f"{_POWER}/enforced_power_limit", "W"),
    Field("power.limit", "state", f"{_POWER}/power_limit", "W"),
    Field("power.default_limit", "state", f"{_POWER}/default_power_limit", "W"),
    Field("pcie.link.gen.max", "state", f"{_LINK}/pcie_gen/max_link_gen"),
    Field("pcie.link.width.current", "state", f"{_LINK}/link_widths/current_link_width"),
    Field("pcie.link.width.max", "state", f"{_LINK}/link_widths/max_link_width"),
    Field("pcie.replay_counter", "counter", "pci/replay_counter"),  # only dmon gives it
    Field("mig.mode.current", "state", "mig_mode/current_mig"),
    Field("gpu_recovery_action", "state", "gpu_recovery_action"),
    Field("reset_status.reset_required", "state", "gpu_reset_status/reset_required"),
    Field(
        "reset_status.drain_and_reset_recommended",
        "state",
        "gpu_reset_status/drain_and_reset_recommended",
    ),
    Field("ecc.mode.current", "state", "ecc_mode/current_ecc"),
    *_ecc_fields("volatile"),
    *_ecc_fields("aggregate"),
    Field(
        "ecc.errors.uncorrected.aggregate.sram.thresholdExceeded",
        "state",
        "ecc_errors/aggregate/sram_threshold_exceeded",
    ),
    Field("retired_pages.single_bit_ecc.count", "state", "retired_pages/single_bit_ecc"),
    Field("retired_pages.double_bit.count", "state", "retired_pages/double_bit_ecc"),
    Field("retired_pages.pending", "state", "retired_pages/pending_retirement"),
    Field("remapped_rows.correctable", "state", "remapped_rows/remapped_row_corr"),
    Field("remapped_rows.uncorrectable", "state", "remapped_rows/remapped_row_unc"),
    Field("remapped_rows.pending", "state", "remapped_rows/remapped_row_pending"),
    Field("remapped_rows.failure", "state", "remapped_rows/remapped_row_failure"),
    Field(
        "remapped_rows.histogram.none",
        "state",
        "remapped_rows/row_remapper_histogram/row_remapper_histogram_none",
    ),
    Field("fabric.state", "state", "fabric/state"),
    Field("fabric.status", "state", "fabric/status"),
    *(
        Field(f"fabric.health.{name}", "state", f"fabric/health/{name}")
        for name in (*_HEALTH, *_HEALTH_OF_NEWER_DRIVERS)
    ),
]
FIELDS = {field.name: field for field in _ALL}
# nvidia-smi accepts these, and scripts that write their own header row use them.
_OTHER_NAMES = {
    "gpu_name": "name",
    "gpu_uuid": "uuid",
    "gpu_serial": "serial",
    "gpu_bus_id": "pci.bus_id",
    "gpu_index": "index",
    "gpu": "index",
    "time": "timestamp",
    "kmd_version": "driver_version",
    "clocks.sm": "clocks.current.sm",
    "clocks.gr": "clocks.current.graphics",
    "clocks.mem": "clocks.current.memory",
    "clocks.max.gr": "clocks.max.graphics",
    "clocks.max.mem": "clocks.max.memory",
    "retired_pages.sbe": "retired_pages.single_bit_ecc.count",
    "retired_pages.dbe": "retired_pages.double_bit.count",
}


def letters(name: str) -> str:
    """Reduce a name to its letters and digits, in lower case."""
    return re.sub(r"[^a-z0-9]", "", name.lower())


_BY_LETTERS = {letters(name): field for name, field in FIELDS.items()}
_BY_LETTERS |= {letters(other): FIELDS[name] for other, name in _OTHER_NAMES.items()}


def field_named(name: str) -> Field | None:
    """Return the `nvidia-smi --query-gpu` field that a column heading names, or None.

    Case and punctuation are ignored. The names from before driver 535, with "throttle_reasons" for
    "event_reasons", are accepted too.
    """
    return _BY_LETTERS.get(letters(name).replace("throttlereasons", "eventreasons"))
