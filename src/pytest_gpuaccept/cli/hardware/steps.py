"""What the hardware check does, in order, and what one step may find."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from msgspec import Struct

from pytest_gpuaccept.probes.system import is_simulation
from pytest_gpuaccept.record.card import Card

# "not-measured": this machine lacks what the step needs. "not-run": it should have run.
Outcome = Literal["pass", "fail", "not-measured", "not-run"]


class Finding(Struct, frozen=True):
    outcome: Outcome
    seen: str
    figures: dict[str, float] = {}


def holds(condition: bool, seen: str, **figures: float) -> Finding:
    return Finding("pass" if condition else "fail", seen, figures)


def holds_on_hardware(condition: bool, seen: str, **figures: float) -> Finding:
    """For a claim about speed or power, of which a simulated figure says nothing."""
    if is_simulation():
        return Finding("not-measured", f"simulated, so not judged: {seen}", figures)
    return holds(condition, seen, **figures)


@dataclass(frozen=True)
class Setting:
    """What a step is given. `cards` are those that its process can see, in CUDA's order."""

    cards: tuple[Card, ...]
    folder: Path
    soak_minutes: float
    round_s: float  # the length of one turn of a timed load


@dataclass(frozen=True)
class Step:
    """`function` is `module.name` in this package. It takes a Setting and gives a Finding."""

    function: str
    deadline_s: float = 45
    all_cards: bool = False
    is_soak: bool = False  # the soak and what reads its result come last, in time of their own

    @property
    def name(self) -> str:
        return self.function.partition(".")[2].replace("_", "-")


# The long steps come last, so that a lack of time costs the fewest findings.
STEPS = (
    Step("replies.recording"),
    Step("readings.smi_agreement"),
    Step("readings.temperature_limits"),
    Step("loads.first_kernel"),
    Step("loads.kernels"),
    Step("loads.memory"),
    Step("loads.gemm", deadline_s=60),
    Step("loads.host_copies"),
    Step("loads.peer_copies", deadline_s=90, all_cards=True),
    Step("loads.all_reduce", deadline_s=90, all_cards=True),
    Step("readings.sound_readings"),
    Step("readings.reading_cost"),
    Step("readings.idle_nvlinks"),
    Step("assumptions.tensor_core_exactness"),
    Step("assumptions.freivalds_margin"),
    Step("assumptions.cublas_repeatability"),
    Step("assumptions.planted_errors"),
    Step("assumptions.memory_release"),
    Step("assumptions.event_clock"),
    Step("assumptions.launch_length"),
    Step("assumptions.compare_cost"),
    Step("assumptions.power_steps"),
    Step("ratios.gemm_ratio", deadline_s=60),
    Step("ratios.memory_ratio"),
    Step("ratios.host_copy_ratio", deadline_s=60),
    Step("ratios.burn_power_ratio"),
    Step("replies.simulator_replies", deadline_s=90),
    Step("ratios.resnet_ratio", deadline_s=150),
    Step("loads.soak", all_cards=True, is_soak=True),
    Step("loads.training_margin", is_soak=True),
)
