"""Shows a run's progress: as a live table on a terminal, and as plain lines in a log."""

import os
import queue
import time
from concurrent.futures import Future
from contextlib import suppress
from typing import TextIO, cast

from pytest_gpuaccept.parallel import in_background
from pytest_gpuaccept.record import entries as e
from pytest_gpuaccept.record.check import Check, Subject, worst
from pytest_gpuaccept.record.reading import known_or
from pytest_gpuaccept.reports.words import duration, printable

from .failures import describe
from .processes.signals import PipeSafeStream

_LINE_EVERY_S = 30.0
_WORTH_STOPPING_S = 120.0  # of the budget that is left
_MAY_STOP = "This run has failed. You may stop it now with Ctrl-C and repair the fault."
_COLOURS = {"FAIL": "red", "WARN": "yellow", "NOT-": "yellow"}


class _Status:
    """The current step and each card's latest readings, gathered from the entries."""

    def __init__(self, start: e.Start) -> None:
        self._start = start
        self._began = time.monotonic()
        self._step = "Reading the cards"
        self._names: dict[int, str] = {}
        self._samples: dict[int, e.Sample] = {}
        self._rates: dict[Subject, str] = {}
        self._set_aside: dict[int | None, str] = {}
        self._told: dict[tuple[str, Subject], Check] = {}
        self._reasons_told: set[str] = set()
        self._has_failed = False

    def add(self, entry: e.Entry) -> str | None:
        """Update the status from a journal entry.

        Return a line to print for a note, a new finding or a check that did not run; else None.
        """
        match entry:
            case e.Inventory():
                cards = (card for card in entry.cards if card.index in entry.selected)
                self._names = {x.index: printable(known_or(x.name, "unknown model")) for x in cards}
            case e.Step():
                self._step, self._rates = printable(entry.name), {}
            case e.Sample():
                self._samples[entry.gpu] = entry
            case e.Rate():
                self._rates[entry.subject] = f"{entry.value:.4g} {entry.unit}"
            case e.Event(what="set-aside"):
                self._set_aside[entry.gpu] = "set aside"
                if entry.gpu is not None:
                    self._samples.pop(entry.gpu, None)  # a lost card sends no newer one
            case e.Event(what="note", gpu=None):
                return printable(f"NOTE: {entry.text}")
            case e.Event(what="note"):
                return printable(f"NOTE on GPU {entry.gpu}: {entry.text}")
            case e.Judged(check=check) if check.outcome == "not-run":
                # It keeps the run from passing, and its reason is often that of many checks.
                if self._start.source != "capture" and check.seen not in self._reasons_told:
                    self._reasons_told.add(check.seen)
                    return describe(check)
            case e.Judged(check=check) if check.is_finding:
                earlier = self._told.get((check.name, check.subject))
                if earlier is None or worst(earlier, check) is check:
                    self._told[check.name, check.subject] = check
                    return describe(check)
        return None

    def offer_to_stop(self, entry: e.Entry) -> str | None:
        """At a long run's first failure, return a line that says that the user may stop it."""
        if self._has_failed or not isinstance(entry, e.Judged) or entry.check.outcome != "fail":
            return None
        self._has_failed = True
        left_s = (self._start.budget_s or 0) - (time.monotonic() - self._began)
        if left_s < _WORTH_STOPPING_S:
            return None
        return _MAY_STOP

    def heading(self) -> str:
        start, elapsed_s = self._start, int(time.monotonic() - self._began)
        budget = ""
        if start.budget_s and elapsed_s > start.budget_s:
            budget = f", past the planned {duration(start.budget_s)}"
        elif start.budget_s:
            budget = f" of {duration(start.budget_s)}"
        heading = f"[{duration(elapsed_s)}{budget}] {self._step}"
        if None in self._rates:  # the speed of all cards together
            heading += f", {self._rates[None]}"
        if start.source == "simulation":
            return f"SIMULATED {heading}"
        return heading

    def rows(self) -> list[list[str]]:
        return [[f"GPU {x}", name, *self._readings(x)] for x, name in self._names.items()]

    def line(self) -> str:
        cards = (" ".join(filter(None, (row[0], *row[2:4], row[-1]))) for row in self.rows())
        return " | ".join((self.heading(), *cards))

    def _readings(self, index: int) -> list[str]:
        sample = self._samples.get(index) or e.Sample(gpu=index)
        fan = max(sample.fans_percent or (), default=None)
        values = (
            (sample.temperature_c, " °C"),
            (sample.power_w, " W"),
            (sample.sm_mhz, " MHz"),
            (fan, "% fan"),
        )
        shown = [_with_unit(value, unit) for value, unit in values]
        return [*shown, self._set_aside.get(index) or self._rates.get(index, "")]


def _with_unit(value: float | None, unit: str) -> str:
    if value is None:
        return ""
    return f"{value:.0f}{unit}"


class Progress:
    """Shows the run from its own thread, so that a stalled terminal cannot hold up the sampler."""

    def __init__(self, start: e.Start, *, shares_lines: bool) -> None:
        """`shares_lines` says that pytest prints its tests' outcomes to the same output."""
        # pytest points the standard output at a file of its own while a test runs.
        stream = os.fdopen(os.dup(1), "w", errors="replace")
        self._stream = cast(TextIO, PipeSafeStream(stream))
        self._shares_lines = shares_lines
        self._status = _Status(start)
        self._entries: queue.SimpleQueue[e.Entry | None] = queue.SimpleQueue()
        self._is_live = not shares_lines and stream.isatty()
        self._status_due = time.monotonic() + _LINE_EVERY_S
        self._shown: Future[None] | None = None

    def start(self) -> None:
        """Start showing progress. Call this once the run's opening lines have been printed."""
        # Later, the opening notes would land between the first test's name and its outcome.
        while self._shares_lines and not self._entries.empty():
            entry = self._entries.get()
            if entry is not None:
                self._show_as_lines(entry)
        self._shown = in_background(self._show_live if self._is_live else self._show_lines)

    def listen(self, entry: e.Entry) -> None:
        if self._shown is None or not self._shown.done():
            self._entries.put(entry)

    def close(self) -> None:
        self._entries.put(None)
        with suppress(Exception):  # a terminal that is stalled or gone is not waited for
            if self._shown is not None:
                self._shown.result(timeout=1)
            self._stream.close()

    def _show_lines(self) -> None:
        for entry in iter(self._entries.get, None):
            self._show_as_lines(entry)

    def _show_as_lines(self, entry: e.Entry) -> None:
        line = self._status.add(entry)
        if self._shares_lines and isinstance(entry, e.Judged) and entry.check.tier != "soak":
            line = None  # pytest is about to say so itself
        if line is None and time.monotonic() >= self._status_due:
            line = self._status.line()
            self._status_due = time.monotonic() + _LINE_EVERY_S
        for text in filter(None, (line, self._status.offer_to_stop(entry))):
            if self._shares_lines:  # pytest may be in mid-line
                text = f"\n{text}"
            print(text, file=self._stream, flush=True)

    def _show_live(self) -> None:
        from rich.console import Console, Group
        from rich.live import Live
        from rich.table import Table
        from rich.text import Text

        def render() -> Group:
            table = Table.grid(padding=(0, 2))
            for row in self._status.rows():
                table.add_row(*map(Text, row))
            return Group(Text(self._status.heading(), style="bold"), table)

        width = os.get_terminal_size(self._stream.fileno()).columns or None
        console = Console(
            file=self._stream, width=width, markup=False, emoji=False, highlight=False
        )
        with Live(
            console=console,
            get_renderable=render,
            refresh_per_second=1,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        ):
            for entry in iter(self._entries.get, None):
                lines = (self._status.add(entry), self._status.offer_to_stop(entry))
                for line in filter(None, lines):
                    console.print(line, style=_COLOURS.get(line[:4]), soft_wrap=True)
