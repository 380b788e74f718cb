"""The data types of result.json: a run's verdict with everything that it rests on."""

from collections.abc import Collection
from hashlib import sha256
from typing import Literal

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import force_setattr

from .check import Check, Outcome, Subject, subject_of
from .entries import Better, Ending, Retest, Scope, Source
from .errors import INTERRUPTED_EXIT_CODE
from .fingerprint import Fingerprint

RESULT_NAME = "result.json"

Verdict = Literal["pass", "fail", "incomplete"]
EXIT_CODES: dict[Verdict, int] = {"pass": 0, "fail": 1, "incomplete": 10}
# The outcome that leads to each verdict. In a fleet, a node's verdict counts as that outcome.
OUTCOME_OF: dict[Verdict, Outcome] = {"pass": "pass", "fail": "fail", "incomplete": "not-run"}

# The state of a run whose journal has no End entry. The journal alone cannot tell these apart.
Unfinished = Literal["in-progress", "process-died", "rebooted", "cut-off"]


def verdict_of(outcomes: Collection[Outcome]) -> Verdict:
    """Return fail if any check failed, else incomplete if any did not run, and else pass.

    Every verdict is made here: a run's, a card's, a node's, the network's and a fleet's.
    """
    if "fail" in outcomes:
        return "fail"
    if "not-run" in outcomes:
        return "incomplete"
    return "pass"


class GpuResult(Struct, frozen=True, kw_only=True):
    index: int
    uuid: str | None
    name: str | None
    serial: str | None
    pci: str | None
    slot: str | None = None
    module: int | UnsetType = UNSET  # an SXM card's place on its baseboard
    vbios: str | None = None
    vram_mib: int | None = None
    selected: bool = True
    set_aside: str = ""  # why its testing ended early
    load_s: float = 0.0


class Figure(Struct, frozen=True, kw_only=True, gc=False):
    """The latest value measured for one name, card or part, and variant."""

    name: str
    gpu: int | None
    part: str | UnsetType = UNSET
    value: float
    unit: str
    variant: str = ""
    peer: int | None = None
    contended: bool | UnsetType = UNSET
    better: Better | UnsetType = UNSET

    def __post_init__(self) -> None:
        """Mark the PCIe bandwidth of all cards at once as `contended`, going by its variant's name.

        Results from the first release have no `contended` field.
        """
        if self.name == "pcie.bandwidth" and self.variant.endswith(", all at once"):
            force_setattr(self, "contended", True)

    @property
    def subject(self) -> Subject:
        return subject_of(self.gpu, self.part)


class Result(Struct, frozen=True, kw_only=True):
    """A run's result. `checks` has the worst outcome for each name and subject."""

    format: int
    verdict: Verdict
    source: Source
    scope: Scope
    gpus: tuple[GpuResult, ...]
    checks: tuple[Check, ...]
    reason: str = ""  # the names of the checks that decided a verdict other than pass
    ending: Ending | Unfinished = "completed"
    hostname: str = ""
    started: str = ""
    duration_s: float = 0.0
    load_s: float = 0.0  # of the least loaded card among those tested
    soak_s: float = 0.0
    gap_s: float = 0.0  # in which the run recorded nothing; no part of load_s or soak_s
    cards_tested: int = 0
    cards_present: int = 0
    first_kernel_s: float | None = None
    first_training_step_s: float | None = None
    driver: str | None = None
    specs: tuple[str, ...] = ()
    labels: dict[str, str] = {}
    measurements: tuple[Figure, ...] = ()
    software: dict[str, str] = {}
    notes: tuple[str, ...] = ()
    not_tested: tuple[str, ...] = ()
    fingerprints: tuple[Fingerprint, ...] = ()
    repair: str | UnsetType = UNSET
    retest: Retest | UnsetType = UNSET  # `scope`, `load_s` and `checks` are then of all its runs

    @property
    def key(self) -> str:
        """A short hash that identifies this run. Copies of the run have the same one."""
        cards = [gpu.uuid for gpu in self.gpus if gpu.selected]
        facts = (self.started, self.hostname, self.source, self.duration_s, cards)
        return sha256(ascii(facts).encode()).hexdigest()[:16]

    @property
    def cards_expected(self) -> int:
        """The cards present, or more where the spec or the PCI bus says that some are missing."""
        limits = (x.limit for x in self.checks if x.name == "gpu.count" and x.limit)
        return max([self.cards_present, *(int(limit.at_least or 0) for limit in limits)])

    @property
    def exit_code(self) -> int:
        if self.ending == "interrupted" and self.verdict == "incomplete":
            return INTERRUPTED_EXIT_CODE
        return EXIT_CODES[self.verdict]
