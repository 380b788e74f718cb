"""What the user asked of a run, and which of those settings make sense together."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from pytest_gpuaccept.record.burn import BURN_S
from pytest_gpuaccept.record.errors import InputError

if TYPE_CHECKING:  # every pytest run imports this module, and that one brings msgspec
    from pytest_gpuaccept.record.check import Tier

_STARTERS = "--gpu-hours, --gpu-minutes, --gpu-tier or --gpu-capture"
FOR_SHIPPED_SUITE = ("packing_list", "count", "retest")
_SET_BY_A_RETEST = (
    "hours",
    "minutes",
    "tier",
    "capture",
    "spec",
    "count",
    "min_images_per_sec",
    "max_temp",
    "select",
)
_LONGEST_REPAIR = 500
_LONGEST_RUN_S = 30 * 24 * 3600


@dataclass(frozen=True)
class Settings:
    """One field for each `--gpu-` option. None means that it was not given."""

    hours: float | None = None
    minutes: float | None = None
    tier: Literal["gate", "burn", "standard"] | None = None
    capture: Sequence[str] | None = None
    spec: Sequence[str] | None = None
    count: int | None = None
    min_images_per_sec: float | None = None
    max_temp: float | None = None
    packing_list: Sequence[str] | None = None
    select: str | None = None
    wait: float | None = None
    out: str | None = None
    keep: int | None = None
    baseline: str | None = None
    required: bool | None = None
    retest: str | None = None
    repair: str | None = None

    @property
    def is_acceptance(self) -> bool:
        return bool(self.given("hours", "minutes", "tier", "capture", "retest"))

    @property
    def is_burn(self) -> bool:
        return self.tier == "burn"

    @property
    def last_tier(self) -> Tier:
        """The last tier that the run reaches: gate, standard or soak. For a burn, it is soak."""
        if self.tier == "gate" or self.tier == "standard":
            return self.tier
        if self.capture:
            return "gate"
        return "soak"

    @property
    def budget_s(self) -> float | None:
        if self.hours is not None:
            return self.hours * 3600.0
        if self.minutes is not None:
            return self.minutes * 60.0
        if self.is_burn:
            return BURN_S
        return None

    def given(self, *names: str) -> list[str]:
        """Return the flag, such as "--gpu-hours", of each of the named fields that is set."""
        return [f"--gpu-{x.replace('_', '-')}" for x in names if getattr(self, x) is not None]

    def validate(self) -> None:
        """Raise InputError for an empty or out-of-range value, or for settings that conflict."""
        for name, value in vars(self).items():
            values = value if isinstance(value, list) else [value]
            if any(not str(x).strip() for x in values):
                refuse(self.given(name), "is empty; is a shell variable unset?")
        if not self.is_acceptance:
            why = f"adjusts an acceptance run: add {_STARTERS}"
            refuse(self.given("keep", "repair", *FOR_SHIPPED_SUITE), why)
        if self.retest:
            why = "cannot go with --gpu-retest, which takes its cards, spec and length from the run"
            refuse(self.given(*_SET_BY_A_RETEST), why)
        if self.repair:
            checked_repair(self.repair)
        if self.keep is not None and self.keep < 1:
            refuse(self.given("keep"), "must be 1 or more: this run is always kept")
        lengths = self.given("hours", "minutes")
        if not self.is_burn:  # which lasts as long as it is told to
            lengths += self.given("tier")
        refuse(lengths[1:], f"cannot go with {''.join(lengths[:1])}: each sets the run's length")
        if self.budget_s is not None and not 0 < self.budget_s <= _LONGEST_RUN_S:
            refuse(lengths, "must be more than 0, and at most 30 days")
        if self.capture:
            loading = self.given("hours", "minutes", "wait", "min_images_per_sec", "baseline")
            loading += self.given("repair")
            if self.tier in ("burn", "standard"):
                loading.append(f"--gpu-tier={self.tier}")
            refuse(loading, "needs live cards, and --gpu-capture judges a saved file")
        if self.tier in ("gate", "burn"):
            refuse(self.given("min_images_per_sec"), f"is unused: the {self.tier} does not train")

    def refuse_without_gpu_tests(self) -> None:
        why = f"is unused: no test asks for a GPU. To test this machine, add {_STARTERS}"
        refuse(self.given(*vars(self)), why)


def checked_repair(text: str) -> str:
    """Return the text of --gpu-repair on one line.

    Raise InputError if it is empty, too long or not printable.
    """
    line = " ".join(text.split())
    if not 0 < len(line) <= _LONGEST_REPAIR or not line.isprintable():
        limit = f"at most {_LONGEST_REPAIR} printable characters"
        raise InputError(f"--gpu-repair must say what was repaired, in {limit}.")
    return line


def refuse(culprits: Sequence[str], why: str) -> None:
    """Raise an InputError that gives the first culprit and `why`. Do nothing if there is none."""
    if not culprits:
        return
    if not why.endswith("?"):
        why += "."
    raise InputError(f"{culprits[0]} {why}")
