"""Writes the simulated machine's /sys, /proc and other files, which hide the real ones."""

import os
import shutil
from itertools import islice
from pathlib import Path

from pytest_gpuaccept.record.errors import InputError

from .blueprint import Blueprint
from .cards import pci_address
from .layout import ABSENT, Part

_MOST_ADDED_FILES = 2000
_MOST_ADDED_MIB = 64
_DRIVER_NOT_LOADED = 9
_AER_FILES = {
    "aer_dev_correctable": "RxErr 0\nBadTLP 0\nBadDLLP 0\nTOTAL_ERR_COR 0\n",
    "aer_dev_nonfatal": "Undefined 0\nDLP 0\nTOTAL_ERR_NONFATAL 0\n",
    "aer_dev_fatal": "Undefined 0\nDLP 0\nTOTAL_ERR_FATAL 0\n",
}
_FOLDERS = (
    "tmp",
    "sys/bus/pci/devices",
    "sys/bus/pci/slots",
    "sys/class/infiniband",
    "sys/class/nvme",
    "sys/dev/block",
    "sys/devices/system/edac/mc",
    "proc/driver/nvidia/gpus",
)
# The host's loads run for real, and size their work by these: 8 MiB of memory and of disk.
_SMALL_HOST = {
    "sys/devices/system/node/node0/cpulist": "0-4095\n",
    "sys/devices/system/node/node0/meminfo": "MemTotal: 131072 kB\nMemFree: 131072 kB\n",
    "proc/self/mountinfo": "1 0 8:0 / / rw - ext4 /dev/sda rw\n"
    "2 1 8:16 / /var/lib/docker rw - xfs /dev/sdb rw\n",
    "sys/block/sda/size": "1638400\n",
    "sys/block/sda/queue/rotational": "0\n",
    "sys/block/sda/device/vendor": "ATA\n",
}
# A server with Docker on an SSD of 1 TB. The toolkit lists the cards that have the driver.
_DOCKER_HOST = {
    "var/lib/dpkg/status": "Package: ubuntu-server\nStatus: install ok installed\n",
    "sys/block/sdb/size": "1953125000\n",
    "sys/block/sdb/queue/rotational": "0\n",
    "sys/block/sdb/device/vendor": "ATA\n",
}
_PROGRAMS = {
    "dockerd": "echo Docker version 28.0.0",
    "nvidia-container-runtime-hook": "exit 2",
    "nvidia-container-cli": 'cat "${0%/usr/bin/*}"/proc/driver/nvidia/gpus/*/information',
}


def write_overlay(root: Path, blueprint: Blueprint) -> None:
    for folder in _FOLDERS:
        (root / folder).mkdir(parents=True)
    _write(root, {"etc/os-release": 'PRETTY_NAME="Ubuntu 24.04 (simulated)"\n'})
    _write(root, _SMALL_HOST)
    _link(root / "sys/dev/block/8:0", root / "sys/block/sda")
    _write_docker(root)
    for path in ("proc/self/numa_maps", "run/udisks2"):
        _hide(root / path)
    driver = blueprint.driver_at(0)
    loaded = driver.nvml_error != _DRIVER_NOT_LOADED
    for gpu in range(len(blueprint.cards)):
        card = blueprint.card_at(0, gpu)
        bound = loaded and gpu in blueprint.listed
        _write_slot(root, card, gpu, bound=bound)
        if bound:
            _write_information(root, card, blueprint.listed.index(gpu))
    loaded_version = driver.version.decode() if loaded else None
    _write_kernel_log(root, blueprint, loaded_version)
    for placed in blueprint.conditions:
        for path, text in placed.condition.files.items():
            _write(root, {path.lstrip("/"): text})
        for path in placed.condition.hides:
            _hide(root / path.lstrip("/"))


def add_files(root: Path, source: Path) -> None:
    """Copy the files and links of the --overlay folder into the simulated machine's `root`.

    Their permissions are not copied, so that all can be removed again.
    """
    if not source.is_dir():
        raise InputError(f"--overlay={source} is not a folder")
    try:
        paths = list(islice(source.rglob("*"), _MOST_ADDED_FILES + 1))
        size_mib = sum(path.lstat().st_size for path in paths) / 2**20
        if len(paths) > _MOST_ADDED_FILES or size_mib > _MOST_ADDED_MIB:
            limits = f"{_MOST_ADDED_FILES} files or {_MOST_ADDED_MIB} MiB"
            raise InputError(f"--overlay={source} holds more than {limits}")
        for path in sorted(paths):
            copy = root / path.relative_to(source)
            if path.is_dir() and not path.is_symlink():
                copy.mkdir(exist_ok=True)
            else:
                copy.unlink(missing_ok=True)
                shutil.copyfile(path, copy, follow_symlinks=False)
    except OSError as error:
        raise InputError(f"cannot copy --overlay={source}: {error}") from error


def _write_docker(root: Path) -> None:
    _write(root, _DOCKER_HOST)
    _link(root / "sys/dev/block/8:16", root / "sys/block/sdb")
    for name, script in _PROGRAMS.items():
        _write(root / "usr/bin", {name: f"#!/bin/sh\n{script}\n"})
        (root / "usr/bin" / name).chmod(0o755)


def _write_slot(root: Path, card: Part, number: int, *, bound: bool) -> None:
    """Write the card's sysfs folder, inside that of the PCIe port which leads to it."""
    pcie, address = card.pcie, pci_address(card)
    bridge = root / f"sys/devices/pci{pcie.domain:04x}:{max(0, pcie.bus - 1):02x}"
    port = bridge / f"{bridge.name.removeprefix('pci')}:1f.{number % 8}"
    device = port / address
    _write(port, {"vendor": "0x8086\n", "device": "0x0000\n", "class": "0x060400\n"})
    device_id = 0 if pcie.device_id == ABSENT else pcie.device_id
    _write(device, {"vendor": "0x10de\n", "device": f"{device_id:#06x}\n", "class": "0x030200\n"})
    for end in (port, device):
        _link(root / "sys/bus/pci/devices" / end.name, end)
    if bound:
        driver = root / "sys/bus/pci/drivers/nvidia"
        driver.mkdir(parents=True, exist_ok=True)
        _link(device / "driver", driver)
    if card.is_recording:
        return  # nvidia-smi says nothing of ports, slots or bus errors
    cpus = ",".join(map(str, sorted(os.sched_getaffinity(0))))
    _write(port, {"max_link_width": f"{pcie.port_width}\n", **_AER_FILES})
    _write(device, {"max_link_width": f"{pcie.max_width}\n", **_AER_FILES})
    _write(device, {"local_cpulist": f"{cpus}\n", "numa_node": "0\n"})
    _write(root / f"sys/bus/pci/slots/{number + 1}", {"address": f"{address[:-2]}\n"})


def _write_information(root: Path, card: Part, minor: int) -> None:
    lines = {
        "Model": card.name.decode(errors="replace"),
        "GPU UUID": card.uuid.text.decode(errors="replace"),
        "Video BIOS": card.vbios.decode(errors="replace"),
        "Bus Location": pci_address(card),
        "Device Minor": minor,
    }
    text = "".join(f"{name}: \t {value}\n" for name, value in lines.items())
    _write(root / "proc/driver/nvidia/gpus" / pci_address(card), {"information": text})


def _write_kernel_log(root: Path, blueprint: Blueprint, driver_version: str | None) -> None:
    lines = ["Linux version 6.8.0 (simulated)"]
    if driver_version is not None:
        lines.append(f"NVRM: loading NVIDIA UNIX x86_64 Kernel Module  {driver_version}")
    records = (f"4,{number},{number * 1000},-;{line}\n" for number, line in enumerate(lines))
    _write(root, {"dev/kmsg": "".join(records)})


def _hide(path: Path) -> None:
    """Replace a path with a dangling link, so that not even root can open it or the real file."""
    shutil.rmtree(path, ignore_errors=True)
    path.unlink(missing_ok=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to("nowhere")


def _link(link: Path, target: Path) -> None:
    """Make a relative symbolic link, unless one exists: a capture can repeat a PCI address."""
    if not link.is_symlink():
        link.symlink_to(os.path.relpath(target, link.parent))


def _write(folder: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
