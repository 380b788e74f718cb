"""`gpuaccept hardware-check`: steps that run a short soak, and judge the product by its record."""

import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from pytest_gpuaccept.loads.memory.load import MEMORY_PHASE
from pytest_gpuaccept.loads.training.differences import REPLAY
from pytest_gpuaccept.loads.training.fallbacks import fallbacks_in
from pytest_gpuaccept.loads.training.rules import LOSS
from pytest_gpuaccept.loads.training.verifier import SUMS_NEVER_REPEAT
from pytest_gpuaccept.record.entries import Entry, Sample, Step
from pytest_gpuaccept.record.journal import read_journal
from pytest_gpuaccept.record.result import EXIT_CODES, RESULT_NAME, Result
from pytest_gpuaccept.reports.results import read_result
from pytest_gpuaccept.reports.words import headline

from .steps import StepCheck, StepInput, holds, holds_on_hardware, not_measured

T = TypeVar("T")

_MOST_LOSS_LEFT = 0.6  # a card fails at 0.7
_MOST_MEMORY_GAP_C = 3


def soak(given: StepInput) -> StepCheck:
    return acceptance_run(given, "soak", f"--gpu-minutes={given.soak_minutes}")


def acceptance_run(given: StepInput, name: str, *options: str) -> StepCheck:
    """Run the shipped suite with these options, and check that it passes.

    Its results go into the folder `name`, which is also the name of the step.
    """
    command = [sys.executable, "-m", "pytest", *options, f"--gpu-out={name}"]
    code = subprocess.call(command, cwd=given.folder)
    path = given.folder / name / RESULT_NAME
    if not path.exists():
        return holds(False, f"pytest gave exit code {code} and no result; see logs/{name}.log")
    result = read_result(path)
    seen = f"{headline(result)}; {result.reason}".rstrip("; ")
    if code == EXIT_CODES["incomplete"]:
        return StepCheck(outcome="not-run", seen=seen)
    return holds(code == 0, seen, seconds=result.duration_s)


def _judge_soak(
    given: StepInput, read: Callable[[Path], T], judge: Callable[[T], StepCheck]
) -> StepCheck:
    if not (given.folder / "soak" / RESULT_NAME).exists():
        return not_measured("it needs the soak's result")
    return judge(read(given.folder / "soak"))


def memory_heat(given: StepInput) -> StepCheck:
    return _judge_soak(given, read_journal, judge_memory_heat)


def judge_memory_heat(journal: Iterable[Entry | None]) -> StepCheck:
    """Check that the memory patterns ran within 3 °C of the soak's peak memory temperature."""
    hottest_c: dict[int, int] = {}
    in_phase_c: dict[int, int] = {}
    phase = None
    for entry in journal:
        if isinstance(entry, Step):
            phase = entry.name if entry.tier == "soak" else None
        elif phase and isinstance(entry, Sample) and entry.memory_temperature_c is not None:
            gpu, temperature_c = entry.gpu, entry.memory_temperature_c
            hottest_c[gpu] = max(temperature_c, hottest_c.get(gpu, 0))
            if phase == MEMORY_PHASE:
                in_phase_c[gpu] = max(temperature_c, in_phase_c.get(gpu, 0))
    if not in_phase_c:
        return not_measured("no memory temperature was read during the soak's memory patterns")
    gpu = max(in_phase_c, key=lambda x: hottest_c[x] - in_phase_c[x])
    gap_c = hottest_c[gpu] - in_phase_c[gpu]
    seen = f"GPU {gpu}: {in_phase_c[gpu]} °C under patterns, {hottest_c[gpu]} °C at the hottest"
    return holds_on_hardware(gap_c <= _MOST_MEMORY_GAP_C, seen, gap_c=gap_c)


def training_margin(given: StepInput) -> StepCheck:
    """Check that the loss in the soak's training fell well below its limit, with no fallback.

    This reads the soak's results, since training again would spend most of a minute tuning cuDNN.
    """

    def judge(result: Result) -> StepCheck:
        return judge_training(result, read_journal(given.folder / "soak"))

    return _judge_soak(given, read_result, judge)


def judge_training(result: Result, journal: Iterable[Entry | None]) -> StepCheck:
    """Check that the loss fell well below its limit, and that training needed no fallback.

    A fallback is a smaller batch, or training without the CUDA graph or NCCL.
    """
    losses = (check.value for check in result.checks if check.name == LOSS)
    left = [value for value in losses if isinstance(value, float)]
    if not left:
        return not_measured("the soak did not check that the training loss falls")
    fall_backs = [note.text_with_card for note in fallbacks_in(journal)]
    seen = "; ".join([f"{max(left):.2f} of the first loss is left", *fall_backs])
    return holds(max(left) <= _MOST_LOSS_LEFT and not fall_backs, seen, loss_left=max(left))


def training_repeats(given: StepInput) -> StepCheck:
    return _judge_soak(given, read_result, judge_repeats)


def resnet_agreement(given: StepInput) -> StepCheck:
    return _judge_soak(given, read_result, judge_agreement)


def judge_repeats(result: Result) -> StepCheck:
    """Check that the training steps which the soak repeated gave bit-identical results.

    That must hold on each card, and for the gradients summed over cards. This is stricter than an
    acceptance run, which only warns if results never repeat.
    """
    checks = [x for x in result.checks if x.name == REPLAY]
    odd = [x.seen for x in checks if x.outcome in ("warn", "fail", "not-run")]
    odd += [note for note in result.notes if note == SUMS_NEVER_REPEAT]
    if odd:
        return holds(False, "; ".join(odd))
    seen = "; ".join(dict.fromkeys(x.seen for x in checks))
    if any(x.outcome == "pass" for x in checks):
        return holds(True, seen)
    return not_measured(seen)


def judge_agreement(result: Result) -> StepCheck:
    """Check that comparable cards gave the same hash of their ResNet-50 training results.

    Cards are comparable if they are of one model, and used the same shapes and software versions.
    """
    groups = defaultdict(list)
    for each in result.fingerprints:
        if each.model == "ResNet-50":
            groups[each.conditions].append(each)
    compared = [group for group in groups.values() if len(group) > 1]
    if not compared:
        return not_measured("this step needs two comparable cards whose training was repeatable")
    seen = ", ".join(f"GPU {x.gpu}: {x.digest}" for group in compared for x in group)
    return holds(all(len({x.digest for x in group}) == 1 for group in compared), seen)
