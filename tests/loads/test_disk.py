"""Disks, tested for real, and drives in folders laid out like /sys."""

# ruff: noqa: F811

import json
import os
import pickle
import resource
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from support.host_files import machine_files  # noqa: F401

from pytest_gpuaccept.limits.order import Order
from pytest_gpuaccept.limits.spec import Spec, load_spec
from pytest_gpuaccept.loads.disk import DiskPass
from pytest_gpuaccept.loads.disk.rules import judge_health, judge_integrity, judge_slower, speeds_of
from pytest_gpuaccept.loads.disk.work import write_and_read
from pytest_gpuaccept.probes.nvme import nvme_drives, read_health
from pytest_gpuaccept.probes.storage import file_system_of, is_on_ssd
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.record.host import Host, NvmeDrive
from pytest_gpuaccept.record.reading import known
from pytest_gpuaccept.rules.order import judge_order
from pytest_gpuaccept.rules.unused import unmatched_limits
from pytest_gpuaccept.running.processes.worker import Worker

MIB = 2**20
PORT = "/sys/devices/pci0000:15/0000:17:00.0"
DRIVE, NVME = f"{PORT}/0000:18:00.0", "/sys/class/nvme/nvme0"


def drive(name, rotational, vendor="", sectors=20 * 100 * 2048):
    folder = f"/sys/block/{name}"
    files = {"queue/rotational": rotational, "device/vendor": vendor, "size": sectors}
    return {f"{folder}/{file}": text for file, text in files.items()}


def mounted(kind, device="/sys/block/sda"):
    links = {"/sys/dev/block/8:0": f"->{device}"}
    return {"/proc/self/mountinfo": f"1 0 8:0 / / rw shared:1 - {kind} source rw", **links}


@pytest.fixture
def folder(machine_files, tmp_path):
    """A real folder, on a drive that is said to be small enough for a file of 20 MiB."""
    space = os.statvfs(tmp_path)
    if space.f_bavail < space.f_blocks * 0.11:
        pytest.skip("this disk has no more than a tenth free")
    machine_files(mounted("ext4") | drive("sda", 0))
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


def open_files(folder, pid="self"):
    found = []
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(OSError):
            found += [link] * link.readlink().is_relative_to(folder)
    return found


def test_file_is_a_hundredth_of_its_drive_and_never_has_a_name(folder):
    steps = write_and_read(folder, 60)
    assert next(steps) is None
    [file] = open_files(folder)
    assert (file.stat().st_size, file.stat().st_nlink, [*folder.iterdir()]) == (20 * MIB, 0, [])
    flags = int(Path(f"/proc/self/fdinfo/{file.name}").read_text().split()[3], 8)
    [result] = steps
    assert result.is_direct == bool(flags & os.O_DIRECT)
    assert judge_integrity(result, is_named=True).seen.startswith("20 MiB read back as written")
    assert open_files(folder) == []


def flip_a_bit(data):
    data[7 * MIB + 12345] ^= 0x04


def misplace_a_page(data):
    data[7 * MIB + 8192 : 7 * MIB + 12288] = data[6 * MIB + 8192 : 6 * MIB + 12288]


@pytest.mark.parametrize(
    ("damage", "seen"),
    [
        (flip_a_bit, "Block 7 read back wrongly: bits 0x04 of byte 0x703039"),
        (misplace_a_page, "Block 7 read back wrongly: bits 0x01 of byte 0x702000"),
        (bytearray.clear, "The disk failed: The file ends early"),
    ],
)
def test_changed_block_is_caught_and_placed(folder, damage, seen):
    steps = write_and_read(folder, 60)
    next(steps)
    [file] = open_files(folder)
    damage(data := bytearray(file.read_bytes()))
    file.write_bytes(data)
    [result] = steps
    check = judge_integrity(result, is_named=False)
    assert (check.outcome, check.seen[: len(seen)], speeds_of(result)) == ("fail", seen, {})


def test_killed_worker_leaves_nothing(folder):
    def write_and_wait():
        yield next(steps := write_and_read(folder, 60))
        sys.modules["time"].sleep(600)
        yield from steps

    worker = Worker("host")
    try:
        next(stream := worker.stream(write_and_wait, timeout_s=120))
        assert len(open_files(folder, worker.pid)) == 1
    finally:
        assert worker.close()
    stream.close()
    assert [*folder.iterdir()] == []


@pytest.mark.parametrize(
    ("options", "used_mib", "planned_mib", "seen"),
    [
        ("size=10m", 5, 4, "4 MiB read back as written"),
        ("size=10m", 9, 0, "no more than a tenth free"),
        ("size=10m,ro", 0, 0, "Read-only file system"),
    ],
)
def test_small_full_and_read_only_file_systems(folder, options, used_mib, planned_mib, seen):
    """Each is a real mount, in a namespace of the test's own."""
    if subprocess.run("unshare -Urm true", shell=True, capture_output=True).returncode:
        pytest.skip("user namespaces are not allowed here")
    script = (
        "import os, pickle, sys; from pytest_gpuaccept.loads.disk.work import write_and_read\n"
        f"if {used_mib}: open('used', 'wb').write(bytes({used_mib * MIB}))\n"
        "free = os.statvfs('.').f_bavail; *_, result = write_and_read(os.getcwd(), 60)\n"
        "sys.stdout.buffer.write(pickle.dumps((result, free - os.statvfs('.').f_bavail)))"
    )
    shell = f'mount -t tmpfs -o {options} none "$0" && cd "$0" && exec "$1" -c "$2"'
    command = ["unshare", "-Urm", "sh", "-c", shell, folder, sys.executable, script]
    result, left_behind = pickle.loads(subprocess.check_output(command))
    assert (result.planned_bytes // MIB, left_behind) == (planned_mib, 0)
    checks = [judge_integrity(result, is_named=x) for x in (True, False)]
    expected = ["pass", "pass"] if planned_mib else ["not-run", "not-available"]
    assert ([x.outcome for x in checks], seen in checks[0].seen) == (expected, True)


def test_limit_on_file_size_is_no_fault_of_the_disk(folder):
    def limited():
        resource.setrlimit(resource.RLIMIT_FSIZE, (MIB, MIB))
        return list(write_and_read(folder, 60))[-1]

    worker = Worker("host")
    try:
        check = judge_integrity(worker.call(limited, timeout_s=120), is_named=True)
    finally:
        worker.close()
    assert (check.outcome, check.seen) == (
        "not-run",
        "The folder cannot be written: File too large",
    )


def test_disk_too_slow_for_its_time_is_checked_as_far_as_it_was_written(folder):
    *_, result = write_and_read(folder, 0)
    assert 0 < result.checked_bytes < result.planned_bytes
    assert judge_integrity(result, is_named=True).outcome == "pass"
    slow = DiskPass(planned_bytes=2**30, write_mbps=12.0, read_mbps=900.0)
    check = judge_slower(speeds_of(slow))
    assert (check.outcome, check.value, "write" in check.seen) == ("warn", 12, True)


@pytest.mark.parametrize(
    ("kind", "outcome", "seen"),
    [("tmpfs", "not-available", "in memory (tmpfs)"), ("nfs4", "pass", "nfs4, over a network")],
)
def test_memory_and_networks_are_named(machine_files, folder, kind, outcome, seen):
    machine_files(mounted(kind))
    check = judge_integrity(list(write_and_read(folder, 60))[-1], is_named=False)
    assert (check.outcome, seen in check.seen) == (outcome, True)


@pytest.mark.parametrize(
    ("kind", "is_named", "planned_mib"),
    [
        ("nfs4", False, 16),
        ("fuse", False, 16),
        ("fuse.geesefs", False, 16),
        ("nfs4", True, 20),
        ("fuseblk", False, 20),
        ("fuse.fuse-overlayfs", False, 20),
    ],
)
def test_a_server_that_no_spec_names_gets_little_to_write(
    machine_files, folder, kind, is_named, planned_mib
):
    machine_files(mounted(kind))
    *_, result = write_and_read(folder, 0, is_named)
    assert result.planned_bytes == planned_mib * MIB


def test_deepest_and_latest_mount_holds_a_folder(machine_files):
    mounts = [("/", "ext4"), (r"/my\040data", "xfs"), (r"/my\040data", "nfs"), ("/my", "tmpfs")]
    lines = (f"1 0 0:1 / {point} rw - {kind} source rw" for point, kind in mounts)
    machine_files({"/proc/self/mountinfo": "\n".join(lines)})
    kinds = [file_system_of(Path(x)).kind for x in ("/my data/run", "/my database", "/my/x")]
    assert kinds == ["nfs", "ext4", "tmpfs"]


SSD, HARD_DISK = drive("nvme0n1", 0), drive("sda", 1, "ATA")
LVM = mounted("ext4", "/sys/block/dm-0") | {
    "/sys/block/nvme0n1/nvme0n1p2/partition": 2,
    "/sys/block/dm-0/slaves/nvme0n1p2": "->/sys/block/nvme0n1/nvme0n1p2",
}
BTRFS = {
    "/proc/self/mountinfo": "1 0 0:31 /@ / rw - btrfs /dev/mapper/root rw",
    "/dev/dm-0": "",
    "/dev/mapper/root": "->/dev/dm-0",
    "/sys/fs/btrfs/1a/devices/sdb": "->/sys/block/sda",
    "/sys/fs/btrfs/2b/devices/dm-0": "->/sys/block/dm-0",
}


@pytest.mark.parametrize(
    ("files", "outcome"),
    [
        (LVM | SSD | HARD_DISK, "pass"),
        (LVM | SSD | HARD_DISK | BTRFS, "pass"),
        (
            LVM | SSD | HARD_DISK | BTRFS | {"/sys/fs/btrfs/2b/devices/sda": "->/sys/block/sda"},
            "fail",
        ),
        (LVM | SSD | HARD_DISK | {"/sys/block/dm-0/slaves/sda": "->/sys/block/sda"}, "fail"),
        (mounted("ext4") | SSD | HARD_DISK, "fail"),
        (mounted("ext4") | drive("sda", 1, "QEMU"), "not-available"),
        (mounted("overlay", "/nowhere") | SSD, "pass"),
        (mounted("overlay", "/nowhere") | SSD | HARD_DISK, "not-run"),
        (mounted("nfs", "/nowhere") | SSD, "not-run"),
    ],
)
def test_an_order_asks_whether_the_disk_is_an_ssd(machine_files, files, outcome):
    machine_files(files)
    host = Host(on_ssd=is_on_ssd(Path("/run-folder")))
    checks = judge_order(Spec(order=Order(ssd=True)), None, host, [], [])
    assert [x.outcome for x in checks if x.name == "order.ssd"] == [outcome]


@pytest.mark.parametrize(
    ("order", "outcome"),
    [
        ("nvme_drives = 3", "pass"),
        ("nvme_drives = 4", "fail"),
        ('nvme_drives = 2\nnvme_model = "micron 7450"', "pass"),
        ('nvme_drives = 3\nnvme_model = "micron 7450"', "fail"),
        ('nvme_model = "PM1733"', "fail"),
    ],
)
def test_order_counts_drives_of_its_model(tmp_path, order, outcome):
    models = ("Micron_7450_MTFDKCC3T8TFR", "Micron_7450_MTFDKCC3T8TFR", "Dell BOSS-N1")
    host = Host(drives=tuple(NvmeDrive(f"nvme{n}", x, "") for n, x in enumerate(models)))
    (tmp_path / "spec.toml").write_text(f"[order]\n{order}")
    [check] = judge_order(load_spec([str(tmp_path / "spec.toml")]), None, host, [], [])
    assert (check.name, check.outcome, "BOSS" in check.seen) == ("order.drives", outcome, True)


def test_specs_folders_are_full_paths_and_must_be_used(tmp_path):
    def load(value):
        (tmp_path / "spec.toml").write_text(f"disk_folders = {value}")
        return load_spec([str(tmp_path / "spec.toml")])

    for wrong in ('"scratch"', "[]", "3", '"/a\\u0000"'):
        with pytest.raises(InputError, match="line 1: disk_folders must"):
            load(wrong)
    spec = load('["/a", "/a/", "/b"]')
    assert list(map(str, spec.disk_folders)) == ["/a", "/b"]
    assert [x.outcome for x in unmatched_limits(spec, ())] == ["not-run"]
    assert not list(unmatched_limits(spec, ["disk.integrity"]))


@pytest.fixture
def nvme(machine_files):
    """A Gen 4 x4 drive behind a Gen 5 switch, and one reached over a fabric."""
    machine_files(
        {
            f"{NVME}/transport": "pcie",
            f"{NVME}/model": "Micron_7450_MTFDKCC3T8TFR      ",
            f"{NVME}/serial": "S1   ",
            f"{NVME}/state": "live",
            f"{NVME}/hwmon2/temp1_alarm": 0,
            f"{NVME}/device": f"->{DRIVE}",
            "/sys/bus/pci/devices/0000:18:00.0": f"->{DRIVE}",
            "/sys/class/nvme/nvme1/transport": "tcp",
            f"{PORT}/max_link_speed": "32.0 GT/s PCIe",
            f"{PORT}/max_link_width": 4,
            **{f"{DRIVE}/{x}_link_speed": "16.0 GT/s PCIe" for x in ("max", "current")},
            **{f"{DRIVE}/{x}_link_width": 4 for x in ("max", "current")},
        }
    )
    return machine_files


@pytest.mark.parametrize(
    ("files", "outcome", "seen"),
    [
        ({}, "pass", "Micron_7450_MTFDKCC3T8TFR, serial S1, Gen 4 x4; its wear cannot be read"),
        ({f"{DRIVE}/current_link_width": 2}, "warn", "Gen 4 x2; it and its port offer Gen 4 x4"),
        ({f"{DRIVE}/current_link_speed": "2.5 GT/s PCIe"}, "warn", "Gen 1 x4"),
        ({f"{DRIVE}/current_link_width": 2, f"{PORT}/max_link_width": 2}, "pass", "Gen 4 x2"),
        ({f"{DRIVE}/current_link_speed": "Unknown"}, "pass", "serial S1;"),
        ({f"{NVME}/hwmon2/temp1_alarm": 1}, "warn", "temperature alarm"),
        ({f"{NVME}/state": "resetting"}, "not-run", "the drive is resetting"),
        ({f"{NVME}/state": "dead"}, "fail", "it is dead"),
    ],
)
def test_drives_link_and_state_are_judged(nvme, files, outcome, seen):
    nvme(files)
    [check] = map(judge_health, read_health(nvme_drives()))
    assert (check.part, check.outcome, seen in check.seen) == ("nvme0", outcome, True)


def test_drive_that_has_gone_fails(nvme):
    [check] = map(judge_health, read_health((NvmeDrive("nvme7", "Micron", "S7"),)))
    assert (check.outcome, "it is gone" in check.seen) == ("fail", True)


@pytest.mark.parametrize(
    ("used", "media_errors", "warnings", "outcome"),
    [
        (3, 0, [], "pass"),
        (97, 0, [], "warn"),
        (3, 2, [], "warn"),
        (3, 0, ["spare"], "fail"),
        (3, 0, ["readonly"], "fail"),
        (3, 0, ["volatile_mem"], "fail"),
        (None, 0, [], "pass"),
    ],
)
def test_wear_comes_from_udisks(nvme, tmp_path, monkeypatch, used, media_errors, warnings, outcome):
    """A script stands in for busctl, with answers in the shape of udisks 2.10's interface."""
    parts = {
        "org.freedesktop.UDisks2.Drive": {"Serial": {"type": "s", "data": "S1"}},
        "org.freedesktop.UDisks2.NVMe.Controller": {
            "SmartCriticalWarning": {"type": "as", "data": warnings}
        },
    }
    log = {"percent_used": {"data": used}, "media_errors": {"data": media_errors}}
    objects, attributes = (json.dumps({"data": [x]}) for x in ({"/d": parts, "/m": {}}, log))
    second = "exit 1" if used is None else f"echo '{attributes}'"
    script = f"case $7 in GetManagedObjects) echo '{objects}';; SmartGetAttributes) {second};; esac"
    (tmp_path / "busctl").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "busctl").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    nvme({"/run/udisks2": ""})
    [check] = map(judge_health, read_health(known(nvme_drives())))
    assert (check.outcome, check.value) == (outcome, used)
