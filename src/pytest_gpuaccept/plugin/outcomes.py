"""The exceptions that fail or skip a GPU test, and the outcome that is recorded for a test."""

import pytest

from pytest_gpuaccept.record.check import Outcome


class ChecksFailed(pytest.fail.Exception):  # type: ignore[name-defined,misc]
    """Fails a test because of checks that have already been recorded as failed."""

    __module__ = "builtins"  # as pytest's own outcomes do, for a short summary line


class GpuRequired(ChecksFailed):
    """Fails a test that had no card under --gpu-required, even if it is marked xfail."""

    __module__ = "builtins"


class NoCard(pytest.skip.Exception):  # type: ignore[name-defined,misc]
    """Skips a test that had no usable card."""

    __module__, __qualname__ = "builtins", "Skipped"  # so that reports word it as any other skip


class ChecksAbsent(pytest.skip.Exception):  # type: ignore[name-defined,misc]
    """Skips a test whose checks had no result, which has already been recorded."""


def own_outcome(
    report: pytest.TestReport, call: pytest.CallInfo[None], *, made_checks: bool
) -> tuple[Outcome, str] | None:
    """Return the outcome and reason to record for one phase of a test, apart from its checks.

    Return None if there is nothing to add: the test's checks already give its outcome, or the phase
    is a set-up or teardown that passed.
    """
    error = call.excinfo
    if error:
        said = error.exconly().partition("\n")[0]
    else:
        said = str(report.longrepr or "")
    on_record = error is not None and error.errisinstance((ChecksFailed, ChecksAbsent))
    if on_record and report.when != "setup":
        return None
    if on_record or report.skipped:
        return "not-run", said.removeprefix("Skipped: ")
    if report.failed:
        return "fail", said
    if report.when == "call" and not made_checks:
        return "pass", ""
    return None
