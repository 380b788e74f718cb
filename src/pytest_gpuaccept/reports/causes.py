"""From many rows to few causes: what a reader should act on, most basic first."""

from collections import defaultdict
from dataclasses import dataclass

from pytest_gpuaccept.record.catalogue import CATALOGUE, title_of
from pytest_gpuaccept.record.check import Cause, Check, Outcome
from pytest_gpuaccept.record.result import Result

_SLOW = ("compute.flops", "memory.bandwidth", "peers.spread", "resnet.speed", "throttle.clocks")
_HOT = ("throttle.thermal", *_SLOW)
_NARROW = ("pcie.bandwidth", "p2p.bandwidth", "order.link")

# A cause, and what it brings about on the same card. Of two that could, the earlier takes it.
_EFFECTS = {
    "gpu.reachable": ("gpu.responsive", "gpu.recovery", "kernel.xid", "pcie.aer"),
    "memory.remap": ("gpu.recovery",),
    "ecc.uncorrected": ("gpu.recovery",),
    "thermal.fan": ("thermal.core", "thermal.memory", *_HOT),
    "thermal.core": _HOT,
    "thermal.memory": _HOT,
    "throttle.thermal": _SLOW,
    "throttle.hardware": _SLOW,
    "power.limit": _SLOW,
    "throttle.clocks": _SLOW,
    "compute.flops": ("peers.spread", "resnet.speed"),
    "memory.bandwidth": ("peers.spread", "resnet.speed"),
    "pcie.width": _NARROW,
    "pcie.generation": _NARROW,
    "nvlink.active": ("p2p.bandwidth",),
}


@dataclass(frozen=True)
class Finding:
    """One cause, on however many cards. `effects` are the other rows that it explains."""

    name: str
    outcome: Outcome
    checks: tuple[Check, ...]
    effects: tuple[Check, ...]

    @property
    def title(self) -> str:
        return title_of(self.name)

    @property
    def gpus(self) -> tuple[int | None, ...]:
        return tuple(check.gpu for check in self.checks)

    @property
    def waiver(self) -> str:
        return self.checks[0].waiver

    @property
    def cause(self) -> Cause | None:
        kind = CATALOGUE.get(self.name)
        return self.checks[0].cause or (kind.cause if kind else None)

    @property
    def advice(self) -> str:
        kind = CATALOGUE.get(self.name)
        given = dict.fromkeys(check.advice for check in self.checks if check.advice)
        return " ".join(given) or (kind.advice if kind else "")


@dataclass(frozen=True)
class Omission:
    """Checks that gave no answer, all for one reason."""

    reason: str
    names: tuple[str, ...]
    gpus: tuple[int | None, ...]
    advice: str


def findings(result: Result) -> list[Finding]:
    """Failures, then warnings. Every failed or warned row is in exactly one of them."""
    rows = {(check.name, check.gpu): check for check in result.checks if check.is_finding}
    groups: dict[object, tuple[list[Check], list[Check]]] = defaultdict(lambda: ([], []))
    for check in rows.values():
        root = _root(check, rows)
        causes, effects = groups[
            root.name, root.outcome, root.cause, root.waiver, lacks_limit(root)
        ]
        (causes if root is check else effects).append(check)
    found = [
        Finding(causes[0].name, causes[0].outcome, tuple(causes), tuple(effects))
        for causes, effects in groups.values()
    ]
    return sorted(found, key=lambda finding: finding.outcome != "fail")


def lacks_limit(check: Check) -> bool:
    """Whether it warns only because nothing bounds its value, which is no fault of the card."""
    return check.outcome == "warn" and check.limit is not None and not str(check.limit)


def _root(check: Check, rows: dict[tuple[str, int | None], Check]) -> Check:
    """A warning never hides a failure, and a waiver is never tucked under something else."""
    for name, effects in _EFFECTS.items():
        cause = rows.get((name, check.gpu))
        if (
            cause is None
            or cause is check
            or check.name not in effects
            or lacks_limit(cause)
            or lacks_limit(check)
        ):
            continue
        if (cause.outcome == "fail" or check.outcome == "warn") and not check.waiver:
            return _root(cause, rows)
    return check


def omissions(result: Result, outcome: Outcome = "not-run") -> list[Omission]:
    groups: dict[str, list[Check]] = defaultdict(list)
    for check in result.checks:
        if check.outcome == outcome:
            groups[check.seen.rstrip(".") or "No reason was recorded"].append(check)
    return [
        Omission(
            reason=reason[0].upper() + reason[1:] if reason.split(" ")[0].isalpha() else reason,
            names=tuple(dict.fromkeys(check.name for check in checks)),
            gpus=tuple(dict.fromkeys(check.gpu for check in checks)),
            advice=" ".join(dict.fromkeys(filter(None, map(_own_advice, checks)))),
        )
        for reason, checks in groups.items()
    ]


def _own_advice(check: Check) -> str:
    """The catalogue's advice is for a failure, and would mislead about a check that never ran."""
    kind = CATALOGUE.get(check.name)
    is_stock = kind is not None and check.advice == kind.advice and check.name != "run.soak"
    return "" if is_stock else check.advice
