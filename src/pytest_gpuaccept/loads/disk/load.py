"""Tests the disks under the run's folder or a spec's folders, and reads NVMe drives' health."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from pytest_gpuaccept.loads.base import Load
from pytest_gpuaccept.loads.job import Job
from pytest_gpuaccept.loads.on_host import ON_HOST, run_on_host
from pytest_gpuaccept.loads.protocols import RunView, SoakView
from pytest_gpuaccept.loads.shared import Shared
from pytest_gpuaccept.loads.speeds import Speeds
from pytest_gpuaccept.probes.nvme import DriveHealth, read_health
from pytest_gpuaccept.record.check import Check, unmeasured
from pytest_gpuaccept.record.reading import Absent, known_or

from . import DiskPass
from .rules import HEALTH, INTEGRITY, SPEED, judge_health, judge_integrity, judge_slower, speeds_of
from .work import BLOCK_BYTES, write_and_read

_FILE = Job[DiskPass | None]("Disk", write_and_read, (INTEGRITY, SPEED), ON_HOST, start_s=0)
_DRIVES = Job[list[DriveHealth]]("Drives' health", read_health, (HEALTH,), ON_HOST, start_s=0)
_WRITE_S = 2.0
_MOST_SOAK_PASSES = 15  # since SSDs wear
_NO_DRIVES = Absent("unsupported", "The machine shows no NVMe drive")


class Disks(Load):
    """Writes and verifies a test file in each folder, and judges the disk's speed."""

    checks = _FILE.checks

    def __init__(self, runner: RunView, shared: Shared) -> None:
        super().__init__(runner, shared)
        self._named = {str(folder): Path(folder) for folder in self.recorder.spec.disk_folders}
        run_folder = self.machine.folder
        self._folders = self._named or {"the run's folder": run_folder.absolute()}
        self._soak_passes: Counter[str] = Counter()
        self._soaked: set[str] = set()  # folders whose latest pass in the soak came to its end

    def obstacles(self) -> Iterator[Check]:
        """Yield a "not-run" check for each folder of the spec that cannot be tested.

        Each is tried by writing and reading one block.
        """
        for part, folder in self._named.items():
            with suppress(Exception):  # the load itself says what became of a hung disk
                *_, result = self.runner.stream_on_host(_FILE, (folder, 0.0, True, BLOCK_BYTES))
                if result and result.obstacle:
                    seen = f"The spec's folder {part} cannot be tested. {result.obstacle}"
                    advice = "Name a writable folder on a disk with room in disk_folders."
                    yield Check(name=INTEGRITY, outcome="not-run", seen=seen, advice=advice)

    def measure(self) -> None:
        if not self.machine.may_load_host:
            return
        for part in self._folders:
            self._record(self._measure_speed(part, self._test(part)), part)

    @contextmanager
    def beside(self, soak: SoakView) -> Iterator[None]:
        with ExitStack() as stack:
            for part in self._folders:
                if self._soak_passes[part] < _MOST_SOAK_PASSES:
                    self._soak_passes[part] += 1
                    self._soaked.discard(part)
                    take = partial(self._take, part)
                    stack.enter_context(soak.beside(_FILE, self._arguments(part), take))
            yield

    def conclude(self, soak: SoakView) -> None:
        """After the soak, test each folder whose disk test did not finish during it."""
        for part in self._folders:
            if part not in self._soaked and not soak.must_stop and self.machine.may_load_host:
                self._test(part)

    def _arguments(self, part: str) -> tuple[object, ...]:
        return self._folders[part], _WRITE_S, part in self._named

    def _take(self, part: str, result: DiskPass | None) -> None:
        if result:
            self._soaked.add(part)
            self._record(judge_integrity(result, is_named=part in self._named), part)

    def _test(self, part: str) -> DiskPass | None:
        results, why = run_on_host(self.runner, self.recorder, _FILE, self._arguments(part))
        result = None if why else results[-1]
        if not result:
            self._record(Check(name=INTEGRITY, outcome="not-run", seen=why), part)
            return None
        self._record(judge_integrity(result, is_named=part in self._named), part)
        return result

    def _measure_speed(self, part: str, result: DiskPass | None) -> Check:
        if result is None or result.error or result.wrong:
            return Check(name=SPEED, outcome="not-run", seen="disk.integrity did not pass")
        if result.obstacle:
            return replace(judge_integrity(result, is_named=part in self._named), name=SPEED)
        if result.is_on_network and part not in self._named:
            why = "The folder is on a network file system, not on a local disk"
            return unmeasured(SPEED, Absent("unsupported", why))
        first = self._write_speeds(part, result)
        if not first:
            why = f"Only {result.planned_bytes >> 20} MiB could be spared, too little to time"
            return unmeasured(SPEED, Absent("unsupported", why))
        again = lambda: self._write_speeds(part, self._test(part))  # noqa: E731
        return Speeds(self.recorder.spec, first, again).confirmed(judge_slower)

    def _write_speeds(self, part: str, result: DiskPass | None) -> dict[str, float]:
        """Record and return the write and read speeds of one disk test."""
        speeds = speeds_of(result) if result else {}
        for direction, mbps in speeds.items():
            if result and result.is_on_network:
                self.recorder.measure(SPEED, mbps, part, f"{direction}, over a network", True)
            else:
                self.recorder.measure_speed(SPEED, mbps, part, direction)
        return speeds

    def _record(self, check: Check, part: str) -> None:
        self.runner.record(replace(check, part=part), None)


class DriveCondition(Load):
    """Checks the health of each NVMe drive that was present at the start, or reports it gone."""

    checks = _DRIVES.checks

    def measure(self) -> None:
        drives = self.machine.host.drives
        found = known_or(drives, ())
        if not found:
            why = drives if isinstance(drives, Absent) else _NO_DRIVES
            self.runner.record(unmeasured(HEALTH, why), None)
            return
        results, trouble = run_on_host(self.runner, self.recorder, _DRIVES, (found,))
        if trouble:
            self.runner.record(Check(name=HEALTH, outcome="not-run", seen=trouble), None)
            return
        for health in results[0]:
            self.runner.record(judge_health(health), None)

    def conclude(self, soak: SoakView) -> None:
        self.measure()
