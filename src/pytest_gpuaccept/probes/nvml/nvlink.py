"""A card's NVLinks: which are up, where they lead, and their errors."""

from functools import partial

from pytest_gpuaccept.probes.plausible import positive
from pytest_gpuaccept.record.card import NvLinks
from pytest_gpuaccept.record.reading import UNSUPPORTED, Absent, Reading, known_or

from .device import Device, bus_address, first_supported, then
from .library import bindings

_HIDDEN_ADDRESS = "ffffffff:ff:ff"


def read_nvlinks(device: Device) -> Reading[NvLinks]:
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
    return NvLinks(
        active=len(active),
        down=down,
        link_gbps=_speed_gbps(device, active[0]) if active else UNSUPPORTED,
        peers=tuple(_peer(device, link) for link in active),
        switched=any(_ends_at_switch(device, link) for link in active),
        replays=_errors(device, active, nvml.NVML_NVLINK_ERROR_DL_REPLAY, "ERROR_DL_REPLAY"),
        recoveries=_errors(
            device,
            active,
            nvml.NVML_NVLINK_ERROR_DL_RECOVERY,
            "ERROR_DL_RECOVERY",
            "COUNT_LINK_RECOVERY_EVENTS",
        ),
        crc_errors=_errors(
            device, active, nvml.NVML_NVLINK_ERROR_DL_CRC_FLIT, "ERROR_DL_CRC", "COUNT_RCV_ERRORS"
        ),
    )


def _speed_gbps(device: Device, link: int) -> Reading[float]:
    mbps = first_supported(
        lambda: positive(device.field("NVLINK_GET_SPEED", link)),
        lambda: positive(device.field("NVLINK_SPEED_MBPS_COMMON")),
    )
    return then(mbps, lambda speed: float(speed / 1000))


def _peer(device: Device, link: int) -> str:
    far_end = device.ask("nvmlDeviceGetNvLinkRemotePciInfo", link)
    return known_or(then(far_end, bus_address), "")


def _ends_at_switch(device: Device, link: int) -> bool:
    """A guest is not shown the host's switches. NCCL too takes a hidden far end for one."""
    nvml = bindings()
    kind = device.ask("nvmlDeviceGetNvLinkRemoteDeviceType", link)
    if kind in (nvml.NVML_NVLINK_DEVICE_TYPE_SWITCH, nvml.NVML_NVLINK_DEVICE_TYPE_GPU):
        return bool(kind == nvml.NVML_NVLINK_DEVICE_TYPE_SWITCH)
    return _peer(device, link).startswith(_HIDDEN_ADDRESS)


def _errors(device: Device, links: list[int], counter: int, *fields: str) -> Reading[int]:
    """Summed over the links. Each generation of NVLink keeps its counts somewhere else."""
    counts = [_link_errors(device, link, counter, fields) for link in links]
    for count in counts:
        if isinstance(count, Absent):
            return count
    return sum(known_or(count, 0) for count in counts) if counts else UNSUPPORTED


def _link_errors(device: Device, link: int, counter: int, fields: tuple[str, ...]) -> Reading[int]:
    return first_supported(
        *(partial(device.field, f"NVLINK_{field}", link) for field in fields),
        partial(device.ask, "nvmlDeviceGetNvLinkErrorCounter", link, counter),
    )
