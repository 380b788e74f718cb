"""`gpuaccept bench`: ResNet-50 images/sec, with the flags and lines of tf_cnn_benchmarks."""

import argparse
import math
from collections.abc import Generator, Iterable
from contextlib import closing

from pytest_gpuaccept.cli.load_errors import exit_code_of
from pytest_gpuaccept.loads import training
from pytest_gpuaccept.loads.errors import CudaError, SoftwareError
from pytest_gpuaccept.loads.job import command_job
from pytest_gpuaccept.loads.training.environment import worker_environment
from pytest_gpuaccept.loads.training.failures import not_installed
from pytest_gpuaccept.loads.training.results import Smoke, TimedStep, Window
from pytest_gpuaccept.loads.training.setup import (
    ReplayPlan,
    TrainingSetup,
    choose_framework,
    for_this_machine,
)
from pytest_gpuaccept.probes.system import is_simulation
from pytest_gpuaccept.record.reading import known
from pytest_gpuaccept.reports.terminal import command_prefix
from pytest_gpuaccept.reports.words import printable
from pytest_gpuaccept.running.jobs.runner import Runner
from pytest_gpuaccept.running.machine.dut import Dut
from pytest_gpuaccept.running.standalone import open_cards, results_or_error

from . import printout
from .replay import ReplayFollower
from .request import Request, read_request, usage
from .speedup import speedup_lines
from .transformer import transformer_lines

Report = Smoke | TimedStep | Window

_CLOSING = "This is a speed, not a verdict. To certify this machine:"


def configure(parser: argparse.ArgumentParser) -> None:
    # argparse knows neither --noflag nor --flag=True, so it is kept from seeing flags at all.
    parser.prefix_chars = "\0"
    parser.add_argument("flags", nargs=argparse.REMAINDER)


def run(arguments: argparse.Namespace) -> int:
    if {"-h", "-help", "--help", "--helpfull"} & set(arguments.flags):
        print(f"usage: gpuaccept bench [FLAG]...\n\n{usage()}")
        return 0
    request = read_request(arguments.flags)
    code = exit_code_of("bench", lambda: _bench(request))
    print(f"{_CLOSING} {command_prefix()}pytest --gpu-hours=2")
    return code


def _bench(request: Request) -> None:
    count = 0 if request.device == "cpu" else request.num_gpus
    with open_cards(request.gpu_indices or None, count) as (rig, runner):
        cards = [dut.card for dut in rig.duts]
        if request.model == "transformer":
            _say(card.label for card in cards)
            _note(*request.notes)
            _say(transformer_lines(runner, rig.duts, request))
            return
        capability = known(cards[0].capability) if cards else None
        setup = _setup(request, capability)
        _say(card.label for card in cards)
        images_per_s = _measure(runner, rig.duts, request, setup)
        if cards:
            _say([printout.expectation(cards, request, setup, images_per_s)])
        if request.speedup:
            _say(map(_marked, speedup_lines(runner, rig.duts, setup, images_per_s)))


def _setup(request: Request, capability: tuple[int, int] | None) -> TrainingSetup:
    xla = request.xla or request.xla_compile
    framework = choose_framework(capability, request.framework)
    if framework is None:
        raise not_installed(capability, request.framework)
    if xla and framework == "torch":
        _note("XLA is not used: it is part of TensorFlow, and these cards train with PyTorch")
    suits_nhwc = request.device == "cpu" or (framework == "torch" and request.use_fp16)
    data_format = request.data_format or "NCHW"
    if suits_nhwc and not request.data_format:
        data_format = "NHWC"
    momentum = request.momentum if request.optimizer == "momentum" else 0.0
    replay = None
    if request.replay_seed is not None:
        replay = ReplayPlan(seed=request.replay_seed, cycles_a_seed=None)
    setup = TrainingSetup(
        framework=framework,
        capability=capability,
        precision="fp16" if request.use_fp16 else "fp32",
        batch_size=request.batch_size,
        xla=xla and framework == "tensorflow",
        data_format=data_format,
        device=request.device,
        replicas=request.num_gpus,
        learning_rate=request.init_learning_rate,
        momentum=momentum,
        weight_decay=request.weight_decay,
        replay=replay,
    )
    return for_this_machine(setup)


def _measure(runner: Runner, duts: list[Dut], request: Request, setup: TrainingSetup) -> float:
    if is_simulation():
        _say([f"SIMULATED: no GPU trains, so no figure below is a card's ({setup.variant})"])
    _note(*request.notes)
    if request.data_format not in (None, setup.data_format):
        _note(f"on the CPU, TensorFlow needs XLA for {request.data_format}")
    labels = [x.card.label for x in duts] or ["the CPU"] * setup.replicas
    follower = ReplayFollower(labels)
    job = command_job(_in_worker, worker_environment(setup))
    with closing(results_or_error(runner, duts, job, request, setup)) as reports:
        total = _follow(request, setup, reports, follower)
    _note(*total.notes)
    if not total.on_card:
        raise SoftwareError("the training did not run on the GPU; run `gpuaccept doctor`")
    if not total.replicas_agree:
        raise CudaError("the replicas' weights differ, so a card or a link between cards is wrong")
    if setup.replay:
        _say(follower.closing_lines())
    _say([printout.RULE, _marked(f"total images/sec: {total.images_per_s:.2f}"), printout.RULE])
    return total.images_per_s


def _in_worker(request: Request, setup: TrainingSetup) -> Generator[Report, None, None]:
    yield training.smoke_test(setup)
    yield from training.time_steps(setup, request.num_warmup_batches, _steps(request, setup))


def _steps(request: Request, setup: TrainingSetup) -> int:
    return request.steps(setup.batch_size * setup.replicas)


def _follow(
    request: Request, setup: TrainingSetup, reports: Iterable[Report], follower: ReplayFollower
) -> Window:
    """Print the training's progress as its reports arrive.

    Return the last report, a Window that sums up all the timed steps.
    """
    speeds = printout.StepSpeeds(setup.replicas)
    for report in reports:
        if isinstance(report, Window):
            return report
        if isinstance(report, Smoke):
            if not report.error <= report.tolerance:
                raise CudaError(
                    f"a matrix times its inverse differs from the identity by {report.error:.2g}"
                )
            version = report.versions[setup.framework]
            _say(printout.heading(request, setup, version, _steps(request, setup)))
            _say(["Running warm up"])
        else:
            _say(follower.add(report.replayed))
            _follow_step(request, setup, report, speeds)
    raise CudaError("the training ended early")


def _follow_step(
    request: Request, setup: TrainingSetup, step: TimedStep, speeds: printout.StepSpeeds
) -> None:
    if not math.isfinite(step.loss):
        raise CudaError(
            f"the loss is {step.loss}: the learning rate is too high, or the card is faulty"
        )
    if step.number < 1:
        return
    if step.number == 1:
        if step.batch_size != setup.batch_size:
            _note(f"memory ran out, so the batch is {step.batch_size} per device")
        _say(["Done warm up", printout.STEP_HEADING])
    speeds.add(step)
    if step.number == 1 or step.number % request.display_every == 0:
        _say([speeds.line(step)])


def _marked(line: str) -> str:
    if is_simulation():
        return f"{line}  SIMULATED"
    return line


def _note(*notes: str) -> None:
    _say(f"Note: {note}." for note in notes)


def _say(lines: Iterable[str]) -> None:
    for line in lines:
        print("\t".join(map(printable, line.split("\t"))), flush=True)
