"""Turns checks into pytest's outcomes: a failed check never leaves its test green."""

import sys
from collections.abc import Generator
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import cloudpickle
import pytest

from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.reports.words import printable
from pytest_gpuaccept.rules import watch
from pytest_gpuaccept.rules.regression import Baseline
from pytest_gpuaccept.running.failures import describe
from pytest_gpuaccept.running.handles import Gpu
from pytest_gpuaccept.running.machine.dut import Dut
from pytest_gpuaccept.running.own_code.figures import refuse_unlike
from pytest_gpuaccept.running.own_code.needs import unmet_need
from pytest_gpuaccept.running.own_code.placement import Placement
from pytest_gpuaccept.running.own_code.steering import Steering
from pytest_gpuaccept.running.own_code.surroundings import coverage_configuration
from pytest_gpuaccept.running.session import Session
from pytest_gpuaccept.running.settings import refuse

from .markers import (
    CHOSEN_GPU,
    card_parameter,
    gpu_of,
    id_without_card,
    needs_gpu,
    needs_idle_cards,
    parameters_of,
    soaks_of,
    uses,
    uses_soak,
    widest_scope,
)
from .missing_figures import DueFigures
from .options import as_usage_error
from .outcomes import ChecksAbsent, ChecksFailed, GpuRequired, NoCard
from .terminal import debugger_console
from .tiers import checks_of, tier_of

Wrapper = Generator[None, None, None]
_ON_RECORD = "gpuaccept_on_record"


class GpuHooks:
    """The hooks around each test that asks for a GPU."""

    def __init__(self, config: pytest.Config, session: Session, baseline: Baseline | None) -> None:
        self.config, self.session = config, session
        self.xdist_place: tuple[Path, int] | None = None  # the shared folder, and our number
        self._recorder, self._workers = session.recorder, session.workers
        self._figures, self._failures = session.figures, session.failures
        self._budget, self._baseline = session.budget, baseline
        self._figures.hold_to(baseline)
        self._workers.console = partial(debugger_console, config)
        coverage_configuration()
        session.end_test, session.stops_at_failure = self._end_test, config.option.maxfail == 1
        self._new_soaks: dict[pytest.Item, int] = {}  # by the first test that needs them
        self._due_figures: DueFigures | None = None
        if baseline is not None:
            self._due_figures = DueFigures(config, session, baseline)
            config.pluginmanager.register(self._due_figures)

    def parametrize(self, metafunc: pytest.Metafunc) -> None:
        try:
            indexes = [dut.index for dut in self.session.duts]
        except InputError as error:
            pytest.exit(str(error), pytest.ExitCode.USAGE_ERROR)
        ids = [f"gpu{index}" for index in indexes] or ["no-gpu"]
        cards = [card_parameter(index) for index in indexes] or [card_parameter(None)]
        scope: Any = widest_scope(metafunc)
        metafunc.parametrize("gpu", cards, indirect=True, ids=ids, scope=scope)

    @cached_property
    def _steering(self) -> Steering:
        """The object that directs CUDA calls in this process to the running test's card."""
        return Steering(self.session.rig, self._workers)

    @cached_property
    def _placement(self) -> Placement | None:
        """The object that assigns cards to tests.

        It is None if no card is selected, or if the run judges saved output (--gpu-capture).
        """
        if not self.session.has_live_cards:
            return None
        turns, place = None, 0
        if self.xdist_place is not None:
            from pytest_gpuaccept.running.own_code.turns import Turns  # Windows has no such locks

            folder, place = self.xdist_place
            turns = Turns(folder)
        wait_s = self.session.wait_s
        return Placement(self.session.rig, self._workers, self._steering, wait_s, turns, place)

    def set_up_card(self, index: int, scope: str) -> Gpu:
        gpu = self.session.gpu(index)
        if scope != "function" and self._placement:  # the last card's fixtures have just ended
            self._steering.begin(gpu.dut)
        return gpu

    def see_collected(self, items: list[pytest.Item]) -> None:
        """Vet the collected tests, and let `-k` match the names of their checks.

        Refuse a baseline from other models of card, and GPU tests under pytest-forked.
        """
        if self._baseline and any(map(needs_gpu, items)):
            refuse_unlike(self._baseline, self.session.duts)
        if self._due_figures is not None:
            self._due_figures.see_collected(items)
        can_fork = self.config.getoption("forked", None) is not None
        for item in filter(needs_gpu, items):
            item.extra_keyword_matches.update(checks_of(item))
            # A fork has lost the threads that supervise the cards, and would wait for ever.
            if can_fork and (self.config.option.forked or item.get_closest_marker("forked")):
                why = "cannot be --forked: gpu.run already gives its work a process of its own"
                refuse([item.nodeid], why)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """Count the soaks, so that the time budget can be shared before the first starts."""
        counted: set[object] = set()
        for item in filter(uses_soak, session.items):
            new = soaks_of(item) - counted
            self._new_soaks[item] = len(new)
            counted |= new
        self._end_placement()  # a module may have opened a card as it was imported

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        soaks_in_test = self._new_soaks.pop(item, 0)
        self._budget.expect(soaks_in_test, sum(self._new_soaks.values()))
        self.session.test_checks = []
        self._failures.unreserve(checks_of(item))
        # A worker cannot import a test module or a conftest, so their functions travel whole.
        plugins = self.config.pluginmanager.get_plugins()
        conftests = [x for x in plugins if str(getattr(x, "__file__", "")).endswith("conftest.py")]
        modules = [getattr(item, "module", None), *conftests] if needs_gpu(item) else []
        with ExitStack() as undo:
            for module in modules:
                name = getattr(module, "__name__", "")
                if name in sys.modules and name not in cloudpickle.list_registry_pickle_by_value():
                    cloudpickle.register_pickle_by_value(module)
                    undo.callback(cloudpickle.unregister_pickle_by_value, module)
            return (yield)

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        """Assign the test its cards, or skip or fail it if it has none, before any fixture runs."""
        if not needs_gpu(item):
            return
        self._recorder.tier = tier_of(item)
        why = self._obstacle(item) or self._place(item)
        if why:
            self._raise_failures(item)
            self._end_test("unavailable", why)
        self._figures.variant = parameters_of(item)
        self._recorder.test = id_without_card(item)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[object], request: Any
    ) -> Generator[None, object, object]:
        """Tear down a fixture whose set-up was refused a card, so that the next test tries again.

        pytest would otherwise cache the skip or failure for every test that shares the fixture.
        """
        try:
            return (yield)
        except (NoCard, GpuRequired):
            if self._placement and self._placement.refusal:
                fixturedef.finish(request)
            raise

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Wrapper:
        if not needs_gpu(item):
            return (yield)
        checks = self.session.test_checks
        try:
            try:
                yield
            finally:
                self._judge_afterwards(item)
        except pytest.skip.Exception:
            self._raise_failures(item)
            raise
        except BaseException:
            failures = self._failures.take(checks, gpu_of(item))
            item.add_report_section("call", "failed GPU checks", failures)
            raise
        finally:
            item.add_report_section("call", "GPU checks", "\n".join(map(describe, checks)))
        self._refuse_stray(item)
        self._raise_failures(item)
        self._refuse_missing_result(item)
        if self.session.in_shipped_test and not checks:
            pytest.skip("there was nothing to judge: the certificate says why")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Wrapper:
        recorded = len(self.session.test_checks)
        self._recorder.test = ""  # the fixtures that end now may be other tests'
        try:
            yield
        finally:
            self._end_placement()
        if self.session.has_found_cards:
            self.session.test_checks += self._figures.judge_new(self.session.duts)
        if len(self.session.test_checks) > recorded:  # a fixture made checks as it ended
            self._raise_failures(item)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        error = call.excinfo.value if call.excinfo else None
        if isinstance(error, NoCard | ChecksAbsent) and isinstance(report.longrepr, tuple):
            path, line, _ = item.reportinfo()  # the test's place, and not this file's
            report.longrepr = (str(path), (line or 0) + 1, f"Skipped: {error.msg}")
        if isinstance(error, ChecksFailed):
            setattr(report, _ON_RECORD, True)
            # An xfail mark is about the test's own work, and not about a missing or lost card.
            unexpected = call.when == "setup" or isinstance(error, GpuRequired)
            if unexpected and vars(report).pop("wasxfail", None) is not None:
                report.outcome = "failed"
        elif error is not None and report.failed and needs_gpu(item):
            self._explain(item, error, report)
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        """Show a test that failed its GPU checks, or lacked a card, as FAILED and not as ERROR.

        pytest would call it an error if it happened in the test's set-up or teardown.
        """
        if report.failed and hasattr(report, _ON_RECORD):
            return "failed", "F", "FAILED"
        return None

    def pytest_unconfigure(self) -> None:
        self.session.stop_workers()

    def _end_test(self, how: str, message: str) -> None:
        __tracebackhide__ = True
        if how == "failed-checks":
            raise ChecksFailed(message, pytrace=False)
        if how != "unavailable":
            getattr(pytest, how)(message)
        if self.session.settings.required and not self.session.settings.is_acceptance:
            raise GpuRequired(f"--gpu-required: {printable(message)}", pytrace=False)
        raise NoCard(printable(message))

    def _raise_failures(self, item: pytest.Item, first: str = "") -> None:
        failures = self._failures.take(self.session.test_checks, gpu_of(item))
        if failures:
            raise ChecksFailed(f"{first}\n{failures}".lstrip(), pytrace=False)

    def _cards_of(self, item: pytest.Item) -> list[Dut]:
        """Return the cards that a test may use: its own, unless it asks for several."""
        duts, index = self.session.duts, gpu_of(item)
        counts = [x.kwargs.get("count", (*x.args, 1)[0]) for x in item.iter_markers("gpu_needs")]
        if index is None or uses(item, "machine") or uses_soak(item) or max([1, *counts]) > 1:
            return duts
        return [self.session.gpu(index).dut]

    def _launches_on(self, item: pytest.Item) -> list[Dut]:
        """Return the cards on which a test's own code may launch work in pytest's process."""
        if not needs_idle_cards(item):
            return []
        index = gpu_of(item)
        if uses_soak(item) and not uses(item, "machine"):  # only the soak uses the other cards
            return [dut for dut in self.session.duts if dut.index == index]
        return [dut for dut in self._cards_of(item) if dut.unreachable is None]

    def _place(self, item: pytest.Item) -> str:
        """Assign the test its cards. Return "", or the reason that it could not get a free card."""
        if self.session.in_shipped_test:
            return ""
        if uses(item, "any_gpu") and not uses(item, "gpu"):
            fit = [x for x in self.session.duts if not self._unmet(item, x.index)]
            chosen: Dut | str = "none meets all of its gpu_needs"
            if fit:
                chosen = self._placement.choose(fit) if self._placement else fit[0]
            if isinstance(chosen, str):
                return f"no card is free. {chosen}"
            item.stash[CHOSEN_GPU] = chosen.index
        index = gpu_of(item)
        if self._placement is None:
            return ""
        own = None if index is None else self.session.gpu(index).dut
        if own is None and self.session.settings.select:  # the others may be someone else's
            self._steering.hide_unselected()
        refuse = partial(self._end_test, "unavailable")
        return self._placement.begin(self._cards_of(item), own, self._launches_on(item), refuse)

    def _end_placement(self) -> None:
        if self.session.has_found_cards and not self.session.in_shipped_test and self._placement:
            self._placement.end()

    def _judge_afterwards(self, item: pytest.Item) -> None:
        """After a test, compare its measurements with the baseline, and apply --gpu-max-temp."""
        session = self.session
        session.test_checks += self._figures.judge_new(session.duts)
        if session.settings.max_temp is not None and not session.in_shipped_test:
            for dut in self._cards_of(item):
                check = watch.HEAT["thermal.core"](dut.history)
                self._recorder.record_if_new(check, dut.index)

    def _refuse_stray(self, item: pytest.Item) -> None:
        """Fail a test whose own CUDA code ran on a card other than its own.

        If a card that it needed was busy, skip it instead, or fail it under --gpu-required.
        """
        __tracebackhide__ = True
        if self.session.in_shipped_test or self._placement is None:
            return
        stray = self._steering.strayed(may_share=len(self._cards_of(item)) > 1)
        if stray:
            self._raise_failures(item, first=stray)
            if any(dut.set_aside for dut in self.session.duts if dut.index == gpu_of(item)):
                self._end_test("unavailable", stray)
            pytest.fail(printable(stray), pytrace=False)
        # It may have caught the refusal of its import, or used a library that is not watched.
        opened = [dut for dut in self._launches_on(item) if self._steering.holds(dut)]
        busy = self._placement.refusal or self._placement.why_busy(opened)
        if busy:
            self._raise_failures(item, first=busy)
            self._end_test("unavailable", busy)

    def _refuse_missing_result(self, item: pytest.Item) -> None:
        """Skip the test if one of its checks has no result.

        Outside an acceptance run, if another process is using the test's card, the card is reported
        as unavailable instead, which fails the test under --gpu-required.
        """
        __tracebackhide__ = True
        absent = self.session.missing_result()
        if absent is None:
            return
        if absent.outcome == "not-run" and not self.session.settings.is_acceptance:
            for dut in self._cards_of(item):
                if dut.has_stranger:
                    why = f"GPU {dut.index} gets no load: {dut.set_aside}"
                    self._end_test("unavailable", why)
        raise ChecksAbsent(describe(absent))

    def _explain(self, item: pytest.Item, error: BaseException, report: pytest.TestReport) -> None:
        """Add an explanation to a test's failure if a card's exclusive compute mode caused it."""
        if not self.session.has_found_cards or self._placement is None:
            return
        shown: Any = report.longrepr
        why = self._placement.explain(str(error), self._cards_of(item))
        if why and hasattr(shown, "addsection"):
            shown.addsection("gpuaccept", why)

    def _obstacle(self, item: pytest.Item) -> str:
        """Return why this machine or card cannot run the test, or "" if it can."""
        gpu, per_card = gpu_of(item), uses(item, "gpu") or uses(item, "any_gpu")
        with as_usage_error():
            why = self.session.obstacle(gpu, per_card=per_card)
        unmet = self._unmet(item, gpu)
        return why or unmet

    def _unmet(self, item: pytest.Item, gpu: int | None) -> str:
        """Return why the card or machine does not meet the test's `gpu_needs`, or "" if it does."""
        cards, why = [x.card for x in self.session.duts], ""
        for marker in item.iter_markers("gpu_needs"):
            try:
                needs = {key: value for key, value in marker.kwargs.items() if key != "idle"}
                why = why or unmet_need(cards, gpu, *marker.args, **needs)
            except (TypeError, ValueError) as error:
                usage = "gpu_needs takes count=2, vram_gib=24, capability=8.0 and idle=False"
                pytest.fail(f"{usage}, not {marker.args or marker.kwargs} ({error})", pytrace=False)
        return why
