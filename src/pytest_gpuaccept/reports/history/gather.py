"""Finds runs for `gpuaccept history`, and follows each card through them by its UUID."""

import os
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from pytest_gpuaccept.record.card import State
from pytest_gpuaccept.record.check import Subject
from pytest_gpuaccept.record.entries import Source, Start
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.record.journal import JOURNAL_NAME
from pytest_gpuaccept.record.reading import known
from pytest_gpuaccept.record.result import RESULT_NAME, GpuResult, Result

from .. import words
from ..clearing.ledger import Ledger, OpenFailure, by_machine
from ..clearing.runs import RunRecord, record_of
from ..outputs import result_builder_of, result_of
from ..run_search import runs_under
from .points import Measure, points_of

MAX_RUNS = 20_000
_ABSURD = 2**64  # beyond any counter, and its square may not fit a float
_MOST_READERS, _RUNS_AT_A_TIME = 4, 10


class RunValue(NamedTuple):
    """One run's value of a figure, and the floor that it was judged by."""

    at: float  # the run's start, in seconds since 1970
    value: float
    floor: float | None


class CardEvent(NamedTuple):
    """A change since the previous run, such as a new driver or power limit."""

    at: float
    text: str


class FailedRun(NamedTuple):
    """The checks that a card or machine failed in one run, and why no later run clears them."""

    at: float
    checks: tuple[str, ...]
    why: str


@dataclass(eq=False)
class Track:
    """The history of one card, machine or other part.

    Real, simulated and captured runs have separate tracks.
    """

    source: Source
    host: str = ""
    card: GpuResult | None = None
    part: str = ""
    times: list[float] = field(default_factory=list)
    failed_at: list[float] = field(default_factory=list)
    open_failures: list[FailedRun] = field(default_factory=list)
    is_replaced: bool = False  # another card has since been seen in its place
    series: dict[Measure, list[RunValue]] = field(default_factory=dict)
    events: list[CardEvent] = field(default_factory=list)
    facts: dict[str, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        subject: Subject = self.part or None
        if self.card:
            subject = self.card.index
        where = f"{words.clip(self.host, 80)}: {words.subjects([subject])}"
        return {"simulation": "SIMULATED ", "capture": "CAPTURE "}.get(self.source, "") + where


@dataclass
class History:
    """The figures and failures of every card and machine, over all the runs that were read."""

    tracks: list[Track]
    times: list[float]  # of every run
    skipped: list[str]  # for each run that was left out, the reason


@dataclass
class _HistoryRun:
    """What the history needs of one run, held in memory until all runs are read and sorted."""

    at: float
    result: Result  # with only the checks that failed or did not run, and no figures
    record: RunRecord
    power_limits_w: dict[int, float | None]
    readings: list[tuple[Subject, Measure, RunValue]]


def gather(paths: Iterable[Path]) -> History:
    """Read every run at or under these paths into a history. Unreadable ones are listed in it."""
    runs: dict[object, _HistoryRun] = {}
    skipped: list[str] = []
    for run in _read_all(_find_runs(paths, skipped)):
        if isinstance(run, str):
            skipped.append(run)
        else:  # copies of one run count once
            key = run.record.key
            runs[key] = max(runs.get(key, run), run, key=lambda copy: len(copy.readings))
    if not runs:
        why = f"none of these holds a {JOURNAL_NAME} or {RESULT_NAME}."
        if skipped:
            why = skipped[0]
        raise InputError(f"there is no run to show: {why}")
    builder = _TrackBuilder()
    for run in sorted(runs.values(), key=lambda run: run.at):
        builder.add(run)
    builder.add_open_failures()
    tracks = sorted(builder.tracks.values(), key=_sort_key)
    return History(tracks, sorted(run.at for run in runs.values()), skipped)


def _find_runs(paths: Iterable[Path], skipped: list[str]) -> list[Path]:
    found: list[Path] = []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist.")
        for run in _runs_at(path, skipped):
            found.append(run)
            if len(found) > MAX_RUNS:
                raise InputError(f"there are over {MAX_RUNS:,} runs: name fewer folders.")
    return found


def _runs_at(path: Path, skipped: list[str]) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    yield from runs_under(path, on_problem=skipped.append)


def _read_all(paths: list[Path]) -> Iterator[_HistoryRun | str]:
    """Yield each run, or the reason why it cannot be shown. Many are read in parallel."""
    if len(paths) <= _RUNS_AT_A_TIME:
        yield from map(_read, paths)
        return
    with ProcessPoolExecutor(min(os.cpu_count() or 1, _MOST_READERS)) as readers:
        yield from readers.map(_read, paths, chunksize=_RUNS_AT_A_TIME)


def _read(path: Path) -> _HistoryRun | str:
    try:
        result, start, states = _result_and_states(path)
    except (InputError, OSError) as error:
        return str(error)
    if result.ending == "in-progress":
        return f"{path} holds a run that has not ended."
    started = words.start_of(result)
    if started is None:
        return f"{path} does not say when its run began."
    at = started.timestamp()
    readings = [
        (x.subject, _shared(x.measure), RunValue(at, x.value, x.floor))
        for x in points_of(result, states)
        if abs(x.value) < _ABSURD
    ]
    unmet = tuple(check for check in result.checks if check.outcome in ("fail", "not-run"))
    limits_w = {gpu: known(state.power_limit_w) for gpu, state in states.items()}
    brief = replace(result, checks=unmet, measurements=())
    return _HistoryRun(at, brief, record_of(result, start), limits_w, readings)


@lru_cache(maxsize=256)
def _shared(measure: Measure) -> Measure:
    """Return one copy of equal measures, to save memory: every card of every run has the same."""
    return measure


def _result_and_states(path: Path) -> tuple[Result, Start | None, dict[int, State]]:
    """Return a run's result, its journal's Start entry, and each card's last state.

    With no journal, the result comes from result.json, and there is no Start entry or state.
    """
    folder = path.parent if path.name in (RESULT_NAME, JOURNAL_NAME) else path
    if not (folder / JOURNAL_NAME).exists():
        return result_of(path), None, {}
    builder, unfinished = result_builder_of(folder)
    return builder.result(unfinished), builder.start, builder.last_states


class _TrackBuilder:
    """Takes runs in the order of time, and adds each to the tracks of its cards and its machine."""

    def __init__(self) -> None:
        self.tracks: dict[object, Track] = {}
        self._last_in: dict[object, Track] = {}  # the card that was last seen in each slot
        self._tracks_of: dict[RunRecord, dict[Subject, Track]] = {}

    def add(self, run: _HistoryRun) -> None:
        result = run.result
        here: dict[Subject, Track] = {
            x.index: self._card(result, x) for x in result.gpus if x.selected
        }
        subjects = (*(x.subject for x in result.checks), *(x for x, _, _ in run.readings))
        for part in dict.fromkeys((None, *subjects)):
            if not isinstance(part, int):
                key, new = (result.source, result.hostname, part), Track(result.source)
                here[part] = self.tracks.setdefault(key, new)
                here[part].part = part or ""
        self._tracks_of[run.record] = here
        for subject, track in here.items():
            track.host = result.hostname
            track.times.append(run.at)
            if any(check.subject == subject for check in run.record.failures):
                track.failed_at.append(run.at)
            _note_changes(track, run)
        for subject, measure, reading in run.readings:
            if subject in here:
                here[subject].series.setdefault(measure, []).append(reading)

    def add_open_failures(self) -> None:
        """Add to each track its failures that no later run has cleared."""
        standing: dict[object, OpenFailure] = {}
        for source in {run.source for run in self._tracks_of}:
            machines = by_machine(run for run in self._tracks_of if run.source == source)
            ledger = Ledger(machines, time.time())
            for each in (x for name in machines for x in ledger.standing(name).failures):
                run, check = each.failure
                standing[run, check.name, check.subject] = each
        latest: dict[tuple[Track, str], OpenFailure] = {}
        for each in sorted(standing.values(), key=lambda x: x.failure.run.at or 0.0):
            (run, check), tracks = each.failure, self._tracks_of[each.failure.run]
            latest[tracks.get(check.subject, tracks[None]), check.name] = each
        names: dict[tuple[Track, float, str], list[str]] = defaultdict(list)
        for (track, name), each in latest.items():
            names[track, each.failure.run.at or 0.0, each.why].append(name)
        for (track, at, why), checks in names.items():
            track.open_failures.append(FailedRun(at, tuple(checks), why))

    def _card(self, result: Result, card: GpuResult) -> Track:
        """Return the Track that holds this card's history, and create it if the card is new.

        A card with no UUID, as when it has fallen off the bus, is taken for the last card seen in
        its slot. A card that another has displaced from its slot is marked as replaced.
        """
        places = [(result.source, result.hostname, x) for x in (card.pci, card.index)]
        by_address, by_index = places
        place = by_index if card.pci is None else by_address
        former = self._last_in.get(place)
        if card.uuid is None and former:
            return former
        track = self.tracks.setdefault((result.source, card.uuid or place), Track(result.source))
        if card.pci and former and former.card:
            former.is_replaced |= (former.host, former.card.pci) == (result.hostname, card.pci)
        track.card, track.is_replaced = card, False
        self._last_in.update(dict.fromkeys(places, track))
        return track


def _note_changes(track: Track, run: _HistoryRun) -> None:
    facts = {"Driver": run.result.driver, "gpuaccept": run.result.software.get("pytest-gpuaccept")}
    card = track.card
    if card:
        limit_w = run.power_limits_w.get(card.index)
        facts |= {"VBIOS": card.vbios, "Host": track.host, "PCI address": card.pci}
        if limit_w:
            facts["Power limit"] = f"{limit_w:g} W"
    for name, now in facts.items():
        if now:
            was = track.facts.get(name, now)
            if was != now:
                track.events.append(CardEvent(run.at, f"{name} changed from {was} to {now}"))
            track.facts[name] = now


def _sort_key(track: Track) -> tuple[object, ...]:
    index = track.card.index if track.card else 0
    return track.source != "hardware", track.source, track.host, not track.card, index, track.part
