"""An acceptance run, from its inputs to its certificate."""

import platform
import socket
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pytest_gpuaccept import __version__
from pytest_gpuaccept.evidence.kept_inputs import keep_inputs
from pytest_gpuaccept.evidence.return_bundle import has_grounds
from pytest_gpuaccept.installing.commit import current_commit
from pytest_gpuaccept.loads.job import KERNELS
from pytest_gpuaccept.loads.training.load import ResNet
from pytest_gpuaccept.orders import read_packing_lists
from pytest_gpuaccept.parallel import in_background
from pytest_gpuaccept.probes.capture import read_captures
from pytest_gpuaccept.probes.host import boot_id
from pytest_gpuaccept.probes.system import is_simulation
from pytest_gpuaccept.record import entries as e
from pytest_gpuaccept.record.catalogue import CATALOGUE
from pytest_gpuaccept.record.check import Check, Outcome, Tier
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.record.result import EXIT_CODES, Result
from pytest_gpuaccept.reports.ending import card_lines, command_lines
from pytest_gpuaccept.reports.outputs import CERTIFICATE_NAME, recover_cut_off
from pytest_gpuaccept.reports.terminal import verdict_lines
from pytest_gpuaccept.reports.words import headline, printable
from pytest_gpuaccept.rules import unused
from pytest_gpuaccept.rules.required import long_enough

from .machine.driver_dump import save_driver_dump
from .opening import note_obstacles, record_opening
from .processes.signals import Signals
from .progress import Progress
from .pruning import keep_last
from .recorder import Recorder
from .retest.machine import read_fitted
from .retest.plan import RetestPlan
from .run_folder import RunFolder
from .session import Session, read_spec
from .settings import FOR_SHIPPED_SUITE, Settings, checked_repair, refuse

_FIRST_MINUTE_S = 60.0


class Run(Session):
    """An acceptance run: a session that also writes a journal and a certificate.

    Call `open`, then `begin_test` for each test, then `finish` and `close`.
    """

    def __init__(
        self,
        settings: Settings,
        working_folder: Path,
        command: Sequence[str] = (),
        *,
        shipped: bool = True,
        shares_lines: bool = False,
        versions: Mapping[str, str] = {},
    ) -> None:
        """Read and validate every input, and only then make the run's folder and journal."""
        settings.validate()
        self.retest: RetestPlan | None = None
        if settings.retest and shipped:
            self.retest = RetestPlan(settings, working_folder, read_fitted())
            settings, spec = self.retest.settings, self.retest.spec
        else:
            spec = read_spec(settings, own_tests=not shipped)
        if not shipped:
            why = "is unused: only the shipped suite, which runs when no path is given, reads it"
            refuse(settings.given(*FOR_SHIPPED_SUITE), why)
        self.packing_list = read_packing_lists(settings.packing_list or ())
        self.capture = read_captures(settings.capture) if settings.capture else None
        self._files = RunFolder(settings.out, working_folder)
        super().__init__(settings, Recorder(spec, self._files.journal), self._files.logs)
        if not shipped:
            self.deadlines.relax()
        self.folder, self.result_builder = self._files.path, self._files.result_builder
        self.shipped, self._versions = shipped, versions
        self._working_folder = working_folder
        self.result: Result | None = None
        # The tests yet to run, under any key: a user's as (name, card), the suite's as None.
        self.unrun: dict[object, tuple[str, int | None] | None] = {}
        self._unused: list[Check] = []
        self._finding_obstacles: list[Future[None]] = []
        self._signals = Signals()
        scope: e.Scope = self.last_tier
        if not shipped:
            scope = "custom"
        elif settings.is_burn:
            scope = "burn"
        source: Literal["hardware", "simulation", "capture"] = "hardware"
        if self.capture:
            source = "capture"
        elif is_simulation():
            source = "simulation"
        repair = checked_repair(settings.repair) if settings.repair else ""
        self.start = e.Start(
            format=e.FORMAT,
            started=self._files.started.isoformat(timespec="seconds"),
            source=source,
            scope=scope,
            hostname=socket.gethostname(),
            boot_id=boot_id(),
            version=__version__,
            commit=current_commit(),
            command=tuple(command),
            budget_s=settings.budget_s,
            minimum_soak_s=spec.minimum_soak_s,
            specs=spec.names,
            captures=tuple(settings.capture or ()),
            labels=spec.labels,
            terms=spec.terms,
            repair=repair,
        )
        if self.retest:
            self.start = self.retest.start(self.start)
        self.progress = Progress(self.start, shares_lines=shares_lines)
        self.recorder.listeners += [self._files.add, self.progress.listen]
        self.recorder.write(self.start)

    def open(self, say: Callable[[str], object] = print) -> None:
        """Report earlier runs that were cut off, find the cards, and record the required checks."""
        if self.shipped and self.capture is None:
            self.workers.prepare(KERNELS)  # numba's import is most of the gate's time
        for folder, result in recover_cut_off(self.folder.parent):
            say(f"NOTICE: an earlier run was cut off. {headline(result)}")
            say(f"  Its certificate: {folder / CERTIFICATE_NAME}")
        with suppress(OSError, InputError):  # a return bundle then says that they are lacking
            keep_inputs(self.folder, self.settings.spec or (), self.settings.packing_list or ())
        if any(term.startswith("limits.fleet.") for term in self.recorder.spec.terms):
            self.recorder.note("The spec's fleet entries are judged by gpuaccept fleet, not here.")
        if self.retest:
            for line in self.retest.announcement():
                say(line)
        record_opening(self.rig, self.recorder, self.start, self.capture, self.packing_list)
        if self.retest:
            self.retest.enclose_in(self.folder)
        if self.start.scope not in ("gate", "custom") and self.rig.answering:
            beside_the_gate = in_background(
                note_obstacles, self.rig, self.recorder, self.workers, self.runner, self.start
            )
            self._finding_obstacles.append(beside_the_gate)

    def note_unused(
        self, left_out: Iterable[Check], *, soaks: bool, trains: bool, has_soak_tier: bool
    ) -> None:
        """Warn now of the options and spec entries that the collected tests will not use.

        Each is recorded as a not-run check at the end, so that the run cannot pass while it ignores
        something that was asked for. `left_out` holds such checks that the caller has found.
        """
        spec = self.recorder.spec
        if self.retest and self.retest.is_short:  # the first run has used the rest of the spec
            return
        trains = (trains or self.start.scope in ("standard", "soak")) and not self.settings.is_burn
        found = [*left_out, *unused.unused_settings(spec, shipped=self.shipped, trains=trains)]
        if trains and spec.training.xla:
            setups = map(self.runner.load(ResNet).setup_for, self.rig.duts)
            if any(setup and not setup.xla for setup in setups):
                found.append(unused.not_done("The spec's xla is unused: PyTorch trains"))
        if self.settings.given("hours", "minutes") and not soaks:
            unspent = "No test uses the soak fixture, so the time budget is not spent"
            if has_soak_tier:
                self.recorder.note(f"{unspent}.")
            else:
                found.append(unused.not_done(unspent, "run.soak"))
        for check in found:
            self.recorder.note(f"{check.seen}. So this run cannot pass.")
        self._unused = found

    def begin_test(self, tier: Tier, *, shipped: bool) -> None:
        if tier != "gate":  # the search would share the host with the loads that are timed
            wait(self._finding_obstacles, max(_FIRST_MINUTE_S - self.recorder.elapsed_s, 0))
        self.recorder.tier, self.in_shipped_test = tier, shipped
        if not shipped:
            self.deadlines.relax()
        self.rig.watching = self.shipped and tier != "gate"

    def record_test(self, name: str, gpu: int | None, outcome: Outcome, seen: str) -> None:
        """Record a test's own outcome as a check, so that it has a row on the certificate."""
        check = Check(name=name, outcome=outcome, seen=seen)
        self.failures.forget(self.recorder.record(check, gpu))

    def finish(self, *, completed: bool = True) -> int:
        """Stop the workers, write the journal's end and the certificate; return the exit code."""
        self._signals.ignore_more()
        ending: e.Ending = "completed" if completed else "stopped-early"
        ending = self._signals.ending or ending
        recorder, budget_s = self.recorder, self.settings.budget_s
        for pid in self.stop_workers():
            recorder.note(f"Process {pid} was killed but has not ended. If it stays, reboot.")
        self._record_undone(completed=ending == "completed")
        if self.retest and ending == "completed":
            retest_check = self.retest.judge(self.result_builder)
            if retest_check:
                recorder.record(retest_check, None)
        spent_s = self.spent_s - recorder.gaps.total_s
        if budget_s and spent_s > budget_s + max(budget_s / 100, 5):
            text = "The time budget was too short, and was stretched to run each check once."
            recorder.note(text)
        recorder.write(e.Software(versions=self._software()))
        recorder.close(e.End(how=ending))
        self.progress.close()
        self.result = self._files.finish()
        if ending != "interrupted" and not self.capture and has_grounds(self.result):
            save_driver_dump(self.folder, self.deadlines.reading_s)
        # A pass that left no certificate is nothing that a job may rely on.
        if self._files.problem is not None and self.result.verdict == "pass":
            return EXIT_CODES["incomplete"]
        return self.result.exit_code

    def close(
        self,
        say: Callable[[str], object] = print,
        *,
        is_brief: bool = False,
        width: int | None = None,
    ) -> None:
        """Finish the run if need be, and print the verdict. If it never began, delete its files."""
        if self.result is None and (self._signals.ending or self.result_builder.step):
            self.finish(completed=False)
        if self.result is None:
            self.recorder.close()
            self.stop_workers()
            self.progress.close()
            self._files.discard()
        else:
            for line in ("", *self._last_lines(self.result, is_brief, width)):
                say(line)
        self._files.release()
        self._signals.restore()

    def _last_lines(self, result: Result, is_brief: bool, width: int | None) -> list[str]:
        folder, deleted = self.folder, []
        if is_brief and folder.is_relative_to(self._working_folder):
            folder = folder.relative_to(self._working_folder)
        where = f"Certificate: {folder / CERTIFICATE_NAME}"
        if self._files.problem is not None:
            where = f"The run's files in {folder} are incomplete: {self._files.problem}"
        elif self.settings.keep:
            deleted = list(map(printable, keep_last(self.settings.keep, self.folder, self.start)))
        if is_brief:
            cards, commands = card_lines(result, width), command_lines(result, folder)
            return [*deleted, *cards, headline(result), where, *commands]
        *details, verdict = verdict_lines(result, folder)
        return [*details, *deleted, where, verdict]

    def _shipped_soak_s(self) -> float:
        """Return the soak's seconds. In a retest, that is over 90% of the longest earlier soak."""
        seconds = super()._shipped_soak_s()
        if self.retest:
            return max(seconds, self.retest.least_soak_s)
        return seconds

    def _software(self) -> dict[str, str]:
        versions = {"pytest-gpuaccept": __version__}
        if self.start.commit:
            versions["pytest-gpuaccept commit"] = self.start.commit
        return {**versions, **self._versions, "Python": platform.python_version()}

    def _record_undone(self, *, completed: bool) -> None:
        """Record, at the run's end, what was asked for and not done.

        That is the tests that did not run, and the settings that nothing used. The soak's length is
        also judged against the spec's minimum, if it has one.
        """
        recorder = self.recorder
        why = "It was deselected" if completed else "The run stopped first"
        for name, gpu in filter(None, self.unrun.values()):
            self.record_test(name, gpu, "not-run", why)
        count = list(self.unrun.values()).count(None)
        if completed and count:
            # Two tests can share a check, so that the catalogue would not miss one of them.
            recorder.record(unused.not_done(f"{count} of the suite's tests were deselected"), None)
        minimum_s = recorder.spec.minimum_soak_s
        if minimum_s:
            recorder.record(long_enough(self.result_builder.result().soak_s, minimum_s), None)
        others = {
            x.outcome for x in self.result_builder.result().checks if x.name != "run.completed"
        }
        if not others & {"fail", "not-run"}:  # else these would bury the real cause
            # The shipped suite watches for a check with no tier, and records only a finding.
            watched = {x for x, kind in CATALOGUE.items() if self.shipped and not kind.tiers}
            made = recorder.made | watched | {check.name for check in self.start.carried}
            for check in (*self._unused, *unused.unmatched_limits(recorder.spec, made)):
                recorder.record(check, None)
