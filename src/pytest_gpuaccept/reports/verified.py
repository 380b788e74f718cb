"""Writes the certificate's statement of how much work was checked, and whether all was right."""

from collections import defaultdict

from pytest_gpuaccept.record.catalogue import is_about_data, kind_of
from pytest_gpuaccept.record.check import Check
from pytest_gpuaccept.record.result import Figure, Result

from . import words

_CAVEAT = "A fault that this work did not provoke can still exist."
_BYTE_UNITS = ("bytes", "kB", "MB", "GB", "TB", "PB")


def verified_statement(result: Result) -> str:
    """Return sentences on how much data and arithmetic was checked, or "" if none was counted."""
    counts = [x for x in result.measurements if kind_of(x.name).checked_by and x.value > 0]
    if not counts:
        return ""
    by_name: dict[str, list[Figure]] = defaultdict(list)
    for figure in counts:
        by_name[figure.name].append(figure)
    work = "; ".join(_amount(name, figures) for name, figures in by_name.items())
    checkers = {kind_of(name).checked_by for name in by_name}
    of_data = [x for x in result.checks if x.name in checkers or _is_about_data(x)]
    found = [check for check in of_data if check.is_finding]
    if found:
        names = ", ".join(dict.fromkeys(check.name for check in found))
        where = words.subjects(check.subject for check in found)
        return f"Checked: {work}. Not all was found right: see {names}, on {where}."
    passed = {(x.name, x.subject) for x in result.checks if x.outcome == "pass"}
    needed = {(kind_of(x.name).checked_by, x.subject) for x in counts} | {("run.completed", None)}
    if needed - passed:
        return (
            f"Checked: {work}. No error was recorded, but the run or a check is unfinished. "
            "The run does not show that all of it was right."
        )
    return f"Verified, with no wrong bit: {work}. {_CAVEAT}"


def _is_about_data(check: Check) -> bool:
    if check.name == "ecc.uncorrected":
        return check.outcome == "fail"  # a warning is of errors before this run
    return is_about_data(check.name)


def _amount(name: str, figures: list[Figure]) -> str:
    """Return words for the sum of one count of checked work, such as bytes, over all cards.

    The sum is rounded down. The figures' variants, such as precisions, follow in brackets.
    """
    kind, total = kind_of(name), sum(int(figure.value) for figure in figures)
    amount = _bytes(total) if kind.unit == "bytes" else f"{total:,}"
    variants = ", ".join(dict.fromkeys(figure.variant for figure in figures if figure.variant))
    return words.with_detail(f"{amount} {kind.label or kind.unit}", variants)


def _bytes(count: int) -> str:
    power = min((len(str(count)) - 1) // 3, len(_BYTE_UNITS) - 1)
    return f"{10 * count // 1000**power / 10:g} {_BYTE_UNITS[power]}"
