"""The state that all loads of one run share, which is their only way to inform each other."""

from dataclasses import dataclass, field

from pytest_gpuaccept.record.check import Tier

from .protocols import DutView, MachineView, RecorderView
from .training.verifier import Verifier


@dataclass
class LinkFindings:
    """What the tests of the links found, which decides whether cards train together."""

    corrupting: set[DutView] = field(default_factory=set)  # their peer copies went wrong
    sum_has_failed: bool = False  # the all-reduce failed a check
    sum_went_by_copies: bool = False  # NCCL cannot start here, so training does not try it


@dataclass(frozen=True)
class Shared:
    """What all loads of a run share: the machine, the recorder, and findings that others need."""

    machine: MachineView
    recorder: RecorderView
    last_tier: Tier  # with which the run will end
    verifier: Verifier  # judges the replayed steps of every model that is trained
    links: LinkFindings = field(default_factory=LinkFindings)
    untrainable: set[DutView] = field(default_factory=set)  # ResNet's framework failed on these
    burn_works: set[DutView] = field(default_factory=set)  # other jobs may run beside a burn
