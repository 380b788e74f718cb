"""A card's NVLinks: which are up, where they lead, and their errors."""

from functools import partial

from pytest_gpuaccept.probes.plausible import positive
from pytest_gpuaccept.record.card import NvLinks
from pytest_gpuaccept.record.reading import UNSUPPORTED, Absent, Reading, known_or

from .device import NvmlDevice, bus_address, first_supported, then
from .library import bindings

_HIDDEN_ADDRESS = "ffffffff:ff:ff"
_RECOVERY_FIELDS = ("ERROR_DL_RECOVERY", "COUNT_LINK_RECOVERY_EVENTS")
# The error counts of NVLink 5 that DCGM 4.6 watches (MonitorNVLink5Fields).
_PACKET_ERROR_FIELDS = (
    "COUNT_SYMBOL_ERRORS",
    "COUNT_MALFORMED_PACKET_ERRORS",
    "COUNT_BUFFER_OVERRUN_ERRORS",
    "COUNT_RCV_ERRORS",
    "COUNT_RCV_REMOTE_ERRORS",
    "COUNT_RCV_GENERAL_ERRORS",
    "COUNT_LOCAL_LINK_INTEGRITY_ERRORS",
    "COUNT_EFFECTIVE_ERRORS",
)


def read_nvlinks(device: NvmlDevice) -> Reading[NvLinks]:
    nvml = bindings()
    active: list[int] = []
    down = 0
    for link in range(nvml.NVML_NVLINK_MAX_LINKS):
        up = device.ask("nvmlDeviceGetNvLinkState", link)
        if isinstance(up, Absent):
            if not up.by_design:
                return up
        # An idle fifth-generation link sleeps to save power, and is not down.
        elif up or device.field("NVLINK_GET_STATE", link) == nvml.NVML_NVLINK_STATE_SLEEP:
            active.append(link)
        else:
            down += 1
    if not active and not down:
        return UNSUPPORTED
    errors = partial(_errors, device, active)
    link_gbps = _speed_gbps(device, active[0]) if active else UNSUPPORTED
    return NvLinks(
        active=len(active),
        down=down,
        link_gbps=link_gbps,
        peers=tuple(_peer(device, link) for link in active),
        switched=any(_ends_at_switch(device, link) for link in active),
        replays=errors(nvml.NVML_NVLINK_ERROR_DL_REPLAY, "ERROR_DL_REPLAY"),
        recoveries=errors(nvml.NVML_NVLINK_ERROR_DL_RECOVERY, *_RECOVERY_FIELDS),
        crc_errors=errors(nvml.NVML_NVLINK_ERROR_DL_CRC_FLIT, "ERROR_DL_CRC", "COUNT_RCV_ERRORS"),
        packet_errors=_packet_errors(device, active),
    )


def _speed_gbps(device: NvmlDevice, link: int) -> Reading[float]:
    mbps = first_supported(
        lambda: positive(device.field("NVLINK_GET_SPEED", link)),
        lambda: positive(device.field("NVLINK_SPEED_MBPS_COMMON")),
    )
    return then(mbps, lambda speed: float(speed / 1000))


def _peer(device: NvmlDevice, link: int) -> str:
    far_end = device.ask("nvmlDeviceGetNvLinkRemotePciInfo", link)
    return known_or(then(far_end, bus_address), "")


def _ends_at_switch(device: NvmlDevice, link: int) -> bool:
    """Whether the link leads to an NVSwitch. As in NCCL, an end hidden from a VM counts as one."""
    nvml = bindings()
    kind = device.ask("nvmlDeviceGetNvLinkRemoteDeviceType", link)
    if kind in (nvml.NVML_NVLINK_DEVICE_TYPE_SWITCH, nvml.NVML_NVLINK_DEVICE_TYPE_GPU):
        return bool(kind == nvml.NVML_NVLINK_DEVICE_TYPE_SWITCH)
    return _peer(device, link).startswith(_HIDDEN_ADDRESS)


def _errors(device: NvmlDevice, links: list[int], counter: int, *fields: str) -> Reading[int]:
    """Sum a counter over the links. Each generation of NVLink keeps it somewhere else."""
    counts = [
        first_supported(
            *(partial(device.field, f"NVLINK_{field}", link) for field in fields),
            partial(device.ask, "nvmlDeviceGetNvLinkErrorCounter", link, counter),
        )
        for link in links
    ]
    return _total(counts)


def _packet_errors(device: NvmlDevice, links: list[int]) -> Reading[int]:
    """Sum NVLink 5's packet error counters over the links, skipping any that the driver lacks."""
    counts = [device.field(f"NVLINK_{x}", link) for link in links for x in _PACKET_ERROR_FIELDS]
    return _total([x for x in counts if not (isinstance(x, Absent) and x.by_design)])


def _total(counts: list[Reading[int]]) -> Reading[int]:
    """Return the sum of the counts, or the first of them that is absent."""
    if not counts:
        return UNSUPPORTED
    total = 0
    for count in counts:
        if isinstance(count, Absent):
            return count
        total += count
    return total
