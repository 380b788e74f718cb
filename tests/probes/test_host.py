"""The host and its PCI bus, from folders laid out like /sys and /proc."""

import os

import pytest

from pytest_gpuaccept.probes import host, pci
from pytest_gpuaccept.probes.host import read_host
from pytest_gpuaccept.record.host import InfinibandPort, PciGpu
from pytest_gpuaccept.record.reading import UNSUPPORTED

CARD = "0000:41:00.0"
GIB = 2**30
BIG_MACHINE = {
    "/proc/meminfo": f"MemTotal: {512 * 2**20} kB",
    "/proc/self/status": "Cpus_allowed_list:\t0-255",
    "/sys/devices/system/cpu/online": "0-63",
    "/proc/self/cgroup": "0::/",
    "/sys/fs/cgroup/cgroup.procs": "",
}
V1 = "4:memory:/docker/ab\n3:cpu,cpuacct:/docker/ab"


def test_only_nvidia_display_controllers_are_gpus(bus):
    assert pci.gpus_on_bus() == (PciGpu(CARD, 0x2330, "vfio-pci"),)


def test_a_cards_place_is_read_from_the_bus(bus):
    assert (pci.port_width(CARD), pci.slot_name(CARD)) == (8, "7")
    assert pci.local_cpus(CARD) == (0, 1, 2, 64)


def test_bus_errors_are_summed_over_both_ends_of_the_link(bus):
    assert pci.aer_errors(CARD) == (10, 3)


def test_a_device_with_no_port_or_counters_has_none_rather_than_zero(bus):
    assert pci.aer_errors("0000:05:00.0") == (UNSUPPORTED, UNSUPPORTED)
    assert pci.port_width("0000:05:00.0") == pci.slot_name("0000:05:00.0") == UNSUPPORTED


@pytest.mark.parametrize(
    ("written", "address"),
    [("00000000:4B:00.0", "0000:4b:00.0"), ("0019:01:00", "0019:01:00.0"), ("N/A", None)],
)
def test_addresses_are_written_as_sysfs_writes_them(written, address):
    assert pci.pci_address(written) == address


@pytest.mark.parametrize(
    ("files", "cores", "ram_gib"),
    [
        pytest.param({}, 64, 512, id="no limits"),
        pytest.param({"/proc/self/status": "Cpus_allowed_list:\t0-3,8"}, 5, 512, id="affinity"),
        pytest.param(
            {"/sys/fs/cgroup/cpu.max": "250000 100000", "/sys/fs/cgroup/memory.max": f"{8 * GIB}"},
            2.5,
            8,
            id="v2 container",
        ),
        pytest.param(
            {
                "/proc/self/cgroup": "0::/job/step",
                "/sys/fs/cgroup/job/memory.max": f"{16 * GIB}",
                "/sys/fs/cgroup/job/step/memory.max": "max",
                "/sys/fs/cgroup/job/step/cpu.max": "max 100000",
            },
            64,
            16,
            id="v2 limit on a parent",
        ),
        pytest.param(
            {
                "/proc/self/cgroup": V1,
                "/sys/fs/cgroup/memory/memory.limit_in_bytes": f"{4 * GIB}",
                "/sys/fs/cgroup/cpu/docker/ab/cpu.cfs_quota_us": "400000",
                "/sys/fs/cgroup/cpu/docker/ab/cpu.cfs_period_us": "100000",
            },
            4,
            4,
            id="v1 container",
        ),
        pytest.param(
            {
                "/proc/self/cgroup": V1,
                "/sys/fs/cgroup/memory/memory.limit_in_bytes": "9223372036854771712",
                "/sys/fs/cgroup/cpu/cpu.cfs_quota_us": "-1",
                "/sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000",
            },
            64,
            512,
            id="v1 unlimited",
        ),
    ],
)
def test_cores_and_ram_are_what_this_process_may_use(lay_out, files, cores, ram_gib):
    found = read_host(lay_out(BIG_MACHINE | files))
    assert (found.cores, found.ram_gib) == (cores, ram_gib)


@pytest.mark.parametrize(
    ("cpuinfo", "features"),
    [
        ("flags : cx16 lahf_lm popcnt pni sse4_1 sse4_2 ssse3 avx", ("avx", "x86-64-v2")),
        (
            "flags : cx16 lahf_lm popcnt pni sse4_1 sse4_2 ssse3 avx avx2 bmi1 bmi2 f16c fma abm "
            "movbe xsave avx512f",
            ("avx", "avx2", "x86-64-v2", "x86-64-v3"),
        ),
        ("Features : fp asimd sve", ()),
    ],
)
def test_a_cpu_level_needs_all_its_flags(lay_out, cpuinfo, features):
    assert read_host(lay_out({"/proc/cpuinfo": cpuinfo})).cpu_features == features


def test_infiniband_ports_leave_out_ethernet(lay_out):
    ports = {
        "mlx5_0": ("4: ACTIVE", "400 Gb/sec (4X NDR)", "InfiniBand"),
        "mlx5_1": ("1: DOWN", "2.5 Gb/sec (1X SDR)", "InfiniBand"),
        "mlx5_2": ("4: ACTIVE", "100 Gb/sec (4X EDR)", "Ethernet"),
    }
    root = lay_out(
        {
            f"/sys/class/infiniband/{adapter}/ports/1/{name}": value
            for adapter, values in ports.items()
            for name, value in zip(("state", "rate", "link_layer"), values, strict=True)
        }
    )
    assert read_host(root).infiniband == (
        InfinibandPort("mlx5_0:1", True, 400.0),
        InfinibandPort("mlx5_1:1", False, 2.5),
    )


def test_wsl_a_container_and_a_self_built_machine_are_recognised(lay_out):
    root = lay_out(
        {
            "/proc/sys/kernel/osrelease": "5.15.167.4-microsoft-standard-WSL2",
            "/.dockerenv": "",
            "/sys/class/dmi/id/product_name": "To Be Filled By O.E.M.",
            "/sys/class/dmi/id/product_serial": "Default string",
            "/sys/class/dmi/id/board_vendor": "Maker",
            "/sys/class/dmi/id/board_name": "B1",
        }
    )
    found = read_host(root / "not" / "yet" / "made")
    assert (found.wsl, found.container) == (True, True)
    assert (found.product, found.serial) == ("Maker B1", UNSUPPORTED)
    assert found.disk_gb > 0


def test_a_system_without_proc_or_sysconf_gives_absent_readings(lay_out, monkeypatch):
    root = lay_out({})
    for name in ("/proc/cpuinfo", "/proc/meminfo", "/proc/sys/kernel/random/boot_id", "/dev/shm"):
        (root / name.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
        (root / name.lstrip("/")).symlink_to("nowhere")
    (root / "sys/bus/pci/devices").mkdir(parents=True)
    monkeypatch.delattr(os, "sysconf")
    found = read_host(root)
    assert found.ram_gib == found.cpu_features == found.shm_gib == UNSUPPORTED
    assert found.pci_gpus.by_design
    assert host.boot_id() == ""


def test_a_guests_made_up_port_of_32_lanes_says_nothing_of_the_slot(bus):
    (bus / "sys/devices/pci0000:40/0000:40:01.1/max_link_width").write_text("32\n")
    assert pci.port_width("0000:41:00.0") == UNSUPPORTED
