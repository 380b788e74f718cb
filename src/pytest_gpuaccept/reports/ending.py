"""The lines that end a run on the terminal: each card's state, and the commands to run next."""

import shlex
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

from pytest_gpuaccept.record.catalogue import CATALOGUE
from pytest_gpuaccept.record.check import Subject
from pytest_gpuaccept.record.result import GpuResult, Result

from . import words
from .causes import Finding, findings, next_commands, omissions
from .clearing.retest_command import retest_commands, retest_lines
from .terminal import command_prefix, omission_details

_MOST_OMISSIONS = 3
_MOST_OTHER_FAULTS = 3
_AFTER_A_PASS = {
    "gate": ("To load the cards for 5 minutes", "pytest --gpu-tier=burn"),
    "burn": ("To test training, and hours of load", "pytest --gpu-hours=2"),
    "standard": ("To test hours of load", "pytest --gpu-hours=2"),
}


def card_lines(result: Result, width: int | None = None) -> list[str]:
    """Return a line for each card and each finding elsewhere, then the caveats on the verdict.

    Given a terminal's width, longer lines are wrapped between words.
    """
    found = findings(result)
    advised: dict[str, Subject] = {}
    lines = [_card_line(result, gpu, found, advised) for gpu in result.gpus if gpu.selected]
    lines += _other_findings(result, found)
    lines += _omissions(result, found)
    lines += retest_lines(result)
    lines += [f"{mark}: {meaning}" for mark, meaning in words.marks(result).items()]
    if words.readiness(result):
        lines.append(f"Ready to list? {words.readiness(result)}")
    lines = [words.printable(line) for line in lines]
    if not width:
        return lines
    wrapper = textwrap.TextWrapper(
        width, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False
    )
    return [part for line in lines for part in wrapper.wrap(line)]


def command_lines(result: Result, folder: Path) -> list[str]:
    """Return a "purpose: command" line for each command that the user might run next.

    If several cards failed, the commands name only the first.
    """
    commands: dict[str, str] = {}
    for finding in findings(result):
        if finding.outcome == "fail":
            for purpose, command in next_commands(result, finding, folder).items():
                commands.setdefault(purpose, command)
    if result.verdict != "pass" and not commands:
        commands["To read every finding"] = f"gpuaccept report {shlex.quote(str(folder))}"
    if result.verdict != "fail" and "vast" in result.specs and result.scope in _AFTER_A_PASS:
        commands["To see if it is ready to list on Vast.ai"] = (
            "pytest --gpu-hours=2 --gpu-spec=vast"
        )
    elif result.verdict == "pass" and result.scope in _AFTER_A_PASS:
        purpose, command = _AFTER_A_PASS[result.scope]
        commands[purpose] = command
    commands |= retest_commands(result, folder)
    prefix = command_prefix()
    return [
        words.printable(f"{purpose}: {prefix}{command}") for purpose, command in commands.items()
    ]


def _card_line(
    result: Result, gpu: GpuResult, found: Sequence[Finding], advised: dict[str, Subject]
) -> str:
    """Return a card's line: where it sits, what is wrong and what to do.

    `advised` notes which card got each piece of advice, so that later cards refer to that one.
    """
    own = [finding for finding in found if gpu.index in finding.subjects]
    if not own:
        return f"{_place(gpu)}: {_without_finding(result, gpu, found)}"
    first, others = own[0], own[1:]
    advice = _advice(first, gpu.index)
    if advice and advised.setdefault(advice, gpu.index) != gpu.index:
        advice = f"Do as for {words.subjects([advised[advice]])}."
    parts = [f"{_place(gpu)}:", _fault(first), advice]
    if others:
        named = [f"{x.outcome.upper()} {x.name}" for x in others[:_MOST_OTHER_FAULTS]]
        if len(others) > len(named):
            named.append(f"{len(others) - len(named)} more")
        parts.append(f"Also: {', '.join(named)}.")
    return " ".join(filter(None, parts))


def _place(gpu: GpuResult) -> str:
    places = (("module", gpu.module), ("slot", gpu.slot), ("PCI", gpu.pci))
    known = ", ".join(f"{word} {words.clip(str(x), 40)}" for word, x in places if x)
    if not known:
        return f"GPU {gpu.index}"
    return f"GPU {gpu.index} ({known})"


def _without_finding(result: Result, gpu: GpuResult, found: Sequence[Finding]) -> str:
    """Return the status text for a card that is not itself the subject of any finding.

    It names the check that failed or warned because of a fault elsewhere, if there is one.
    Otherwise it is "not fully tested" or "no fault found".
    """
    for finding in found:
        for check in finding.effects:
            if check.gpu == gpu.index:
                cause = f"{finding.name} on {words.subjects(finding.subjects)}"
                return f"{check.outcome.upper()} {check.name}, because of {cause}"
    if any(x.outcome == "not-run" and x.gpu == gpu.index for x in result.checks):
        return "not fully tested"
    return "no fault found"


def _fault(finding: Finding) -> str:
    waived = ", waived" if finding.waiver else ""
    return f"{finding.outcome.upper()} {finding.title} ({finding.name}{waived})."


def _advice(finding: Finding, subject: Subject) -> str:
    """Return the advice for this one subject, which may name its own slot or neighbour."""
    own = next(check for check in finding.checks if check.subject == subject)
    if own.name not in CATALOGUE and not own.advice:  # a user's check has only what it saw
        return words.clip(own.summary, 200)
    return words.clip(own.advice or finding.advice)


def _other_findings(result: Result, found: Sequence[Finding]) -> Iterator[str]:
    """Yield a line for each finding that is about the machine or a part other than a card."""
    cards = {gpu.index for gpu in result.gpus if gpu.selected}
    for finding in found:
        checks = [check for check in finding.checks if check.subject not in cards]
        if checks:
            where = words.subjects(check.subject for check in checks)
            seen = words.clip(checks[0].summary, 200).rstrip(".")
            parts = (f"On {where}:", _fault(finding), seen and f"{seen}.", finding.advice)
            yield " ".join(filter(None, parts))


def _omissions(result: Result, found: Sequence[Finding]) -> Iterator[str]:
    """Yield lines on the checks that did not run, unless a failure shown above explains them."""
    failed = {x for finding in found if finding.outcome == "fail" for x in finding.subjects}
    ended = {gpu.set_aside.rstrip(".") for gpu in result.gpus if {gpu.index, None} & failed}
    left = [
        omission
        for omission in omissions(result)
        if omission.reason not in ended and not set(omission.subjects) <= failed - {None}
    ]
    for omission in left[:_MOST_OMISSIONS]:
        yield f"NOT RUN {omission_details(omission)}. {omission.advice}".rstrip()
    if len(left) > _MOST_OMISSIONS:
        yield "NOT RUN: more checks. The certificate lists them, with the reasons."
