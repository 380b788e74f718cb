"""A run's findings and verdict in full, as lines for the terminal."""

import os
import shlex
import shutil
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from pytest_gpuaccept.installing.run import RUN_SCRIPT
from pytest_gpuaccept.record.result import Result

from . import words
from .causes import Finding, Omission, findings, next_commands, omissions
from .clearing.retest_command import retest_commands, retest_lines


def verdict_lines(result: Result, folder: Path | None = None) -> list[str]:
    """Return a run's findings as lines, with the verdict last so that it stays in view.

    If `folder` is given, the suggested commands name it, and can be pasted as they are.
    """
    lines = []
    for finding in findings(result):
        lines.append(f"{finding.heading}: {finding.title}")
        lines += [f"  {line}" for line in finding_details(result, finding, folder)]
    for omission in omissions(result):
        lines.append(f"NOT RUN {omission_details(omission)}")
        if omission.advice:
            lines.append(f"  Try first: {omission.advice}")
    lines += retest_lines(result)
    if folder:
        lines += _pasteable(retest_commands(result, folder))
    lines += [f"{mark}: {meaning}" for mark, meaning in words.marks(result).items()]
    answer = words.readiness(result)
    if answer:
        lines.append(f"Ready to list? {answer}")
    return [words.printable(line) for line in (*lines, words.headline(result))]


def finding_details(result: Result, finding: Finding, folder: Path | None = None) -> Iterator[str]:
    """Yield the lines that describe a finding: what was seen, and what to do.

    Each begins with our own words, since CI could take a line of outside text for a command.
    """
    for check in finding.checks:
        yield f"On {words.physical_card(result, check.subject)}: {words.clip(check.summary)}"
    for check in finding.effects:
        where = words.subjects([check.subject])
        yield f"Related: {check.name} on {where}: {words.clip(check.summary)}"
    if finding.waiver:
        yield f"Waived: {finding.waiver}"
    if finding.advice:
        yield f"Try first: {finding.advice}"
    yield from _pasteable(next_commands(result, finding, folder), is_here=folder is not None)


def _pasteable(commands: dict[str, str], *, is_here: bool = True) -> Iterator[str]:
    """Yield a "purpose: command" line for each command, ready to paste into a shell.

    With `is_here`, each has the prefix that this user's shell needs to find the program. Pass False
    for text that will be read on another machine.
    """
    prefix = command_prefix() if is_here else ""
    for purpose, command in commands.items():
        yield f"{purpose}: {prefix}{command}"


def command_prefix() -> str:
    """Return what must stand before `pytest` or `gpuaccept` for the user's shell to find it."""
    script = os.environ.get(RUN_SCRIPT)
    if script:
        return f"{shlex.quote(script)} "
    programs = sysconfig.get_path("scripts")
    if not shutil.which("gpuaccept") and shutil.which("gpuaccept", path=programs):
        return shlex.quote(programs) + os.sep  # an environment that was not activated
    return ""


def omission_details(omission: Omission) -> str:
    names = ", ".join(omission.names[:4])
    if len(omission.names) > 4:
        names += f" and {len(omission.names) - 4} more"
    return f"{names} on {words.subjects(omission.subjects)}: {words.clip(omission.reason)}"
