"""`gpuaccept bench --speedup`: how much faster the card is than the CPU at three kinds of work."""

from collections.abc import Iterator

from msgspec import structs

from pytest_gpuaccept.loads import training
from pytest_gpuaccept.loads.job import command_job
from pytest_gpuaccept.loads.training.environment import worker_environment
from pytest_gpuaccept.loads.training.results import Window
from pytest_gpuaccept.loads.training.setup import TrainingSetup
from pytest_gpuaccept.running.jobs.runner import Runner
from pytest_gpuaccept.running.machine.dut import Dut
from pytest_gpuaccept.running.standalone import results_or_error

from . import side_by_side

_CPU_BATCH = 16
_CPU_STEPS = 3


def speedup_lines(
    runner: Runner, duts: list[Dut], setup: TrainingSetup, images_per_s: float
) -> Iterator[str]:
    """Yield the lines of a table of GPU against CPU speed.

    `images_per_s` is ResNet-50's speed on all the cards. The other rows are timed on the first
    card.
    """
    yield f"{'Speed-up':34}{'GPU':>10}{'CPU':>10}"
    work = "ResNet-50"
    if setup.replicas > 1:
        work += f", {setup.replicas} cards"
    yield _line(f"{work}, images/s", images_per_s, _resnet_on_cpu(runner, setup))
    job = command_job(side_by_side.kernel_speeds)
    for pair in results_or_error(runner, duts[:1], job):
        yield _line(pair.work, pair.on_card, pair.on_cpu)


def _resnet_on_cpu(runner: Runner, setup: TrainingSetup) -> float:
    """Return ResNet-50's images/sec on the CPU, with what suits a CPU best: fp32 and no XLA."""
    on_cpu = structs.replace(
        setup,
        device="cpu",
        precision="fp32",
        xla=False,
        data_format="NHWC",
        replicas=1,
        batch_size=min(setup.batch_size, _CPU_BATCH),
    )
    job = command_job(training.time_steps, worker_environment(on_cpu))
    reports = results_or_error(runner, [], job, on_cpu, 1, _CPU_STEPS)
    [total] = (report for report in reports if isinstance(report, Window))
    return total.images_per_s


def _line(work: str, on_card: float, on_cpu: float) -> str:
    return f"{work:34}{on_card:10.1f}{on_cpu:10.1f}{on_card / on_cpu:10.1f} x"
