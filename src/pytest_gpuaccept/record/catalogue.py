"""The shipped checks: what each is called, when it is required and what to do about it."""

from pathlib import Path
from typing import Literal

import msgspec

from .check import Cause, Tier


class CheckKind(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One table of catalogue.toml, which explains the fields."""

    title: str
    tiers: tuple[Tier, ...]
    per: Literal["gpu", "machine"]
    cause: Cause
    unit: str = ""
    again: bool = False
    ordered: bool = False
    limit: str
    origin: str
    advice: str


CATALOGUE = msgspec.toml.decode(
    Path(__file__).with_name("catalogue.toml").read_bytes(), type=dict[str, CheckKind]
)


def title_of(name: str) -> str:
    """A user's own check is known by its name."""
    return CATALOGUE[name].title if name in CATALOGUE else name
