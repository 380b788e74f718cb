"""The terminal's lines about retests: the command that starts one, and what came before one."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from pytest_gpuaccept.record.catalogue import is_about_data
from pytest_gpuaccept.record.result import Result


def retest_lines(result: Result) -> Iterator[str]:
    """Yield terminal lines on a retest's earlier runs, the changes since, and any named repair."""
    if result.retest:
        yield from (f"Before the retest: {run.headline}" for run in result.retest.earlier)
        yield from (f"Changed: {change}" for change in result.retest.changes)
    if result.repair:
        yield f"Repaired: {result.repair}"


def retest_commands(result: Result, folder: Path) -> dict[str, str]:
    """Return the retest command, keyed by its purpose, if the run failed and can be retested."""
    if result.verdict != "fail" or result.scope == "custom" or result.source == "capture":
        return {}
    purpose, command = "After the repair", f"pytest --gpu-retest={shlex.quote(str(folder))}"
    if result.source == "simulation":
        purpose = "To rehearse the retest, on the same simulated cards"
        command = f"gpuaccept simulate -- {command}"
    # The option is not in the command, since a pasted placeholder would count as a repair.
    if any(x.outcome == "fail" and is_about_data(x.name) for x in result.checks):
        purpose += " (add --gpu-repair=TEXT to say what you did)"
    return {purpose: command}
