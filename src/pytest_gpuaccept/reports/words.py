"""Formatting and wording that all reports share."""

from collections.abc import Iterable
from datetime import datetime, timezone
from itertools import groupby

from pytest_gpuaccept.record.check import Subject
from pytest_gpuaccept.record.result import GpuResult, Result

CUT_OFF = ("rebooted", "process-died", "cut-off")
NO_SPEED_FLOOR = (
    "No floor is known for a card's matrix or memory speed, so a slow card passes. "
    "Set floors in a spec, or learn them from a healthy machine: gpuaccept baseline."
)
_MARKS = {
    "SIMULATED": "No real card was tested. Every figure here comes from a simulator.",
    "CAPTURE": "Judged from saved output, with no load, so it can be no better than incomplete.",
    "IN PROGRESS": "The run had not ended when this was written. If it has died since, "
    "run gpuaccept report on its folder.",
    "GATE ONLY": "Seconds of readings and one small kernel. Memory, arithmetic, speed, heat and "
    "fans were not tested: a card with bad memory or a dead fan passes the gate.",
    "BURN ONLY": "No training ran. A burn loads only the cards, for minutes. It is not a soak.",
    "SPEED NOT JUDGED": NO_SPEED_FLOOR,
    "CUSTOM": "Only the tests on the command line ran. This is not a full acceptance test.",
}
CARD_SPEEDS = ("compute.flops", "memory.bandwidth")
_JOINERS = "\u200c\u200d"  # invisible, but part of ordinary Persian and Indic spelling


def printable(text: str) -> str:
    """Escape control and text-direction characters, so that the text prints as one safe line."""
    if text.isprintable():
        return text
    return "".join(map(_visible, text))


def _visible(character: str) -> str:
    if character.isprintable() or character in _JOINERS:
        return character
    if character in "\u00a0\u202f\u3000":
        return " "
    return character.encode("unicode_escape").decode()


def clip(text: str, length: int = 600) -> str:
    """Cut text to at most `length` characters for display, ending in "..." if it was longer."""
    if len(text) <= length:
        return text
    return text[: length - 3] + "..."


def with_detail(text: str, detail: str | None) -> str:
    """Return "text (detail)", or the text alone if there is no detail."""
    if not detail:
        return text
    return f"{text} ({detail})"


def counted(number: int, noun: str) -> str:
    """Return the number with its noun, as in "1 run" or "1,200 runs"."""
    if number == 1:
        return f"{number} {noun}"
    return f"{number:,} {noun}s"


def duration(seconds: float) -> str:
    """Format a duration, rounded down so that no unspent time is claimed."""
    minutes, rest_s = divmod(int(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours and minutes:
        return f"{hours} h {minutes} min"
    if hours:
        return f"{hours} h"
    if minutes and rest_s:
        return f"{minutes} min {rest_s} s"
    if minutes:
        return f"{minutes} min"
    if 0 < seconds < 1:
        return "under 1 s"
    return f"{rest_s} s"


def start_of(result: Result) -> datetime | None:
    try:
        moment = datetime.fromisoformat(result.started.replace("Z", "+00:00"))
        return moment.replace(tzinfo=moment.tzinfo or timezone.utc).astimezone(timezone.utc)
    except (ValueError, OverflowError):
        return None


def date(result: Result) -> str:
    moment = start_of(result)
    if moment is None:
        return "date unknown"
    return f"{moment:%Y-%m-%d %H:%M} UTC"


def subjects(found: Iterable[Subject]) -> str:
    """Name cards and other parts in words, as in "GPUs 0-3, 6" or "the machine and nvme0n1"."""
    given = dict.fromkeys(found)
    numbers = sorted(index for index in given if isinstance(index, int))
    ranges: list[str] = []
    for _, neighbours in groupby(enumerate(numbers), key=lambda pair: pair[1] - pair[0]):
        run = [str(number) for _, number in neighbours]
        if len(run) > 2:
            ranges.append(f"{run[0]}-{run[-1]}")
        else:
            ranges += run
    parts = []
    if None in given:
        parts.append("the machine")
    if numbers:
        noun = "GPU" if len(numbers) == 1 else "GPUs"
        parts.append(f"{noun} {', '.join(ranges)}")
    return " and ".join([*parts, *(clip(x, 80) for x in given if isinstance(x, str))])


def physical_card(result: Result, index: Subject) -> str:
    """Name a card with its slot, serial and other identifiers, or any other part by name alone."""
    gpu = next((gpu for gpu in result.gpus if gpu.index == index), None)
    if gpu is None:
        return subjects([index])
    return with_detail(subjects([index]), ", ".join(identifiers(gpu)))


def identifiers(gpu: GpuResult) -> list[str]:
    places = (("module ", gpu.module), ("PCI ", gpu.pci), ("slot ", gpu.slot))
    known = (*places, ("serial ", gpu.serial), ("", gpu.uuid))
    return [f"{word}{value}" for word, value in known if value]


def verdict(result: Result) -> str:
    if result.source == "simulation":
        return f"SIMULATED {result.verdict.upper()}"
    return result.verdict.upper()


def circumstances(result: Result) -> str:
    """Describe a run's scope, time under load, cards and date, to be shown beside its verdict."""
    scope: str = result.scope
    if scope == "custom":
        scope += " (no machine acceptance)"
    if result.retest:
        scope += " with a retest"
    parts = []
    if result.ending == "in-progress":
        parts.append("in progress")
    if result.source == "capture":
        parts.append("from a capture")
    parts += [f"scope {scope}", f"{duration(result.load_s)} under load"]
    if result.gap_s:
        parts.append(f"{duration(result.gap_s)} not recorded")
    parts += [f"{result.cards_tested} of {result.cards_expected} cards tested", date(result)]
    return ", ".join(parts)


def headline(result: Result) -> str:
    return f"{verdict(result)}: {circumstances(result)}"


def marks(result: Result) -> dict[str, str]:
    """Return the caveats on a verdict, such as SIMULATED or GATE ONLY, each with its meaning."""
    applies = {
        "SIMULATED": result.source == "simulation",
        "CAPTURE": result.source == "capture",
        "IN PROGRESS": result.ending == "in-progress",
        "GATE ONLY": result.scope == "gate" and result.source != "capture",
        "BURN ONLY": result.scope == "burn",
        "SPEED NOT JUDGED": _has_unjudged_speed(result),
        "CUSTOM": result.scope == "custom",
    }
    return {mark: meaning for mark, meaning in _MARKS.items() if applies[mark]}


def _has_unjudged_speed(result: Result) -> bool:
    """Say whether a card's speed was measured with no floor to judge it by, as on a laptop."""
    return any(check.name in CARD_SPEEDS and check.lacks_limit for check in result.checks)


def readiness(result: Result) -> str:
    """Return the sentences that answer "Ready to list on Vast.ai?".

    Return "" unless the run used the `vast` spec.
    """
    if "vast" not in result.specs:
        return ""
    if result.verdict == "fail":
        return "No. Fix the problems that are listed, and test again before you list the machine."
    if result.verdict == "incomplete":
        return "Not known. Required checks have not run."
    if result.scope != "soak" or result.cards_tested < result.cards_expected:
        return "Not known. Before you list it, run the whole suite, with a soak, on every card."
    answer = "Yes, in this rehearsal" if result.source == "simulation" else "Yes"
    waived = " and with the waivers shown" if any(c.waiver for c in result.checks) else ""
    unjudged = ""
    if _has_unjudged_speed(result):
        unjudged = "Its speed was not judged. "
    seen_from = "the machine itself"
    unseen = {check.name for check in result.checks if check.outcome == "not-available"}
    if unseen & {"host.containers", "host.system"}:  # a later spec may leave out either
        seen_from = "a container"
        unjudged += "The host's system, drives and Docker were not tested. "
    return (
        f"{answer}, as far as {seen_from} can show{waived}. {unjudged}"
        "This is not Vast.ai's verification, which only Vast.ai can give."
    )
