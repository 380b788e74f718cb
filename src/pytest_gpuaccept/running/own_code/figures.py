"""Records the numbers that a user's tests check, and compares measurements with a baseline run."""

from collections.abc import Iterator
from pathlib import Path

from pytest_gpuaccept.probes.system import is_simulation
from pytest_gpuaccept.record.catalogue import is_declared
from pytest_gpuaccept.record.check import Check
from pytest_gpuaccept.record.entries import Better, Entry, Measurement
from pytest_gpuaccept.record.journal import JOURNAL_NAME, read_journal
from pytest_gpuaccept.record.result import RESULT_NAME
from pytest_gpuaccept.reports.outputs import result_of
from pytest_gpuaccept.rules.regression import Baseline, figure_title
from pytest_gpuaccept.running.machine.dut import Dut
from pytest_gpuaccept.running.recorder import Recorder
from pytest_gpuaccept.running.settings import Settings

_TIMES = ("s", "ms", "us", "µs", "ns")


def read_baseline(settings: Settings) -> Baseline | None:
    if settings.baseline is None:
        return None
    run = Path(settings.baseline)
    return Baseline(settings.baseline, result_of(run), _journaled_measurements(run))


def _journaled_measurements(run: Path) -> Iterator[Measurement]:
    """Yield the measurements in the journal of a run's folder or result.json, if it has one."""
    folder = run
    if run.name == RESULT_NAME:
        folder = run.parent
    if (folder / JOURNAL_NAME).exists():
        yield from (entry for entry in read_journal(folder) if isinstance(entry, Measurement))


def refuse_unlike(baseline: Baseline, duts: list[Dut]) -> None:
    """Raise InputError if the baseline is of other card models, or only one run is simulated."""
    if duts:
        baseline.refuse_unlike((dut.card for dut in duts), simulated=is_simulation())


class Figures:
    """Records the figures of a user's tests, and compares figures with a baseline run's."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.baseline: Baseline | None = None
        self.variant = ""  # the running test's parameters
        self._own: dict[object, float] = {}
        self._unjudged: dict[object, Measurement] = {}
        self._compared: set[str] = set()

    def hold_to(self, baseline: Baseline | None) -> None:
        if baseline is not None:
            self.baseline = baseline
            self._recorder.listeners.append(self._listen)

    def add_own(self, check: Check) -> None:
        """Record the number that a user's test passed to `check` as a measurement.

        If the same check is repeated, the worst value is recorded, where its bounds or unit show
        which direction is worse.
        """
        value = check.value
        if isinstance(value, bool) or not isinstance(value, int | float) or is_declared(check.name):
            return
        key, better = (check.name, check.gpu, self.variant), _better(check)
        if better is not None:
            worse = min if better == "higher" else max
            value = self._own[key] = worse(value, self._own.get(key, value))
        figure = Measurement(
            name=check.name,
            value=float(value),
            unit=check.unit,
            gpu=check.gpu,
            variant=self.variant,
            better=better,
        )
        self._recorder.write(figure)

    def judge_new(self, duts: list[Dut]) -> list[Check]:
        """Compare the measurements since the last call with the baseline, and record the checks.

        Where one was repeated, its latest value counts.
        """
        with self._recorder.lock:
            figures, self._unjudged = self._unjudged.values(), {}
        checks = []
        for figure in figures:
            check = self._judge(figure, duts)
            if check is not None:
                checks.append(self._recorder.record(check, figure.gpu))
                self._compared.add(figure_title(figure))
        return checks

    def take_compared(self) -> set[str]:
        """Return the titles of the figures compared with the baseline since the last call."""
        compared, self._compared = self._compared, set()
        return compared

    def behind_baseline(self, duts: list[Dut]) -> set[str]:
        """Return the names of the measurements that are worse than the baseline run's allow.

        Only those that `judge_new` has not yet judged are compared, and nothing is recorded.
        """
        with self._recorder.lock:
            figures = list(self._unjudged.values())
        checks = [(figure.name, self._judge(figure, duts)) for figure in figures]
        return {name for name, check in checks if check is not None and check.is_finding}

    def _judge(self, figure: Measurement, duts: list[Dut]) -> Check | None:
        assert self.baseline is not None
        card = next((x.card for x in duts if x.index == figure.gpu), None)
        return self.baseline.judge(figure, card)

    def _listen(self, entry: Entry) -> None:
        if isinstance(entry, Measurement):
            self._unjudged[entry.name, entry.subject, entry.variant, entry.peer] = entry


def _better(check: Check) -> Better | None:
    """Say whether a higher or a lower value is better; None if the bounds and unit do not tell."""
    limit = check.limit
    if limit is not None and limit.at_least is not None and limit.at_most is None:
        return "higher"
    if limit is not None and limit.at_least is None and limit.at_most is not None:
        return "lower"
    if check.unit.endswith(("/s", "FLOPS")):
        return "higher"
    if check.unit in _TIMES:
        return "lower"
    return None
