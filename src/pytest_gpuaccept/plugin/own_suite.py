"""The hooks for a user's own test suite, outside an acceptance run.

There is no verdict, so an option that has no effect is a usage error. Under xdist, the workers send
their findings to the controller with their test reports.
"""

import re
import sys
from collections.abc import Generator
from typing import Any

import msgspec
import pytest

from pytest_gpuaccept.record.check import Check
from pytest_gpuaccept.record.entries import Entry, Event, Inventory, Judged, Measurement, Software
from pytest_gpuaccept.reports.words import printable
from pytest_gpuaccept.rules import unused
from pytest_gpuaccept.rules.regression import Baseline
from pytest_gpuaccept.running.own_code.figures import read_baseline, refuse_unlike
from pytest_gpuaccept.running.recorder import Recorder
from pytest_gpuaccept.running.saved_run import SavedRun
from pytest_gpuaccept.running.session import Session, read_spec

from . import launch
from .hooks import GpuHooks
from .markers import gpu_of, may_train, needs_gpu, row_name
from .missing_figures import MissingFigures
from .options import as_usage_error, settings_for, settings_of, turns_folder
from .outcomes import own_outcome

SUMMARY = "gpuaccept-summary"
_FINDINGS = "gpuaccept_findings"
_XDIST_WAIT_S = 3.0  # the driver goes on listing another process's worker for a moment
_LASTING = (Inventory, Judged, Measurement, Software, Event)  # the entries whose time is no matter
_SELECTORS = ("keyword", "markexpr", "deselect", "lf", "stepwise")


class OwnSuiteHooks(GpuHooks):
    """The hooks of each process that runs tests: pytest itself, or an xdist worker."""

    def __init__(self, config: pytest.Config) -> None:
        settings = settings_for(config)
        with as_usage_error():
            session = Session(settings, Recorder(read_spec(settings, own_tests=True)))
            super().__init__(config, session, read_baseline(settings))
        self._summary: SuiteSummary | None = config.pluginmanager.get_plugin(SUMMARY)
        self._unsent: list[Entry] = []
        if settings.out:
            self._recorder.listeners.append(self._save)
        worker = getattr(config, "workerinput", None)
        if worker is not None:
            session.wait_s = max(session.wait_s, _XDIST_WAIT_S)
            number = re.sub(r"\D", "", worker["workerid"]) or "0"
            self.xdist_place = turns_folder(worker), int(number)

    def see_collected(self, items: list[pytest.Item]) -> None:
        super().see_collected(items)
        spec, files = self._recorder.spec, {item.path.resolve() for item in items}
        if is_part_of_configured(self.config, "spec"):
            return
        for check in (
            *unused.unused_settings(spec, shipped=False, trains=any(map(may_train, items))),
            *unused.unused_without_certificate(spec),
            *unused.unrun_tests(spec.tests, (), files, files),
        ):
            raise pytest.UsageError(f"{check.seen}.")

    @pytest.hookimpl(wrapper=True, tryfirst=True, specname="pytest_runtest_makereport")
    def pytest_runtest_makereport_findings(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if not needs_gpu(item):
            return report
        session = self.session
        outcome = own_outcome(report, call, made_checks=bool(session.test_checks))
        if outcome and session.settings.out:
            check = Check(
                name=row_name(item), gpu=gpu_of(item), outcome=outcome[0], seen=outcome[1]
            )
            self._save(Judged(check=check))
        with self._recorder.lock:
            entries, self._unsent = self._unsent, []
            made = sorted(self._recorder.made)
        findings = {"entries": msgspec.json.encode(entries).decode(), "made": made}
        setattr(report, _FINDINGS, findings)
        return report

    def _save(self, entry: Entry) -> None:
        if self._summary is not None:
            self._summary.save(entry)
        elif isinstance(entry, _LASTING):
            self._unsent.append(entry)


class SuiteSummary:
    """The hooks of the controlling process, which saves the findings and refuses unused options."""

    def __init__(self, config: pytest.Config) -> None:
        self._config, self._settings = config, settings_for(config)
        with as_usage_error():
            self._spec = read_spec(self._settings, own_tests=True)
            self._baseline = read_baseline(self._settings)
        self._saved: SavedRun | None = None
        self._made: set[str] = set()
        self._missing_figures = MissingFigures()
        config.pluginmanager.register(self._missing_figures)
        self._outcomes: set[str] = set()  # of the tests that need a card

    def save(self, entry: Entry) -> None:
        if self._saved is not None:
            self._saved.add(entry)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        config = self._config
        with as_usage_error():
            if self._baseline and config.pluginmanager.has_plugin("dsession"):
                self._refuse_unlike_cards(self._baseline)
            if self._settings.out and not config.option.collectonly:
                command = ("pytest", *launch.typed_arguments(config))
                folder = config.invocation_params.dir
                self._saved = SavedRun(self._settings.out, folder, command, self._spec)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        findings: dict[str, Any] | None = getattr(report, _FINDINGS, None)
        if findings is None:
            if report.failed and report.when not in ("setup", "call", "teardown"):
                seen = f"Its process crashed: {report.nodeid}"  # as xdist reports it
                self.save(Judged(check=unused.not_done(seen)))
            return
        self._made.update(findings["made"])
        if report.when == "call" or not report.passed:
            self._outcomes.add(report.outcome)
        for entry in msgspec.json.decode(findings["entries"], type=list[Entry]):
            self.save(entry)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if exitstatus == pytest.ExitCode.OK and "passed" in self._outcomes:
            for check in self._unused():
                self.save(Judged(check=check))
                _refuse(session, f"{check.seen}.")
        if self._saved is not None and self._outcomes:
            broke_off = exitstatus > pytest.ExitCode.TESTS_FAILED
            stopped = broke_off or session.shouldfail or session.shouldstop
            problem = self._saved.finish(completed=not stopped)
            if problem:
                _refuse(
                    session, f"The run's files in {self._saved.folder} are incomplete: {problem}"
                )

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._saved is not None and self._outcomes:
            terminalreporter.write_line(printable(f"GPU figures and checks: {self._saved.folder}"))

    def pytest_unconfigure(self) -> None:
        if self._saved is not None and not self._outcomes:
            self._saved.discard()

    def _refuse_unlike_cards(self, baseline: Baseline) -> None:
        """Refuse a baseline from other models of card.

        The controller does this, since xdist would show a worker's refusal as a crash.
        """
        session = Session(self._settings, Recorder())
        try:
            refuse_unlike(baseline, session.duts)
        finally:
            session.stop_workers()

    def _unused(self) -> list[Check]:
        """Return a check for each option or spec limit that had no effect.

        A spec limit, or an option from the project's configuration, is reported only if no test was
        deselected and all passed, since it may be meant for a test that did not run.
        """
        config, typed = self._config, settings_of(self._config.option)
        all_ran = self._outcomes == {"passed"} and not _selects(config)

        def is_due(option: str) -> bool:
            if option != "spec" and typed.given(option):
                return True
            return all_ran and not is_part_of_configured(config, option)

        options = {"resnet.speed": "min_images_per_sec", "thermal.core": "max_temp"}
        found = []
        for check in unused.unmatched_limits(self._spec, self._made):
            option = options.get(check.name, "spec")
            if option != "spec" and self._settings.given(option):
                flag = self._settings.given(option)[0]
                if is_due(option):
                    found.append(unused.not_done(f"{flag} is unused: no test trained"))
            elif is_due("spec"):
                found.append(check)
        if self._baseline and is_due("baseline"):
            found += self._baseline.unused(self._made)
        if self._baseline:
            found += self._missing_figures.checks(self._baseline)
        return found


def is_part_of_configured(config: pytest.Config, option: str) -> bool:
    """Say whether an option may be meant for tests that this run leaves out.

    That is so if the option was not typed on the command line, and the run selects tests by path,
    or with an option such as -k, -m or --lf.
    """
    is_typed = bool(settings_of(config.option).given(option))
    return not is_typed and (bool(config.option.file_or_dir) or _selects(config))


def _selects(config: pytest.Config) -> bool:
    return any(config.getoption(name, None) for name in _SELECTORS)


def _refuse(session: pytest.Session, why: str) -> None:
    print(f"\nERROR: {printable(why)}", file=sys.stderr)
    if session.exitstatus == pytest.ExitCode.OK:
        session.exitstatus = pytest.ExitCode.USAGE_ERROR
