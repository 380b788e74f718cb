"""Each of Vast.ai's published requirements, met and missed, from the host's files to the check."""

import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace
from support.host_files import machine_files  # noqa: F401
from support.runs import NO_KERNEL, run, write

from pytest_gpuaccept.limits.spec import load_spec
from pytest_gpuaccept.probes.docker import unreadable
from pytest_gpuaccept.probes.host import read_host
from pytest_gpuaccept.record.card import Card, State
from pytest_gpuaccept.record.check import Limit, judge
from pytest_gpuaccept.record.containers import Toolkit
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.record.host import Driver
from pytest_gpuaccept.rules import driver
from pytest_gpuaccept.rules.order import judge_order, order_lines

VAST = load_spec(["vast"])
CARD = Card(index=0, name="NVIDIA GeForce RTX 4090", uuid="GPU-a", vram_mib=24564)
CARDS = (CARD, replace(CARD, index=1, uuid="GPU-b"))
TOOLKIT = Toolkit(cards=("GPU-a", "GPU-b"))
SECURE_BOOT = "/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
DAEMON = "/etc/docker/daemon.json"


def drive(name, number, gb, rotates=0):
    return {
        f"/sys/block/{name}/size": int(gb * 10**9 / 512),
        f"/sys/block/{name}/queue/rotational": rotates,
        f"/sys/block/{name}/device/vendor": "ATA",
        f"/sys/dev/block/{number}": f"->/sys/block/{name}",
    }


def mounts(**points):
    lines = [f"2 1 {number} / {point} rw - xfs /dev/x rw" for point, number in points.items()]
    return {"/proc/self/mountinfo": "\n".join(["1 0 8:0 / / rw - ext4 /dev/sda rw", *lines])}


def docker_on(number):
    return mounts(**{"/var/lib/docker": number})


def siblings(*lists):
    name = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    return {name.format(number): each for number, each in enumerate(lists)}


def system(name):
    return {"/etc/os-release": f'PRETTY_NAME="{name}"'}


def packages(*names, status="install ok installed"):
    entries = (f"Package: {name}\nStatus: {status}\nSection: x\n" for name in names)
    return {
        "/var/lib/dpkg/status": "\n".join([*entries, "Package: z\nStatus: install ok installed"])
    }


def ram(gib):
    return {"/proc/meminfo": f"MemTotal: {gib * 2**20} kB"}


# The run's folder is on a small hard disk, which is nothing to Vast.ai.
READY = {
    **drive("sda", "8:0", 120, rotates=1),
    **drive("sdb", "8:16", 200),
    **docker_on("8:16"),
    **siblings(0, 1, 2, 3),
    **system("Ubuntu 22.04.5 LTS"),
    **packages("ubuntu-server"),
    **ram(46),
    "/proc/cpuinfo": "flags : avx",
    "/sys/fs/cgroup/none": "",
    SECURE_BOOT: "\6\0\0\0\0",
}
PARTITION = {
    **drive("sda", "8:0", 1000),
    "/sys/block/sda/sda2/partition": 2,
    "/sys/block/sda/sda2/size": 10**9,
    "/sys/dev/block/8:2": "->/sys/block/sda/sda2",
}
LOOP = {"/sys/dev/block/7:0/size": 10**9, "/sys/dev/block/7:0/loop/backing_file": "/var/docker.xfs"}
HARD_DISK = drive("sdc", "8:32", 4000, rotates=1)
IN_LOOP_FILE = {
    **LOOP,
    **mounts(**{"/data": "8:32", "/var/lib/docker": "7:0"}),
    "/sys/dev/block/7:0/loop/backing_file": "/data/docker.xfs",
}


@pytest.fixture
def host(machine_files):  # noqa: F811
    def read(files=(), **changes):
        machine_files({**READY, **dict(files)})
        fixed = {"root_free_gb": 20.0, "architecture": "x86_64", **changes}
        return replace(read_host(Path("/run-folder")), **fixed)

    return read


def judged(host, cards=CARDS, spec=VAST, expected=0):
    checks = judge_order(spec, None, host, cards, [State()] * len(cards), expected, TOOLKIT)
    return {check.name: check for check in checks if check.outcome != "pass"}


def outcomes(*arguments, **options):
    return {name: check.outcome for name, check in judged(*arguments, **options).items()}


@pytest.mark.parametrize(
    "files",
    [
        {},
        system("Ubuntu 24.04.3 LTS"),
        siblings("0,4", "1,5", "2,6", "3,7", "0,4", "1,5", "2,6", "3,7"),
        packages("xserver-xorg", "ubuntu-advantage-desktop-daemon", "gnome-desktop3-data"),
        packages("ubuntu-desktop", status="deinstall ok config-files"),
        {DAEMON: '{"data-root": "/data/docker"}', **mounts(**{"/data": "8:16"})},
        {
            "/run/docker.pid": 9,
            "/proc/9/cmdline": "dockerd\0--data-root\0/data/docker\0",
            **mounts(**{"/data": "8:16"}),
        },
        {DAEMON: ""},
        drive("sdc", "8:32", 4000) | IN_LOOP_FILE,
    ],
)
def test_a_host_that_just_meets_them_passes(host, files):
    assert outcomes(host(files)) == {}


@pytest.mark.parametrize(
    ("files", "check", "outcome", "said"),
    [
        (siblings("0,2", "1,3", "0,2", "1,3"), "host.cores", "fail", "2 physical cores"),
        (siblings("", "", "", ""), "host.cores", "not-run", "physical cores"),
        ({"/proc/cpuinfo": "flags : sse2"}, "host.cpu", "fail", "avx"),
        (ram(32), "host.ram", "fail", "0.95"),
        (ram(45), "host.ram", "warn", "0.95"),
        (system("Ubuntu 18.04.6 LTS"), "host.system", "fail", "22.04 or 24.04"),
        (system("Ubuntu 20.04.6 LTS"), "host.system", "fail", "22.04 or 24.04"),
        (system("Ubuntu 23.10"), "host.system", "fail", "22.04 or 24.04"),
        (system("Ubuntu 26.04 LTS"), "host.system", "fail", "22.04 or 24.04"),
        (system("Rocky Linux 9.4"), "host.system", "fail", "Rocky"),
        (packages("ubuntu-desktop-minimal"), "host.system", "fail", "desktop edition"),
        (packages("kubuntu-desktop"), "host.system", "fail", "desktop edition"),
        ({"/var/lib/dpkg/status": ""}, "host.system", "not-run", "edition is unknown"),
        ({SECURE_BOOT: "\6\0\0\0\1"}, "host.system", "fail", "Secure Boot is on"),
        ({SECURE_BOOT: ""}, "host.system", "not-run", "Secure Boot is unknown"),
        (drive("sdb", "8:16", 180), "host.disk", "fail", "/var/lib/docker: 180 GB"),
        (drive("sdb", "8:16", 190), "host.disk", "warn", "/var/lib/docker: 190 GB"),
        (drive("sdb", "8:16", 4000, rotates=1), "order.ssd", "fail", "/var/lib/docker"),
        (HARD_DISK | IN_LOOP_FILE, "order.ssd", "fail", "/var/lib/docker"),
        (drive("sda", "8:0", 4000) | mounts(), "host.disk", "fail", "on the root partition"),
        (PARTITION | LOOP | docker_on("7:0"), "host.disk", "fail", "on the root partition"),
        (PARTITION | docker_on("8:2"), "host.disk", "warn", "shares a drive"),
    ],
)
def test_a_host_that_misses_one_is_told_which(host, files, check, outcome, said):
    [(name, found)] = judged(host(files)).items()
    assert (name, found.outcome) == (check, outcome)
    assert said in found.summary


def test_a_bios_has_no_secure_boot(host, tmp_path):
    host()
    shutil.rmtree(tmp_path / "root/sys/firmware")
    assert read_host(tmp_path).secure_boot is False


def test_the_root_partition_needs_20_gb_free(host, tmp_path):
    assert outcomes(host(root_free_gb=19.9)) == {"host.disk": "fail"}
    free_gb = shutil.disk_usage(tmp_path).free / 10**9
    assert read_host(Path("/dev/shm")).root_free_gb == pytest.approx(free_gb, abs=3)


def test_one_run_names_all_that_is_wrong_with_the_system(host):
    files = {**system("Ubuntu 20.04"), **packages("ubuntu-desktop"), SECURE_BOOT: "\6\0\0\0\1"}
    said = judged(host(files))["host.system"].summary
    assert all(words in said for words in ("20.04", "desktop edition", "Secure Boot"))


def test_zfs_on_a_machine_with_only_hard_disks_is_on_no_ssd(host):
    found = host(drive("sdb", "8:16", 4000, rotates=1) | docker_on("0:50"))
    assert outcomes(found)["order.ssd"] == "fail"


def test_a_snap_s_storage_is_not_taken_to_be_on_the_root_partition(host):
    found = judged(host({"/snap/docker/current": "", **mounts()}))["host.disk"]
    assert found.outcome == "not-run"
    assert "Replace it" in found.seen


def test_settings_that_only_root_can_read_say_so():
    closed = PermissionError(13, "Permission denied", DAEMON)
    assert f"({DAEMON}) is closed to this user: run as root" in str(unreadable("It", closed))


def test_unreadable_settings_leave_docker_s_storage_unknown(host):
    assert outcomes(host({DAEMON: "{"})) == {"host.disk": "not-run", "order.ssd": "not-run"}


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        ({"vram_mib": 7611}, {}),
        ({"vram_mib": 6144}, {"order.vram": "fail"}),
        ({"name": "NVIDIA GeForce RTX 3090"}, {"order.uniform": "fail"}),
    ],
)
def test_cards_are_of_one_model_with_over_7_gb(host, second, expected):
    assert outcomes(host(), (CARD, replace(CARDS[1], **second))) == expected


def test_a_missing_card_needs_its_cores_and_ram_too(host):
    assert outcomes(host(), expected=3) == {"host.cores": "fail", "host.ram": "fail"}


def test_the_ram_that_is_asked_for_has_a_cap(host):
    cards = [replace(card, vram_mib=8 * 275040) for card in CARDS]
    assert outcomes(host(ram(2015)), cards) == {}


def test_arm_needs_no_avx(host):
    assert outcomes(host({"/proc/cpuinfo": "Features : asimd"}, architecture="aarch64")) == {}


@pytest.mark.parametrize(
    ("architecture", "cuda", "outcome"),
    [
        ("x86_64", (11, 8), "pass"),
        ("x86_64", (11, 7), "fail"),
        ("aarch64", (12, 6), "pass"),
        ("aarch64", (12, 5), "fail"),
    ],
)
def test_the_driver_s_cuda(architecture, cuda, outcome):
    asked = VAST.order.on(architecture).cuda
    assert driver.as_ordered(Driver(version="560.35", cuda=cuda), None, asked).outcome == outcome


@pytest.mark.parametrize(("gib_per_s", "outcome"), [(2.86, "pass"), (2.85, "fail")])
def test_host_copies_are_held_to_gibibytes(gib_per_s, outcome):
    copies = judge("pcie.bandwidth", gib_per_s * 2**30 / 10**9, Limit(at_least=1, origin=""))
    assert VAST.apply(copies).outcome == outcome


def test_what_only_vast_can_measure_is_listed():
    said = " ".join(VAST.not_tested)
    assert all(x in said for x in ("500 Mb/s", "IPv4", "and 2 more", "0.90", "Dedicated machine"))


def test_a_later_spec_s_older_keys_replace_vast_s(host, tmp_path):
    later = write(tmp_path, "later.toml", '[order]\ncores_per_gpu = 0.1\nubuntu = "20.04"\n')
    found = host(system("Ubuntu 20.04") | siblings(*["0-3"] * 4))
    assert outcomes(found, spec=load_spec(["vast", str(later)])) == {}


@pytest.mark.parametrize(
    "line", ['ubuntu_server = "22.04"', "ubuntu_server = [22]", "arm_cuda = 12"]
)
def test_a_key_that_cannot_be_met_is_refused(tmp_path, line):
    with pytest.raises(InputError, match=line.split()[0]):
        load_spec([str(write(tmp_path, "spec.toml", f"[order]\n{line}\n"))])


def test_the_certificate_shows_each_beside_what_was_found(host):
    lines = order_lines(VAST, Driver(), host(), CARDS, [State(), State()])
    shown = {line.item: (line.ordered, line.found) for line in lines}
    assert shown["System"] == ("Ubuntu Server 22.04 or 24.04", "Ubuntu 22.04.5 LTS")
    assert shown["Docker's own drive"] == ("200 GB", "200 GB")
    assert shown["Secure Boot off"] == ("yes", "yes")


def test_from_a_container_the_host_s_side_is_listed_as_not_tested(tmp_path):
    rented = ["--gpus=1", "--oddity=container"]
    done = run(tmp_path, "--gpu-tier=gate", "--gpu-spec=vast", *NO_KERNEL, machine=rented)
    for name in ("host.system", "host.disk", "order.ssd", "host.containers"):
        assert done.check(name)["outcome"] == "not-available"
    [line] = [x for x in done.result["not_tested"] if "seen from inside a container" in x]
    assert all(x in line for x in ("Secure Boot", "Docker's storage", "can use every card"))
