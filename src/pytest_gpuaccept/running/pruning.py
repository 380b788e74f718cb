"""Deletes the older folders of scheduled runs, for `--gpu-keep`."""

import fcntl
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec

from pytest_gpuaccept.record.entries import End, Start
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.record.journal import JOURNAL_NAME, is_being_written, read_journal
from pytest_gpuaccept.record.result import RESULT_NAME
from pytest_gpuaccept.reports.clearing.ledger import Ledger, by_machine
from pytest_gpuaccept.reports.clearing.runs import RunRecord, record_of, start_in
from pytest_gpuaccept.reports.results import read_result
from pytest_gpuaccept.reports.run_files import added_paths, delete_own_files
from pytest_gpuaccept.reports.run_search import folders_in
from pytest_gpuaccept.reports.signed import is_signed, signed_folder
from pytest_gpuaccept.reports.words import counted

_END_BYTES = 256


def hold_in_use(folder: Path) -> ExitStack:
    """Lock a run's folder against deletion by --gpu-keep, until the returned stack is closed.

    The journal's lock is not enough: a run writes its reports after it has closed the journal.
    """
    held = ExitStack()
    with suppress(BlockingIOError):
        _lock(folder, fcntl.LOCK_SH, held)
    return held


def keep_last(count: int, folder: Path, start: Start) -> list[str]:
    """Delete older runs in the same parent folder, so that `count` remain with this one.

    Return lines for the user. Only runs of the same host, source (hardware, simulation or capture)
    and scope count, so that hourly gates never push out a soak. A run that is signed, or that has a
    failure which no later run has cleared, is never deleted.
    """
    folder = folder.resolve()
    if signed_folder(folder.parent):
        return ["--gpu-keep deleted nothing: the runs are in a signed folder."]
    lines = []
    deleted = 0
    with ExitStack() as held:
        try:
            _lock(folder, fcntl.LOCK_SH, held)
        except BlockingIOError:
            return []  # another run is deleting this one, and must itself stay
        if not (folder / JOURNAL_NAME).exists():
            return []
        older = [old for _, old in sorted(_like_runs(folder, start), reverse=True)[count - 1 :]]
        uncleared = _with_open_failures(older, folder.parent)
        for old in older:
            if old in uncleared:
                lines.append(f"--gpu-keep left {old}: no later run has cleared its failure")
                continue
            try:
                _delete(old)
                deleted += 1
            except (BlockingIOError, FileNotFoundError):
                continue  # it is ending as well, or another run has just deleted it
            except (InputError, OSError) as error:
                lines.append(f"--gpu-keep left {old}: {error}")
    if deleted:
        lines.append(f"--gpu-keep deleted {counted(deleted, 'older run')} from {folder.parent}")
    return lines


def _lock(folder: Path, kind: int, held: ExitStack) -> None:
    """Lock a folder until `held` is closed. Raise BlockingIOError if another has locked it."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        held.callback(os.close, descriptor)
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        raise
    except OSError:  # some network file systems have no locks
        return


def _like_runs(folder: Path, ours: Start) -> Iterator[tuple[str, Path]]:
    """Yield the start time and folder of each run beside `folder` that may be pruned.

    Such a run is this user's, has finished and is unsigned. It has the same host name as `ours`,
    the same source (hardware, simulation or capture) and the same scope (such as gate or soak).
    """
    for other in folders_in(folder.parent):
        with suppress(InputError, OSError, ValueError):
            if other == folder or other.is_symlink() or other.stat().st_uid != os.geteuid():
                continue
            match next(read_journal(other), None):
                case Start(hostname=ours.hostname, source=ours.source, scope=ours.scope) as start:
                    if _has_end(other) and not is_being_written(other) and not is_signed(other):
                        yield start.started, other


def _with_open_failures(runs: list[Path], parent: Path) -> set[Path]:
    """Return the runs that have a failure which no later run has cleared.

    Deleting one would make the machine look healthy.
    """
    failed = {run: record.key for run, record in _records(runs).items() if record.failures}
    if not failed:
        return set()
    machines = by_machine(_records(folders_in(parent)).values())
    ledger = Ledger(machines, time.time())
    standing = {x.failure.run.key for name in machines for x in ledger.standing(name).failures}
    return {run for run, key in failed.items() if key in standing}


def _records(runs: Iterable[Path]) -> dict[Path, RunRecord]:
    records = {}
    for run in runs:
        with suppress(InputError, OSError):  # it is no run, or has just been deleted
            records[run] = record_of(read_result(run / RESULT_NAME), start_in(run))
    return records


def _has_end(run: Path) -> bool:
    """Say whether the journal's last line is its end, without reading the whole journal."""
    with (run / JOURNAL_NAME).open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - _END_BYTES, 0))
        last = file.read().removesuffix(b"\n").rpartition(b"\n")[2]
    try:
        msgspec.json.decode(last, type=End)
    except msgspec.DecodeError:
        return False
    return True


def _delete(run: Path) -> None:
    """Delete a folder that no run is using, and that holds only what a run wrote."""
    with ExitStack() as held:
        _lock(run, fcntl.LOCK_EX, held)
        added = added_paths(run)
        if added:
            raise InputError(f"it holds {added[0].relative_to(run)}, which no run wrote")
        delete_own_files(run)
        run.rmdir()
