"""Judges the telemetry logs in a capture, and writes their plots to the journal."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from pytest_gpuaccept.probes.capture.series.log import SeriesLog
from pytest_gpuaccept.probes.capture.series.samples import LoggedRow
from pytest_gpuaccept.probes.capture.tools.gpu_burn import BurnRun
from pytest_gpuaccept.record.card import State
from pytest_gpuaccept.record.check import Check
from pytest_gpuaccept.record.entries import Judged, LoggedPlots, Sample
from pytest_gpuaccept.record.reading import known
from pytest_gpuaccept.reports.words import duration, subjects
from pytest_gpuaccept.running.machine.rig import Rig
from pytest_gpuaccept.running.recorder import Recorder

from .replay import LogReplay

_RATES = ("pcie.replays", "ecc.corrected")
_LONGEST_LIKELY_STEP_S = 10


class SeriesJudge:
    """Applies the soak's rules to a capture's telemetry logs, and records their plots."""

    def __init__(self, rig: Rig, recorder: Recorder) -> None:
        self._rig, self._recorder = rig, recorder
        self._dumped = {dut.index: dut.history for dut in rig.present}
        self._plotted_until_s: dict[int, float] = {}

    def series(self, file: str, series: SeriesLog, gpus: Sequence[int]) -> Iterator[Check]:
        replay = LogReplay(self._dumped, "logged")
        replay.run(series.rows(gpus))
        unlogged = {
            "throttle.thermal": not series.shows_thermal_flags,
            "throttle.hardware": not series.shows_brake_flags,
        }
        for key, judged in list(replay.found.items()):
            if judged.check.outcome == "pass" and unlogged.get(judged.check.name):
                del replay.found[key]
            elif not series.has_times:
                replay.found[key] = replace(judged, check=_at_any_interval(judged.check))
        if not series.has_times:
            self._recorder.note(f"{file} has no timestamps, so its rows are taken as 1 s apart.")
        if series.first_unread:
            self._recorder.note(f"{file}: not all was read. In one row {series.first_unread}.")
        self._plot(file, series.tool, replay)
        yield from self._checks(file, series.tool, replay)

    def temperatures(self, file: str, run: BurnRun, gpus: Sequence[int]) -> Iterator[Check]:
        """Yield checks of the core temperatures that gpu-burn printed, and plot them if it can.

        gpu-burn prints no times, so each is worked out from its percentage of progress. The plot
        needs the run's length.
        """
        replay = LogReplay(self._dumped, "burn")
        replay.run(_burn_rows(run, gpus))
        is_worked = all(x.products > 0 and x.died_at_percent is None for x in run.workers)
        is_named = all(known(self._dumped[gpu].card.name) for gpu in gpus)
        wanted = ["thermal.core"]
        if is_worked and is_named:
            wanted.append("thermal.peers")
        replay.found = {key: x for key, x in replay.found.items() if x.check.name in wanted}
        if run.length_s:
            self._plot(file, "gpu-burn", replay)
        for check in self._checks(file, "gpu-burn", replay, has_times=bool(run.length_s)):
            yield replace(check, seen=f"By gpu-burn's readings. {check.seen}".strip())

    def _checks(
        self, file: str, tool: str, replay: LogReplay, *, has_times: bool = True
    ) -> Iterator[Check]:
        for (_, gpu), judged in replay.found.items():
            check = replace(judged.check, gpu=gpu)
            if check.is_finding:
                evidence = f"Seen in {file} ({tool})"
                if has_times:
                    evidence += f", by {duration(judged.t)} into the log"
                check = replace(check, evidence=(evidence,))
            yield check
        for gpu in self._selected(replay):
            history = replay.histories[gpu]
            for name, sensor in (("thermal.peak", history.core), ("power.peak", history.power)):
                if sensor.peak is not None:
                    self._recorder.measure(name, sensor.peak, gpu, variant=file)

    def _selected(self, replay: LogReplay) -> list[int]:
        return [x.index for x in self._rig.duts if x.index in replay.histories]

    def _plot(self, file: str, tool: str, replay: LogReplay) -> None:
        """Write a telemetry log's plots to the journal.

        On the time axis, they start where any earlier log of the same cards ended.
        """
        gpus = self._selected(replay)
        if not gpus:
            return
        start_s = max(self._plotted_until_s.get(gpu, 0.0) for gpu in gpus)
        end_s = start_s + replay.duration_s
        self._plotted_until_s.update(dict.fromkeys(gpus, end_s + replay.step_s))
        note = f"{file} ({tool}) covers {duration(replay.duration_s)} of {subjects(gpus)}"
        if start_s:
            note += f", and is plotted from {duration(start_s)} on"
        self._recorder.note(f"{note}.")
        shows_total = len(gpus) == len(replay.histories) == len(self._rig.duts)
        plotted: list[int | None] = list(gpus)
        if shows_total:
            plotted.append(None)
        for gpu in plotted:
            findings = (
                Judged(t=x.t, check=self._recorder.spec.apply(replace(x.check, gpu=gpu)))
                for (_, of), x in replay.found.items()
                if of == gpu
            )
            self._recorder.write(
                LoggedPlots(
                    gpu=gpu,
                    start_s=start_s,
                    duration_s=replay.duration_s,
                    step_s=replay.step_s,
                    traces=replay.timeline.extremes(gpu),
                    findings=tuple(x for x in findings if x.check.is_finding),
                )
            )


def _at_any_interval(check: Check) -> Check:
    """Lower an error rate's failure to a warning, unless a tenth of that rate would fail too.

    This is for a log without timestamps. Its rates assume rows 1 s apart, but the rows may have
    been as much as 10 s apart.
    """
    if check.name not in _RATES or check.outcome != "fail" or check.limit is None:
        return check
    if not isinstance(check.value, int | float):
        return check
    if check.limit.outcome(check.value / _LONGEST_LIKELY_STEP_S) == "fail":
        return check
    return replace(check, outcome="warn", seen="The log has no timestamps, so the rate is unsure")


def _burn_rows(run: BurnRun, gpus: Sequence[int]) -> Iterator[LoggedRow]:
    begun = set()
    for percent, temperatures_c in run.temperatures_c.items():
        time_s = percent * (run.length_s or 1000) / 100
        for gpu, temperature_c in zip(gpus, temperatures_c, strict=True):
            if temperature_c:
                state = None if gpu in begun else State(temperature_c=temperature_c)
                begun.add(gpu)
                yield LoggedRow(Sample(t=time_s, gpu=gpu, temperature_c=temperature_c), True, state)
