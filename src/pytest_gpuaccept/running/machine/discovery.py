"""Finds the driver, host and cards: on this machine, or in a capture."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from pytest_gpuaccept.parallel import in_background, in_parallel
from pytest_gpuaccept.probes import cuda_devices, nvml
from pytest_gpuaccept.probes.capture import Capture
from pytest_gpuaccept.probes.host import infiniband_ports, read_host
from pytest_gpuaccept.probes.plausible import all_absent
from pytest_gpuaccept.probes.visibility import visible_cards
from pytest_gpuaccept.record.card import Card, State
from pytest_gpuaccept.record.check import Check, unmeasured
from pytest_gpuaccept.record.host import Driver, Host, KernelEvent
from pytest_gpuaccept.record.reading import NOT_CAPTURED, Absent, Reading, known, known_or
from pytest_gpuaccept.rules import driver as driver_rules
from pytest_gpuaccept.rules.history import CardHistory, captured_history
from pytest_gpuaccept.running.processes.deadlines import Deadlines
from pytest_gpuaccept.running.processes.worker import Worker, WorkerError

from .dut import Dut
from .reader import Reader, ask_driver


@dataclass
class Discovery:
    """The driver, host and cards that were found as the run began, and which are selected."""

    driver: Driver
    driver_check: Check
    host: Host
    present: list[Dut] = field(default_factory=list)
    selected: list[Dut] = field(default_factory=list)
    logged: Reading[tuple[KernelEvent, ...]] | None = None  # a capture's; None for a live machine
    log_is_filtered: bool = False  # down to NVIDIA's lines
    fabric_events: tuple[KernelEvent, ...] = ()  # a capture's
    has_nvswitch: bool = False  # a capture shows one
    lists_every_card: bool = False  # a capture does, even without nvidia-smi's list
    # Whether CUDA_VISIBLE_DEVICES was set as the run began. Later, a user's test may have it set.
    was_narrowed: bool = field(default_factory=lambda: "CUDA_VISIBLE_DEVICES" in os.environ)

    @property
    def is_capture(self) -> bool:
        return self.logged is not None

    def no_gpu(self) -> Check | None:
        """Return a check that says why there is no card to test, or None if there is a card."""
        if self.driver_check.outcome == "fail":
            return self.driver_check
        if self.selected or self.is_capture:
            return None
        if self.driver_check.outcome != "pass":
            return self.driver_check
        return driver_rules.none_visible(len(self.present), os.environ.get("CUDA_VISIBLE_DEVICES"))


def discover_machine(
    start_worker: Callable[[str], Worker], deadlines: Deadlines, select: str | None, folder: Path
) -> Discovery:
    """Read this machine's driver, host and cards, with a worker process for each card."""
    first = start_worker("nvml-0")
    host = in_background(read_host, folder)
    driver, check = ask_driver(first, deadlines)
    if check.outcome != "pass":
        return Discovery(driver, check, host.result())

    def read(index: int) -> Dut:
        worker = start_worker(f"nvml-{index}") if index else first
        return _read_card(index, Reader(index, worker, deadlines))

    def cuda_order() -> list[str] | None:
        worker = start_worker("cuda-order")
        try:
            uuids = worker.call(cuda_devices.visible_uuids, timeout_s=deadlines.reading_s / 2)
            if uuids is None:
                return None
            return list(uuids)
        except WorkerError:
            return None
        finally:
            worker.kill()

    present = in_parallel(read, range(driver.card_count))
    _locate_unreachable(present, host.result())
    visible = visible_cards([x.card for x in present], os.environ, select, cuda_order)
    for each in visible:
        taken = any(dut.cuda_id == each.cuda_id for dut in present)
        present[each.index].cuda_id = None if taken else each.cuda_id  # CUDA would open the first
    selected = [present[index] for index in sorted({each.index for each in visible})]
    return Discovery(driver, check, host.result(), present, selected)


def discover_capture(capture: Capture, select: str | None) -> Discovery:
    """Return the driver, host and cards that a capture's saved files describe."""
    present = [
        Dut(captured_history(card, state), unreachable=why_unreachable(state))
        for card, state in zip(capture.cards, capture.states, strict=True)
    ]
    visible = visible_cards(capture.cards, {}, select, lambda: None)
    check = driver_rules.loaded(capture.driver)
    if check.outcome == "pass" and not capture.answered:
        check = unmeasured("driver.loaded", NOT_CAPTURED)
    selected = [x for x in present if any(x.index == each.index for each in visible)]
    return Discovery(
        capture.driver,
        check,
        Host(adapters=capture.adapters, infiniband=infiniband_ports(capture.adapters)),
        present,
        selected,
        logged=capture.kernel_events,
        log_is_filtered=capture.log_is_filtered,
        fabric_events=capture.fabric_events,
        has_nvswitch=capture.has_nvswitch,
        lists_every_card=capture.lists_every_card,
    )


def _read_card(index: int, reader: Reader) -> Dut:
    card, state = reader.ask(nvml.read_card), reader.ask(nvml.read_state)
    if isinstance(card, Absent):
        card = all_absent(Card(index=index), card)
    if isinstance(state, Absent):
        return Dut(CardHistory(card, all_absent(State(), state)), reader, unreachable=state)
    return Dut(CardHistory(card, state), reader, unreachable=why_unreachable(state))


def why_unreachable(state: State) -> Absent | None:
    """Return why the card is unreachable, or None if it is not.

    It is unreachable if its temperature, memory use, clock and utilisation are all missing, with
    the driver saying "lost" or giving an error, and asking for no recovery action.
    """
    basics = (state.temperature_c, state.memory_used_mib, state.sm_mhz, state.utilization_percent)
    absent = [reading for reading in basics if isinstance(reading, Absent)]
    if len(absent) < len(basics) or known_or(state.recovery_action, "None") != "None":
        return None
    return next((reading for reading in absent if reading.why in ("lost", "error")), None)


def _locate_unreachable(present: list[Dut], host: Host) -> None:
    """Fill in the PCI addresses of cards that do not answer.

    NVML numbers the cards in the order of the bus, so the index gives the address.
    """
    on_bus = sorted(gpu.pci for gpu in known_or(host.pci_gpus, ()) if gpu.driver == "nvidia")
    told = [known(dut.card.pci) for dut in present]
    if len(on_bus) == len(told) and all(x in (None, y) for x, y in zip(told, on_bus, strict=True)):
        for dut, pci in zip(present, on_bus, strict=True):
            dut.history.card = replace(dut.card, pci=pci)
