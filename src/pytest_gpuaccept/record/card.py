"""A card's fixed properties, and its sensors and counters at one moment."""

from enum import IntFlag
from typing import Literal

from msgspec import Struct

from .reading import NOT_CAPTURED, Absent, known_or


class ClockEvent(IntFlag):
    """Why the clocks are held down: nvmlClocksEventReason* in nvml.h."""

    IDLE = 0x01
    APPLICATION_SETTING = 0x02
    SW_POWER_CAP = 0x04
    HW_SLOWDOWN = 0x08
    SYNC_BOOST = 0x10
    SW_THERMAL = 0x20
    HW_THERMAL = 0x40
    POWER_BRAKE = 0x80
    DISPLAY_SETTING = 0x100


class Card(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A card's properties that do not change during a run. `index` is NVML's."""

    index: int
    uuid: str | Absent = NOT_CAPTURED
    name: str | Absent = NOT_CAPTURED
    serial: str | Absent = NOT_CAPTURED
    part_number: str | Absent = NOT_CAPTURED
    vbios: str | Absent = NOT_CAPTURED
    pci: str | Absent = NOT_CAPTURED  # as sysfs writes it: 0000:41:00.0
    pci_device_id: int | Absent = NOT_CAPTURED  # without the vendor: 0x2330
    pci_subsystem_id: int | Absent = NOT_CAPTURED  # the board, then its maker: 0x16F310DE
    slot: str | Absent = NOT_CAPTURED
    module: int | Absent = NOT_CAPTURED  # its place on the baseboard, which is not its index
    local_cpus: tuple[int, ...] | Absent = NOT_CAPTURED  # those of the card's NUMA node
    capability: tuple[int, int] | Absent = NOT_CAPTURED
    sm_count: int | Absent = NOT_CAPTURED  # from CUDA, once a kernel has been launched
    vram_mib: int | Absent = NOT_CAPTURED
    bus_bits: int | Absent = NOT_CAPTURED
    max_sm_mhz: int | Absent = NOT_CAPTURED
    max_memory_mhz: int | Absent = NOT_CAPTURED
    default_power_limit_w: float | Absent = NOT_CAPTURED
    pcie_max_gen: int | Absent = NOT_CAPTURED  # the best that card and slot both offer
    pcie_max_width: int | Absent = NOT_CAPTURED  # can exceed the card's wiring
    port_width: int | Absent = NOT_CAPTURED  # what the upstream port offers
    c2c: bool | Absent = NOT_CAPTURED  # NVLink-C2C, and not PCIe, carries its data to the CPU
    slowdown_c: int | Absent = NOT_CAPTURED
    shutdown_c: int | Absent = NOT_CAPTURED
    max_operating_c: int | Absent = NOT_CAPTURED
    memory_max_c: int | Absent = NOT_CAPTURED
    # From Ada on, limits are values of State.margin_c (T.Limit), and may be negative.
    slowdown_margin_c: int | Absent = NOT_CAPTURED
    shutdown_margin_c: int | Absent = NOT_CAPTURED
    mig_enabled: bool | Absent = NOT_CAPTURED
    mig_uuids: tuple[str, ...] = ()
    vgpu: bool | Absent = NOT_CAPTURED
    numa_node: int | Absent = NOT_CAPTURED  # only where the kernel uses its memory as the host's

    @property
    def label(self) -> str:
        """Describe the card by index, model, PCI address, slot, module and serial, where known."""
        marks = (
            ("PCI", self.pci),
            ("slot", self.slot),
            ("module", self.module),
            ("serial", self.serial),
        )
        found = [f"{word} {mark}" for word, mark in marks if not isinstance(mark, Absent)]
        return f"GPU {self.index} ({', '.join([known_or(self.name, 'unknown model'), *found])})"


class Process(Struct, frozen=True, omit_defaults=True):
    """A process that uses a card, for compute (C) or graphics (G). `pid` is always the host's."""

    pid: int
    type: Literal["C", "G", "C+G"]
    name: str = ""
    memory_mib: int | None = None


def process_type(*, computes: bool, draws: bool) -> Literal["C", "G", "C+G"]:
    """Return nvidia-smi's letters for a process that uses compute, graphics or both."""
    if not computes:
        return "G"
    return "C+G" if draws else "C"


class NvLinks(Struct, frozen=True, kw_only=True, tag="nvlinks"):
    """A card's NVLinks, with error counters summed over them."""

    active: int
    down: int  # links that the card has and that are not active, bridged or not
    link_gbps: float | Absent = NOT_CAPTURED  # one link, one direction
    peers: tuple[str, ...] = ()  # for each active link, the PCI address at its far end
    switched: bool = False  # the links end at NVSwitches
    replays: int | Absent = NOT_CAPTURED
    recoveries: int | Absent = NOT_CAPTURED
    crc_errors: int | Absent = NOT_CAPTURED
    packet_errors: int | Absent = NOT_CAPTURED  # NVLink 5: receive, symbol and link integrity


class State(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A card's sensors and counters at one moment."""

    temperature_c: int | Absent = NOT_CAPTURED
    margin_c: int | Absent = NOT_CAPTURED  # degrees left to the maximum operating temperature
    memory_temperature_c: int | Absent = NOT_CAPTURED
    fans_percent: tuple[int, ...] | Absent = NOT_CAPTURED
    power_w: float | Absent = NOT_CAPTURED
    power_limit_w: float | Absent = NOT_CAPTURED  # the enforced one
    sm_mhz: int | Absent = NOT_CAPTURED
    memory_mhz: int | Absent = NOT_CAPTURED
    clock_events: int | Absent = NOT_CAPTURED  # ClockEvent bits
    utilization_percent: int | Absent = NOT_CAPTURED
    memory_used_mib: int | Absent = NOT_CAPTURED
    drives_display: bool | Absent = NOT_CAPTURED
    processes: tuple[Process, ...] | Absent = NOT_CAPTURED
    pcie_gen: int | Absent = NOT_CAPTURED
    pcie_width: int | Absent = NOT_CAPTURED
    pcie_replays: int | Absent = NOT_CAPTURED
    aer_correctable: int | Absent = NOT_CAPTURED  # the card's and its port's, summed
    aer_uncorrectable: int | Absent = NOT_CAPTURED
    ecc_enabled: bool | Absent = NOT_CAPTURED
    corrected_errors: int | Absent = NOT_CAPTURED  # since the driver loaded
    uncorrected_errors: int | Absent = NOT_CAPTURED
    lifetime_corrected_errors: int | Absent = NOT_CAPTURED
    lifetime_uncorrected_errors: int | Absent = NOT_CAPTURED
    sram_threshold_exceeded: bool | Absent = NOT_CAPTURED
    remapped_correctable: int | Absent = NOT_CAPTURED
    remapped_uncorrectable: int | Absent = NOT_CAPTURED
    remap_pending: bool | Absent = NOT_CAPTURED  # or the repair of a channel or TPC
    remap_failed: bool | Absent = NOT_CAPTURED  # or the memory is unrepairable
    spent_banks: int | Absent = NOT_CAPTURED  # memory banks with no spare row left
    retired_single_bit: int | Absent = NOT_CAPTURED
    retired_double_bit: int | Absent = NOT_CAPTURED
    retirement_pending: bool | Absent = NOT_CAPTURED
    nvlinks: NvLinks | Absent = NOT_CAPTURED
    fabric: str | Absent = NOT_CAPTURED  # "ready", or what stands in the way
    recovery_action: str | Absent = NOT_CAPTURED  # "None" on a healthy card
    licensed: bool | Absent = NOT_CAPTURED  # vGPU guests only
    inforom_valid: bool | Absent = NOT_CAPTURED
