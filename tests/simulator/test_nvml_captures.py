"""A capture, served to the real pynvml, reads as the file does."""

from importlib.resources import files
from pathlib import Path

import pytest
from msgspec.structs import asdict
from support.simulated_machine import on_machine

from pytest_gpuaccept.probes.capture import read_captures
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.record.reading import Absent

EXAMPLE = (files("pytest_gpuaccept.probes.capture") / "example.xml").read_text()
# What a capture cannot hold, and NVML has no call for.
NOT_FROM_NVML = {"slot", "port_width", "local_cpus", "sm_count"}


def comparable(readings):
    """NVML has one answer for what a card lacks and for what nvidia-smi left out."""
    return {
        name: value.why.replace("not-captured", "unsupported")
        if isinstance(value, Absent)
        else value
        for name, value in asdict(readings).items()
        if name not in NOT_FROM_NVML
    }


def differences(path):
    capture = read_captures([path])
    driver, cards, states = on_machine([f"--capture={path}"])
    saved, served = [capture.driver, *capture.cards, *capture.states], [driver, *cards, *states]
    pairs = zip(map(comparable, saved), map(comparable, served), strict=True)
    return {
        name: (old[name], new[name]) for old, new in pairs for name in old if old[name] != new[name]
    }


def test_every_real_capture_reads_the_same_through_nvml(captures):
    dumps = sorted((captures / "smi").iterdir())
    assert len(dumps) > 50
    assert {file.name: found for file in dumps if (found := differences(file))} == {}


def test_the_shipped_example_reads_the_same_through_nvml():
    assert differences(Path("example")) == {}


def test_cuda_gets_the_model_and_little_memory_above_a_capture(captures):
    def describe(bench):
        card = bench.machine.stages[0].cards[0]
        return card.capability_major, card.sm_count, card.vram_bytes >> 30, card.usable_bytes >> 20

    assert on_machine([f"--capture={captures}/smi/a100-40gb_570.xml"], describe) == (8, 108, 40, 62)


def test_an_unhealthy_fabric_reads_the_same_through_nvml(tmp_path):
    health = "<bandwidth>Degraded</bandwidth><incorrect_configuration>No</incorrect_configuration>"
    fabric = f"<fabric><state>Completed</state><health>{health}</health></fabric>"
    (dump := tmp_path / "gpus.xml").write_text(EXAMPLE.replace("</gpu>", f"{fabric}</gpu>"))
    assert read_captures([dump]).states[0].fabric.startswith("unhealthy")
    assert differences(dump) == {}


def test_a_fault_can_be_added_to_a_capture():
    _, _, states = on_machine("--capture=example --fault=narrow-link")
    assert states[0].pcie_width == 1


def test_a_kernel_log_is_refused(tmp_path):
    log = tmp_path / "dmesg.log"
    log.write_text("[ 1.5] NVRM: Xid (PCI:0000:41:00): 79, GPU has fallen off the bus.\n")
    with pytest.raises(InputError, match="is a kernel log"):
        on_machine([f"--capture={log}"])
