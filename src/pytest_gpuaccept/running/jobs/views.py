"""The runner and the machine as a load sees them. loads/protocols.py describes each member."""

from __future__ import annotations

from collections.abc import Callable, Generator
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from pytest_gpuaccept.loads.job import Job, Role
from pytest_gpuaccept.loads.protocols import DutView
from pytest_gpuaccept.record.card import State
from pytest_gpuaccept.record.check import Check
from pytest_gpuaccept.record.entries import Sample
from pytest_gpuaccept.record.host import Driver, Host
from pytest_gpuaccept.running.machine.dut import Dut
from pytest_gpuaccept.running.machine.rig import Rig
from pytest_gpuaccept.running.machine.sampler import Sampler
from pytest_gpuaccept.running.processes.workers import Workers

if TYPE_CHECKING:
    from .runner import Runner

T = TypeVar("T")


class MachineForLoads:
    """Gives a load the host, the driver, the cards and their readings, as a `MachineView`."""

    def __init__(self, rig: Rig, sampler: Sampler) -> None:
        self._rig, self._sampler = rig, sampler

    @property
    def host(self) -> Host:
        return self._rig.host

    @property
    def driver(self) -> Driver:
        return self._rig.driver

    @property
    def duts(self) -> list[DutView]:
        return list(self._rig.duts)

    @property
    def answering(self) -> list[DutView]:
        return list(self._rig.answering)

    @property
    def folder(self) -> Path:
        return self._rig.folder

    @property
    def is_capture(self) -> bool:
        return self._rig.is_capture

    @property
    def is_all_ours(self) -> bool:
        return self._rig.has_whole_machine

    @property
    def may_load_host(self) -> bool:
        return not self.is_capture and any(not dut.has_stranger for dut in self._rig.duts)

    def read_state(self, dut: DutView, *, anew: bool = False) -> State:
        if anew:
            return self._rig.refresh(_as_dut(dut), max_age_s=0)
        return self._rig.refresh(_as_dut(dut))

    def read_sample(self, dut: DutView) -> Sample | None:
        pulse = self._sampler.pulse(_as_dut(dut))
        if pulse is None:
            return None
        return pulse.sample


class RunnerForLoads:
    """Lets a load run jobs in workers and record checks, as a `RunView`."""

    def __init__(self, runner: Runner, rig: Rig, workers: Workers) -> None:
        self._runner, self._rig, self._workers = runner, rig, workers

    @property
    def ready(self) -> list[DutView]:
        return list(self._runner.ready)

    def admit_cards(self) -> None:
        self._runner.admit(self._rig.loadable)

    def record(self, check: Check, dut: DutView | None, *, bounded: bool = True) -> Check:
        if dut is None:
            return self._rig.record(check, None, bounded=bounded)
        return self._rig.record(check, _as_dut(dut), bounded=bounded)

    def run(
        self,
        duts: list[DutView],
        job: Job[T],
        args: tuple[object, ...] = (),
        on_result: Callable[[T], object] = lambda _: False,
    ) -> Check | None:
        return self._runner.run(_as_duts(duts), job, args, on_result)

    def each(
        self,
        job: Job[T],
        arguments: Callable[[DutView], tuple[object, ...]] = lambda _: (),
        duts: list[DutView] | None = None,
    ) -> dict[DutView, list[T]]:
        return dict(self._runner.each(job, arguments, _as_duts(duts or [])).items())

    def stream_on_host(self, job: Job[T], args: tuple[object, ...]) -> Generator[T, None, None]:
        return self._runner.stream([], job, args)

    def at_once(self, step: str, work: Callable[[DutView], T], duts: list[DutView]) -> list[T]:
        return self._runner.at_once(step, work, _as_duts(duts))

    def prepare_worker(self, role: Role) -> None:
        self._workers.prepare(role)

    def discard_workers(self, *role_names: str) -> None:
        self._workers.discard_spares(*role_names)


def _as_dut(view: DutView) -> Dut:
    """Cast the `DutView` that a load passed in back to the `Dut` that it is."""
    assert isinstance(view, Dut)
    return view


def _as_duts(views: list[DutView]) -> list[Dut]:
    return [_as_dut(view) for view in views]
