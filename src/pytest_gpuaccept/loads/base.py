"""The base class of all loads, and the function that finds them."""

from __future__ import annotations

import pkgutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, TypeVar

from pytest_gpuaccept.limits.order import Training
from pytest_gpuaccept.record.burn import is_in_burn
from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.check import Check, Limit, Tier

from .protocols import DutView, RunView, SoakView

if TYPE_CHECKING:  # workers import this module, and need none of that one
    from .shared import Shared

L = TypeVar("L", bound="Load")


@dataclass(frozen=True)
class SoakPhase:
    """A load's phase in each cycle of the soak: its order, share of the time and needs."""

    name: str
    order: int  # phases run in rising order
    share: float  # of the cycle, against the other phases' shares
    least_s: float = 0.0  # counted from each card's first result
    fills_time: bool = False  # it also keeps a card hot that another phase leaves idle
    with_host_load: bool = False
    swings_power: bool = False  # so it runs only where the whole machine is ours


class Load:
    """The base class of a workload, such as the memory test. A run has one instance of each.

    To add one, subclass this in a module under loads/.
    """

    checks: ClassVar[tuple[str, ...]] = ()  # those that `measure` makes
    tier: ClassVar[Tier] = "standard"  # in which it makes them
    soak_phase: ClassVar[SoakPhase | None] = None

    def __init__(self, runner: RunView, shared: Shared) -> None:
        self.runner = runner
        self.machine = shared.machine
        self.recorder = shared.recorder
        self.shared = shared

    def fresh_copy(self: L) -> L:
        """Return a new instance that has measured nothing, with which to measure again."""
        return type(self)(self.runner, self.shared)

    @property
    def is_in_burn(self) -> bool:
        """Whether this load runs under `--gpu-tier=burn`, which omits training and host tests."""
        return all(map(is_in_burn, self.checks))

    @classmethod
    def floors(cls, card: Card, training: Training) -> Iterator[tuple[str, Limit]]:
        """Yield each check's name and lowest acceptable speed for this model of card."""
        yield from ()

    def obstacles(self) -> Iterator[Check]:
        """Yield a check for each problem that will stop this load, found without a card."""
        yield from ()

    def measure(self) -> None:
        """Run the load once on the cards, and record its figures and checks."""

    def can_soak(self) -> bool:
        """Say whether its soak phase can run now. If not, another load takes the time."""
        return True

    def prepare(self) -> None:
        """Prepare for this load's soak phase during the phase before, as by starting workers."""

    def soak(self, soak: SoakView) -> None:
        """Run one phase of the soak on all cards."""
        soak.each_card(self)

    def soak_card(self, soak: SoakView, dut: DutView) -> None:
        """Load one card until the phase is over."""

    def beside(self, soak: SoakView) -> AbstractContextManager[None]:
        """Return a context that loads the host's CPU, memory or disks during the soak's burn."""
        return nullcontext()

    def conclude(self, soak: SoakView) -> None:
        """Make the checks that need the whole soak, once it has ended."""


@cache
def all_loads() -> tuple[type[Load], ...]:
    """Import every load, and return their classes."""
    folder, modules = Path(__file__).parent, []
    for found in pkgutil.iter_modules([str(folder)]):
        name = f"{__package__}.{found.name}"
        if (folder / found.name / "load.py").exists():
            name += ".load"
        modules.append(import_module(name))
    return tuple(
        value
        for module in modules
        for value in vars(module).values()
        if isinstance(value, type) and Load in value.__mro__[1:]
        if value.__module__ == module.__name__
    )
