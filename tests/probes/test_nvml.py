"""The NVML probe, through the real pynvml, on simulated machines."""

import re
import subprocess
import sys
from pathlib import Path

import pynvml
import pytest
from msgspec.structs import asdict
from support.nvml_readout import read_simulated, run_simulated

from pytest_gpuaccept.probes import nvml
from pytest_gpuaccept.record.reading import UNSUPPORTED, Absent
from pytest_gpuaccept.simulator.compiler import nvidia_header

SOURCE = "".join(path.read_text() for path in Path(nvml.__file__).parent.glob("*.py"))


def readings(readout, index=0):
    return asdict(readout.cards[index]) | asdict(readout.states[index])


def assert_reads(readout, index=0, **expected):
    found = readings(readout, index)
    assert {name: found[name] for name in expected} == expected


def test_every_function_that_is_called_by_name_is_in_pynvml():
    names = set(re.findall(r'"(nvml\w+)"', SOURCE))
    assert len(names) > 45
    assert [name for name in names if not hasattr(pynvml, name)] == []


def test_pynvmls_constants_are_those_of_nvidias_header():
    header = nvidia_header("nvml.h").read_text()
    declared = dict(re.findall(r"\b(NVML_\w+) +=? *(0x[0-9A-Fa-f]+|\d+)\b", header))
    fields = re.findall(r'"([A-Z_]{10,})"', SOURCE)
    used = set(re.findall(r"NVML_\w+", SOURCE))
    used |= {f"NVML_FI_DEV_{part}{field}" for field in fields for part in ("", "NVLINK_")}
    compared = used & declared.keys() - {"NVML_NVLINK_MAX_LINKS"}  # it grows with new cards
    assert len(compared) > 45
    assert {name: getattr(pynvml, name) for name in compared} == {
        name: int(declared[name], 0) for name in compared
    }


@pytest.mark.parametrize("driver", ["470.82.01", "535.54.03", "610.57.04"])
def test_a_healthy_card_reads_alike_on_old_and_new_drivers(driver):
    readout = read_simulated(f"--driver={driver}", "--oddity=desktop", "--fault=busy")
    assert (readout.driver.version, readout.driver.card_count) == (driver, 2)
    assert_reads(
        readout,
        pci="0000:11:00.0",
        port_width=16,
        slot="1",
        vram_mib=64,
        power_limit_w=250,
        slowdown_c=90,
        fans_percent=(30, 30),
        uncorrected_errors=0,
        inforom_valid=True,
    )
    assert [process.type for process in readout.states[0].processes] == ["C", "G", "C+G"]
    assert readout.pulses[0].processes == readout.states[0].processes
    assert readout.pulses[1].sample.clock_events == readout.states[1].clock_events == 1
    failed = [name for name, r in readings(readout).items() if getattr(r, "why", "") == "error"]
    assert failed == []


@pytest.mark.parametrize(
    ("fault", "problem"),
    [
        ("no-driver", "not-loaded"),
        ("driver-mismatch", "mismatch"),
        ("container-lost-gpus", "unknown"),
    ],
)
def test_a_driver_that_does_not_start_says_why(fault, problem):
    driver = read_simulated(f"--fault={fault}").driver
    assert (driver.problem, driver.card_count) == (problem, 0)


@pytest.mark.parametrize("fault", ["off-the-bus", "off-the-bus-unknown"])
def test_a_lost_card_is_traced_and_its_neighbour_is_read(fault):
    readout = read_simulated(f"--fault={fault}")
    card = readout.cards[0]
    assert (card.pci, card.slot, card.uuid[:4]) == ("0000:11:00.0", "1", "GPU-")
    assert {card.name.why, readout.pulses[0].why} == {"lost"}
    assert {reading.why for reading in asdict(readout.states[0]).values()} == {"lost"}
    assert readout.pulses[1].sample.temperature_c > 0


def test_faults_are_read_on_their_own_card_and_do_not_make_it_lost():
    faults = ["needs-reset", "inforom-corrupt", "sram-threshold", "remap-failed", "nvlink-down"]
    readout = read_simulated("--oddity=fan-error", *(f"--fault={fault}" for fault in faults))
    flags = ("sram_threshold_exceeded", "remap_failed")
    assert_reads(
        readout, recovery_action="Reset", inforom_valid=False, **dict.fromkeys(flags, True)
    )
    assert_reads(readout, 1, recovery_action="None", fabric="ready", **dict.fromkeys(flags, False))
    assert readout.states[0].fans_percent.why == "error"
    links = readout.states[0].nvlinks
    assert (links.active, links.down, links.link_gbps, links.switched) == (3, 9, 25, True)


@pytest.mark.parametrize(
    ("option", "expected"),
    [
        ("--oddity=t-limit", {"slowdown_c": UNSUPPORTED, "slowdown_margin_c": -3}),
        ("--oddity=mig", {"mig_enabled": True, "vram_mib": Absent("denied"), "processes": ()}),
        ("--oddity=unified-memory", {"vram_mib": UNSUPPORTED, "name": "Simulated GPU"}),
        ("--oddity=wsl", {"name": Absent("unsupported", "the driver's answer is not text")}),
        ("--fault=unlicensed-vgpu", {"licensed": False, "temperature_c": UNSUPPORTED}),
        ("--fault=retired-pages", {"retired_double_bit": 4, "retirement_pending": True}),
        ("--fault=fabric-not-ready", {"fabric": "in progress"}),
    ],
)
def test_unusual_machines_get_a_true_answer(option, expected):
    readout = read_simulated(option)
    assert_reads(readout, **expected)
    assert not isinstance(readout.pulses[0], Absent)


def test_an_xid_and_a_loss_that_come_later_reach_the_pulses():
    script = """if True:
        import time
        from pytest_gpuaccept.probes.nvml import Pulse, read_pulse, watch_xids
        watch_xids(0)
        while isinstance(pulse := read_pulse(1), Pulse):
            time.sleep(0.05)
        print(pulse.why, [event.code for event in read_pulse(0).xids], read_pulse(0).xids)
    """
    faults = ("--fault=fatal-xid:0@2", "--fault=off-the-bus-unknown:1@2.2")
    assert run_simulated(faults, "-c", script).split() == [b"lost", b"[119]", b"()"]


def test_cuda_lists_cards_in_its_own_order_with_whole_uuids():
    oddities = ("--oddity=reordered", "--oddity=zero-byte-uuid")
    script = "from pytest_gpuaccept.probes.cuda_devices import *; print(*visible_uuids())"
    by_nvml = [card.uuid for card in read_simulated(*oddities).cards]
    assert run_simulated(oddities, "-c", script).decode().split() == by_nvml[::-1]


@pytest.mark.parametrize(
    ("module", "words"),
    [
        ("def nvmlInit(): pass", "pip uninstall -y pynvml"),
        ("raise AttributeError('two in one')", "pip uninstall -y pynvml"),
        (
            "import warnings; warnings.warn('retired', FutureWarning)\n"
            "def nvmlDeviceGetMarginTemperature(): pass\n"
            "def nvmlInit(): raise OSError('got past the import')",
            "got past the import",
        ),
    ],
    ids=["old", "broken", "warns"],
)
def test_another_pynvml_is_explained_or_borne(tmp_path, module, words):
    (tmp_path / "pynvml.py").write_text(module)
    script = (
        "from pytest_gpuaccept.probes.nvml import *; read_state(0); print(read_driver().detail)"
    )
    command = [sys.executable, "-W", "error", "-c", script]
    assert words in subprocess.check_output(command, cwd=tmp_path, text=True)


def test_importing_the_probe_leaves_pynvml_alone():
    script = "import sys, pytest_gpuaccept.probes.nvml; print('pynvml' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
