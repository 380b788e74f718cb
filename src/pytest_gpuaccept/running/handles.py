"""The objects that the fixtures give a test. docs/interface.md lists the public attributes."""

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec.structs import replace

from pytest_gpuaccept.loads.training.setup import Framework, Precision
from pytest_gpuaccept.parallel import in_parallel
from pytest_gpuaccept.record.card import Card, State
from pytest_gpuaccept.record.check import Check, Severity, worst
from pytest_gpuaccept.record.entries import Judged
from pytest_gpuaccept.rules import watch
from pytest_gpuaccept.rules.required import no_time_for

from .jobs.budget import SHORTEST_SOAK_S
from .jobs.soak_series import Series, SoakSamples
from .machine.dut import Dut
from .own_code.calls import EndedTest, checked_call
from .own_code.judging import CheckResult, Expectation
from .own_code.own_loads import BurnResult, OwnLoads, TrainingResult, training_asked
from .own_code.timing import Timing, time_function
from .own_code.users_code import UsersCall, run_users_function

if TYPE_CHECKING:
    from .session import Session

T = TypeVar("T")

_OWN_SOAK_S = 60.0  # where the run has no time budget


class _Handle:
    """The methods that the `gpu` and `machine` fixtures share."""

    def __init__(self, session: "Session", dut: Dut | None) -> None:
        self._session, self._runner, self._dut = session, session.runner, dut
        self._rig, self._recorder = session.rig, session.recorder
        self._checker, self._figures = session.checker, session.figures

    @property
    def _duts(self) -> list[Dut]:
        """This fixture's cards: its own one, or all of the machine's."""
        if self._dut:
            return [self._dut]
        return self._rig.duts

    def check(
        self,
        name: str,
        value: object = ...,
        *,
        at_least: float | None = None,
        at_most: float | None = None,
        equals: object = None,
        close_to: object = None,
        rtol: float | None = None,
        atol: float | None = None,
        unit: str = "",
        severity: Severity = "fail",
        advice: str = "",
        origin: str = "the test",
    ) -> CheckResult:
        """Judge a value or an array against the given bounds. With no value, run a built-in check.

        A failure fails the test at its end, not here.
        """
        __tracebackhide__ = True
        expected = Expectation(
            at_least=at_least,
            at_most=at_most,
            equals=equals,
            close_to=close_to,
            rtol=rtol,
            atol=atol,
            unit=str(unit),
            severity=severity,
            advice=str(advice),
            origin=str(origin),
        )
        if value is ...:
            return CheckResult.of(self._make_shipped(name, expected))
        judged = expected.judge(str(name), value)
        check = self._rig.record(judged, self._dut)
        self._session.test_checks.append(check)
        if not expected.compares:
            self._figures.add_own(replace(judged, gpu=check.gpu))
        return CheckResult.of(check)

    def _make_shipped(self, name: str, expected: Expectation) -> Check:
        __tracebackhide__ = True
        session = self._session
        expected.refuse_for_shipped(name)
        is_live = not self._rig.is_capture and not session.in_shipped_test
        if name in watch.HEAT and self._dut and is_live and self._recorder.tier != "gate":
            OwnLoads(session).warm_through(self._dut)  # an idle card is cool without a cooler
        earlier = len(session.test_checks)
        session.make_check(name, self._dut)
        made = session.test_checks[earlier:]
        made = [check for check in made if check.name == name] or made
        if not made:
            return Check(name=name, outcome="not-run")
        if not expected.has_range:
            return worst(*made)
        bounded = [self._hold_to_bounds(check, expected) for check in made]
        for check in bounded:  # not `record`: a later test is not held to this one's bounds
            self._recorder.write(Judged(check=check))
        session.test_checks += bounded
        return worst(*bounded, *(check for check in made if not check.lacks_limit))

    def _hold_to_bounds(self, shipped: Check, expected: Expectation) -> Check:
        """Judge a built-in check's value by the bounds that the test passed to `check`.

        A speed below the test's `at_least` is measured once more, and the better result counts.
        """
        __tracebackhide__ = True
        if not expected.is_too_slow(shipped):
            return expected.bound(shipped)
        again = self._checker.measure_again(shipped.name)
        timed = [x for x in again if x.subject == shipped.subject and isinstance(x.value, float)]
        if not timed:
            return expected.bound(shipped)
        best = max(shipped, *timed, key=lambda check: check.value or 0)
        seen = ", ".join(filter(None, (best.seen, "measured again for this bound")))
        return expected.bound(replace(best, seen=seen))

    def run(
        self, function: Callable[..., T], /, *args: object, timeout_s: float = 60, **kwargs: object
    ) -> T:
        """Call a function in a supervised process that sees this card, or all `gpus` in order."""
        __tracebackhide__ = True
        call = UsersCall(partial(function, *args, **kwargs), function)
        result: T = self._call([self._duts], call, timeout_s)[0]
        return result

    def train_resnet(
        self,
        *,
        batch_size: int | None = None,
        precision: Precision | None = None,
        framework: Framework | None = None,
        xla: bool | None = None,
    ) -> TrainingResult:
        """Time the shipped ResNet-50 on this card, or replicated over all `gpus`.

        The load's own checks count against the test.
        """
        __tracebackhide__ = True
        training = training_asked(
            self._recorder.spec.training,
            batch_size=batch_size,
            precision=precision,
            framework=framework,
            xla=xla,
        )
        self._claim(self._duts)
        return OwnLoads(self._session).train_resnet(self._duts, training)

    def _call(
        self,
        groups: list[list[Dut]],
        call: UsersCall,
        timeout_s: float,
        until: Callable[[], bool] | None = None,
    ) -> list[Any]:
        __tracebackhide__ = True
        end_test = self._session.end_test
        self._claim([dut for group in groups for dut in group])
        run = partial(
            run_users_function,
            self._runner,
            self._recorder,
            call=call,
            timeout_s=timeout_s,
            until=until,
        )
        if len(groups) == 1:  # on this thread, so that a timeout of pytest's also ends its worker
            results = [run(groups[0])]
        else:
            results = in_parallel(run, groups)
        # "fail" sorts first, so that one card's skip never hides another's failure.
        for ended in sorted(x for x in results if isinstance(x, EndedTest)):
            end_test(*ended)
        return [x for x in results if not isinstance(x, EndedTest)]

    def _claim(self, duts: list[Dut]) -> None:
        """Claim these cards for the test. Skip or fail it if one cannot be used."""
        __tracebackhide__ = True
        end_test = self._session.end_test
        if self._rig.is_capture:
            end_test("skip", "a capture cannot run anything")
        self._rig.before_claim(duts)
        for dut in duts:
            if not dut.set_aside:
                self._rig.claim(dut)
            if dut.set_aside:
                end_test("unavailable", f"GPU {dut.index} gets no load: {dut.set_aside}")


class Gpu(_Handle):
    """One card. Its `index` is NVML's, as nvidia-smi shows it."""

    def __init__(self, session: "Session", dut: Dut) -> None:
        super().__init__(session, dut)
        self.dut, self.index = dut, dut.index

    @property
    def card(self) -> Card:
        return self.dut.card

    @property
    def state(self) -> State:
        """The card's current readings, which are at most a second old."""
        return self._rig.refresh(self.dut)

    def burn(self, seconds: float = 60) -> BurnResult:
        """Run verified matrix products on the card for `seconds`. Return its speed and peaks."""
        __tracebackhide__ = True
        self._claim([self.dut])
        return OwnLoads(self._session).burn(self.dut, seconds)

    def time(
        self,
        function: Callable[..., object],
        /,
        *args: object,
        timeout_s: float = 60,
        **kwargs: object,
    ) -> Timing:
        """Time a function's work on the card, on any stream, as `run` would call it.

        If the function returns a function, that one is timed, and the first is its set-up.
        """
        __tracebackhide__ = True
        work = partial(checked_call, partial(function, *args, **kwargs))
        call = UsersCall(partial(time_function, work), function)
        timing: Timing = self._call([[self.dut]], call, timeout_s)[0]
        return timing

    def __repr__(self) -> str:
        return f"<{self.card.label}>"


class Machine(_Handle):
    """The machine, with its selected cards."""

    def __init__(self, session: "Session") -> None:
        super().__init__(session, None)
        self.gpus = tuple(Gpu(session, dut) for dut in self._rig.duts)
        self.host = self._rig.host

    def run_each(
        self, function: Callable[..., T], /, *args: object, timeout_s: float = 60, **kwargs: object
    ) -> dict[int, T]:
        """Do `gpu.run` on all cards at once, and return the results by `gpu.index`."""
        __tracebackhide__ = True
        call = UsersCall(partial(function, *args, **kwargs), function)
        results = self._call([[x] for x in self._rig.duts], call, timeout_s)
        return {gpu.index: result for gpu, result in zip(self.gpus, results, strict=True)}

    def __repr__(self) -> str:
        return f"<machine with {len(self.gpus)} GPUs>"


class OwnSoak(_Handle):
    """The `soak_with` fixture, which loads all cards with a user's function and monitors them."""

    def __call__(
        self,
        function: Callable[..., object],
        /,
        *args: object,
        seconds: float | None = None,
        timeout_s: float = 60,
        **kwargs: object,
    ) -> "Soak":
        """Call the function again and again on every card for `seconds`, and return the telemetry.

        Without `seconds`, it runs for its share of the run's time budget, or for 60 s if there is
        no budget. Each call must end within `timeout_s`.
        """
        __tracebackhide__ = True
        session, rig, recorder = self._session, self._rig, self._recorder
        if seconds is not None and not 0 < seconds < math.inf:
            raise ValueError(f"seconds must be a number above 0, not {seconds!r}")
        call = UsersCall(partial(function, *args, **kwargs), function)
        share_s = session.take_soak_time()
        from_budget = seconds is None and bool(session.settings.budget_s)
        if from_budget and share_s < SHORTEST_SOAK_S:
            check = recorder.record(no_time_for(getattr(function, "__name__", "a function")), None)
            session.end_test("unavailable", check.seen)
        if seconds is None:
            seconds = share_s if from_budget else _OWN_SOAK_S
        samples, ends_s = SoakSamples(recorder, session.folder), recorder.elapsed_s + seconds

        def is_over() -> bool:
            if session.stops_at_failure and recorder.any_failure:
                return True
            has_series = all(dut.index in samples.sampled for dut in rig.answering)
            return has_series and recorder.elapsed_s >= ends_s

        was_watching, rig.watching = rig.watching, True
        try:
            with samples.recording():
                self._call([[x] for x in rig.duts], call, timeout_s, is_over)
        finally:
            rig.watching = was_watching
            recorder.step("Closing checks")
            session.judge_readings()
        session.heated |= samples.loaded
        session.judge_gaps(samples, from_budget=from_budget)
        return Soak(samples, session.end_test)


class Soak:
    """The `soak` fixture: each card's telemetry from a finished soak."""

    def __init__(self, samples: SoakSamples, end_test: Callable[[str, str], None]) -> None:
        self._samples, self.duration_s = samples, samples.duration_s
        self._end_test = end_test

    def series(self, gpu: Gpu) -> Series:
        """Return the card's temperatures, power, clock and throttling, second by second."""
        self._require_load(gpu)
        return self._samples.series(gpu.index)

    # These can be an Absent. Any stands for it, so that a test can compare them under mypy.

    def peak_temperature_c(self, gpu: Gpu) -> float | Any:
        self._require_load(gpu)
        history = gpu.dut.history
        peak = history.core.peak
        if peak is None:
            return gpu.state.temperature_c
        return peak

    def peak_power_w(self, gpu: Gpu) -> float | Any:
        self._require_load(gpu)
        history = gpu.dut.history
        peak = history.power.peak
        if peak is None:
            return gpu.state.power_w
        return peak

    def _require_load(self, gpu: Gpu) -> None:
        """End the test if the soak gave this card no work: idle readings prove nothing."""
        __tracebackhide__ = True
        if gpu.index not in self._samples.loaded:
            why = gpu.dut.set_aside or "no load could run"
            self._end_test("unavailable", f"GPU {gpu.index} was not soaked: {why}")
