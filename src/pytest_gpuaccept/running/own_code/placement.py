"""Chooses the card for a user's test, waits until it is free, and directs the test's CUDA to it."""

import os
import re
import time
from collections.abc import Callable, Collection
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING

from pytest_gpuaccept.record.reading import known_or
from pytest_gpuaccept.running.machine.dut import Dut, indexes
from pytest_gpuaccept.running.machine.rig import Rig
from pytest_gpuaccept.running.processes.workers import Workers

from .import_watch import before_cuda_import, has_cuda_library
from .steering import Steering, is_exclusive
from .users_code import USERS

if TYPE_CHECKING:
    from .turns import Turns

_LOOK_EVERY_S = 0.02
# Under xdist an idle worker stays on its card, unless the next test might then lack memory.
_MOST_MEMORY_KEPT = 0.25
_REFUSED = re.compile(r"busy or unavailable|DEVICE_UNAVAILABLE|DevicesUnavailable")


class Placement:
    """Assigns cards to a user's tests, and shares the cards among xdist's workers."""

    def __init__(
        self,
        rig: Rig,
        workers: Workers,
        steering: Steering,
        wait_s: float,
        turns: "Turns | None",
        place: int = 0,
    ) -> None:
        """`place` is this process's xdist worker number, and picks its preferred card."""
        self._rig, self._wait_s, self._turns = rig, wait_s, turns
        self._preferred = rig.duts[place % len(rig.duts)] if rig.duts else None
        self._workers, self._steering = workers, steering
        self._import_watch = ExitStack()
        self.refusal = ""  # why the running test was not allowed to import a CUDA library
        rig.before_claim, rig.companions = self._prepare, self._companions

    def choose(self, candidates: list[Dut]) -> Dut | str:
        """Claim and return a free card, preferably the last one used, or say why none is free."""
        candidates = sorted(candidates, key=lambda x: x is not self._preferred)
        deadline = time.monotonic() + self._wait_s
        while True:
            refusals, may_change = [], False
            for dut in candidates:
                why = ""
                if not dut.is_loadable:
                    why = dut.set_aside or str(dut.unreachable)
                if not why and self._turns and not self._turns.try_take(dut.index):
                    continue
                may_change |= not why
                why = why or self._rig.try_claim(dut)
                if not why:
                    self._preferred = dut
                    return dut
                refusals.append(f"GPU {dut.index}: {why}")
                self._give_back()
            is_final = not may_change or time.monotonic() >= deadline
            if len(refusals) == len(candidates) and is_final:
                self._wait_s = 0.0  # later tests do not wait it out again
                return "; ".join(refusals)
            time.sleep(_LOOK_EVERY_S)

    def begin(
        self,
        duts: list[Dut],
        own: Dut | None,
        launches_on: list[Dut],
        refuse: Callable[[str], None],
    ) -> str:
        """Start a test that uses `duts`, and direct CUDA calls in pytest's process to card `own`.

        `launches_on` are the cards on which the test may run kernels, so they must be free. If a
        CUDA library has been imported already, return why one is not free, or "". Otherwise return
        "", and check when the test imports such a library: if a card is not free then, `refuse` is
        called with the reason, and must raise.
        """
        self._take(duts)
        if not has_cuda_library():
            require_free = partial(self._require_free, launches_on, refuse)
            self._import_watch.enter_context(before_cuda_import(require_free))
        else:
            why = self._why_not_launch(launches_on)
            if why:
                return why
        for dut in launches_on:
            dut.runs_foreign_code = True  # so that a process which the test starts is no stranger
        if own is not None:
            own.runs_foreign_code = True
            self._steering.begin(own)
        return ""

    def why_busy(self, duts: list[Dut]) -> str:
        """Try to claim the cards. Return "" if they are free, or else why one cannot be used."""
        for dut in duts:
            if self._rig.claim(dut).outcome in ("warn", "not-run") or dut.has_stranger:
                return f"GPU {dut.index} gets no load: {dut.set_aside}"
        return ""

    def _why_not_launch(self, duts: list[Dut]) -> str:
        why = self.why_busy(duts)
        if not why:
            return ""
        return f"{why.rstrip('.')}. If the test only reads the card, mark it gpu_needs(idle=False)"

    def _require_free(self, duts: list[Dut], refuse: Callable[[str], None]) -> None:
        self.refusal = self._why_not_launch(duts)
        if self.refusal:
            refuse(self.refusal)

    def end(self) -> None:
        self._import_watch.close()
        self.refusal = ""
        self._steering.end()
        self._give_back()

    def explain(self, error: str, duts: list[Dut]) -> str:
        """Return an explanation if a card's exclusive compute mode caused this error; else ""."""
        exclusive = [x for x in duts if _REFUSED.search(error) and is_exclusive(x)]
        if not exclusive:
            return ""
        dut = next(filter(self._steering.holds, exclusive), exclusive[0])
        holder = "another process of this run, such as gpu.run's worker, has it"
        if self._steering.holds(dut):
            holder = "pytest's own process has had it since a test used CUDA directly"
        return (
            f"GPU {dut.index} is in exclusive mode, which admits one process, and {holder}. "
            "Launch all of the suite's GPU work through gpu.run, or all of it directly and "
            "without xdist."
        )

    def _prepare(self, duts: list[Dut]) -> None:
        self._take(duts)
        for dut in duts:
            self._steering.make_room(dut)

    def _take(self, duts: list[Dut]) -> None:
        turns = self._turns
        if turns is not None and not turns.held.issuperset(indexes(duts)):
            wanted = turns.held.union(indexes(duts))
            self._give_back()  # or two tests could each wait for the other's card
            turns.take(wanted)

    def _give_back(self) -> None:
        """Release this process's locks on the cards, so that other xdist workers can use them."""
        if self._turns is None:
            return
        for dut in self._rig.duts:
            if dut.index in self._turns.held:
                if dut.worker and not self._may_stay(dut):
                    self._workers.release([dut])
                dut.give_back()
        self._turns.publish({x.index: self._holders(x) for x in self._rig.duts})
        self._turns.end()

    def _may_stay(self, dut: Dut) -> bool:
        if self._workers.role_on(dut) != USERS or is_exclusive(dut):
            return False
        used_mib = known_or(self._rig.refresh(dut).memory_used_mib, 0)
        return used_mib <= _MOST_MEMORY_KEPT * known_or(dut.card.vram_mib, 0)

    def _holders(self, dut: Dut) -> list[int]:
        workers = [x.pid for x in [dut.worker] if x and x.alive]
        if self._steering.holds(dut):
            return [*workers, os.getpid()]
        return workers

    def _companions(self, dut: Dut, listed: Collection[int]) -> set[int]:
        """Return the ids of this pytest run's processes on the card, which do not make it busy.

        They are this process and the other xdist workers, where they have the card open, and the
        processes that those workers have left on it. `listed` holds the process ids that the driver
        reports on the card.
        """
        others = self._turns.others(dut.index) if self._turns else {}
        found = {pid for holders in others.values() for pid in holders}
        found.update(pid for pid in others if pid in listed)
        if self._steering.holds(dut):
            found.add(os.getpid())
        return found
