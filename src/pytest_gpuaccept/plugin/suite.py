"""Chooses and orders a run's tests, and counts their asserts, errors and skips in the verdict."""

from collections.abc import Generator
from pathlib import Path

import pytest

from pytest_gpuaccept.limits.own_tests import files_with_tests
from pytest_gpuaccept.loads.base import all_loads
from pytest_gpuaccept.record.burn import is_in_burn
from pytest_gpuaccept.record.check import TIERS, Check, Outcome
from pytest_gpuaccept.reports.clearing.rule import is_in_link_retest
from pytest_gpuaccept.rules.unused import unrun_tests
from pytest_gpuaccept.running.run import Run

from .hooks import Wrapper
from .launch import is_shipped_suite, suite_folder
from .load_tests import add_load_tests
from .markers import (
    gpu_of,
    may_train,
    row_name,
    uses_our_soak,
    uses_own_soak,
    uses_soak,
)
from .outcomes import own_outcome
from .tiers import checks_of, tier_of

_SUITE = suite_folder()


def is_shipped_test(item: pytest.Item) -> bool:
    return is_shipped_suite(item.config) and item.path.parent == _SUITE


def _certificate_row(item: pytest.Item) -> tuple[str, int | None] | None:
    """Return the name and card under which the certificate lists a user's test.

    Return None for a built-in test, of which the certificate lists only the checks.
    """
    if is_shipped_test(item):
        return None
    return row_name(item), gpu_of(item)


class SuiteHooks:
    """Selects and orders an acceptance run's tests, and records the outcomes of a user's tests."""

    def __init__(self, run: Run) -> None:
        self._run, self._recorder = run, run.recorder
        self._failures, self._retest = run.failures, run.retest

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Wrapper:
        """Drop the tests that are beyond the run's last tier, and sort the rest by tier."""
        run = self._run
        load_checks = [name for load in all_loads() if load.tier != "gate" for name in load.checks]
        add_load_tests(items, list(filter(is_shipped_test, items)), load_checks)
        collected, items[:] = {x.path.resolve() for x in items}, filter(self._is_in_run, items)
        run.unrun = {item: _certificate_row(item) for item in items}
        entries, in_run = self._recorder.spec.tests, {x.path.resolve() for x in items}
        files = [file for entry in entries for file in files_with_tests(entry)]
        if run.shipped:
            files += sorted(_SUITE.glob("test_*.py"))
        left_out = list(unrun_tests(entries, map(Path.resolve, files), collected, in_run))
        run.note_unused(
            left_out,
            soaks=any(map(uses_soak, items)),
            trains=any(may_train(x) for x in items if not is_shipped_test(x)),
            has_soak_tier="soak" in map(tier_of, items),
        )
        yield
        if len(items) < len(run.unrun):
            deselected = len(run.unrun) - len(items)
            self._recorder.note(f"{deselected} tests are deselected. So this run cannot pass.")
        for item in items:
            self._failures.reserve(name for name in checks_of(item) if name in load_checks)
        # A user's own soaks go before ours, which spends whatever time they leave.
        items.sort(key=lambda item: (TIERS.index(tier_of(item)), not uses_own_soak(item)))
        # Every call has its own deadline. This is only a backstop.
        allowed_s = 2 * 3600 + (run.settings.budget_s or 0) + run.wait_s
        for item in items:
            is_long = is_shipped_test(item) or tier_of(item) == "soak"
            if is_long and item.config.pluginmanager.has_plugin("timeout"):
                item.add_marker(pytest.mark.timeout(allowed_s))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        run, row = self._run, (row_name(item), gpu_of(item))
        outcome = own_outcome(report, call, made_checks=bool(run.test_checks))
        if is_shipped_test(item):
            run.unrun.pop(item, None)
            if outcome and outcome[0] == "fail":  # our own fault must not condemn a card
                seen = f"The suite itself failed; see report.html. {outcome[1]}"
                run.record_test(*row, "not-run", seen)
        elif report.when == "call" or not report.passed:
            run.unrun.pop(item, None)
            if outcome:
                run.record_test(*row, *outcome)
            elif not self._recorder.spec.sets_limit(row[0]):
                self._recorder.made.add(row[0])  # a waiver of its name had its chance
        return report

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            outcome: Outcome = "fail" if report.failed else "not-run"
            seen = report.longreprtext.strip().rpartition("\n")[2]
            name = report.nodeid or "collection"
            check = Check(name=name, outcome=outcome, seen=seen, cause="software")
            self._recorder.record(check, None)

    def _is_in_run(self, item: pytest.Item) -> bool:
        tier, last, name = tier_of(item), self._run.last_tier, item.name.partition("[")[0]
        why_not = ""
        if TIERS.index(tier) > TIERS.index(last):
            why_not = f"its gpu_tier is {tier}, and this run stops after the {last} tier"
        elif self._run.settings.is_burn and not _suits_a_burn(item):
            why_not = "a burn does not train, and loads only the cards"
        elif self._retest and self._retest.loads_links and not _suits_links(item):
            why_not = "this retest loads only the links"
        if why_not and not is_shipped_test(item):
            self._recorder.note(f"{name} was left out: {why_not}.")
        return not why_not


def _suits_links(item: pytest.Item) -> bool:
    if not is_shipped_test(item):
        return tier_of(item) == "gate"
    return all(is_in_link_retest(name, tier_of(item)) for name in checks_of(item))


def _suits_a_burn(item: pytest.Item) -> bool:
    trains_by_itself = may_train(item) and not uses_our_soak(item)
    return not trains_by_itself and all(map(is_in_burn, checks_of(item)))
