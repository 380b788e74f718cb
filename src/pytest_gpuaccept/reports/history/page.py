"""Presents the report of `gpuaccept history`, as one HTML page and as lines for the terminal."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from pytest_gpuaccept.rules.drift import FEWEST_RUNS

from .. import words
from ..pages import environment
from . import charts, findings
from .charts import Chart
from .gather import History, Track
from .points import Measure

GENERATOR = '<meta name="generator" content="gpuaccept history">'
MOST_CHARTED = 64  # cards and machines with no finding


@dataclass
class HistoryRow:
    """A row of the history page: one card, machine or other part, with its history and drifts."""

    track: Track
    drifts: list[findings.DriftFinding]

    @property
    def has_finding(self) -> bool:
        return self.state[0] in ("fail", "warn")

    @cached_property
    def state(self) -> tuple[str, str]:
        """The CSS class and the label of its status."""
        if self.track.open_failures:
            return "fail", "Failed"
        if self.track.is_replaced:
            return "quiet", "Replaced"
        if self.drifts:
            return "warn", "Drifting"
        if findings.can_show_drift(self.track):
            return "pass", "Steady"
        return "not-run", "Too few runs"

    def zero_counts(self) -> list[Measure]:
        series = self.track.series
        return [x for x in series if not x.unit and not any(run.value for run in series[x])]

    def charts(self) -> list[Chart]:
        """Return a chart for each series, drifting ones first. Counts that stayed at 0 get none."""
        series, zero = self.track.series, self.zero_counts()
        shown = sorted((x for x in series if x not in zero), key=lambda x: not self.is_drifting(x))
        return [charts.chart(self.track, measure, series[measure]) for measure in shown]

    def is_drifting(self, measure: Measure) -> bool:
        return any(drift.measure == measure for drift in self.drifts)


class HistoryReport:
    """Looks for drift in a history, and presents it as a page or as lines for the terminal."""

    def __init__(self, history: History) -> None:
        self.history = history
        tracks = (x for x in history.tracks if x.card or x.series or x.open_failures)
        self.rows = [HistoryRow(track, findings.drifts_of(track)) for track in tracks]
        self.named = sorted(
            (row for row in self.rows if row.has_finding), key=lambda x: not x.track.open_failures
        )
        self.sources = sorted({track.source for track in history.tracks})

    def headline(self) -> tuple[str, str, str]:
        """Return the summary of the whole history: its CSS class, a label and a sentence."""
        is_real = "hardware" in self.sources  # then a rehearsal beside it counts for nothing
        rows = [row for row in self.rows if row.track.source == "hardware" or not is_real]
        failed, drifting = (sum(row.state[0] == x for row in rows) for x in ("fail", "warn"))
        cards = [row.state[0] for row in rows if row.track.card and not row.track.is_replaced]
        counts = (
            (failed, "failed"),
            (drifting, "drifting"),
            (cards.count("pass"), "steady"),
            (cards.count("not-run"), f"with under {FEWEST_RUNS} comparable runs under load"),
        )
        found = ", ".join(f"{count} {what}" for count, what in counts if count)
        times = self.history.times
        span = " to ".join(dict.fromkeys(map(findings.day, (times[0], times[-1]))))
        sentence = f"{found or 'No card was read'}. {words.counted(len(times), 'run')}, {span}."
        if failed:
            return "fail", "FAILED", sentence
        if drifting:
            return "warn", "DRIFT", sentence
        if set(cards) == {"pass"}:
            return "pass", "STEADY", sentence
        return "incomplete", "NOT KNOWN", sentence

    def lines(self) -> Iterator[str]:
        yield from (f"Left out: {why}" for why in self.history.skipped)
        for row in self.named:
            card = row.track.card
            identifiers = words.identifiers(card) if card else []
            yield words.with_detail(row.track.name, ", ".join(identifiers))
            yield from (f"  {failure}" for failure in findings.failures_of(row.track))
            yield from (f"  {drift.seen}" for drift in row.drifts)
        _, word, sentence = self.headline()
        if self.sources == ["simulation"]:
            word = f"SIMULATED {word}"
        yield f"{word}: {sentence}"

    def html(self) -> str:
        quiet = [row for row in self.rows if not row.has_finding]
        template = environment().get_template("history.html")
        return template.render(
            report=self,
            charted=[*self.named, *quiet[:MOST_CHARTED]],
            uncharted=len(quiet[MOST_CHARTED:]),
            frame=charts,
            findings=findings,
            fewest_runs=FEWEST_RUNS,
        )
