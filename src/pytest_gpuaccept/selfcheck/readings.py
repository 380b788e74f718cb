"""`gpuaccept hardware-check`: steps that test what our code for reading cards assumes of NVML."""

import shutil
import subprocess
import time
from collections.abc import Callable, Generator
from contextlib import closing

import msgspec
from msgspec.structs import asdict

from pytest_gpuaccept.loads.products import Gemm, burn
from pytest_gpuaccept.probes import nvml
from pytest_gpuaccept.probes.capture import read_captures
from pytest_gpuaccept.probes.system import is_simulation
from pytest_gpuaccept.record.card import Card, NvLinks, State
from pytest_gpuaccept.record.reading import Absent, known, known_or

from .steps import StepCheck, StepInput, holds, holds_on_hardware, not_measured

# What nvidia-smi and NVML both give, and what stays the same from one second to the next.
_STEADY = (
    *("name", "serial", "vbios", "pci", "pci_device_id", "vram_mib", "max_sm_mhz"),
    *("default_power_limit_w", "pcie_max_gen", "pcie_max_width", "slowdown_c", "shutdown_c"),
    *("slowdown_margin_c", "shutdown_margin_c", "power_limit_w", "ecc_enabled"),
    *("lifetime_uncorrected_errors", "sram_threshold_exceeded", "remapped_uncorrectable"),
    *("remap_pending", "remap_failed", "retirement_pending", "fabric", "recovery_action"),
)


def sound_readings(given: StepInput) -> StepCheck:
    """Check that no NVML reading fails, idle or under load, and list those that need root."""
    card = nvml.read_card(given.cards[0].index)
    idle, loaded = _idle_and_loaded(card)
    saved = msgspec.json.encode({"card": card, "idle": idle, "loaded": loaded})
    (given.folder / "readings.json").write_bytes(msgspec.json.format(saved))
    parts = (card, idle, loaded, known(idle.nvlinks), known(loaded.nvlinks))
    readings = [item for part in parts if part for item in asdict(part).items()]
    whys = {(name, x.why) for name, x in readings if isinstance(x, Absent)}
    failed = sorted(name for name, why in whys if why in ("error", "lost"))
    denied = sorted(name for name, why in whys if why == "denied")
    seen = f"failed: {', '.join(failed) or 'none'}; denied: {', '.join(denied) or 'none'}"
    return holds(not failed, seen)


def reading_cost(given: StepInput) -> StepCheck:
    """Check that NVML answers well within our deadlines while the card is under load."""
    index = given.cards[0].index
    with closing(burn()) as load:
        next(load)
        probes = {"first_state_s": nvml.read_state, "state_s": nvml.read_state}
        seconds = {name: _timed(probe, index) for name, probe in probes.items()}
        seconds["pulse_s"] = _timed(nvml.read_pulse, index)
    quick = seconds["first_state_s"] < 3 and seconds["state_s"] < 1 and seconds["pulse_s"] < 0.25
    seen = "a full NVML reading takes {:.3f} s at first and then {:.3f} s; a sensor poll, {:.3f} s"
    return holds_on_hardware(quick, seen.format(*seconds.values()), **seconds)


def temperature_limits(given: StepInput) -> StepCheck:
    """Check that NVML gives the slowdown temperature, directly or as a margin.

    Where a driver gives both forms, they must agree within 5 °C.
    """
    card = given.cards[0]
    state = nvml.read_state(card.index)
    if isinstance(state.temperature_c, Absent):
        return not_measured("the card has no temperature sensor")
    forms = {}
    if not isinstance(card.slowdown_c, Absent):
        forms["absolute_c"] = card.slowdown_c
    if not isinstance(state.margin_c, Absent) and not isinstance(card.slowdown_margin_c, Absent):
        forms["by_margin_c"] = state.temperature_c + state.margin_c - card.slowdown_margin_c
    agree = bool(forms) and max(forms.values()) - min(forms.values()) <= 5
    how = {"absolute_c": "read directly", "by_margin_c": "by its margin"}
    seen = " and ".join(f"{value} °C {how[form]}" for form, value in forms.items())
    return holds(agree, f"the card slows down at {seen or 'no stated temperature'}", **forms)


def idle_nvlinks(given: StepInput) -> StepCheck:
    """Check that idle NVLinks, which may sleep, still report their speed, peer and errors."""
    states = _idle_and_loaded(given.cards[0])
    idle, loaded = (known_or(state.nvlinks, NvLinks(active=0, down=0)) for state in states)
    if not idle.active and not loaded.active:
        return not_measured("no NVLink is connected")
    readings = (idle.link_gbps, idle.recoveries, idle.crc_errors)
    whole = not any(isinstance(reading, Absent) for reading in readings)
    placed = idle.switched or (all(idle.peers) and states[0].fabric != "ready")
    return holds(whole and placed and idle.active == loaded.active, f"idle {idle}; loaded {loaded}")


def smi_agreement(given: StepInput) -> StepCheck:
    """Check that our probes read the same values as nvidia-smi, for those that do not vary."""
    program = shutil.which("nvidia-smi")
    if is_simulation() or not program:
        return not_measured("there is no nvidia-smi for these cards")
    card, path = given.cards[0], given.folder / "nvidia-smi.xml"
    path.write_bytes(subprocess.check_output([program, "-q", "-x", "-i", str(card.index)]))
    capture = read_captures([path])
    saved = asdict(capture.cards[0]) | asdict(capture.states[0])
    found = disagreements(saved, asdict(card) | asdict(nvml.read_state(card.index)))
    return holds(not found, "; ".join(found) or "every steady reading agrees")


def disagreements(saved: dict[str, object], live: dict[str, object]) -> list[str]:
    """Describe each value on which nvidia-smi's output (`saved`) and our probes (`live`) differ.

    Only values that do not vary from moment to moment, such as the serial number, are compared.
    """
    return [
        f"{name}: nvidia-smi gives {saved[name]}, the probes {live[name]}"
        for name in _STEADY
        if not isinstance(saved[name], Absent) and saved[name] != live[name]
    ]


def watts_under(load: Generator[Gemm, None, None], card: Card, seconds: float) -> list[float]:
    """Run the load for this long and return the power readings, or none if there is no sensor."""
    watts: list[float] = []
    has_sampled = False
    with closing(load):
        next(load)
        until = time.monotonic() + seconds
        while not has_sampled or time.monotonic() < until:
            next(load)
            pulse = nvml.read_pulse(card.index)
            has_sampled = True
            if not isinstance(pulse, Absent) and pulse.sample.power_w is not None:
                watts.append(pulse.sample.power_w)
    return watts


def _idle_and_loaded(card: Card) -> tuple[State, State]:
    idle = nvml.read_state(card.index)
    with closing(burn()) as load:
        next(load)
        return idle, nvml.read_state(card.index)


def _timed(probe: Callable[[int], object], index: int) -> float:
    began = time.monotonic()
    probe(index)
    return time.monotonic() - began
