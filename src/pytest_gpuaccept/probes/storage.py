"""Finds the file system and the drives that hold a folder, without opening any device."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pytest_gpuaccept.record.reading import Absent, Reading

from .sysfs import entries, read_integer, read_value
from .system import system_path

_IN_MEMORY = re.compile(r"tmpfs|ramfs|devtmpfs|rootfs")
# Many remote file systems show only as "fuse", so any FUSE but a few local ones counts as remote.
_ON_NETWORK = re.compile(
    r"nfs4?|cifs|smb3|lustre|gpfs|beegfs|ceph|wekafs|panfs|afs|9p|virtiofs"
    r"|fuse(\.(?!fuse-overlayfs|mergerfs|shfs|bindfs|gocryptfs).+)?",
    re.IGNORECASE,
)
_MOVE_IT = "Move the folder to ext4 or XFS on an SSD, or drop the spec's demand for an SSD"
_SECTOR_BYTES = 512  # sysfs counts in these, whatever the drive's own sector


class FileSystem(NamedTuple):
    kind: str = ""  # as mount shows it: ext4, nfs4
    drives: tuple[Path, ...] = ()  # their folders in sysfs, where the mount leads to them
    mount_point: Path | None = None
    device: str = ""  # its major and minor number: 8:1
    source: str = ""  # as mount shows it: /dev/sda1, tank/docker

    @property
    def is_in_memory(self) -> bool:
        return bool(_IN_MEMORY.fullmatch(self.kind))

    @property
    def is_on_network(self) -> bool:
        return bool(_ON_NETWORK.fullmatch(self.kind))

    @property
    def drive_bytes(self) -> int:
        """The size of its drives together; 0 where they are unknown."""
        return sum(read_integer(drive / "size") or 0 for drive in self.drives) * _SECTOR_BYTES

    @property
    def volume_bytes(self) -> int:
        """The size of its partition or volume; 0 where it has none."""
        return (read_integer(_in_sysfs(self.device) / "size") or 0) * _SECTOR_BYTES

    @property
    def loop_file(self) -> str:
        """The backing file if the file system is mounted through a loop device, or else ""."""
        return read_value(_in_sysfs(self.device) / "loop/backing_file")


def file_system_of(folder: Path) -> FileSystem:
    """Return the file system that holds a folder: the last one mounted at the deepest path."""
    path, found, deepest = Path(os.path.realpath(folder)), None, Path()
    mounts = read_value(system_path("/proc/self/mountinfo"))
    for mount in re.finditer(r"^\d+ \d+ (\S+) \S+ (\S+) .*? - (\S+) (\S*)", mounts, re.M):
        point = Path(re.sub(r"\\([0-7]{3})", lambda x: chr(int(x[1], 8)), mount[2]))
        if path.is_relative_to(point) and len(point.parts) >= len(deepest.parts):
            found, deepest = mount, point
    if found is None:
        return FileSystem()
    devices = [_in_sysfs(found[1])]
    if found[3] == "btrfs":
        devices = _btrfs_members(found[4])
    drives = tuple(dict.fromkeys(drive for each in devices for drive in _drives_under(each)))
    return FileSystem(found[3], drives, deepest, device=found[1], source=found[4])


def _btrfs_members(source: str) -> list[Path]:
    """List the block devices of the Btrfs file system that was mounted from this one.

    Its mount has a made-up device number, which leads nowhere in sysfs.
    """
    name = Path(os.path.realpath(system_path(source))).name  # /dev/mapper/root is dm-0
    for file_system in entries(system_path("/sys/fs/btrfs")):
        members = entries(file_system / "devices")
        if any(member.name == name for member in members):
            return members
    return []


def _in_sysfs(device: str) -> Path:
    return system_path("/sys/dev/block") / device


def is_on_ssd(folder: Path, name: str = "The run's folder") -> Reading[bool]:
    """Say whether a folder lies on solid-state drives alone.

    The drives under a container's overlay or ZFS cannot be traced, so all the machine's drives are
    considered: the answer is known only if all are SSDs or all are hard disks. It is also absent
    for a folder in memory or on a network. `name` is what the reason calls the folder.
    """
    system = file_system_of(folder)
    if system.loop_file:
        system = file_system_of(Path(system.loop_file))
    if system.is_in_memory or system.is_on_network:
        where = "in memory" if system.is_in_memory else "on a network"
        return Absent("not-run", f"{name} is {where} ({system.kind}). {_MOVE_IT}")
    answers = [_is_solid(drive) for drive in system.drives or _all_drives()]
    if system.drives and False in answers:
        return False
    if set(answers) == {False}:
        return False
    if set(answers) == {True}:
        return True
    if False in answers:
        seen = f"{name} ({system.kind}) could be on any drive, and this machine has a hard disk"
        return Absent("not-run", f"{seen}. {_MOVE_IT}")
    return Absent("unsupported", f"{name} is on a drive that does not show whether it is an SSD")


def _drives_under(device: Path) -> Iterator[Path]:
    """Follow partitions, LVM and software RAID down to the drives."""
    device = Path(os.path.realpath(device))
    if (device / "partition").exists():
        yield from _drives_under(device.parent)
        return
    lower_devices = entries(device / "slaves")
    for lower in lower_devices:
        yield from _drives_under(lower)
    if not lower_devices and (device / "device").exists():
        yield device


def _all_drives() -> list[Path]:
    """List the fixed drives. A BMC's virtual media are removable."""
    drives = (x for x in entries(system_path("/sys/block")) if (x / "device").exists())
    return [x for x in drives if read_integer(x / "size") and not read_integer(x / "removable")]


def _is_solid(drive: Path) -> bool | None:
    """Say whether a drive is an SSD, or None if the kernel's flag cannot be trusted.

    Virtual disks, RAID cards and USB bridges say "rotational" by default.
    """
    rotates = read_integer(drive / "queue/rotational")
    if rotates == 0:
        return True
    is_direct = read_value(drive / "device/vendor") == "ATA"
    if rotates and (is_direct or (drive / "device/sas_address").exists()):
        return False
    return None
