"""The shipped checks and figures, as catalogue.toml declares them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import msgspec

from .check import Cause, Tier

TRAINING_SPEED = "resnet.speed"  # has an option, a ClassAd attribute and a column of its own


class FigureKind(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What is declared of a figure. The head of catalogue.toml explains the fields."""

    title: str
    unit: str = ""
    better: Literal["higher", "lower"] | None = None
    label: str = ""
    method: str = ""
    variants: Literal["all", "fastest", "set-up"] = "all"
    extra_variants: tuple[str, ...] = ()
    checked_by: str = ""
    version: int = 0


class CheckKind(FigureKind, frozen=True, kw_only=True):
    """A check's entry in catalogue.toml, whose opening comment explains the fields.

    It also describes the measured figure of the same name, if there is one.
    """

    fault: str = ""
    answers: Literal["present", "correct", "speed", "heat"] | None = None
    tiers: tuple[Tier, ...]
    per: Literal["gpu", "machine"] = "gpu"
    cause: Cause
    again: bool = False
    ordered: bool = False
    sets_aside: bool = False
    explained_by: tuple[str, ...] = ()
    limit: str
    origin: str = "this suite"
    advice: str
    module_advice: str = ""


class FleetCheckKind(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A check that the fleet's report makes of each node. No single run makes or requires it."""

    title: str
    fault: str
    limit: str
    origin: str = "this suite"
    advice: str
    takes_severity: bool = False


_TABLES = msgspec.toml.decode(Path(__file__).with_name("catalogue.toml").read_bytes())
FLEET_CHECKS = msgspec.convert(_TABLES.pop("fleet"), dict[str, FleetCheckKind])
_UNJUDGED = msgspec.convert(_TABLES.pop("figures"), dict[str, FigureKind])
CATALOGUE = msgspec.convert(_TABLES, dict[str, CheckKind])
# For each advice that suits only a PCIe card, the advice for an SXM module instead.
ADVICE_FOR_MODULES = {x.advice: x.module_advice for x in CATALOGUE.values() if x.module_advice}


def kind_of(name: str) -> FigureKind:
    """Return the catalogue's entry for a check or figure. A user's own gets only a title."""
    return CATALOGUE.get(name) or _UNJUDGED.get(name) or FigureKind(title=name)


def is_declared(name: str) -> bool:
    """Say whether the catalogue has a check or figure of this name."""
    return name in CATALOGUE or name in _UNJUDGED


def title_of(name: str) -> str:
    return kind_of(name).title


def fault_of(name: str) -> str:
    """Return the words that name the problem when this check fails or warns."""
    if name in CATALOGUE and CATALOGUE[name].fault:
        return CATALOGUE[name].fault
    return f"Problem: {title_of(name)}"


def is_about_data(name: str) -> bool:
    """Say whether this check fails when a load gets a wrong result."""
    if name in ("host.memory", "host.arithmetic", "fleet.agreement") or name.endswith(".integrity"):
        return True
    return name in CATALOGUE and CATALOGUE[name].answers == "correct"


def compared_figures() -> dict[str, FigureKind]:
    """Return the figures that can be compared: those for which higher, or lower, is better."""
    return {name: kind for name, kind in (CATALOGUE | _UNJUDGED).items() if kind.better}


def causes_of(name: str) -> Iterator[str]:
    """Yield the checks whose findings would explain this one's, the most basic first."""
    if name not in CATALOGUE:
        return
    for cause in CATALOGUE[name].explained_by:
        yield from causes_of(cause)
        yield cause
