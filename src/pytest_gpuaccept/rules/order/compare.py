"""Helpers for the rules that compare a machine with the hardware that its spec orders.

The checks made here have an empty name, which is later set to the rule's key in CARD_RULES or
MACHINE_RULES.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from pytest_gpuaccept.record.card import Card, State
from pytest_gpuaccept.record.check import Check, Limit, Value, judge, show, worst
from pytest_gpuaccept.record.containers import Toolkit
from pytest_gpuaccept.record.host import Host
from pytest_gpuaccept.record.reading import Absent, Reading

DISK_ALLOWANCE = 0.93  # partitions and the file system's own tables


class Found(NamedTuple):
    """The host, cards and container toolkit that were found, to compare with the spec's order."""

    host: Host
    cards: Sequence[Card]
    expected: int  # cards, counting missing ones: the host must be large enough for them too
    toolkit: Reading[Toolkit]


def at_least(
    value: Reading[float], need: float, unit: str, origin: str, warn_below: float | None = None
) -> Check:
    """Check that a reading is at least `need`. One that is absent gives "not-run"."""
    if isinstance(value, Absent):
        return unread(value)
    warn_below = warn_below and round(warn_below, 3)
    limit = Limit(at_least=round(need, 3), warn_below=warn_below, origin=origin)
    return judge("", round(value, 3), limit, unit=unit)


def unread(reason: Absent) -> Check:
    """Return a not-run check for something that was ordered and cannot be read."""
    return Check(name="", outcome="not-run", seen=str(reason))


def combine_checks(*checks: Check) -> Check:
    """Merge checks into one that has the worst outcome and describes every failure and warning.

    If the worst outcome is not-run, that check is returned alone.
    """
    findings = [check for check in checks if check.is_finding]
    outcome = worst(*checks).outcome
    if len(findings) < 2 or outcome == "not-run":
        return worst(*checks)
    seen = ". ".join(check.summary for check in findings)
    advice = " ".join(dict.fromkeys(check.advice for check in findings if check.advice))
    return Check(name="", outcome=outcome, seen=seen, advice=advice)


def vram_gib(card: Card) -> Reading[float]:
    if isinstance(card.vram_mib, Absent):
        return card.vram_mib
    return card.vram_mib / 1024


def active_nvlinks(state: State) -> Reading[int]:
    if not isinstance(state.nvlinks, Absent):
        return state.nvlinks.active
    if state.nvlinks.why == "unsupported":
        return 0
    return state.nvlinks


def shown(reading: Reading[Value], form: str = "{}") -> str:
    """Format a reading with the template `form`, or return "unknown" if it is absent."""
    if isinstance(reading, Absent):
        return "unknown"
    return form.format(show(reading))


def distinct_values(words: Sequence[str]) -> str:
    """List the distinct values, as in "x16 (7), x8 (1)". If all are equal, give no count."""
    counts = Counter(words)
    if len(counts) > 1:
        return ", ".join(f"{word} ({count})" for word, count in counts.items())
    return "".join(counts) or "none"
