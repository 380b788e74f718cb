"""Groups failed and warned checks by their root cause."""

import shlex
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from pytest_gpuaccept.record.catalogue import CATALOGUE, fault_of, kind_of, title_of
from pytest_gpuaccept.record.check import Cause, Check, Outcome, Subject, worst
from pytest_gpuaccept.record.result import Result

from . import words
from .roots import Roots, cause_of


@dataclass(frozen=True)
class Finding:
    """One problem as it is reported: the failed or warned checks that share a root cause.

    `checks` are the root cause's, one for each card or other subject. `effects` are the checks that
    it explains, and milder signs of the same trouble. `outcome` is the worst of them all.
    """

    name: str
    outcome: Outcome
    checks: tuple[Check, ...]
    effects: tuple[Check, ...]

    @property
    def title(self) -> str:
        return finding_title(self.checks[0])

    @property
    def titled_effects(self) -> list[tuple[str, Check]]:
        return [(finding_title(check), check) for check in self.effects]

    @property
    def heading(self) -> str:
        """The finding in brief, as in "FAIL pcie.width on GPU 1 (cabling)"."""
        heading = f"{self.outcome.upper()} {self.name} on {words.subjects(self.subjects)}"
        return words.with_detail(heading, self.cause)

    @property
    def subjects(self) -> tuple[Subject, ...]:
        return tuple(check.subject for check in self.checks)

    @property
    def waiver(self) -> str:
        return self.checks[0].waiver

    @property
    def cause(self) -> Cause | None:
        return cause_of(self.checks[0])

    @property
    def advice(self) -> str:
        kind = CATALOGUE.get(self.name)
        given = dict.fromkeys(check.advice for check in self.checks if check.advice)
        if kind and not given:
            return kind.advice
        return " ".join(given)


@dataclass(frozen=True)
class Omission:
    """Required checks that did not run, all for one reason."""

    reason: str
    names: tuple[str, ...]
    subjects: tuple[Subject, ...]
    advice: str


def finding_title(check: Check) -> str:
    """Return a short title for what a failed or warned check found.

    If the figure has no limit, or our own software slowed it, the title says so and names no fault.
    """
    if check.lacks_limit:
        return f"No limit is known: {title_of(check.name)}"
    if check.cause == "software" and kind_of(check.name).better:
        return f"Slow software, and not a slow card: {title_of(check.name)}"
    return fault_of(check.name)


def findings(result: Result) -> list[Finding]:
    """Group a run's failed and warned checks by root cause, with the failures first."""
    rows = [check for check in result.checks if check.is_finding]
    roots = Roots(rows)
    rooted = [(roots.of(check), check) for check in rows]
    failing = {(root.name, root.subject) for root, check in rooted if check.outcome == "fail"}
    groups: dict[object, tuple[list[Check], list[Check]]] = defaultdict(lambda: ([], []))
    for root, check in rooted:
        fails = (root.name, root.subject) in failing
        causes, effects = groups[root.name, fails, root.cause, root.waiver, root.lacks_limit]
        if root is check:
            causes.append(check)
        else:
            effects.append(check)
    found = [
        Finding(causes[0].name, worst(*causes, *effects).outcome, tuple(causes), tuple(effects))
        for causes, effects in groups.values()
    ]
    return sorted(found, key=lambda finding: finding.outcome != "fail")


def next_commands(result: Result, finding: Finding, folder: Path | None = None) -> dict[str, str]:
    """Return the commands to suggest after a physical fault, keyed by their purpose.

    The one that packs the evidence for returning a card to its seller is offered only for a failure
    of the card itself, and not of its cooling or its cables.
    """
    commands = {}
    if finding.cause not in ("hardware", "cooling", "cabling") or finding.waiver:
        return {}
    cards = [gpu for gpu in result.gpus if gpu.index in finding.subjects]
    if result.source != "capture" and finding.name in ("gpu.count", "gpu.reachable"):
        commands["To find the lost card"] = "gpuaccept locate lost"
    elif result.source != "capture" and cards and len(result.gpus) > 1:
        commands["To find the card"] = f"gpuaccept locate {cards[0].index}"
    is_own_fault = finding.cause == "hardware" and finding.outcome == "fail"
    if is_own_fault and (cards or finding.name == "gpu.count"):
        purpose = "To pack the evidence for its seller"
        if not folder:
            purpose += ", in this run's folder"
        where = shlex.quote(str(folder or "."))
        which = cards[0].index if cards else "missing"
        commands[purpose] = f"gpuaccept report {where} --return={which}"
    return commands


def omissions(result: Result) -> list[Omission]:
    """Group the checks that did not run by their reason."""
    groups: dict[str, list[Check]] = defaultdict(list)
    for check in result.checks:
        if check.outcome == "not-run":
            groups[check.seen.rstrip(".") or "No reason was recorded"].append(check)
    return [
        Omission(
            reason=_capitalised(reason),
            names=tuple(dict.fromkeys(check.name for check in checks)),
            subjects=tuple(dict.fromkeys(check.subject for check in checks)),
            advice=" ".join(dict.fromkeys(filter(None, map(_own_advice, checks)))),
        )
        for reason, checks in groups.items()
    ]


def _capitalised(sentence: str) -> str:
    """Capitalise a sentence, unless its first word is a name such as `nvidia-smi`."""
    if sentence.split(" ")[0].isalpha():
        return sentence[0].upper() + sentence[1:]
    return sentence


def _own_advice(check: Check) -> str:
    """Return the advice to show for a check that did not run, or "" if it has none of its own.

    The catalogue's standard advice is meant for a failure, so it is left out, except for
    `run.soak`.
    """
    kind = CATALOGUE.get(check.name)
    if kind and check.name != "run.soak" and check.advice in (kind.advice, kind.module_advice):
        return ""
    return check.advice
