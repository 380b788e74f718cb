"""`gpuaccept hardware-check`: lists the steps, and defines what each is given and returns."""

from dataclasses import dataclass
from pathlib import Path

from msgspec import field

from pytest_gpuaccept.probes.system import is_simulation
from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.check import Check, Outcome


@dataclass(frozen=True)
class StepInput:
    """What a step is given. `cards` are those that its process can see, in CUDA's order."""

    cards: tuple[Card, ...]
    folder: Path
    soak_minutes: float
    round_s: float  # the length of one turn of a timed load

    @property
    def burn_minutes(self) -> float:
        return self.soak_minutes / 2


class StepCheck(Check, frozen=True, kw_only=True):
    """A step's outcome, with the figures to save. `run_steps` fills in the name and the time."""

    name: str = ""
    seconds: float = 0.0
    figures: dict[str, float] = field(default_factory=dict)


def holds(condition: bool, seen: str, **figures: float) -> StepCheck:
    """Return a check that passes if the condition is true, and fails otherwise."""
    outcome: Outcome = "pass" if condition else "fail"
    return StepCheck(outcome=outcome, seen=seen, figures=figures)


def not_measured(seen: str, **figures: float) -> StepCheck:
    """Return the check of a step that cannot be tried on this machine, with the reason."""
    return StepCheck(outcome="not-available", seen=seen, figures=figures)


def holds_on_hardware(condition: bool, seen: str, **figures: float) -> StepCheck:
    """Pass or fail by the condition on a real card. On the simulator, report "not measured"."""
    if is_simulation():
        return not_measured(f"simulated, so not judged: {seen}", **figures)
    return holds(condition, seen, **figures)


@dataclass(frozen=True)
class DeclaredStep:
    """Where a step's function is, and how to run it.

    The function is named and not imported, because importing it would load CUDA outside a worker.
    """

    module: str
    function: str
    deadline_s: float = 45
    all_cards: bool = False  # otherwise its worker sees only the first card
    trains: bool = False  # its worker starts with the environment that PyTorch needs
    is_soak: bool = False  # the soak, the burn and what reads their results have more time

    @property
    def name(self) -> str:
        return self.function.replace("_", "-")


# In the order in which they run. Long steps come last, so that a lack of time costs the fewest.
STEPS = (
    DeclaredStep("replies", "recording"),
    DeclaredStep("readings", "smi_agreement"),
    DeclaredStep("readings", "temperature_limits"),
    DeclaredStep("loads", "first_kernel"),
    DeclaredStep("loads", "kernels"),
    DeclaredStep("loads", "memory"),
    DeclaredStep("loads", "gemm", deadline_s=60),
    DeclaredStep("loads", "host_copies"),
    DeclaredStep("loads", "peer_copies", deadline_s=90, all_cards=True),
    DeclaredStep("loads", "all_reduce", deadline_s=90, all_cards=True),
    DeclaredStep("readings", "sound_readings"),
    DeclaredStep("readings", "reading_cost"),
    DeclaredStep("readings", "idle_nvlinks"),
    DeclaredStep("assumptions", "tensor_core_exactness"),
    DeclaredStep("assumptions", "freivalds_margin"),
    DeclaredStep("assumptions", "cublas_repeatability"),
    DeclaredStep("assumptions", "planted_errors"),
    DeclaredStep("assumptions", "memory_release"),
    DeclaredStep("assumptions", "event_clock"),
    DeclaredStep("own_suite", "own_timer", deadline_s=60),
    DeclaredStep("assumptions", "launch_length"),
    DeclaredStep("assumptions", "compare_cost"),
    DeclaredStep("assumptions", "power_steps"),
    DeclaredStep("ratios", "gemm_ratio", deadline_s=60),
    DeclaredStep("ratios", "fp8_ratio"),
    DeclaredStep("ratios", "fp64_ratio"),
    DeclaredStep("ratios", "int8_ratio"),
    DeclaredStep("ratios", "memory_ratio"),
    DeclaredStep("ratios", "host_copy_ratio", deadline_s=60),
    DeclaredStep("ratios", "burn_power_ratio"),
    DeclaredStep("replies", "simulator_replies", deadline_s=90),
    DeclaredStep("training", "replay_ratio", deadline_s=120, trains=True),
    DeclaredStep("training", "transformer_ratio", deadline_s=120, trains=True),
    DeclaredStep("network", "network_ranks", deadline_s=90),
    DeclaredStep("training", "resnet_ratio", deadline_s=150, trains=True),
    DeclaredStep("own_suite", "direct_launch", all_cards=True, is_soak=True),
    DeclaredStep("soak", "soak", all_cards=True, is_soak=True),
    DeclaredStep("soak", "memory_heat", is_soak=True),
    DeclaredStep("soak", "training_margin", is_soak=True),
    DeclaredStep("soak", "training_repeats", is_soak=True),
    DeclaredStep("soak", "resnet_agreement", is_soak=True),
    DeclaredStep("burn", "burn", all_cards=True, is_soak=True),
    DeclaredStep("burn", "burn_heat", is_soak=True),
)
