"""Reads a card's fixed properties from NVML: its name, serial, memory size and limits."""

import re
from ctypes import c_int32
from typing import Any

from msgspec.structs import replace

from pytest_gpuaccept.probes import pci
from pytest_gpuaccept.probes.plausible import absolute_limit_c, positive, unreachable, with_module
from pytest_gpuaccept.probes.sysfs import entries, read_value
from pytest_gpuaccept.probes.system import system_path
from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.reading import UNSUPPORTED, Absent, Reading, known_or

from . import sensors
from .device import NvmlDevice, device_at, then
from .library import bindings, call, start
from .processes import mig_instances


def read_card(index: int) -> Card:
    """Read a card's fixed properties. For a lost card, only those that help to locate it."""
    device = device_at(index)
    card = Card(index=index)
    failure = device.begin()
    if failure is None:
        card, failure = _ask(device), device.why_unreachable()
    if failure is not None:
        card = _with_kernel_identity(card, failure)
    if isinstance(card.pci, Absent):
        return card
    return replace(
        card,
        slot=pci.slot_name(card.pci),
        port_width=pci.port_width(card.pci),
        local_cpus=pci.local_cpus(card.pci),
    )


def _ask(device: NvmlDevice) -> Card:
    nvml = bindings()
    instances = (call("nvmlDeviceGetUUID", instance) for instance in mig_instances(device))
    default_limit_w = sensors.watts(device.ask("nvmlDeviceGetPowerManagementDefaultLimit"))
    card = Card(
        index=device.index,
        uuid=_text(device, "nvmlDeviceGetUUID"),
        name=_text(device, "nvmlDeviceGetName"),
        serial=_text(device, "nvmlDeviceGetSerial"),
        part_number=_text(device, "nvmlDeviceGetBoardPartNumber"),
        vbios=_text(device, "nvmlDeviceGetVbiosVersion"),
        pci=device.pci,
        pci_device_id=then(device.ask("nvmlDeviceGetPciInfo"), _device_id),
        pci_subsystem_id=then(device.ask("nvmlDeviceGetPciInfo"), _subsystem_id),
        slot=UNSUPPORTED,
        port_width=UNSUPPORTED,
        local_cpus=UNSUPPORTED,
        capability=device.ask("nvmlDeviceGetCudaComputeCapability"),
        sm_count=Absent("not-run"),
        vram_mib=positive(then(sensors.memory(device), lambda info: info.total // sensors.MIB)),
        bus_bits=positive(device.ask("nvmlDeviceGetMemoryBusWidth")),
        max_sm_mhz=positive(device.ask("nvmlDeviceGetMaxClockInfo", nvml.NVML_CLOCK_SM)),
        max_memory_mhz=positive(device.ask("nvmlDeviceGetMaxClockInfo", nvml.NVML_CLOCK_MEM)),
        default_power_limit_w=positive(default_limit_w),
        pcie_max_gen=positive(device.ask("nvmlDeviceGetMaxPcieLinkGeneration")),
        pcie_max_width=positive(device.ask("nvmlDeviceGetMaxPcieLinkWidth")),
        c2c=then(device.ask("nvmlDeviceGetC2cModeInfoV"), lambda mode: bool(mode.isC2cEnabled)),
        slowdown_c=_limit_c(device, nvml.NVML_TEMPERATURE_THRESHOLD_SLOWDOWN),
        shutdown_c=_limit_c(device, nvml.NVML_TEMPERATURE_THRESHOLD_SHUTDOWN),
        max_operating_c=_limit_c(device, nvml.NVML_TEMPERATURE_THRESHOLD_GPU_MAX),
        memory_max_c=_limit_c(device, nvml.NVML_TEMPERATURE_THRESHOLD_MEM_MAX),
        slowdown_margin_c=_margin_c(device, "TEMPERATURE_SLOWDOWN_TLIMIT"),
        shutdown_margin_c=_margin_c(device, "TEMPERATURE_SHUTDOWN_TLIMIT"),
        mig_enabled=then(device.ask("nvmlDeviceGetMigMode"), lambda modes: bool(modes[0])),
        mig_uuids=tuple(uuid for uuid in instances if not isinstance(uuid, Absent)),
        vgpu=device.vgpu,
        numa_node=device.ask("nvmlDeviceGetNumaNodeId"),
    )
    return with_module(card, device.ask("nvmlDeviceGetModuleId"))


def _text(device: NvmlDevice, function: str) -> Reading[str]:
    return then(device.ask(function), lambda text: text.strip() or UNSUPPORTED)


def _device_id(pci_info: Any) -> Reading[int]:
    return int(pci_info.pciDeviceId >> 16) or UNSUPPORTED  # the low half is the vendor


def _subsystem_id(pci_info: Any) -> Reading[int]:
    return int(pci_info.pciSubSystemId) or UNSUPPORTED


def _limit_c(device: NvmlDevice, threshold: int) -> Reading[int]:
    return absolute_limit_c(device.ask("nvmlDeviceGetTemperatureThreshold", threshold))


def _margin_c(device: NvmlDevice, field: str) -> Reading[int]:
    # Margins are negative, whichever type the driver labels them with.
    return then(device.field(field), lambda margin: c_int32(margin).value)


def _with_kernel_identity(answered: Card, why: Absent) -> Card:
    """Return a card that NVML cannot reach, with its PCI address and UUID from the kernel.

    They are not looked up if access to the card was denied.
    """
    card = unreachable(answered, why)
    if why.why == "denied":
        return card
    address = known_or(card.pci, None) or _address_by_position(card.index)
    if address is None:
        return card
    return replace(card, pci=address, uuid=known_or(card.uuid, None) or _uuid_at(address) or why)


def _address_by_position(index: int) -> str | None:
    """Find a card's PCI address from its NVML index, or return None.

    NVML counts in bus order, so the kernel's list serves if it has as many cards as NVML's.
    """
    if start() is not None:  # the driver does not answer
        return None
    count = call("nvmlDeviceGetCount")
    known_to_driver = [folder.name for folder in entries(system_path("/proc/driver/nvidia/gpus"))]
    on_bus = [gpu.pci for gpu in known_or(pci.gpus_on_bus(), ()) if gpu.driver == "nvidia"]
    for addresses in (known_to_driver, on_bus):
        if index < len(addresses) == count:
            return pci.pci_address(addresses[index])
    return None


def _uuid_at(address: str) -> str | None:
    """Return the UUID that /proc gives for the card at this PCI address, or None.

    The file has question marks in its place if the driver never learnt it.
    """
    information = read_value(system_path("/proc/driver/nvidia/gpus") / address / "information")
    match = re.search(r"^GPU UUID:\s*(GPU-[0-9a-f-]{36})", information, re.M)
    return match[1] if match else None
