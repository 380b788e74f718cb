"""The journal: one JSON entry a line, appended and synced, so that a crash loses nothing."""

import json
import os
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from .entries import FORMAT, Entry, Rate, Sample, Start
from .errors import InputError
from .sleep import SleepWatch

if sys.platform != "win32":
    import fcntl

JOURNAL_NAME = "journal.jsonl"
MAX_LINE_BYTES = 4 << 20
_SYNC_EVERY_S = 1.0
_MAX_BACKLOG_BYTES = 64 << 20
_BLOCK_BYTES = 32 << 10
_DECODE_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_DECODER: msgspec.json.Decoder[Entry] = msgspec.json.Decoder(Entry)


class Journal:
    """Writes a new journal. Any thread may append.

    On a full disk, entries wait in memory and are written in order once there is room. Meanwhile
    `problem` holds the error.
    """

    def __init__(self, folder: Path) -> None:
        self._file = (folder / JOURNAL_NAME).open("xb", buffering=0)
        if sys.platform != "win32":
            # The lock ends with the process, which tells a live run from a dead one.
            with suppress(OSError):  # some network file systems have no locks
                fcntl.flock(self._file, fcntl.LOCK_EX)
        _sync_folder(folder)
        self._lock = threading.RLock()
        self._backlog = bytearray()
        self._began = self._synced = time.monotonic()
        self._sleep = SleepWatch()
        self.problem: OSError | None = None

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._began + self._sleep.slept_s

    def append(self, entry: Entry) -> Entry:
        """Stamp the entry with the time, write it and return it as a reader will find it."""
        with self._lock:
            entry, line = _encode(msgspec.structs.replace(entry, t=round(self.elapsed_s, 3)))
            routine = isinstance(entry, Sample | Rate)
            if not routine or len(self._backlog) < _MAX_BACKLOG_BYTES:
                self._backlog += line + b"\n"
            self._flush(sync=not routine or time.monotonic() - self._synced >= _SYNC_EVERY_S)
            return entry

    def close(self) -> None:
        with self._lock:
            if not self._file.closed:
                self._flush(sync=True)
                self._file.close()

    def _flush(self, *, sync: bool) -> None:
        try:
            while self._backlog:
                del self._backlog[: self._file.write(self._backlog)]
            if sync:
                self._synced = time.monotonic()
                os.fsync(self._file.fileno())
            self.problem = None
        except OSError as error:
            self.problem = error


def read_journal(folder: Path) -> Iterator[Entry | None]:
    """Yield a run's entries in order, with None for each damaged line.

    Half a line or zero bytes at the end, as a crash leaves them, are ignored and do not count as
    damage. A journal whose first line is incomplete yields nothing.
    """
    path = folder / JOURNAL_NAME
    try:
        file = path.open("rb")
    except OSError as error:
        raise InputError(f"{folder} is not a run's folder: {path}: {error.strerror}.") from None
    with file:
        first = file.readline(MAX_LINE_BYTES)
        if not first.endswith(b"\n"):
            return
        yield _decode_start(path, first)
        for start in iter(lambda: file.read(_BLOCK_BYTES), b""):
            block = start + file.readline(MAX_LINE_BYTES)
            yield from _decode_lines(block[: block.rfind(b"\n") + 1])


def _decode_lines(block: bytes) -> Sequence[Entry | None]:
    """Decode whole lines in one call, and one by one only where some are damaged."""
    with suppress(*_DECODE_ERRORS):
        entries = _DECODER.decode_lines(block)
        if len(entries) == block.count(b"\n"):
            return entries
    return [_decode_line(line) for line in block.split(b"\n") if line.strip()]


def _decode_line(line: bytes) -> Entry | None:
    try:
        return _DECODER.decode(line)
    except _DECODE_ERRORS:
        return None


def is_being_written(folder: Path) -> bool:
    """Say whether a live run holds the journal's file lock. Without file locks, return False."""
    with (folder / JOURNAL_NAME).open("rb") as file:
        if sys.platform != "win32":
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except OSError as error:
                return isinstance(error, BlockingIOError)
    return False


def _decode_start(path: Path, line: bytes) -> Start:
    line = line.removeprefix(b"\xef\xbb\xbf")
    try:
        found = msgspec.json.decode(line, type=dict[str, Any]).get("format")
        if isinstance(found, int) and found > FORMAT:
            raise InputError(f"{path} has format {found}: upgrade pytest-gpuaccept to read it.")
        return msgspec.json.decode(line, type=Start)
    except _DECODE_ERRORS as error:
        raise InputError(f"{path} does not begin as a journal does: {error}.") from None


def _encode(entry: Entry) -> tuple[Entry, bytes]:
    try:
        return entry, msgspec.json.encode(entry)
    except UnicodeEncodeError:  # a file or process name that is not UTF-8
        text = json.dumps(msgspec.to_builtins(entry), ensure_ascii=False)
        line = msgspec.json.encode(json.loads(text.encode(errors="replace")))
        return _DECODER.decode(line), line


def _sync_folder(folder: Path) -> None:
    """Sync a folder, or a power cut could lose the new file's name."""
    with suppress(OSError):  # Windows and some mounted buckets cannot sync a folder
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
