"""The pytest hooks of an acceptance run: they open it, show its progress and give its verdict."""

import glob
import shutil
import sys
from collections.abc import Generator
from typing import TextIO, cast

import pytest

from pytest_gpuaccept import __version__
from pytest_gpuaccept.limits.own_tests import files_with_tests
from pytest_gpuaccept.reports.words import headline, printable
from pytest_gpuaccept.rules.regression import Baseline
from pytest_gpuaccept.running.own_code.figures import read_baseline
from pytest_gpuaccept.running.processes.signals import PipeSafeStream
from pytest_gpuaccept.running.recorder import Recorder
from pytest_gpuaccept.running.run import Run
from pytest_gpuaccept.running.session import Session, read_spec

from . import launch
from .detail_log import DetailLog
from .hooks import GpuHooks
from .missing_figures import MissingFigures
from .options import as_usage_error, settings_for, settings_of
from .suite import SuiteHooks, is_shipped_test
from .tiers import tier_of

_COLOURS = {"pass": "green", "fail": "red", "incomplete": "yellow"}
_WITHOUT_COUNTS = -2  # pytest's verbosity under -qq


class _TerminalStream(PipeSafeStream):
    """The stream of pytest's terminal reporter, which can be muted."""

    is_muted = False

    def write(self, text: str) -> int:
        if self.is_muted:
            return len(text)
        return super().write(text)


def begin_acceptance(config: pytest.Config) -> GpuHooks:
    """Return the hooks of an acceptance run, and add the spec's own tests to the collection."""
    settings, shipped = settings_for(config), launch.is_shipped_suite(config)
    with as_usage_error():
        baseline = read_baseline(settings)
        if config.option.collectonly:
            spec = read_spec(settings, own_tests=not shipped)
            hooks = GpuHooks(config, Session(settings, Recorder()), baseline)
        else:
            hooks = AcceptanceHooks(config, shipped, baseline)
            spec = hooks.spec
    if not shipped:
        return hooks
    for entry in spec.tests:  # collect them, whatever their files are called
        config.args.append(str(entry))
        for file in files_with_tests(entry):
            config.addinivalue_line("python_files", glob.escape(str(file)))
    return hooks


class AcceptanceHooks(GpuHooks):
    """The hooks that open an acceptance run, show its progress and print its verdict."""

    def __init__(self, config: pytest.Config, shipped: bool, baseline: Baseline | None) -> None:
        self._hides_tests = shipped and config.getoption("verbose", 0) <= 0
        self._run = run = Run(
            settings_for(config),
            config.invocation_params.dir,
            ("pytest", *launch.typed_arguments(config)),
            shipped=shipped,
            shares_lines=not self._hides_tests,
            versions={"pytest": pytest.__version__},
        )
        super().__init__(config, run, baseline)
        self.spec = self._recorder.spec
        self._progress, self._retest = run.progress, run.retest
        self._missing_figures = MissingFigures()
        config.pluginmanager.register(self._missing_figures)
        config.pluginmanager.register(SuiteHooks(run))
        config.pluginmanager.register(DetailLog(config, run.folder, run.result_builder.result))
        # pytest's terminal reporter, which is made next, keeps the stream that it finds here.
        self._stdout, self._terminal_stream = sys.stdout, _TerminalStream(sys.stdout)
        sys.stdout = cast(TextIO, self._terminal_stream)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        terminal = self.config.pluginmanager.get_plugin("terminalreporter")
        if terminal and self._hides_tests:  # the findings and the verdict say it better
            terminal.showfspath, self.config.option.no_summary = False, True

    def pytest_report_header(self) -> list[str]:
        what = "your own tests (scope custom); this is not a full acceptance test"
        if self._run.shipped:
            unused = "this folder's conftest, addopts and PYTEST_ADDOPTS"
            what = f"the shipped suite; {unused} are not used"
        if self._run.start.source == "simulation":
            what = f"SIMULATED, {what}"
        return [f"gpuaccept {__version__}: {what}", printable(f"results: {self._run.folder}")]

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> None:
        with as_usage_error():
            self._run.open(self._say)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> None:
        self._progress.start()

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._run.begin_test(tier_of(item), shipped=is_shipped_test(item))
        super().pytest_runtest_setup(item)

    @pytest.hookimpl(wrapper=True)
    def pytest_report_teststatus(  # type: ignore[override]
        self, report: pytest.TestReport
    ) -> Generator[None, tuple[str, str, str], tuple[str, str, str]]:
        status = yield
        status = super().pytest_report_teststatus(report) or status
        if self._hides_tests:
            return status[0], "", ""
        return status

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if exitstatus != pytest.ExitCode.USAGE_ERROR:
            broke_off = exitstatus > pytest.ExitCode.TESTS_FAILED
            stopped = session.shouldfail or session.shouldstop or broke_off
            completed = not stopped or exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED
            if completed:
                self._judge_options()
            session.exitstatus = self._run.finish(completed=completed)
        if self._hides_tests:  # pytest's count of tests would contradict the count of faults
            self.config.option.verbose = _WITHOUT_COUNTS

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        """Hide pytest's traceback line, which makes Ctrl-C or SIGTERM look like a crash."""
        if self._hides_tests and excinfo.type is KeyboardInterrupt:
            self._terminal_stream.is_muted = True

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self) -> Generator[None, None, None]:
        """Mute pytest's summary when the built-in suite runs without -v.

        It would announce report.html and junit.xml ahead of the certificate.
        """
        was_muted = self._terminal_stream.is_muted
        self._terminal_stream.is_muted = self._hides_tests
        try:
            return (yield)
        finally:
            self._terminal_stream.is_muted = was_muted

    def _judge_options(self) -> None:
        """Record a check if a --gpu-baseline was never used, or some figures in it went unmeasured.

        A baseline or spec that comes from the project's pytest configuration, and not from the
        command line, may be meant for other tests. So it is not reported for being unused.
        """
        recorder, baseline = self._recorder, self._baseline
        typed = settings_of(self.config.option)
        was_used_before = self._retest is not None and self._retest.is_short
        if baseline and typed.baseline and not (recorder.any_failure or was_used_before):
            for check in baseline.unused(recorder.made):
                recorder.record(check, None)
        if baseline and not recorder.any_failure:
            for check in self._missing_figures.checks(baseline):
                recorder.record(check, None)
        if not typed.given("spec", "min_images_per_sec", "max_temp", "retest"):
            recorder.made.update(recorder.spec.overrides)

    def pytest_unconfigure(self) -> None:
        self._terminal_stream.is_muted = False
        width = None
        if self._stdout.isatty():
            width = shutil.get_terminal_size().columns
        # A capture has no loads to follow as they go, so its findings are given in full.
        is_brief = self._hides_tests and self._run.capture is None
        self._run.close(self._say, is_brief=is_brief, width=width)
        if isinstance(sys.stdout, PipeSafeStream):
            sys.stdout = self._stdout

    def _say(self, line: str) -> None:
        line, result = printable(line), self._run.result
        terminal = self.config.pluginmanager.get_plugin("terminalreporter")
        if terminal:
            markup = {}
            if result and line == printable(headline(result)):
                markup = {"bold": True, _COLOURS[result.verdict]: True}
            terminal.write_line(line, **markup)
            terminal.flush()
        else:
            print(line, file=PipeSafeStream(sys.stdout), flush=True)
