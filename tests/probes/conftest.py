import pytest

from pytest_gpuaccept.probes.system import SIMULATION_VARIABLE


@pytest.fixture
def lay_out(tmp_path, monkeypatch):
    """Writes files where `system_path` finds them in place of this machine's."""
    monkeypatch.setenv(SIMULATION_VARIABLE, str(tmp_path))
    root = tmp_path / "root"

    def write(files):
        for name, text in files.items():
            path = root / name.lstrip("/")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text + "\n")
        return root

    return write


@pytest.fixture
def bus(lay_out):
    """A card with its sound function behind a port of eight lanes, an NVSwitch and a disk."""
    port = "/sys/devices/pci0000:40/0000:40:01.1"
    devices = {
        port: ("0x1022", "0x060400"),
        f"{port}/0000:41:00.0": ("0x10de", "0x030200"),
        f"{port}/0000:41:00.1": ("0x10de", "0x040300"),
        "/sys/devices/pci0000:00/0000:05:00.0": ("0x10de", "0x068000"),
        "/sys/devices/pci0000:00/0000:06:00.0": ("0x144d", "0x010802"),
    }
    root = lay_out(
        {
            f"{port}/max_link_width": "8",
            f"{port}/aer_dev_correctable": "RxErr 3\nBadTLP 1\nTOTAL_ERR_COR 4",
            f"{port}/aer_dev_fatal": "TOTAL_ERR_FATAL 1",
            f"{port}/0000:41:00.0/aer_dev_correctable": "RxErr 6\nTOTAL_ERR_COR 6",
            f"{port}/0000:41:00.0/aer_dev_nonfatal": "TOTAL_ERR_NONFATAL 2",
            f"{port}/0000:41:00.0/device": "0x2330",
            f"{port}/0000:41:00.0/local_cpulist": "0-2,64",
            "/sys/bus/pci/slots/7/address": "0000:41:00",
        }
    )
    (root / "sys/bus/pci/devices").mkdir()
    for folder, (vendor, kind) in devices.items():
        lay_out({f"{folder}/vendor": vendor, f"{folder}/class": kind})
        device = root / folder.lstrip("/")
        (root / "sys/bus/pci/devices" / device.name).symlink_to(device)
    (root / "sys/bus/pci/devices/0000:41:00.0/driver").symlink_to("../drivers/vfio-pci")
    return root
