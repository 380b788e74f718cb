"""How a simulated card answers to load, and how it keeps account of processes."""

import os
import signal

import pytest
from support.simulated_machine import COPY, FORK, on_machine

from pytest_gpuaccept.probes import nvml
from pytest_gpuaccept.probes.kernel_log import KernelLog
from pytest_gpuaccept.record.card import ClockEvent

MIB = 2**20


def test_a_healthy_card_wakes_under_load_stays_within_its_limits_and_rests_again():
    def cycle(bench):
        idle = nvml.read_state(0)
        bench.load(300)
        loaded = nvml.read_state(0)
        bench.rest(60)
        return nvml.read_card(0), idle, loaded, nvml.read_state(0)

    card, idle, loaded, rested = on_machine("", cycle)
    assert (idle.pcie_gen, idle.sm_mhz, idle.clock_events) == (1, 210, ClockEvent.IDLE)
    assert (loaded.pcie_gen, loaded.clock_events) == (card.pcie_max_gen, ClockEvent.SW_POWER_CAP)
    assert 0.95 * loaded.power_limit_w < loaded.power_w <= loaded.power_limit_w
    assert idle.temperature_c + 30 < loaded.temperature_c < card.max_operating_c
    assert loaded.memory_temperature_c < card.memory_max_c
    assert loaded.fans_percent > idle.fans_percent
    assert rested == idle


def test_copies_wake_the_link_and_make_no_heat():
    def copy(bench):
        bench.load(30, COPY)
        return nvml.read_state(0)

    state = on_machine("", copy)
    assert (state.pcie_gen, state.temperature_c) == (4, 32)


def test_a_poorly_cooled_card_passes_slowdown_and_shuts_down_if_the_load_goes_on():
    def neglect(bench):
        bench.load(5)
        hot = nvml.read_state(0)
        bench.load(30)
        return hot, nvml.read_pulse(0), nvml.read_pulse(1), KernelLog().read_new()

    hot, dead, other, events = on_machine("--fault=poor-cooling", neglect)
    assert 90 <= hot.temperature_c < 100
    assert hot.sm_mhz == other.sample.sm_mhz // 2
    assert dead.why == "lost"
    assert [(event.code, event.pci) for event in events] == [(79, "0000:11:00.0")]


def test_a_poorly_cooled_card_survives_if_the_load_stops():
    def spare(bench):
        bench.load(5)
        bench.rest(600)
        return nvml.read_state(0).temperature_c

    assert on_machine("--fault=poor-cooling", spare) == 32


def test_a_hot_bit_sticks_only_while_the_card_is_hot():
    def cycle(bench):
        stuck = [bench.c.machine_bit_is_stuck(0)]
        bench.load(5)
        stuck += [bench.c.machine_bit_is_stuck(0), bench.c.machine_bit_is_stuck(1)]
        bench.rest(30)
        return [*stuck, bench.c.machine_bit_is_stuck(0)]

    assert on_machine("--fault=hot-bit", cycle) == [False, True, False, False]


def test_counters_rise_only_under_load_and_saturate():
    def cycle(bench):
        bench.wait(100)
        idle = nvml.read_state(0)
        bench.load(5)
        return idle.corrected_errors, nvml.read_state(0).pcie_replays

    options = "--fault=ecc-storm --fault=link-replays --oddity=saturated-counter"
    assert on_machine(options, cycle) == (0, 65535)


def test_links_have_their_raw_rates():
    def rates(bench):
        pcie = [bench.c.machine_pcie_gbps(gpu) for gpu in range(3)]
        return *pcie, bench.c.machine_nvlink_gbps(0, 1), bench.c.machine_nvlink_gbps(0, 2)

    options = "--gpus=3 --fault=narrow-link:1 --fault=low-link-generation:2 --oddity=nvlink-bridged"
    assert on_machine(options, rates) == pytest.approx((31.5, 1.97, 8, 56.25, 0), rel=0.01)


def test_a_killed_process_gives_up_its_card_its_memory_and_its_load():
    def outlive(bench):
        ready = FORK.Event()

        def hold():
            bench.load(1)
            bench.c.machine_allocate(0, 40 * MIB)
            ready.set()
            signal.pause()

        holder = FORK.Process(target=hold)
        holder.start()
        ready.wait()
        held, admitted = nvml.read_state(0), bench.c.machine_attach(0)
        holder.kill()
        holder.join()
        bench.wait(5)
        return holder.pid, held, admitted, nvml.read_state(0), bench.c.machine_attach(0)

    pid, held, admitted, freed, admitted_later = on_machine("--oddity=exclusive-process", outlive)
    assert [(process.pid, process.memory_mib) for process in held.processes] == [(pid, 40)]
    assert (held.memory_used_mib, held.utilization_percent, admitted) == (40, 100, False)
    assert (freed.processes, freed.memory_used_mib, freed.utilization_percent) == ((), 0, 0)
    assert admitted_later


@pytest.mark.parametrize(
    ("options", "total_mib", "free_mib"),
    [
        ("", 64, 62),
        ("--vram-mib=256", 256, 254),
        ("--vram-mib=8192", 8192, 62),
        ("--vram-mib=196608 --free-mib=190000", 196608, 190000),
    ],
)
def test_no_more_can_be_allocated_than_is_free(options, total_mib, free_mib):
    def fill(bench):
        bench.c.machine_attach(0)
        granted = [bench.c.machine_allocate(0, size) for size in (free_mib * MIB, 1)]
        return nvml.read_card(0).vram_mib, granted

    assert on_machine(options, fill) == (total_mib, [True, False])


@pytest.mark.parametrize(("oddity", "offsets"), [("host-pids", [5_000_000]), ("no-pids", [])])
def test_a_container_does_not_see_its_own_process_ids(oddity, offsets):
    def look(bench):
        bench.c.machine_attach(0)
        return [process.pid - os.getpid() for process in nvml.read_state(0).processes]

    assert on_machine(f"--oddity={oddity}", look) == offsets
