"""Defines the entries of a journal, the file in which a run records all that happens in it.

Released fields keep their names and meanings, and new ones get defaults.
"""

from typing import Literal, TypeAlias

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import replace

from .card import Card, State
from .check import Check, Subject, Tier, subject_of
from .fingerprint import Fingerprint
from .host import Driver, Host
from .reading import known

FORMAT = 1

Source = Literal["hardware", "capture", "simulation"]
Scope = Literal["gate", "burn", "standard", "soak", "custom"]
Better = Literal["higher", "lower"]
Ending = Literal["completed", "stopped-early", "interrupted"]


class _Entry(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="kind"):
    t: float = 0.0  # seconds since the start, on a clock that never jumps; the journal sets it


class EarlierRun(Struct, frozen=True, kw_only=True):
    """A run that came before a retest. The retest's folder holds a copy of it."""

    key: str  # as Result.key gives it
    folder: str  # of the copy, inside the retest's
    journal_sha256: str
    headline: str
    problems: tuple[str, ...]  # what failed, or did not run


class Retest(Struct, frozen=True, kw_only=True):
    """The runs that came before a retest, and the scope that they and the retest cover together."""

    earlier: tuple[EarlierRun, ...]  # oldest first
    scope: Scope  # of all the runs together
    own_scope: Scope
    loads_links: bool = False  # after the gate it copies data over the links, and no more
    earlier_load_s: float = 0.0  # the earlier runs' time under load that still counts
    changes: tuple[str, ...] = ()  # of cards and driver


class Start(_Entry, frozen=True, kw_only=True, tag="start"):
    """The first entry of every journal: when, where and with which options the run started."""

    format: int
    started: str  # ISO 8601, UTC
    source: Source
    scope: Scope
    hostname: str
    boot_id: str = ""
    version: str = ""
    commit: str = ""  # of this project, where it is known
    command: tuple[str, ...] = ()
    budget_s: float | None = None
    minimum_soak_s: float = 0.0
    specs: tuple[str, ...] = ()  # "vast", "delivery" or file names
    captures: tuple[str, ...] = ()
    labels: dict[str, str] = {}  # "Order number", "Customer", "Operator"
    terms: dict[str, str] | None = None  # the specs and limit options, merged: "order.count": "8"
    repair: str = ""  # what the user says was repaired before this run
    retest: Retest | None = None
    carried: tuple[Check, ...] = ()  # passes that a short retest takes over from the run before


class Inventory(_Entry, frozen=True, kw_only=True, tag="inventory"):
    """Records the machine's driver, host and cards, and which cards were selected for testing.

    If a journal has several such entries, the last one counts.
    """

    driver: Driver
    host: Host
    cards: tuple[Card, ...]
    selected: tuple[int, ...]


class Requirement(Struct, frozen=True, array_like=True):
    """A check that must have an outcome, for this card and in this tier, for the run to pass."""

    name: str
    gpu: int | None
    tier: Tier


class Plan(_Entry, frozen=True, kw_only=True, tag="plan"):
    """The checks that the run must make before it may pass."""

    required: tuple[Requirement, ...]


class Step(_Entry, frozen=True, kw_only=True, tag="step"):
    """Marks the start of a stage of the run, which lasts until the next Step entry."""

    name: str
    tier: Tier
    gpus: tuple[int, ...] = ()
    planned_pause: bool = False  # the cards idle on purpose for part of it


class LoadChange(_Entry, frozen=True, kw_only=True, tag="load"):
    """Records that a load has started (`on`) or stopped on these cards."""

    gpus: tuple[int, ...]
    on: bool


class Judged(_Entry, frozen=True, kw_only=True, tag="check"):
    """Records the outcome of one check."""

    check: Check


class Sample(_Entry, frozen=True, kw_only=True, tag="sample"):
    """One card's sensor readings, taken once a second. A reading that is missing is None."""

    gpu: int
    temperature_c: int | None = None
    margin_c: int | None = None
    memory_temperature_c: int | None = None
    power_w: float | None = None  # a mean over 1 s; on GA100 and older chips, one reading
    sm_mhz: int | None = None
    fans_percent: tuple[int, ...] | None = None
    clock_events: int | None = None
    utilization_percent: int | None = None
    pcie_gen: int | None = None
    pcie_width: int | None = None
    instant_power_w: float | None = None
    sampled_peak_w: float | None = None  # the highest of the driver's own last samples

    @classmethod
    def of(cls, gpu: int, state: State) -> "Sample":
        """Take from a card's state the readings that a sample shares with it."""
        shared = set(cls.__struct_fields__) & set(state.__struct_fields__)
        return replace(cls(gpu=gpu), **{name: known(getattr(state, name)) for name in shared})


class Snapshot(_Entry, frozen=True, kw_only=True, tag="snapshot"):
    """A card's full state: at the start, at the end, and now and then between."""

    gpu: int
    state: State


class _Figure(_Entry, frozen=True, kw_only=True):
    name: str  # as in the catalogue
    value: float
    unit: str
    gpu: int | None = None
    part: str | UnsetType = UNSET

    @property
    def subject(self) -> Subject:
        return subject_of(self.gpu, self.part)


class Measurement(_Figure, frozen=True, kw_only=True, tag="measurement"):
    """A measured figure, such as a bandwidth. It has no outcome: judging it takes a Check."""

    variant: str = ""  # words for the reader: "fp16", "to card", "tensorflow fp16 batch 128"
    peer: int | None = None  # the receiving card of a peer copy
    contended: bool = False  # others competed for the same link; give it its own variant
    better: Better | None = None  # of a user's own figure; the catalogue says it of ours
    test: str = ""  # the id of the test that measured it, without its card


class Rate(_Figure, frozen=True, kw_only=True, tag="rate"):
    """One reading of a workload's speed, which is recorded every few seconds of the soak.

    With neither `gpu` nor `part`, it is the total of all cards.
    """


class Event(_Entry, frozen=True, kw_only=True, tag="event"):
    """Something that happened in the run.

    "set-aside" means that a card's testing ended early. A "note" is printed on the certificate.
    """

    what: Literal["set-aside", "note", "not-tested", "first-kernel", "first-training-step"]
    text: str = ""
    gpu: int | None = None
    is_fallback: bool = False  # a note that training had to go a slower way

    @property
    def text_with_card(self) -> str:
        """The text, after the number of its card if it has one."""
        if self.gpu is None:
            return self.text
        return f"GPU {self.gpu}: {self.text}"


class Software(_Entry, frozen=True, kw_only=True, tag="software"):
    """Records the versions of the libraries that the run's workloads used."""

    versions: dict[str, str]


class Fingerprinted(_Entry, frozen=True, kw_only=True, tag="fingerprint"):
    """Records the hash of a card's training results."""

    fingerprint: Fingerprint


class Ordered(_Entry, frozen=True, kw_only=True, tag="ordered"):
    """One item of the purchase order: what was ordered, what was found, and the check on it."""

    item: str
    ordered: str
    found: str
    check: str


Extremes: TypeAlias = tuple[float, float, float]  # from this second on, the lowest and the highest


class LoggedPlots(_Entry, frozen=True, kw_only=True, tag="logged"):
    """The curves to plot from a saved telemetry log, for one card or all cards together.

    Times are those of the log, not of the run that read it.
    """

    gpu: int | None
    start_s: float  # where the log begins on the plots
    duration_s: float
    step_s: float  # from sample to sample
    traces: dict[str, list[Extremes]]
    findings: tuple[Judged, ...] = ()  # for the plots' markers: the verdict has its own entries


class End(_Entry, frozen=True, kw_only=True, tag="end"):
    """The last entry of a journal: how the run ended. A journal that was cut off has none."""

    how: Ending


Entry: TypeAlias = (
    Start
    | Inventory
    | Plan
    | Step
    | LoadChange
    | Judged
    | Sample
    | Snapshot
    | Measurement
    | Rate
    | Event
    | Software
    | Fingerprinted
    | Ordered
    | LoggedPlots
    | End
)
