"""The machine under test: its cards, and the decision whether each may be loaded."""

import os
import threading
import time
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from msgspec.structs import replace

from pytest_gpuaccept.parallel import in_parallel
from pytest_gpuaccept.probes import nvml
from pytest_gpuaccept.probes.capture import Capture
from pytest_gpuaccept.record.card import Process, State
from pytest_gpuaccept.record.catalogue import CATALOGUE
from pytest_gpuaccept.record.check import Check
from pytest_gpuaccept.record.entries import Event, Inventory, Snapshot
from pytest_gpuaccept.record.host import Driver, Host
from pytest_gpuaccept.record.reading import Absent, known, known_or
from pytest_gpuaccept.rules import occupancy
from pytest_gpuaccept.rules.history import CardHistory
from pytest_gpuaccept.running.machine.dut import index_of
from pytest_gpuaccept.running.processes.deadlines import Deadlines
from pytest_gpuaccept.running.processes.workers import Workers
from pytest_gpuaccept.running.recorder import Recorder

from .discovery import discover_capture, discover_machine, why_unreachable
from .dut import Dut
from .locks import CardLock
from .reader import ask_driver

_FRESH_S = 1.0


class Rig:
    """Holds the cards: claims them, reads their state, and sets aside those that fail."""

    def __init__(
        self,
        recorder: Recorder,
        workers: Workers,
        deadlines: Deadlines,
        *,
        select: str | None = None,
        wait_s: float = 0.0,
        capture: Capture | None = None,
        folder: Path = Path(),
    ) -> None:
        self._recorder = recorder
        self._workers = workers
        self._deadlines = deadlines
        self.folder = folder
        self.closing = threading.Event()
        self.watching = False  # whether telemetry is judged as it arrives
        self.waited_s = 0.0  # the longest that the run has waited for a busy card
        # A user's tests can have more processes on a card: pytest's own, and others under xdist.
        self.companions: Callable[[Dut, Collection[int]], set[int]] = lambda *_: set()
        self.before_claim: Callable[[list[Dut]], None] = lambda _: None
        self._wait_s = wait_s
        self._ours_at_last_claim: dict[Dut, set[int]] = {}
        self._lock = threading.RLock()
        try:
            if capture:
                self.discovery = discover_capture(capture, select)
            else:
                self.discovery = discover_machine(workers.start, deadlines, select, folder)
        except BaseException:
            workers.close(deadlines.kill_s)
            raise
        self.duts = self.discovery.selected
        self.write_inventory()
        for dut in self.discovery.present:
            if dut not in self.duts and dut.reader:
                dut.reader.close()

    @property
    def is_capture(self) -> bool:
        """Whether the readings come from saved files (a capture), so that no load can be run."""
        return self.discovery.is_capture

    @property
    def host(self) -> Host:
        return self.discovery.host

    @property
    def driver(self) -> Driver:
        return self.discovery.driver

    def no_gpu(self) -> Check | None:
        """Return a check that says why there is no card to test, or None if there is a card."""
        return self.discovery.no_gpu()

    @property
    def present(self) -> list[Dut]:
        """Every card of the machine, selected or not."""
        return self.discovery.present

    @property
    def histories(self) -> list[CardHistory]:
        return [dut.history for dut in self.discovery.present]

    @property
    def loadable(self) -> list[Dut]:
        return [x for x in self.duts if x.is_loadable]

    @property
    def answering(self) -> list[Dut]:
        return [dut for dut in self.duts if dut.unreachable is None]

    @property
    def has_whole_machine(self) -> bool:
        """Whether every card is ours alone, so that tripping the power supply harms no one else."""
        present = self.discovery.present
        on_bus = [x for x in known_or(self.discovery.host.pci_gpus, ()) if x.driver == "nvidia"]
        shared = (
            known(x.card.mig_enabled) or known(x.card.vgpu) or x.has_stranger for x in present
        )
        return len(self.duts) >= max(len(present), len(on_bus)) and not any(shared)

    def write_inventory(self) -> None:
        discovery = self.discovery
        cards = tuple(dut.card for dut in discovery.present)
        selected = tuple(dut.index for dut in self.duts)
        self._recorder.write(
            Inventory(driver=discovery.driver, host=discovery.host, cards=cards, selected=selected)
        )

    def record(self, check: Check, dut: Dut | None, *, bounded: bool = True) -> Check:
        check = self._recorder.record(check, index_of(dut), bounded=bounded)
        # The gate's one kernel cannot tell memory from arithmetic, so the next tier may.
        kind = CATALOGUE.get(check.name)
        conclusive = kind and kind.sets_aside and check.tier != "gate"
        if dut and conclusive and check.outcome == "fail":
            self.set_aside(dut, f"It failed {check.name}")
        return check

    def set_aside(self, dut: Dut, why: str) -> None:
        """Stop the card's load for the rest of the run, and record why."""
        if not self.closing.is_set() and dut.put_aside(why):
            self._recorder.write(Event(what="set-aside", text=why, gpu=dut.index))

    def set_all_aside(self, check: Check) -> None:
        """Stop all cards' loads because of a finding about the machine, and record it once."""
        with self._lock:
            if self._recorder.outcome(check.name, None) != check.outcome:
                self.record(check, None)
            why = check.seen or f"The machine failed {check.name}"
            self._recorder.write(Event(what="set-aside", text=why))
            for dut in self.duts:
                self.set_aside(dut, why)

    def lose(self, dut: Dut, why: Absent, *, ask_again: bool = True) -> None:
        """Stop using a card that no longer answers, and record a check that says why.

        With `ask_again`, if no other card answers and a new process cannot reach the driver either,
        the driver is blamed instead and every card's load is stopped.
        """
        if self.closing.is_set():
            return  # we ended its worker ourselves
        dut.lose(why)
        if ask_again and why.why in ("lost", "error") and not self._another_answers():
            driver = self.ask_driver()
            if (driver.name, driver.outcome) == ("driver.loaded", "fail"):
                self.set_all_aside(driver)
                return
        check = Check(
            name="gpu.reachable", outcome="fail", seen=str(why), evidence=dut.xid_check.evidence
        )
        if why.why == "stuck":
            check = replace(check, name="gpu.responsive")
        elif why.why == "not-run":
            check = replace(check, outcome="not-run")
        with self._lock:
            if self._recorder.outcome(check.name, dut.index) != check.outcome:
                self.record(check, dut)
            self.set_aside(dut, str(why))

    @property
    def driver_check(self) -> Check:
        """The check of the driver that was made when the cards were found."""
        return self.discovery.driver_check

    def ask_driver(self) -> Check:
        """Check the driver from a new process, since an old NVML connection can outlive it."""
        worker = self._workers.start("nvml-again")
        try:
            driver, check = ask_driver(worker, self._deadlines)
        finally:
            worker.kill()
        if check.outcome == "pass" and driver.card_count < len(self.discovery.present):
            seen = (
                f"The driver now lists {driver.card_count} of {len(self.discovery.present)} cards"
            )
            if not any(dut.unreachable for dut in self.discovery.present):
                return Check(name="gpu.count", outcome="fail", value=driver.card_count, seen=seen)
        return check

    def refresh(self, dut: Dut, *, max_age_s: float = _FRESH_S) -> State:
        """Return the card's full NVML state, read anew if it is older than `max_age_s`.

        If the card no longer answers, it is recorded as lost, and its last state is returned.
        """
        stale = time.monotonic() - dut.state_read_at >= max_age_s
        fair = self._deadlines.was_fair(self._deadlines.reading_s)
        if dut.reader and stale and fair and dut.unreachable is None:
            state = dut.reader.ask(nvml.read_state)
            dut.state_read_at = time.monotonic()
            if isinstance(state, Absent):
                self.lose(dut, state)
                return dut.history.state
            why = why_unreachable(state)
            if why is not None:
                self.lose(dut, why)
            else:
                dut.history.add_state(self._recorder.elapsed_s, state)
        return dut.history.state

    def snapshot(self, dut: Dut) -> None:
        self._recorder.write(Snapshot(gpu=dut.index, state=dut.history.state))

    def claim(self, dut: Dut) -> Check:
        """Lock the card for this run if it is free, and return its `gpu.idle` check.

        A busy card is waited for as long as the run allows, and then set aside. So is, at once, a
        card that CUDA cannot be given.
        """
        self.before_claim([dut])
        check = dut.idle_check
        if check is None:
            check = dut.claim(self._wait_until_free(dut))
            if check.outcome in ("warn", "not-run") and not self.discovery.is_capture:
                self.record(check, dut)
                self.set_aside(dut, check.seen)
            elif dut.cuda_id is None and dut.reader:
                if known(dut.card.mig_enabled):
                    self.set_aside(dut, "MIG is on, with no instance")
                else:
                    self.set_aside(dut, "It has no UUID of its own")
        return check

    def try_claim(self, dut: Dut) -> str:
        """Claim the card and return "" if it is free now. Otherwise return why not."""
        if dut.cuda_id is None:
            return "CUDA cannot be given it"
        if dut.idle_check is None:
            check = self._lock_if_free(dut)
            if check.outcome in ("warn", "not-run"):
                return check.seen
            dut.claim(check)
        return ""

    def claim_all(self) -> None:
        self.before_claim(self.loadable)
        in_parallel(self.claim, self.loadable)

    def our_pids(self, dut: Dut, processes: Sequence[Process]) -> set[int]:
        """Return the ids of this run's own processes on the card. `processes` is NVML's list."""
        listed = {process.pid for process in processes}
        ours = {worker.pid for worker in [dut.worker] if worker}
        ours |= listed & {os.getpid()}
        if listed and listed <= ours:
            return ours
        return ours | self.companions(dut, listed)

    def close(self) -> list[int]:
        """End every worker, and unlock the cards. Return the ids of workers that would not die."""
        self.closing.set()
        survivors = self._workers.close(self._deadlines.kill_s)
        for dut in self.duts:
            if dut.lock:
                dut.lock.release()
        return [worker.pid for worker in survivors]

    def _another_answers(self) -> bool:
        readers = (dut.reader for dut in self.answering if dut.reader)
        states = (reader.ask(nvml.read_state) for reader in readers)
        return any(not isinstance(x, Absent) and why_unreachable(x) is None for x in states)

    def _lock_if_free(self, dut: Dut) -> Check:
        if dut.cuda_id is not None:
            dut.lock = dut.lock or CardLock(dut.cuda_id)
        state = self.refresh(dut)
        ours = self.our_pids(dut, known_or(state.processes, ()))
        if not ours <= self._ours_at_last_claim.get(dut, set()):
            # Where only their number tells, a stranger in an older list would pass for ours.
            state = self.refresh(dut, max_age_s=0)
            ours = self.our_pids(dut, known_or(state.processes, ()))
        self._ours_at_last_claim[dut] = ours
        check = occupancy.free(dut.card, state, self.discovery.host, ours)
        if dut.lock and not check.is_finding and not dut.lock.acquire():
            return occupancy.busy("Another gpuaccept run holds the card")
        return check

    def _wait_until_free(self, dut: Dut) -> Check:
        began = time.monotonic()
        deadline = began + self._wait_s
        while True:
            check = self._lock_if_free(dut)
            if not check.is_finding or time.monotonic() >= deadline or dut.unreachable:
                return check
            if self.closing.wait(_FRESH_S):
                return replace(check, outcome="not-run")
            self.waited_s = max(self.waited_s, time.monotonic() - began)
