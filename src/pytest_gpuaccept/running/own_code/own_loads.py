"""Runs the built-in ResNet-50 training and burn for a user's test, with its cards and settings."""

import dataclasses
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from statistics import median
from typing import TYPE_CHECKING, Any, NoReturn

from msgspec.structs import replace

from pytest_gpuaccept.limits.order import SECTION_KEYS, Training
from pytest_gpuaccept.loads.products.load import MatrixProducts
from pytest_gpuaccept.loads.training.load import ResNet
from pytest_gpuaccept.loads.training.rules import SPEED
from pytest_gpuaccept.loads.training.setup import Framework, Precision
from pytest_gpuaccept.parallel import in_parallel
from pytest_gpuaccept.record.check import Check
from pytest_gpuaccept.record.entries import Entry, Judged
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.record.reading import UNSUPPORTED, known, known_or
from pytest_gpuaccept.rules.series import SensorPeak
from pytest_gpuaccept.running.failures import describe
from pytest_gpuaccept.running.jobs.soak_series import Series, SoakSamples
from pytest_gpuaccept.running.machine.dut import Dut

if TYPE_CHECKING:
    from pytest_gpuaccept.running.session import Session

_FEWEST_SAMPLES = 3  # one alone may be a glitch
# A card has warmed through once it gains less than this in so many seconds.
_SETTLED_C, _SETTLED_S, _LONGEST_WARMING_S = 2, 10, 180


@dataclass(frozen=True)
class TrainingResult:
    """What `train_resnet` measured, and how it trained. `batch_size` is each card's."""

    images_per_s: float
    batch_size: int
    precision: Precision
    framework: Framework
    xla: bool
    alone_images_per_s: dict[int, float]  # each card by itself, by its index


@dataclass(frozen=True)
class BurnResult:
    """What `burn` measured. A peak that the card does not report is an Absent."""

    duration_s: float
    tflops: float
    peak_temperature_c: float | Any
    peak_memory_temperature_c: float | Any
    peak_power_w: float | Any
    throttling: tuple[str, ...] | Any  # every clock event seen; "sw_power_cap" is usual
    series: Series = field(repr=False)


def training_asked(base: Training, **asked: object) -> Training:
    """Return the spec's training settings, overridden by the arguments that a test gave."""
    __tracebackhide__ = True
    given = {name: value for name, value in asked.items() if value is not None}
    for name, value in given.items():
        try:
            given[name] = SECTION_KEYS["resnet"][name](value)
        except InputError as error:
            raise ValueError(f"{name} {error}") from None
    training = dataclasses.replace(base, **given)  # type: ignore[arg-type]
    if training.xla and training.framework == "torch":
        raise ValueError("XLA is part of TensorFlow, and PyTorch is asked for")
    if training.xla:
        return dataclasses.replace(training, framework="tensorflow")
    return training


class OwnLoads:
    """Runs built-in loads for a user's test. A check that fails under them fails that test."""

    def __init__(self, session: "Session") -> None:
        self._session, self._runner = session, session.runner
        self._rig, self._recorder = session.rig, session.recorder
        self._sampler, self._figures = session.sampler, session.figures
        self._failures = session.failures

    def train_resnet(self, duts: list[Dut], training: Training) -> TrainingResult:
        """Train ResNet-50 on each card alone, then on all together, and return the speeds."""
        __tracebackhide__ = True
        self._admit(duts)
        load, spec = self._runner.load(ResNet).fresh_copy(), self._recorder.spec
        self._recorder.spec = replace(spec, training=training)
        try:
            with self._watched(duts) as checks:
                asked = load.setup_for(duts[0])
                together = load.measure_for_test()
                if self._figures.behind_baseline(self._rig.duts).intersection(load.checks):
                    again = self._runner.load(ResNet).fresh_copy().measure_for_test()
                    together = max(filter(None, (together, again)), default=None)
            setup = load.setup_for(duts[0])
        finally:
            self._recorder.spec = spec
        timed: dict[int, float] = {}
        for check in checks:
            if check.name == SPEED and check.gpu is not None and isinstance(check.value, float):
                timed[check.gpu] = max(check.value, timed.get(check.gpu, 0.0))
        speed = together if len(duts) > 1 else timed.get(duts[0].index)
        if speed is None or asked is None or setup is None or len(timed) < len(duts):
            self._give_up("ResNet-50 was not timed", duts, checks)
        if training.batch_size and setup.batch_size != asked.batch_size:
            why = (
                f"A batch of {asked.batch_size} does not fit in memory; {setup.batch_size} does. "
                "The test fails: ask for that batch_size, or for none."
            )
            self._session.end_test("fail", why)
        return TrainingResult(
            speed, setup.batch_size, setup.precision, setup.framework, setup.xla, timed
        )

    def burn(self, dut: Dut, seconds: float) -> BurnResult:
        """Run matrix products on the card for `seconds`, counted from their first result."""
        __tracebackhide__ = True
        if not 0 < seconds < math.inf:
            raise ValueError(f"seconds must be a number above 0, not {seconds!r}")
        self._admit([dut])
        samples = SoakSamples(self._recorder, self._session.folder)
        with self._watched([dut]) as checks, samples.recording():
            tflops = self._burn(dut, lambda burnt_s: burnt_s >= seconds)
        self._session.judge_gaps(samples, from_budget=False)
        if not tflops:
            self._give_up("The burn ended early", [dut], checks)
        series = samples.series(dut.index)
        events = [x for x in map(known, series.throttling) if x is not None]
        throttling = tuple(sorted(set().union(*events))) if events else UNSUPPORTED
        return BurnResult(
            duration_s=samples.duration_s,
            tflops=median(tflops),
            peak_temperature_c=_peak(series.temperature_c, 10),
            peak_memory_temperature_c=_peak(series.memory_temperature_c, 10),
            peak_power_w=_peak(series.power_w, known_or(dut.card.default_power_limit_w, 100)),
            throttling=throttling,
            series=series,
        )

    def warm_through(self, dut: Dut) -> None:
        """Heat this card until its temperature settles, so that its cooling can be checked.

        All other cards that have not been heated yet are heated at the same time.
        """
        __tracebackhide__ = True
        if dut.index in self._session.heated:
            return
        self._rig.claim_all()
        cold = [x for x in self._rig.loadable if x.index not in self._session.heated]
        self._admit(cold, needed=[dut])
        with self._watched(cold, of_test=[dut]) as checks:
            in_parallel(self._burn_until_settled, self._runner.ready)
        if dut.index not in self._session.heated:
            self._give_up("The card was not heated", [dut], checks)

    def _burn_until_settled(self, dut: Dut) -> None:
        by_second: dict[int, float] = {}

        def has_settled(burnt_s: float) -> bool:
            now_c = by_second.setdefault(int(burnt_s), dut.history.core.latest or 0)
            earlier = [c for second, c in by_second.items() if second <= burnt_s - _SETTLED_S]
            is_steady = bool(earlier) and now_c - earlier[-1] < _SETTLED_C
            return is_steady or burnt_s >= _LONGEST_WARMING_S

        self._burn(dut, has_settled)

    def _burn(self, dut: Dut, is_enough: Callable[[float], bool]) -> list[float]:
        """Run the burn until `is_enough(seconds)`.

        Return its TFLOPS readings, or [] if it ended early.
        """
        began: list[tuple[float, int]] = []

        def is_over() -> bool:
            if not began:
                began.append((time.monotonic(), dut.history.samples))
            at, samples = began[0]
            has_samples = dut.history.samples >= samples + _FEWEST_SAMPLES
            return is_enough(time.monotonic() - at) and has_samples

        self._recorder.step("Tensor burn", (dut.index,))
        tflops = self._runner.load(MatrixProducts).burn_for_test(dut, is_over)
        if tflops:
            self._session.heated.add(dut.index)
        return tflops

    def _admit(self, duts: list[Dut], needed: list[Dut] | None = None) -> None:
        """Run the first kernel on these cards. End the test if a `needed` card cannot be loaded."""
        __tracebackhide__ = True
        self._runner.admit([x for x in duts if not x.launch], for_test=True)
        unready = [x for x in needed or duts if x not in self._runner.ready]
        if unready:
            self._runner.release(unready)
            checks = [self._recorder.worst("compute.kernels", x.index) for x in unready]
            self._give_up("No load could start", unready, list(filter(None, checks)))

    @contextmanager
    def _watched(self, duts: list[Dut], of_test: list[Dut] | None = None) -> Iterator[list[Check]]:
        """Within the block, load only `duts`, and yield a list that collects the checks recorded.

        The list gets the checks of the machine and of the cards `of_test`, which default to `duts`.
        When the block ends, the sensors and error counters of `duts` are judged, and the list's
        checks count towards the running test.
        """
        rig, checks = self._rig, list[Check]()
        subjects = {None, *(dut.index for dut in of_test or duts)}

        def collect(entry: Entry) -> None:
            if isinstance(entry, Judged) and entry.check.gpu in subjects:
                checks.append(entry.check)

        was_watching, rig.watching = rig.watching, True
        self._recorder.listeners.append(collect)
        try:
            with self._runner.only(duts):
                yield checks
            for dut in duts:
                if self._sampler.read_full_state(dut):
                    self._sampler.judge(dut)
        finally:
            rig.watching = was_watching
            with self._recorder.lock:
                self._recorder.listeners.remove(collect)
            self._session.test_checks += checks
            self._runner.release(duts)  # the test may want the card's memory next

    def _give_up(self, what: str, duts: list[Dut], checks: list[Check]) -> NoReturn:
        """End the test: as failed if a check has failed, and otherwise as lacking a usable card."""
        __tracebackhide__ = True
        session = self._session
        failures = [self._failures.take(checks, dut.index) for dut in duts]
        if any(failures):
            session.end_test("failed-checks", "\n".join(filter(None, failures)))
        reasons = [f"GPU {x.index}: {x.set_aside}" for x in duts if x.set_aside]
        reasons += [describe(check) for check in checks if check.outcome == "not-run"]
        session.end_test("unavailable", ". ".join([what, *reasons[:1]]))
        raise AssertionError("end_test returned")


def _peak(readings: tuple[Any, ...], credible_jump: float) -> float | Any:
    sensor = SensorPeak(credible_jump)
    for reading in readings:
        sensor.add(known(reading))
    if sensor.peak is None:
        return UNSUPPORTED
    return sensor.peak
