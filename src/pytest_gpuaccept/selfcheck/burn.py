"""`gpuaccept hardware-check`: steps that make a `--gpu-tier=burn` run and judge its power draw."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import median

from pytest_gpuaccept.loads.products.load import TENSOR_PHASE
from pytest_gpuaccept.record.entries import Entry, Sample, Snapshot, Step
from pytest_gpuaccept.record.journal import read_journal
from pytest_gpuaccept.record.reading import known
from pytest_gpuaccept.record.result import RESULT_NAME

from .soak import acceptance_run
from .steps import StepCheck, StepInput, holds_on_hardware, not_measured

_LEAST_SHARE_OF_LIMIT = 0.95
_FEWEST_SAMPLES = 5


def burn(given: StepInput) -> StepCheck:
    """Run the suite's burn tier, and check that it passes."""
    return acceptance_run(given, "burn", "--gpu-tier=burn", f"--gpu-minutes={given.burn_minutes}")


def burn_heat(given: StepInput) -> StepCheck:
    """Check that the burn brought each card close to its power limit."""
    if not (given.folder / "burn" / RESULT_NAME).exists():
        return not_measured("it needs the burn's result")
    return judge_tensor_power(read_journal(given.folder / "burn"))


def judge_tensor_power(journal: Iterable[Entry | None]) -> StepCheck:
    """Check that each card's median power in the tensor phase was at least 95% of its limit."""
    limits_w: dict[int, float | None] = {}
    powers_w: dict[int, list[float]] = defaultdict(list)
    burning: tuple[int, ...] = ()
    for entry in journal:
        if isinstance(entry, Snapshot):
            limits_w.setdefault(entry.gpu, known(entry.state.power_limit_w))
        elif isinstance(entry, Step):
            burning = entry.gpus if entry.name == TENSOR_PHASE else ()
        elif isinstance(entry, Sample) and entry.gpu in burning and entry.power_w is not None:
            powers_w[entry.gpu].append(entry.power_w)
    measured = []
    for gpu, readings_w in powers_w.items():
        limit_w, power_w = limits_w.get(gpu), median(readings_w)
        if limit_w and len(readings_w) >= _FEWEST_SAMPLES:
            measured.append((power_w / limit_w, gpu, power_w, limit_w))
    if not measured:
        return not_measured("no card gave its power and its limit during the tensor phase")
    ratio, gpu, power_w, limit_w = min(measured)
    seen = (
        f"{ratio:.3f} = {power_w:.0f} / {limit_w:.0f} W on GPU {gpu}, the lowest of the cards "
        f"(target {_LEAST_SHARE_OF_LIMIT})"
    )
    figures = {"ratio": ratio, "power_w": power_w, "limit_w": limit_w}
    return holds_on_hardware(ratio >= _LEAST_SHARE_OF_LIMIT, seen, **figures)
