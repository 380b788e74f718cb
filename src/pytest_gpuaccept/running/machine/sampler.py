"""Samples every card each second, and stops the load on one that overheats or that others use."""

import time

from pytest_gpuaccept.parallel import in_background, in_parallel
from pytest_gpuaccept.probes import nvml
from pytest_gpuaccept.record.card import ClockEvent
from pytest_gpuaccept.record.reading import NOT_CAPTURED, Absent, known_or
from pytest_gpuaccept.rules import occupancy, power, thermal, watch
from pytest_gpuaccept.rules.history import LASTING_SAMPLES
from pytest_gpuaccept.rules.series import Streak
from pytest_gpuaccept.running.processes.deadlines import Deadlines
from pytest_gpuaccept.running.recorder import Recorder

from .dut import Dut
from .log_watch import LogWatch, add_events
from .rig import Rig

PERIOD_S = 1.0
_SNAPSHOT_EVERY_S = 600.0
_ALARMS = ClockEvent.HW_SLOWDOWN | ClockEvent.HW_THERMAL | ClockEvent.SW_THERMAL


class Sampler:
    """Reads every card once a second on background threads, and judges the readings."""

    def __init__(
        self, rig: Rig, recorder: Recorder, deadlines: Deadlines, kernel_log: LogWatch
    ) -> None:
        self._rig, self._recorder, self._deadlines = rig, recorder, deadlines
        self._kernel_log = kernel_log
        self._strangers = {dut: Streak() for dut in rig.duts}
        self._snapshot_s = dict.fromkeys(rig.duts, 0.0)

    def start(self) -> None:
        """Take the first readings now, and the rest in the background."""
        rig = self._rig
        self._kernel_log.read()
        in_parallel(self._begin, rig.duts)
        if self._recorder.journal and rig.no_gpu():  # no test will run, but the log may say why
            self._kernel_log.record_findings(rig.duts)
        if not rig.is_capture:
            in_background(self._repeat, None)
            for dut in rig.duts:
                in_background(self._repeat, dut)

    def settle(self, dut: Dut) -> None:
        """If the card looks too hot, wait until it has enough samples to rule out a glitch.

        This waits only early in a run, while there are fewer than LASTING_SAMPLES, and for 5 s at
        most.
        """
        history, rig = dut.history, self._rig
        flags = 0
        if dut.latest:
            flags = dut.latest.clock_events or 0
        if flags & _ALARMS or any(check.is_finding for check in watch.heat(history)):
            deadline = time.monotonic() + min(5 * PERIOD_S, self._deadlines.reading_s)
            while dut.reader and dut.unreachable is None and time.monotonic() < deadline:
                if history.samples >= LASTING_SAMPLES or rig.closing.wait(0.1):
                    return

    def read_full_state(self, dut: Dut) -> bool:
        """Read and record the card's full state and its peaks. Return False if it is lost."""
        self.pulse(dut)
        self._rig.refresh(dut, max_age_s=0)
        self._rig.snapshot(dut)
        history, measure = dut.history, self._recorder.measure
        for name, peak in (
            ("thermal.peak", history.core.peak),
            ("power.peak", history.power.peak),
            ("power.instant_peak", history.instant_peak_w),
            ("power.sampled_peak", history.sampled_peak_w),
        ):
            if peak is not None:
                measure(name, peak, dut.index)
        return dut.unreachable is None

    def pulse(self, dut: Dut) -> nvml.Pulse | None:
        """Read the card's sensors once. If that fails, set the card aside and return None."""
        if dut.reader is None or dut.unreachable is not None:
            return None
        pulse = dut.reader.ask(nvml.read_pulse)
        if not isinstance(pulse, Absent):
            if pulse.xids:
                add_events(dut, pulse.xids)
            return pulse
        if self._rig.closing.is_set():
            return None  # we ended its worker ourselves
        self._kernel_log.read()
        self._rig.refresh(dut, max_age_s=0)
        if dut.unreachable is None:  # it answers, but gives no temperature to keep it safe by
            self.judge(dut)
            self._rig.set_aside(dut, f"Its temperature cannot be monitored: {pulse}")
        return None

    def _begin(self, dut: Dut) -> None:
        rig = self._rig
        rig.snapshot(dut)
        if dut.unreachable is not None:
            rig.lose(dut, dut.unreachable, ask_again=False)
            if rig.is_capture and dut.xid_check.outcome == "fail":
                rig.record(dut.xid_check, dut)
        elif dut.card.name == NOT_CAPTURED and dut.xid_check.outcome == "fail":
            why = "The saved files have no readings of the card, and their kernel log shows a fault"
            rig.set_aside(dut, why)
        elif dut.reader is not None:
            watched = known_or(dut.reader.ask(nvml.watch_xids), False)
            if watched and not self._kernel_log.is_readable:
                dut.history.xids.add(())
                self._recorder.not_tested(
                    "Xids from before the run: the kernel log cannot be read by this user. "
                    "Those during the run came from the driver's events."
                )
            self._sample(dut)

    def _repeat(self, dut: Dut | None) -> None:
        rig, due = self._rig, time.monotonic()
        try:
            while dut is None or dut.unreachable is None:
                due = max(due + PERIOD_S, time.monotonic())
                if rig.closing.wait(due - time.monotonic()):
                    return
                if dut is None:
                    self._kernel_log.read()
                elif self._deadlines.was_fair(self._deadlines.reading_s):
                    self._sample(dut)
                    self._refresh_and_judge(dut)
        except Exception as error:  # a run that is no longer watched must not go on, or pass
            unwatched = [dut] if dut else rig.duts
            for each in unwatched:
                rig.lose(each, Absent("not-run", f"Sampling failed: {error!r}"))

    def _sample(self, dut: Dut) -> None:
        rig, load = self._rig, dut.load
        pulse = self.pulse(dut)
        if pulse is None:
            return
        dut.latest = pulse.sample
        if load != dut.load:  # it changed during the reading
            load = None
        dut.history.add_sample(pulse.sample, load)
        guarded = dut.idle_check is not None and not dut.set_aside
        too_hot = thermal.overheating(dut.history) if guarded else None
        if too_hot:
            rig.set_aside(dut, too_hot.seen)
        self._recorder.write(pulse.sample)
        if too_hot:
            rig.record(too_hot, dut, bounded=False)
            for check in (*watch.heat(dut.history), thermal.fans(dut.history)):
                self._recorder.record_if_new(check, dut.index)
        elif guarded and not dut.runs_foreign_code:
            self._look_for_strangers(dut, pulse)

    def _look_for_strangers(self, dut: Dut, pulse: nvml.Pulse) -> None:
        processes = known_or(pulse.processes, ())
        strangers = occupancy.foreign_processes(processes, self._rig.our_pids(dut, processes))
        # The driver goes on listing a worker of ours for a moment after it has ended.
        self._strangers[dut].add(bool(strangers))
        if self._strangers[dut].current >= LASTING_SAMPLES:
            check = occupancy.in_use_by(strangers)
            dut.yield_to_stranger()
            self._rig.set_aside(dut, f"Load was stopped. {check.seen}")
            self._rig.record(check, dut)

    def _refresh_and_judge(self, dut: Dut) -> None:
        """Refresh the full state of a card that has been loaded, and judge its telemetry.

        The full reading is slow, so it is taken every 5 s at first, lengthening to every 30 s. A
        snapshot of the state is also written to the journal at intervals.
        """
        rig, elapsed_s = self._rig, self._recorder.elapsed_s
        if dut.was_loaded or (rig.watching and dut.runs_foreign_code):
            max_age_s = min(max(elapsed_s / 20, 5), 30)
            if self._clocks_newly_fail(dut):
                max_age_s = 0
            rig.refresh(dut, max_age_s=max_age_s)
        if rig.watching and dut.unreachable is None and dut.history.samples % 2:
            self.judge(dut)
        if elapsed_s - self._snapshot_s[dut] >= _SNAPSHOT_EVERY_S:
            self._snapshot_s[dut] = elapsed_s
            rig.snapshot(dut)

    def _clocks_newly_fail(self, dut: Dut) -> bool:
        """Say whether `throttle.clocks` would fail now, with no failure or waiver of it on record.

        The caller then reads the card's power limit again, since a lowered one may explain the low
        clock.
        """
        earlier = self._recorder.worst("throttle.clocks", dut.index)
        on_record = earlier is not None and (earlier.outcome == "fail" or bool(earlier.waiver))
        return not on_record and power.clocks(dut.history).outcome == "fail"

    def judge(self, dut: Dut) -> None:
        """Apply the rules of `watch.during_load` to the card, and record new or worse findings.

        The kernel log's new findings about the machine are recorded too.
        """
        for check in watch.during_load(dut.history, self._rig.histories):
            self._recorder.record_if_new(check, dut.index)
        self._kernel_log.record_findings()
