"""Lists the simulator's faults and oddities (harmless quirks), and parses requests for them."""

import difflib
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from pytest_gpuaccept.record.errors import InputError

Kind = Literal["fault", "oddity"]

_FILES: dict[Kind, str] = {"fault": "faults.toml", "oddity": "oddities.toml"}
_REQUEST = re.compile(r"([^:@]+)(?::(\d{1,9}))?(?:@(\d{1,9}(?:\.\d+)?))?", re.ASCII)


class Condition(Struct, frozen=True, forbid_unknown_fields=True):
    """A fault or an oddity: one way in which a simulated machine differs from the healthy one."""

    about: str  # what happens, for --help
    driver: dict[str, Any] = {}
    card: dict[str, Any] = {}
    model: str | None = None  # the card is this row of the card table
    power_share: float | None = None  # the enforced limit, as a share of the card's default
    xid: tuple[int, str] | None = None  # logged as the condition begins
    unlisted: bool = False  # the card is on the bus, and the driver does not know it
    zero_in_uuid: bool = False
    junk_name: bool = False
    files: dict[str, str] = {}
    hides: tuple[str, ...] = ()  # paths that cannot be opened
    needs: tuple[str, ...] = ()  # oddities that it brings along
    least_gpus: int = 1
    # Where it goes if no card is named. By default, a fault on the first and an oddity on all.
    placed: Literal["first", "all"] | None = None

    @property
    def concerns_cards(self) -> bool:
        marks = (self.unlisted, self.zero_in_uuid, self.junk_name, self.power_share)
        return bool(self.card or self.model or self.xid or any(marks))


class Placed(Struct, frozen=True):
    """A fault or oddity, with the cards that it affects and the time at which it begins."""

    condition: Condition
    gpus: tuple[int, ...]
    begins_s: float = 0


@cache
def catalogue(kind: Kind) -> dict[str, Condition]:
    text = Path(__file__).with_name(_FILES[kind]).read_bytes()
    return msgspec.toml.decode(text, type=dict[str, Condition])


def place_all(oddities: Sequence[str], faults: Sequence[str], gpu_count: int) -> list[Placed]:
    """Parse the --oddity and --fault options into the order in which they are applied.

    A later one overrides an earlier, so the oddities that others depend on come first, then the
    requested oddities, and the faults last.
    """
    odd = [_place("oddity", request, gpu_count) for request in oddities]
    broken = [_place("fault", request, gpu_count) for request in faults]
    # A fault's setting is the whole machine's, so that the faulty card has healthy peers.
    settings = [
        *((need, tuple(range(gpu_count))) for fault in broken for need in fault.condition.needs),
        *((need, oddity.gpus) for oddity in odd for need in oddity.condition.needs),
    ]
    brought = [Placed(catalogue("oddity")[need], gpus) for need, gpus in settings]
    return [*brought, *odd, *broken]


def _place(kind: Kind, request: str, gpu_count: int) -> Placed:
    option = f"--{kind}={request}"
    match = _REQUEST.fullmatch(request.strip())
    if not match or (kind == "oddity" and match[3]):
        form = "NAME[:GPU]"
        if kind == "fault":
            form += "[@SECONDS], such as stuck-bit:1@30"
        raise InputError(f"{option} is not of the form {form}")
    name, gpu, begins_s = match.groups()
    condition = _look_up(kind, name.lower().replace("_", "-"))
    if condition.concerns_cards and gpu_count < condition.least_gpus:
        raise InputError(f"{option} needs --gpus={condition.least_gpus} or more")
    if gpu is None:
        on_all = condition.placed == "all" or (kind == "oddity" and condition.placed is None)
        gpus = tuple(range(gpu_count))
        if not on_all:
            gpus = gpus[:1]
    elif not condition.concerns_cards:
        raise InputError(f"{option}: {name} applies to the whole machine, so leave out :{gpu}")
    elif int(gpu) >= gpu_count:
        raise InputError(f"{option}: there is no GPU {gpu} among {gpu_count}; they count from 0")
    else:
        gpus = (int(gpu),)
    return Placed(condition, gpus, float(begins_s or 0))


def _look_up(kind: Kind, name: str) -> Condition:
    if name in catalogue(kind):
        return catalogue(kind)[name]
    other: Kind = "oddity" if kind == "fault" else "fault"
    if name in catalogue(other):
        raise InputError(f"{name} is no {kind}: use --{other}={name}")
    nearest = difflib.get_close_matches(name, catalogue(kind), n=1, cutoff=0.5)
    hint = f"Did you mean {nearest[0]}? " if nearest else ""
    raise InputError(f"there is no {kind} named {name!r}. {hint}--help lists them all.")
