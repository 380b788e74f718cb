"""The interfaces through which a load uses the run. The package `running` implements them."""

from collections.abc import Callable, Generator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol, TypeVar

from pytest_gpuaccept.limits.spec import Spec
from pytest_gpuaccept.record.card import Card, State
from pytest_gpuaccept.record.check import Check, Subject, Tier
from pytest_gpuaccept.record.entries import Entry, Event, Sample
from pytest_gpuaccept.record.host import Driver, Host
from pytest_gpuaccept.rules.history import CardHistory

from .compute import Launch
from .job import Job, Role

T = TypeVar("T")


class DutView(Protocol):
    """One device under test (DUT), which is a card. A load can read it, and cannot change it."""

    @property
    def index(self) -> int:
        """The card's number, as nvidia-smi shows it."""

    @property
    def card(self) -> Card:
        """The card's model, size and limits."""

    @property
    def history(self) -> CardHistory:
        """A summary of the card's readings so far, which the functions in `rules` judge."""

    @property
    def latest(self) -> Sample | None:
        """The card's newest sample of telemetry, or None if there is none yet."""

    @property
    def launch(self) -> Launch | None:
        """The card's CUDA properties and its first kernel's result; None until that kernel ran."""

    @property
    def is_loadable(self) -> bool:
        """Whether the card still answers, and has not been excluded from further loads."""


class MachineView(Protocol):
    """The machine under test, and the readings of its cards."""

    @property
    def host(self) -> Host:
        """The host's cores, memory, drives and network adapters."""

    @property
    def driver(self) -> Driver:
        """The machine's NVIDIA driver."""

    @property
    def duts(self) -> list[DutView]:
        """The selected cards, whether or not they may be loaded."""

    @property
    def answering(self) -> list[DutView]:
        """The selected cards that are neither lost nor hung."""

    @property
    def folder(self) -> Path:
        """The folder in which the run keeps its files."""

    @property
    def is_capture(self) -> bool:
        """Whether the readings come from saved files, so that nothing can be run."""

    @property
    def is_all_ours(self) -> bool:
        """Whether the run has every card of the machine, and shares none of them.

        A card is shared if it is in MIG mode, is a vGPU, or has someone else's process on it.
        """

    @property
    def may_load_host(self) -> bool:
        """Whether tests may stress the host's CPU, memory and disks.

        They may unless the readings are from saved files, or other people's processes are using
        every selected card.
        """

    def read_state(self, dut: DutView, *, anew: bool = False) -> State:
        """Return the card's state: at most a second old or, with `anew`, read just now."""

    def read_sample(self, dut: DutView) -> Sample | None:
        """Sample the card's telemetry now. Return None if it does not answer."""


class RecorderView(Protocol):
    """Writes figures and notes to the journal. Checks go through `RunView.record`."""

    @property
    def spec(self) -> Spec:
        """The limits and settings that the user asked for."""

    @property
    def tier(self) -> Tier:
        """The tier of tests that is running now: "gate", "standard" or "soak"."""

    @property
    def elapsed_s(self) -> float:
        """The time since the run began."""

    def had_gap_within(self, seconds: float) -> bool:
        """Say whether the run was frozen or suspended at some time in the last `seconds`."""

    def failed(self, gpu: int | None) -> list[str]:
        """Return the names of this card's failed checks or, if `gpu` is None, the machine's."""

    def step(self, name: str, gpus: tuple[int, ...] = ()) -> None:
        """Record that a step of the run begins on these cards."""

    def measure(
        self, name: str, value: float, subject: Subject, variant: str = "", contended: bool = False
    ) -> None:
        """Record a measured value, in the unit that catalogue.toml gives for `name`.

        `contended` marks a speed that was measured while other cards competed for the same link.
        """

    def measure_speed(
        self, name: str, value: float, subject: Subject, variant: str = "", peer: int | None = None
    ) -> None:
        """Record a speed, unless a better one has been recorded already."""

    def count(self, name: str, amount: int, subject: Subject, variant: str = "") -> None:
        """Add to a running total, such as the number of bytes verified."""

    def note(self, text: str, gpu: int | None = None) -> None:
        """Add a note to the certificate, once."""

    def not_tested(self, text: str, gpu: int | None = None) -> None:
        """Add to the certificate's list of what was not tested, once."""

    def write(self, entry: Entry) -> None:
        """Write an entry to the journal, for kinds that have no method of their own here."""

    def write_once(self, entry: Event) -> None:
        """Write an event, unless an equal one has been written."""


class RunView(Protocol):
    """Runs a load's jobs in supervised workers, and records its checks."""

    @property
    def ready(self) -> list[DutView]:
        """The cards that may be loaded: those that were free, and have run the first kernel."""

    def admit_cards(self) -> None:
        """Claim the free cards and run the first kernel on each, which makes it `ready`."""

    def record(self, check: Check, dut: DutView | None, *, bounded: bool = True) -> Check:
        """Record a check of a card, or of the machine, and return it with the spec applied."""

    def run(
        self,
        duts: list[DutView],
        job: Job[T],
        args: tuple[object, ...] = (),
        on_result: Callable[[T], object] = ...,
    ) -> Check | None:
        """Run a job in one worker until it ends, or until `on_result` returns True.

        If it ends badly, record why and return that check.
        """

    def each(
        self,
        job: Job[T],
        arguments: Callable[[DutView], tuple[object, ...]] = ...,
        duts: list[DutView] | None = None,
    ) -> dict[DutView, list[T]]:
        """Run a job on each of `duts` at once, in a worker each, and return each card's results.

        The default is every ready card. A card on which the job failed has only its earlier
        results.
        """

    def stream_on_host(self, job: Job[T], args: tuple[object, ...]) -> Generator[T, None, None]:
        """Yield the results of a job that needs no card, and raise its errors."""

    def at_once(self, step: str, work: Callable[[DutView], T], duts: list[DutView]) -> list[T]:
        """Record a step, and call `work` for each of these cards on a thread of its own."""

    def prepare_worker(self, role: Role) -> None:
        """Start a spare worker now, so that a later job need not wait for its imports."""

    def discard_workers(self, *role_names: str) -> None:
        """End the spare workers that `prepare_worker` started for the roles in `role_names`."""


class CardSoaker(Protocol):
    """The one method of a load that the soak calls for each card."""

    def soak_card(self, soak: "SoakView", dut: DutView) -> None:
        """Load one card until the phase is over."""


class SoakView(Protocol):
    """The interface of the soak (the long stress test) for the load whose phase is running."""

    @property
    def must_stop(self) -> bool:
        """Whether the whole soak is ending early."""

    @property
    def left_s(self) -> float:
        """The time until the phase's planned end."""

    def is_over(self, dut: DutView | None = None) -> bool:
        """Say whether the phase is over for this card or, if `dut` is None, for all cards."""

    def announce(self) -> None:
        """Record that the phase begins. `each_card` does this by itself."""

    def each_card(self, load: CardSoaker) -> None:
        """Call the load's `soak_card` for all ready cards in parallel.

        If a call returns before the phase is over, `keep_hot` keeps that card busy until then.
        """

    def keep_hot(self, dut: DutView) -> None:
        """Run a filler load, such as the burn, on the card for the rest of the phase."""

    def stream(
        self,
        dut: DutView,
        job: Job[T],
        args: tuple[object, ...],
        rule: Callable[[T], Check | None],
        is_enough: Callable[[T], bool] = ...,
    ) -> bool:
        """Run a job on the card until the phase is over, or `is_enough` is true of a result.

        `rule` turns each result into a check or None, and checks go to `keep`. Return False if the
        job did not run, or ended in an error.
        """

    def beside(
        self,
        job: Job[T],
        args: tuple[object, ...],
        on_result: Callable[[T], object],
        copies: int = 1,
    ) -> AbstractContextManager[list[str]]:
        """Run `copies` of a job on the host, in the background, until the `with` block ends.

        The context's value is a list that collects the reason for each copy that fails.
        """

    def keep(self, check: Check, dut: DutView | None) -> Check:
        """Record a warning, failure or "not-run" now, and save any other check until the soak ends.

        The saving is done by `hold_back`. If this check already has the same outcome or a failure
        on record for the card, nothing is recorded, and that earlier check is returned.
        """

    def hold_back(self, check: Check, dut: DutView | None) -> Check:
        """Save a check, unrecorded, for the acceptance test that reports it after the soak.

        It replaces any saved check of the same name and card.
        """

    def rate(self, name: str, value: float, subject: Subject) -> None:
        """Add a reading to the plot of the speed `name` over time."""
