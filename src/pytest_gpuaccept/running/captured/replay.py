"""Applies the soak's rules to the samples of a saved telemetry log, and collects its plots."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from pytest_gpuaccept.probes.capture.series.samples import COUNTERS_EVERY_S, LoggedRow
from pytest_gpuaccept.probes.capture.snapshots import why_lost
from pytest_gpuaccept.record.card import ClockEvent, State
from pytest_gpuaccept.record.check import WORST_LAST, Check
from pytest_gpuaccept.record.entries import Judged, Sample
from pytest_gpuaccept.record.reading import NOT_CAPTURED, known
from pytest_gpuaccept.reports.timeline import TimelineBuilder
from pytest_gpuaccept.reports.words import duration
from pytest_gpuaccept.rules import throttling, watch
from pytest_gpuaccept.rules.history import LASTING_SAMPLES, CardHistory, LoadKind, captured_history
from pytest_gpuaccept.rules.regulation import HOT_C

_JUDGED_EVERY_S, _JUDGED_EVERY_SHARE = 10.0, 0.04  # of the time so far, once that is longer
_SILENT_S, _SILENT_STEPS = 10.0, 10
_FAR_APART_S = 30.0  # a flicker is too brief to be caught by rows this far apart


class LogReplay:
    """Judges one telemetry log row by row, in memory that does not grow with its length."""

    def __init__(self, dumped: Mapping[int, CardHistory], load: LoadKind) -> None:
        """Start with no rows read.

        `dumped` maps each card's index to its readings from the capture's other files, such as its
        power limit. `load` is the kind of load that the cards were under while the log was written.
        """
        self._dumped, self._load = dumped, load
        self.histories: dict[int, CardHistory] = {}
        self.timeline = TimelineBuilder()
        self.duration_s = 0.0
        # The worst outcome of each check, with the time at which it was first seen.
        self.found: dict[tuple[str, int], Judged] = {}
        self._sampled_s: dict[int, float] = {}
        self._state_s: dict[int, float] = {}
        self._lost: set[int] = set()

    @property
    def step_s(self) -> float:
        """The mean time from one sample of a card to its next."""
        most = max((history.samples for history in self.histories.values()), default=1)
        return self.duration_s / max(most - 1, 1)

    def run(self, rows: Iterable[LoggedRow]) -> None:
        histories, sampled_s, lost, load = self.histories, self._sampled_s, self._lost, self._load
        plot, due_s = self.timeline.add, _JUDGED_EVERY_S
        for sample, is_judged, state in rows:
            gpu, time_s = sample.gpu, sample.t
            if time_s > due_s:
                self._judge_all(due_s)
                due_s = time_s + max(_JUDGED_EVERY_S, time_s * _JUDGED_EVERY_SHARE)
            if state is not None:
                self._add_state(gpu, time_s, state)
            if gpu in lost:
                continue
            plot(sample)
            if sample.clock_events and time_s - sampled_s.get(gpu, time_s) >= _FAR_APART_S:
                self._judge_alone(sample)
            sampled_s[gpu] = time_s
            if is_judged:
                histories[gpu].add_sample(sample, load)
        self.duration_s = max(sampled_s.values(), default=0.0)
        everyone = list(histories.values())
        for gpu, history in histories.items():
            self._keep(gpu, sampled_s[gpu], watch.after_load(history, everyone))
            self._look_for_silence(gpu)

    def _add_state(self, gpu: int, time_s: float, state: State) -> None:
        why = why_lost(state)
        if why is not None:
            self._lost.add(gpu)
            self._keep(gpu, time_s, [Check(name="gpu.reachable", outcome="fail", seen=str(why))])
            return
        self._lost.discard(gpu)
        if state.power_limit_w == NOT_CAPTURED:
            state = replace(state, power_limit_w=self._dumped[gpu].state.power_limit_w)
        history = self.histories.get(gpu)
        if history is None:
            history = self.histories[gpu] = CardHistory(self._dumped[gpu].card, state)
        else:
            # The counters stood still until lately, so their rise is not spread over that time.
            unchanged_s = min(self._sampled_s[gpu], time_s - COUNTERS_EVERY_S)
            if unchanged_s > self._state_s[gpu]:
                history.add_state(unchanged_s, history.state)
            history.add_state(time_s, state)
        self._state_s[gpu] = time_s
        # A state may be gone by the next judging. Flags are left to that: one may be a flicker.
        rules = (rule for name, rule in watch.HEALTH.items() if name != "throttle.hardware")
        self._keep(gpu, time_s, (rule(history) for rule in rules))

    def _judge_all(self, time_s: float) -> None:
        self.duration_s = max(self._sampled_s.values(), default=0.0)
        everyone = list(self.histories.values())
        for gpu, history in self.histories.items():
            if history.samples >= LASTING_SAMPLES:
                self._keep(gpu, time_s, watch.during_load(history, everyone))
                self._look_for_silence(gpu)

    def _judge_alone(self, sample: Sample) -> None:
        """Judge a sample on its own if it shows a hot card in hardware thermal slowdown.

        This is for logs whose rows are too far apart to show whether a slowdown lasted.
        """
        events, core_c = sample.clock_events or 0, sample.temperature_c or 0
        if core_c >= HOT_C and events & ClockEvent.HW_THERMAL:
            state = State(temperature_c=core_c, clock_events=events)
            moment = captured_history(self.histories[sample.gpu].card, state)
            self._keep(sample.gpu, sample.t, [throttling.slowdown(moment)])

    def _look_for_silence(self, gpu: int) -> None:
        """Warn if a card's readings stop before the log ends.

        The card may be lost, with nvidia-smi's error printed somewhere else.
        """
        history, last_s = self.histories[gpu], self._sampled_s[gpu]
        if _has_readings(history.first) and not _has_readings(history.state):
            last_s = self._state_s[gpu]  # dmon goes on with dashes
        if self.duration_s - last_s > max(_SILENT_S, _SILENT_STEPS * self.step_s):
            seen = f"Its readings stop after {duration(last_s)}, while the log goes on"
            self._keep(gpu, last_s, [Check(name="gpu.reachable", outcome="warn", seen=seen)])

    def _keep(self, gpu: int, time_s: float, checks: Iterable[Check]) -> None:
        for check in checks:
            if check.outcome == "not-run":
                continue  # the log lacks the reading, or did at that moment
            earlier = self.found.get((check.name, gpu))
            weight = WORST_LAST.index(check.outcome)
            if earlier is None or weight > WORST_LAST.index(earlier.check.outcome):
                self.found[check.name, gpu] = Judged(t=time_s, check=check)
            elif check.outcome == earlier.check.outcome:
                self.found[check.name, gpu] = Judged(t=earlier.t, check=check)


def _has_readings(state: State) -> bool:
    sensors = (state.temperature_c, state.power_w, state.sm_mhz, state.utilization_percent)
    return any(known(reading) is not None for reading in sensors)
