"""Formats the result of `gpuaccept health` as one short line of ASCII, for a scheduler to keep."""

from pytest_gpuaccept.record.catalogue import causes_of, fault_of
from pytest_gpuaccept.record.check import Check
from pytest_gpuaccept.record.result import Result

from . import words

LONGEST_LINE = 250


def health_line(result: Result) -> str:
    """Return one line with the verdict, the root cause, and the names of the other findings."""
    outcome = {"pass": "warn", "fail": "fail", "incomplete": "not-run"}[result.verdict]
    checks = [check for check in result.checks if check.outcome == outcome]
    if result.verdict == "pass":
        parts = [f"{result.cards_tested} of {result.cards_expected} cards read, no load"]
        if checks:
            parts.append(f"warns of {_names(checks)}")
        parts += result.notes
    else:
        first = _most_basic(checks)
        others = [x for x in checks if x.name not in (first.name, "run.completed")]
        others = [x for x in others if outcome == "fail" or x.seen != first.seen]
        parts = [_finding(result, first, checks)]
        if others:
            parts.append(f"also {_names(others)}")
    line = words.printable(f"{words.verdict(result)}: {'; '.join(parts)}").replace("°", "")
    return words.clip(line.encode("ascii", "backslashreplace").decode(), LONGEST_LINE)


def _most_basic(checks: list[Check]) -> Check:
    """Return the first check that is not a consequence of another of these checks."""
    found = {(x.name, x.subject) for x in checks}
    roots = (x for x in checks if not any((c, x.subject) in found for c in causes_of(x.name)))
    return next(roots)


def _finding(result: Result, first: Check, checks: list[Check]) -> str:
    subjects = [check.subject for check in checks if check.name == first.name]
    pci = next((gpu.pci for gpu in result.gpus if [gpu.index] == subjects), None)
    where = first.name
    if subjects != [None]:
        where += f" on {words.subjects(subjects)}"
    if pci:
        where += f" (PCI {pci})"
    parts = [where]
    if first.is_finding and not first.seen:
        parts.append(fault_of(first.name))
    return ": ".join(filter(None, (*parts, first.summary)))


def _names(checks: list[Check]) -> str:
    return ", ".join(dict.fromkeys(check.name for check in checks))
