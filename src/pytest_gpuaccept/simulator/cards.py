"""Builds and edits the simulator's cards, each of which is a `struct card` of machine.h."""

import hashlib
import uuid
from pathlib import Path

import msgspec

from pytest_gpuaccept.limits.models import Model, boards_named

from .layout import ABSENT, STRUCTS, Part, assign

MIB = 2**20
DEFAULT_VRAM_MIB = 64
RESERVED_MIB = 2
# Memory that is used is the host's, and a test of all of it takes time.
LARGEST_WHOLLY_FREE_MIB = 1024

_HEALTHY = msgspec.toml.decode(Path(__file__).with_name("healthy.toml").read_bytes())
_MODULES = (2, 4, 1, 3, 7, 5, 6, 8)  # baseboards do not number them in the order of the bus
_FIRST_WITH_MARGINS = (8, 9)  # Ada


def healthy_card(index: int) -> Part:
    card = STRUCTS["card"]()
    assign(card, _HEALTHY)
    assign(card, {"serial": f"16500000000{index + 1:02}"})
    card.pcie.bus = 0x11 + 0x0C * index
    card.module = _MODULES[index % len(_MODULES)]
    card.nvlink.peer = index ^ 1
    set_uuid(card.uuid, f"GPU-{made_up_uuid(f'card {index}')}")
    for number, instance in enumerate(card.mig):
        set_uuid(instance, f"MIG-{made_up_uuid(f'card {index} instance {number}')}")
    set_memory(card, DEFAULT_VRAM_MIB)
    return card


def name_card(card: Part, name: str) -> None:
    """Set the card's name and, if the card table has it, that model's specification.

    The memory that can really be allocated stays as it was.
    """
    assign(card, {"name": name})
    for model in boards_named(name)[:1]:
        set_model(card, model)


def set_model(card: Part, model: Model) -> None:
    """Give a simulated card the specification of a model in the card table."""
    card.capability_major, card.capability_minor = model.capability
    card.sm_count, card.vram_bytes = model.sm_count, model.vram_gib * 1024 * MIB
    card.bus_bits = model.bus_bits or card.bus_bits
    power, pcie = card.power, card.pcie
    power.max_sm_mhz = power.loaded_sm_mhz = model.boost_mhz
    power.max_memory_mhz = round(model.mem_gbps * 4000 / card.bus_bits)  # 2 transfers a clock
    power.default_limit_mw = power.limit_mw = model.tdp_w * 1000
    pcie.device_id = next(iter(model.pci_device_ids), pcie.device_id)
    pcie.max_gen = pcie.loaded_gen = model.pcie_gen or pcie.max_gen
    pcie.width = model.pcie_lanes or pcie.width


def made_up_uuid(seed: str) -> uuid.UUID:
    """Derive a UUID that is the same in every run, and has no zero byte."""
    return uuid.UUID(bytes=hashlib.sha256(seed.encode()).digest()[:16].replace(b"\0", b"\1"))


def set_uuid(part: Part, text: str) -> None:
    """Set a UUID as text for NVML and as bytes for CUDA.

    Text that is no valid UUID, as in a redacted capture, gets made-up bytes.
    """
    try:
        part.bytes[:] = uuid.UUID(text[4:]).bytes
    except ValueError:
        part.bytes[:] = made_up_uuid(text).bytes
    assign(part, {"text": text})


def set_memory(card: Part, total_mib: int, free_mib: int | None = None) -> None:
    """Set the memory size that the card reports, and how much of it a program can allocate.

    Allocations come from the host's RAM. So without `free_mib`, a card of more than 1 GiB shows
    CUDA only `DEFAULT_VRAM_MIB`, as if the driver had reserved the rest. A smaller card shows CUDA
    all of its memory.
    """
    backed = free_mib is not None or total_mib <= LARGEST_WHOLLY_FREE_MIB
    cuda_mib = total_mib if backed else DEFAULT_VRAM_MIB
    if free_mib is None:
        free_mib = max(0, cuda_mib - RESERVED_MIB)
    card.vram_bytes, card.cuda_bytes = total_mib * MIB, cuda_mib * MIB
    card.usable_bytes = free_mib * MIB


def pci_address(card: Part) -> str:
    return f"{card.pcie.domain:04x}:{card.pcie.bus:02x}:{card.pcie.device:02x}.0"


def derive_fields(card: Part, gpu_count: int) -> None:
    """Fill in the fields that depend on others, once the card's description is complete."""
    if not card.nvlink.switched and card.nvlink.peer >= gpu_count:
        card.nvlink.active = 0  # the odd card out has nothing to be bridged to
    if card.is_recording:
        return
    _fit_nvlinks_to_model(card)
    card.used_bytes += sum(max(0, stranger.bytes) for stranger in card.strangers)
    card.usable_bytes = max(0, min(card.usable_bytes, card.vram_bytes - card.used_bytes))
    cooling = card.cooling
    has_margins = (card.capability_major, card.capability_minor) >= _FIRST_WITH_MARGINS
    if has_margins and cooling.slowdown_margin_c == ABSENT:
        cooling.slowdown_margin_c = cooling.max_operating_c - cooling.slowdown_c
        cooling.shutdown_margin_c = cooling.max_operating_c - cooling.shutdown_c


def _fit_nvlinks_to_model(card: Part) -> None:
    """Raise the NVLink count of a card on NVSwitches to the number that its model has.

    The number of active links rises with it, unless a fault has taken some down.
    """
    links = card.nvlink
    for model in boards_named(card.name.decode(errors="replace"))[:1]:
        if links.switched and model.nvlink_links > links.count:
            if links.active == links.count:
                links.active = model.nvlink_links
            links.count = model.nvlink_links
