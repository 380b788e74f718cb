"""Writes a run's certificate, result and summaries, during the run or later from its journal."""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from pytest_gpuaccept.probes.host import boot_id
from pytest_gpuaccept.record.entries import Entry, Start
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.record.gaps import skimmed
from pytest_gpuaccept.record.journal import JOURNAL_NAME, is_being_written, read_journal
from pytest_gpuaccept.record.result import RESULT_NAME, Result, Unfinished
from pytest_gpuaccept.record.result_builder import ResultBuilder

from .certificate import certificate_html
from .files import replace_files
from .github import summary_markdown
from .prometheus import metrics
from .results import read_result, result_json
from .run_search import folders_in
from .timeline import TimelineBuilder

CERTIFICATE_NAME = "certificate.html"


class Outputs:
    """Collects a run's journal entries, and writes its reports from them. It is thread-safe."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.result_builder = ResultBuilder()
        self._timeline = TimelineBuilder()
        self._adding = threading.Lock()
        self._writing = threading.Lock()

    def add(self, entry: Entry | None) -> None:
        with self._adding:
            self.result_builder.add(entry)
            self._timeline.add(entry)

    def render(self, unfinished: Unfinished = "in-progress") -> tuple[Result, dict[str, bytes]]:
        """Return the result so far, and the content of each report by its file name."""
        with self._adding:
            result = self.result_builder.result(unfinished)
            timeline = self._timeline.timeline(
                self.result_builder.start, self.result_builder.inventory, result.duration_s
            )
        texts = {
            CERTIFICATE_NAME: certificate_html(result, timeline),
            "summary.md": summary_markdown(result),
            "metrics.prom": metrics(result),
            RESULT_NAME: result_json(result),  # last: whoever sees it finds the others as new
        }
        return result, {name: text.encode() for name, text in texts.items()}

    def write(self, unfinished: Unfinished = "in-progress") -> Result:
        """Write the reports. A full disk raises OSError, and the earlier files stay."""
        with self._writing:
            result, files = self.render(unfinished)
            replace_files(self.folder, files)
        return result


def replay(folder: Path) -> tuple[Outputs, Unfinished]:
    """Read a run's journal into an `Outputs`, and return that with the run's state.

    The state matters only if the journal has no end: the run is in progress, or was cut off.
    """
    outputs = Outputs(folder)
    unfinished = _read_into(folder, read_journal(folder), outputs.add, outputs.result_builder)
    if unfinished is None:
        return replay(folder)
    return outputs, unfinished


def result_builder_of(folder: Path) -> tuple[ResultBuilder, Unfinished]:
    """Return a `ResultBuilder` filled from the run's journal, and the state that `replay` gives.

    This is faster than `replay`, which also collects the readings for the plots.
    """
    builder = ResultBuilder()
    unfinished = _read_into(folder, skimmed(read_journal(folder)), builder.add, builder)
    if unfinished is None:
        return result_builder_of(folder)
    return builder, unfinished


def result_of(run: Path) -> Result:
    """Return the result for a run's folder or result.json, from its journal if it has one."""
    folder = run.parent if run.name == RESULT_NAME and run.is_file() else run
    if not (folder / JOURNAL_NAME).exists():
        return read_result(run)
    builder, unfinished = result_builder_of(folder)
    return builder.result(unfinished)


def _read_into(
    folder: Path,
    entries: Iterator[Entry | None],
    add: Callable[[Entry | None], None],
    builder: ResultBuilder,
) -> Unfinished | None:
    """Pass each journal entry to `add`, and return "in-progress" or the way that the run died.

    The returned state matters only if the journal has no End entry. Return None if the run ended
    while it was being read, in which case the caller must read it again.
    """
    add(next(entries, None))
    # Asked before the rest is read: a run that ends meanwhile must not be taken for dead.
    was_alive = is_being_written(folder)
    for entry in entries:
        add(entry)
    if was_alive:
        return "in-progress" if is_being_written(folder) else None
    if builder.end:
        return "cut-off"  # the journal's end overrides it
    return _how_it_died(folder, builder.start)


def rebuild(folder: Path) -> Result:
    outputs, unfinished = replay(folder)
    return outputs.write(unfinished)


def recover_cut_off(parent_folder: Path) -> list[tuple[Path, Result]]:
    """Rebuild the reports of this host's runs that died, and return each folder and result.

    A run whose result.json already records its death is left alone. So is a folder that cannot be
    read or written.
    """
    recovered = []
    for folder in folders_in(parent_folder):
        with suppress(InputError, OSError):
            if _needs_recovery(folder):
                recovered.append((folder, rebuild(folder)))
    return recovered


def _needs_recovery(folder: Path) -> bool:
    start = next(read_journal(folder), None)
    if not isinstance(start, Start) or start.hostname != socket.gethostname():
        return False
    if is_being_written(folder):
        return False
    written = _written_result(folder)
    return written is None or written.ending == "in-progress"


def _how_it_died(folder: Path, start: Start) -> Unfinished:
    # Only the machine itself can tell, and only until its next boot: its first answer stands.
    match _written_result(folder):
        case Result(ending="process-died" | "rebooted" as ending, started=start.started):
            return ending
    this_boot = boot_id()
    if not start.boot_id or not this_boot:
        return "cut-off"
    if start.boot_id == this_boot:
        return "process-died"
    if start.hostname == socket.gethostname():
        return "rebooted"
    return "cut-off"


def _written_result(folder: Path) -> Result | None:
    try:
        return read_result(folder / RESULT_NAME)
    except InputError:
        return None
