"""Reads the host's hardware and system. What cannot be read is Absent: nothing here raises."""

import os
import platform
import re
import shutil
from contextlib import suppress
from pathlib import Path

from pytest_gpuaccept.record.host import Host, InfinibandPort
from pytest_gpuaccept.record.network import Adapter
from pytest_gpuaccept.record.reading import UNSUPPORTED, Absent, Reading, known_or

from .adapters import gpudirect_method, read_adapters
from .allowance import usable_cores, usable_ram_gib
from .cpu_name import cpu_name
from .docker import docker_storage, root_free_gb
from .edition import desktop_package, secure_boot
from .nvme import nvme_drives
from .pci import gpus_on_bus
from .product_data import disk_serials
from .shared_memory import shared_gib
from .storage import is_on_ssd
from .sysfs import entries, read_integer, read_value
from .system import is_simulation, own_path, system_path

# The x86-64 psABI's levels, in the words of /proc/cpuinfo (pni is SSE3, abm is LZCNT).
_V2 = {"cx16", "lahf_lm", "popcnt", "pni", "sse4_1", "sse4_2", "ssse3"}
_V3 = _V2 | {"avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "abm", "movbe", "xsave"}
_V4 = _V3 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}
_FEATURES = {"avx": {"avx"}, "avx2": {"avx2"}, "x86-64-v2": _V2, "x86-64-v3": _V3, "x86-64-v4": _V4}

_CONTAINER_FILES = ("/.dockerenv", "/run/.containerenv", "/.singularity.d")
_CONTAINER_VARIABLES = ("container", "KUBERNETES_SERVICE_HOST", "ENROOT_PID")
_UNFILLED_BY_MAKER = re.compile(r"to be filled.*|default string|not specified|system .*|0*", re.I)


def read_host(folder: Path) -> Host:
    """Describe the host. `disk_gb` is the size of the file system for `folder`."""
    cpuinfo = read_value(system_path("/proc/cpuinfo"))
    kernel = read_value(system_path("/proc/sys/kernel/osrelease")) or platform.release()
    gpus = gpus_on_bus()
    adapters = read_adapters(gpu.pci for gpu in known_or(gpus, ()))
    return Host(
        name=platform.node() or UNSUPPORTED,
        system=_system(),
        kernel=kernel or UNSUPPORTED,
        product=_product(),
        serial=_firmware_says("product_serial"),
        architecture=platform.machine() or UNSUPPORTED,
        cpu=cpu_name(cpuinfo),
        cpu_features=_cpu_features(cpuinfo),
        sockets=_sockets(),
        cores=usable_cores(),
        physical_cores=_physical_cores(),
        ram_gib=usable_ram_gib(),
        disk_gb=_size([folder.absolute(), *folder.absolute().parents], unit_bytes=10**9),
        shm_gib=shared_gib(),
        on_ssd=is_on_ssd(folder),
        drives=nvme_drives(),
        disk_serials=disk_serials(),
        root_free_gb=root_free_gb(),
        docker=docker_storage(),
        desktop=desktop_package(),
        secure_boot=secure_boot(),
        container=_in_container(),
        wsl="microsoft" in kernel.lower(),
        pci_gpus=gpus,
        infiniband=infiniband_ports(adapters),
        adapters=adapters,
        gpudirect=gpudirect_method(kernel),
    )


def boot_id() -> str:
    """Return the kernel's id of this boot; empty where the system has none."""
    return read_value(system_path("/proc/sys/kernel/random/boot_id"))


def _system() -> Reading[str]:
    name = re.search(r"^PRETTY_NAME=(.+)", read_value(system_path("/etc/os-release")), re.M)
    if name:
        return name[1].strip("\"'")
    return platform.system() or UNSUPPORTED


def _product() -> Reading[str]:
    """Return the product name or, for a self-built machine, its board's."""
    for maker, model in (("sys_vendor", "product_name"), ("board_vendor", "board_name")):
        name, vendor = _firmware_says(model), _firmware_says(maker)
        if isinstance(name, Absent):
            continue
        if isinstance(vendor, Absent):
            return name
        return f"{vendor} {name}"
    return UNSUPPORTED


def _firmware_says(name: str) -> Reading[str]:
    path = system_path("/sys/class/dmi/id") / name
    if os.path.lexists(path) and not os.access(path, os.R_OK):
        return Absent("denied", "only root may read it")
    value = read_value(path)
    if _UNFILLED_BY_MAKER.fullmatch(value):
        return UNSUPPORTED
    return value


def _cpuinfo_field(cpuinfo: str, name: str) -> str:
    field = re.search(rf"^{name}\s*:(.*)", cpuinfo, re.M)
    return field[1].strip() if field else ""


def _cpu_features(cpuinfo: str) -> Reading[tuple[str, ...]]:
    if not cpuinfo:
        return UNSUPPORTED
    flags = set(_cpuinfo_field(cpuinfo, "flags").split())
    return tuple(feature for feature, needed in _FEATURES.items() if needed <= flags)


def _size(candidates: list[Path], *, unit_bytes: int) -> Reading[float]:
    for path in candidates:
        with suppress(OSError):
            return shutil.disk_usage(path).total / unit_bytes
    return UNSUPPORTED


def _in_container() -> bool:
    return (
        any(os.path.lexists(own_path(path)) for path in _CONTAINER_FILES)
        or (any(map(os.environ.get, _CONTAINER_VARIABLES)) and not is_simulation())
        or read_value(own_path("/run/systemd/container")) not in ("", "wsl")
        or bool(re.search("docker|kubepods|lxc", read_value(own_path("/proc/1/cgroup"))))
    )


def _sockets() -> Reading[int]:
    cpus = entries(system_path("/sys/devices/system/cpu"))
    packages = {read_integer(cpu / "topology/physical_package_id") for cpu in cpus}
    return len(packages - {None, -1}) or UNSUPPORTED


def _physical_cores() -> Reading[int]:
    """Count the cores that are online. The hyperthreads of one core list the same siblings."""
    cpus = entries(system_path("/sys/devices/system/cpu"))
    cores = {read_value(cpu / "topology/thread_siblings_list") for cpu in cpus}
    return len(cores - {""}) or Absent("unsupported", "The system does not show its physical cores")


def infiniband_ports(adapters: Reading[tuple[Adapter, ...]]) -> Reading[tuple[InfinibandPort, ...]]:
    if isinstance(adapters, Absent):
        return adapters
    return tuple(
        InfinibandPort(port.name, port.is_active, port.gbps)
        for adapter in adapters
        for port in adapter.ports
        if port.link_layer != "Ethernet" and not adapter.manages_nvswitch
    )
