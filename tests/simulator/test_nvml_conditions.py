"""Each fault and oddity shows in the readings that it should, on the card that has it."""

from pathlib import Path

import pytest
from msgspec.structs import asdict
from support.simulated_machine import blueprint_of, on_machine, read_everything

from pytest_gpuaccept.cli import main
from pytest_gpuaccept.probes import nvml
from pytest_gpuaccept.probes.host import read_host
from pytest_gpuaccept.probes.kernel_log import KernelLog
from pytest_gpuaccept.record.reading import UNSUPPORTED, Absent
from pytest_gpuaccept.simulator.conditions import catalogue
from pytest_gpuaccept.simulator.layout import STRUCTS


def lost(reading):
    return isinstance(reading, Absent) and reading.why == "lost"


def over(limit):
    return lambda reading: reading > limit


# After five seconds of load: the reading, and its value or a test of it.
SYMPTOMS = {
    "--fault=off-the-bus": ("temperature_c", lost),
    "--fault=off-the-bus-unknown": ("temperature_c", lost),
    "--fault=off-the-bus-xid": ("temperature_c", lost),
    "--fault=busy": ("processes", lambda found: "/opt/jobs/train" in [p.name for p in found]),
    "--fault=fabric-not-ready": ("fabric", "in progress"),
    "--fault=narrow-link": ("pcie_width", 1),
    "--fault=uncorrectable-ecc": ("uncorrected_errors", 2),
    "--fault=sram-threshold": ("sram_threshold_exceeded", True),
    "--fault=remap-pending": ("remap_pending", True),
    "--fault=remap-failed": ("remap_failed", True),
    "--fault=retired-pages": ("retired_single_bit", 58),
    "--fault=power-brake": ("clock_events", 0x8C),
    "--fault=nvlink-down": ("nvlinks", lambda links: (links.active, links.down) == (3, 9)),
    "--fault=needs-reset": ("recovery_action", "Reset"),
    "--fault=unlicensed-vgpu": ("licensed", False),
    "--fault=inforom-corrupt": ("inforom_valid", False),
    "--fault=counterfeit": ("pci_device_id", 0x1C03),
    "--fault=low-power-limit": ("power_limit_w", 100),
    "--fault=ecc-off": ("ecc_enabled", False),
    "--fault=mixed-firmware": ("vbios", "90.00.00.00.02"),
    "--fault=low-link-generation": ("pcie_gen", 2),
    "--fault=link-replays": ("pcie_replays", over(100)),
    "--fault=poor-cooling": ("clock_events", 0x6C),
    "--fault=hot-memory": ("memory_temperature_c", over(95)),
    "--fault=dead-fan": ("fans_percent", lambda fans: fans[0] == 0 and fans[1] > 80),
    "--fault=clock-collapse": ("sm_mhz", 210),
    "--fault=ecc-storm": ("corrected_errors", over(5000)),
    "--fault=nvlink-errors": ("nvlinks", lambda links: links.replays and links.crc_errors > 500),
    "--oddity=zero-byte-uuid": ("uuid", lambda uuid: uuid[-12:-10] == "00"),
    "--oddity=shared-serial": ("serial", "1650000000000"),
    "--oddity=unlike-cards": ("name", "Simulated Small GPU"),
    "--oddity=data-centre": ("vram_mib", 24 * 1024),
    "--oddity=x8-by-design": ("pcie_width", 8),
    "--oddity=x8-slot": ("port_width", 8),
    "--oddity=geforce": ("memory_temperature_c", UNSUPPORTED),
    "--oddity=workstation": ("ecc_enabled", False),
    "--oddity=passive": ("fans_percent", UNSUPPORTED),
    "--oddity=page-retirement": ("remap_pending", UNSUPPORTED),
    "--oddity=unified-memory": ("vram_mib", UNSUPPORTED),
    "--oddity=t-limit": ("slowdown_margin_c", -3),
    "--oddity=false-margin": ("margin_c", -5),
    "--oddity=thermal-regulation": ("clock_events", 0x24),
    "--oddity=fan-error": ("fans_percent", lambda fans: getattr(fans, "why", "") == "error"),
    "--oddity=no-power-sensor": ("power_w", UNSUPPORTED),
    "--oddity=lifetime-counters": ("pcie_replays", 174),
    "--oddity=saturated-counter": ("pcie_replays", 65535),
    "--oddity=nvlink-unbridged": ("nvlinks", lambda links: getattr(links, "down", 0) == 12),
    "--oddity=nvlink-switched": ("fabric", "ready"),
    "--oddity=desktop": ("processes", lambda found: {"G", "C+G"} <= {p.type for p in found}),
    "--oddity=idle-memory": ("memory_used_mib", 6),
    "--oddity=mig": ("mig_uuids", lambda uuids: [uuid[:4] for uuid in uuids] == ["MIG-"]),
    "--oddity=vgpu": ("licensed", True),
    "--oddity=wsl": ("name", lambda name: isinstance(name, Absent)),
}


def under_load(bench):
    bench.load(5)
    _, cards, states = read_everything()
    return [asdict(card) | asdict(state) for card, state in zip(cards, states, strict=True)]


@pytest.mark.parametrize("option", SYMPTOMS)
def test_a_condition_shows_on_its_own_card_alone(option):
    name, expected = SYMPTOMS[option]
    shows = expected if callable(expected) else lambda reading: reading == expected
    other, affected = on_machine(f"{option}:1", under_load)
    assert shows(affected[name]), affected[name]
    assert not shows(other[name]), other[name]


@pytest.mark.parametrize(
    ("fault", "problem"),
    [
        ("no-driver", "not-loaded"),
        ("driver-mismatch", "mismatch"),
        ("container-lost-gpus", "unknown"),
    ],
)
def test_a_broken_driver_will_not_start(fault, problem):
    driver, cards, _ = on_machine(f"--fault={fault}")
    assert (driver.problem, cards) == (problem, [])


def test_a_missing_card_is_on_the_bus_and_unknown_to_the_driver():
    def look(bench):
        return read_everything()[1], read_host(Path.cwd()).pci_gpus

    cards, on_bus = on_machine("--gpus=3 --fault=missing-gpu:1", look)
    assert [gpu.driver for gpu in on_bus] == ["nvidia", "", "nvidia"]
    assert [card.pci for card in cards] == [on_bus[0].pci, on_bus[2].pci]


def test_a_lost_card_can_still_be_found():
    _, healthy, _ = on_machine("")
    _, cards, _ = on_machine("--fault=off-the-bus:1")
    assert (cards[1].pci, cards[1].uuid, cards[1].slot) == (healthy[1].pci, healthy[1].uuid, "2")


def test_late_faults_begin_on_time_and_add_up():
    def watch(bench):
        seen = []
        for _ in range(3):
            state = nvml.read_state(0)
            seen.append((state.pcie_width, state.remap_failed))
            bench.wait(1000)
        return seen

    seen = on_machine("--fault=remap-failed@1500.5 --fault=narrow-link:0@500", watch)
    assert seen == [(16, False), (1, False), (1, True)]


@pytest.mark.parametrize("fault", catalogue("fault"))
def test_every_fault_changes_the_machine_and_can_wait_to_do_so(fault):
    blueprint = blueprint_of(f"--fault={fault}@60")
    blueprint.fill(machine := STRUCTS["machine"]())
    before, after = machine.stages[:2]
    changed = bytes(before.driver) + bytes(before.cards) != bytes(after.driver) + bytes(after.cards)
    assert changed or [xid.at_s for xid in blueprint.xids()] == [60]


def test_a_setting_that_is_brought_along_overrides_nothing_that_was_asked_for():
    options = "--fault=low-power-limit --fault=ecc-off --fault=nvlink-down --oddity=nvlink-bridged"
    _, _, (state, _) = on_machine(options)
    assert (state.power_limit_w, state.nvlinks.switched, state.nvlinks.down) == (100, False, 1)


def test_a_bridge_joins_pairs_and_leaves_the_odd_card_out():
    _, cards, states = on_machine("--gpus=3 --oddity=nvlink-bridged")
    peers = [state.nvlinks.peers for state in states]
    assert peers == [(cards[1].pci,) * 4, (cards[0].pci,) * 4, ()]


def test_a_glitch_is_one_absurd_reading():
    def watts(bench):
        return [nvml.read_pulse(0).sample.power_w for _ in range(10)]

    assert sorted(on_machine("--oddity=power-glitch", watts)) == [25] * 9 + [593]


def test_a_container_may_have_no_log_and_no_events():
    def look(bench):
        return KernelLog().read_new(), nvml.watch_xids(0), read_host(Path.cwd()).container

    assert on_machine("", look)[:2] == ((), True)
    log, events, container = on_machine("--oddity=no-kernel-log --oddity=no-xid-events", look)
    assert (type(log), events, container) == (Absent, UNSUPPORTED, True)


def test_wsl_says_so_and_shows_no_bus():
    host = on_machine("--oddity=wsl", lambda bench: read_host(Path.cwd()))
    assert host.wsl
    assert isinstance(host.pci_gpus, Absent)


def test_help_describes_every_fault_and_oddity(capsys):
    with pytest.raises(SystemExit):
        main(["simulate", "--help"])
    shown = " ".join(capsys.readouterr().out.split())
    for name, condition in (catalogue("fault") | catalogue("oddity")).items():
        assert condition.about
        assert f" {name} {condition.about}" in shown
