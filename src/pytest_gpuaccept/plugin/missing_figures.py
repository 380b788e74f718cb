"""Finds the figures of a `--gpu-baseline` that this run should have measured, and did not.

A figure is a measurement that a test saved in the baseline run. This run should measure it (it is
"due") if that test passed, or no longer exists, but not if the test was deselected or skipped. The
figures travel on the test reports, so that under xdist they reach the controller.
"""

from collections.abc import Generator, Iterable
from pathlib import Path

import pytest

from pytest_gpuaccept.record.check import Check
from pytest_gpuaccept.rules.regression import Baseline
from pytest_gpuaccept.running.session import Session

from .launch import is_shipped_suite
from .markers import gpu_of, id_without_card, needs_gpu

_FIGURES = "gpuaccept_baseline_figures"


class DueFigures:
    """Hooks that attach two lists of the baseline's figures to each test's report.

    "due" lists those that the run should have measured, and "compared" those that it did measure
    and compare with the baseline.
    """

    def __init__(self, config: pytest.Config, session: Session, baseline: Baseline) -> None:
        self._config, self._session, self._baseline = config, session, baseline
        self._figures = session.figures
        self._collected: set[pytest.Item] = set()
        self._due: set[str] = set()

    def see_collected(self, items: Iterable[pytest.Item]) -> None:
        """Note the tests that were collected before these hooks were registered."""
        self._collected.update(items)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._collected.add(item)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        # A test that is gone may live on under another name, among those that are deselected.
        deselected = self._collected.difference(session.items)
        if any(map(needs_gpu, deselected)) or not any(map(needs_gpu, session.items)):
            return
        for test in self._vanished_tests():
            self._add_due(test, None)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.when == "call" and report.passed and self._session.has_found_cards:
            self._add_due(id_without_card(item), gpu_of(item))
        compared = self._figures.take_compared()
        setattr(report, _FIGURES, {"due": list(self._due), "compared": list(compared)})
        self._due = set()
        return report

    def _add_due(self, test: str, gpu: int | None) -> None:
        cards = [dut.card for dut in self._session.duts if gpu in (None, dut.index)]
        self._due |= self._baseline.figures_of(test, cards)

    def _vanished_tests(self) -> list[str]:
        """Return the baseline's tests that this run would have collected, if they still existed."""
        config = self._config
        if is_shipped_suite(config) or not self._baseline.is_of_own_suite:
            return []
        if config.getoption("lf", False) or any("::" in argument for argument in config.args):
            return []
        present = {id_without_card(item) for item in self._collected}
        # A test's id is relative to pytest's rootdir, which only a configuration file fixes.
        if config.inipath is None and present.isdisjoint(self._baseline.tests):
            return []
        files = {item.path for item in self._collected}
        folders = [config.invocation_params.dir / argument for argument in config.args]
        vanished = []
        for test in self._baseline.tests - present:
            file = config.rootpath / test.partition("::")[0]
            if file in files or _was_deleted_from(file, folders):
                vanished.append(test)
        return vanished


def _was_deleted_from(file: Path, folders: Iterable[Path]) -> bool:
    inside = (file.resolve().is_relative_to(folder.resolve()) for folder in folders)
    return not file.exists() and any(inside)


class MissingFigures:
    """Collects from all test reports which baseline figures were expected, and which measured."""

    def __init__(self) -> None:
        self._due: set[str] = set()
        self._compared: set[str] = set()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        figures = getattr(report, _FIGURES, None)
        if figures is not None:
            self._due.update(figures["due"])
            self._compared.update(figures["compared"])

    def checks(self, baseline: Baseline) -> list[Check]:
        """Return a not-run check if no test measured a baseline figure that the run should have.

        Those are the figures that the baseline has for tests that passed, or that no longer exist.
        """
        return baseline.not_measured(self._due - self._compared)
