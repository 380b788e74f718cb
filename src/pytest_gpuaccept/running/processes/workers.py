"""Starts, tracks and ends a run's worker processes. A card has at most one worker at a time."""

import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from pathlib import Path

from pytest_gpuaccept.loads.errors import SoftwareError
from pytest_gpuaccept.loads.job import Role
from pytest_gpuaccept.parallel import in_background
from pytest_gpuaccept.running.machine.dut import Dut

from .child import set_environment
from .deadlines import IMPORT_S
from .worker import Console, Worker, WorkerDied, WorkerTimeout, no_console

_EXIT_S = 60.0  # the driver clears a process's memory on every card before it is gone


class Workers:
    """Starts and ends a run's worker processes, and tracks which cards each one holds."""

    def __init__(self, log_folder: Path | None, *, silent: bool = False) -> None:
        """Workers log to `log_folder`. Without one they share our output, unless `silent`."""
        self.log_folder = log_folder
        self.console: Console = no_console
        self._shares_output = not log_folder and not silent
        self._lock = threading.Lock()
        self._closed = False
        self._running: list[Worker] = []
        self._holding: dict[Worker, tuple[Role, list[Dut]]] = {}
        self._spares: list[tuple[Role, Worker, Future[None]]] = []

    def start(self, name: str, environment: Mapping[str, str] = {}) -> Worker:
        with self._lock:
            if self._closed:
                raise WorkerDied("the run is ending")
            worker = Worker(name, self.log_folder, environment, shares_output=self._shares_output)
            worker.console = self.console
            self._running.append(worker)
            return worker

    def prepare(self, role: Role) -> None:
        """Start a spare worker that imports its libraries now, for `hold` to use later."""
        spare = self._warming(role)
        with self._lock:
            self._spares.append(spare)

    def hold(self, duts: list[Dut], role: Role) -> Worker:
        """Return a worker process of this kind (`role`) that sees only these cards, in this order.

        Any other worker on them is ended first. This can raise the same errors as `Worker.call`.
        """
        current = duts[0].worker if duts else None
        if current is not None and current.alive and self._holding.get(current) == (role, duts):
            return current
        with self._lock:
            spare = next((spare for spare in self._spares if spare[0] == role), None)
            if spare is not None:
                self._spares.remove(spare)
        _, worker, warm = spare or self._warming(role)
        self.release(duts)
        self._holding[worker] = (role, duts)
        for dut in duts:
            dut.hand_to(worker)
        cards = {
            "CUDA_VISIBLE_DEVICES": ",".join(str(dut.cuda_id) for dut in duts),
            # A simulated card trains on the CPU, with no device visible. This still names it.
            "GPUACCEPT_WORKER_GPUS": ",".join(str(dut.index) for dut in duts),
        }
        try:
            warm.result()
            worker.call(set_environment, cards | dict(role.environment), timeout_s=IMPORT_S)
        except BaseException:
            worker.kill()
            raise
        return worker

    def role_on(self, dut: Dut) -> Role | None:
        """Return which kind of worker process (its Role) is using this card, or None if none is."""
        if dut.worker not in self._holding:
            return None
        return self._holding[dut.worker][0]

    def release(self, duts: list[Dut]) -> None:
        """End the workers on these cards, and wait until the cards' memory is free again."""
        for worker in {dut.worker for dut in duts if dut.worker}:
            self.end([worker])
            for dut in self._holding.pop(worker, (None, []))[1]:
                if dut.worker is worker:
                    dut.hand_to(None)

    def discard_spares(self, *names: str) -> None:
        """End the unused workers that were prepared for the roles with these names."""
        with self._lock:
            spares = [spare for spare in self._spares if spare[0].name in names]
            self._spares = [spare for spare in self._spares if spare[0].name not in names]
        self.end([worker for _, worker, _ in spares])

    def end(self, workers: list[Worker]) -> None:
        for worker in workers:
            worker.kill()
        ended = [worker for worker in workers if worker.close(_EXIT_S)]
        with self._lock:
            self._running = [worker for worker in self._running if worker not in ended]

    def close(self, wait_s: float) -> list[Worker]:
        """End every worker, and return those that SIGKILL did not end."""
        with self._lock:
            self._closed = True
            running = list(self._running)
        for worker in running:
            worker.kill()
        deadline = time.monotonic() + wait_s
        return [x for x in running if not x.close(max(deadline - time.monotonic(), 0))]

    def _warming(self, role: Role) -> tuple[Role, Worker, "Future[None]"]:
        worker = self.start(role.name, role.environment)

        def warm_up() -> None:
            try:
                if role.warm_up is not None:
                    worker.call(role.warm_up, timeout_s=IMPORT_S)
            except WorkerTimeout as error:  # no card has been touched yet
                raise SoftwareError(
                    f"Importing the libraries for {role.name} gave {error}"
                ) from None

        return role, worker, in_background(warm_up)
