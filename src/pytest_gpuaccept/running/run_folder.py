"""A run's output folder: its journal, and the reports that are rewritten as the run goes."""

import os
import re
import socket
import threading
from contextlib import suppress
from datetime import datetime, timezone
from itertools import count
from pathlib import Path

from pytest_gpuaccept.evidence.kept_inputs import KEPT_INPUTS
from pytest_gpuaccept.parallel import in_background
from pytest_gpuaccept.record.entries import Entry
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.record.journal import JOURNAL_NAME, Journal
from pytest_gpuaccept.record.result import Result
from pytest_gpuaccept.reports.outputs import Outputs
from pytest_gpuaccept.reports.own_files import OwnFiles
from pytest_gpuaccept.reports.run_files import LOGS_NAME, REPORT_NAMES, delete_own_files
from pytest_gpuaccept.reports.signed import refuse_signed

from .pruning import hold_in_use

RESULTS_NAME = "gpuaccept-results"
_FIRST_REFRESH_S, _REFRESH_S = 4.0, 20.0


class RunFolder:
    """Makes a run's folder and journal, and rewrites its reports as the run goes on."""

    def __init__(self, asked: str | None, working_folder: Path) -> None:
        self.started = datetime.now(timezone.utc)
        try:
            # Unlike Path's, this leaves a name such as ~run alone.
            given = asked and os.path.expanduser(asked)  # noqa: PTH111
            refuse_signed(working_folder / (given or RESULTS_NAME), "give --gpu-out another folder")
            self.path = working_folder / given if given else self._new(working_folder)
            self._is_new = asked is None or not self.path.exists()
            self.path.mkdir(parents=True, exist_ok=True)
            self._refuse_taken_names()
            self.logs = self.path / LOGS_NAME
            self.logs.mkdir(exist_ok=True)
            OwnFiles(self.logs).add({})  # so that no log of the user's is taken for an old run's
            self._in_use = hold_in_use(self.path)
            self.journal = Journal(self.path)
        except OSError as error:
            why = f"{error.filename}: {error.strerror}"
            raise InputError(f"the run's folder cannot be made ({why}). Use --gpu-out.") from None
        self._outputs = Outputs(self.path)
        self.result_builder = self._outputs.result_builder
        self.problem: Exception | None = None
        self._writing = threading.Lock()
        self._ended = threading.Event()
        in_background(self._keep_fresh)

    def add(self, entry: Entry) -> None:
        """Include an entry of the journal in the reports."""
        self._outputs.add(entry)

    def finish(self) -> Result:
        """Write the final files, and return the result even where the disk has no room for it."""
        self._ended.set()
        self.journal.close()
        with self._writing:
            self._write()
        self.problem = self.problem or self.journal.problem
        return self.result_builder.result()

    def discard(self) -> None:
        """Delete the files of a run that never started, so that the folder can be used again."""
        self._ended.set()
        self.journal.close()
        with self._writing:
            delete_own_files(self.path)
            if self._is_new:
                with suppress(OSError):  # someone has put a file there
                    self.path.rmdir()
        self.release()

    def release(self) -> None:
        """Let another run's --gpu-keep delete this one, now that nothing more will be written."""
        self._in_use.close()

    def _refuse_taken_names(self) -> None:
        if os.path.lexists(self.path / JOURNAL_NAME):
            raise InputError(f"{self.path} holds an earlier run: give --gpu-out a new folder.")
        for name in (*REPORT_NAMES, KEPT_INPUTS):
            if os.path.lexists(self.path / name):
                raise InputError(
                    f"{self.path} holds an earlier run, or a {name} that this one would "
                    "overwrite: give --gpu-out a new folder."
                )

    def _new(self, working_folder: Path) -> Path:
        host = re.sub(r"[^\w.-]", "_", socket.gethostname(), flags=re.ASCII).lstrip(".")
        base = working_folder / RESULTS_NAME / f"{host}-{self.started:%Y%m%dT%H%M%SZ}"
        base.parent.mkdir(exist_ok=True)
        for attempt in count(1):
            path = base if attempt == 1 else Path(f"{base}-{attempt}")
            with suppress(FileExistsError):
                path.mkdir()
                break
        return path

    def _keep_fresh(self) -> None:
        wait_s = _FIRST_REFRESH_S
        while not self._ended.wait(wait_s):
            with self._writing:
                if not self._ended.is_set():
                    self._write()
            wait_s = _REFRESH_S

    def _write(self) -> None:
        try:
            self._outputs.write()
            self.problem = None
        except Exception as error:  # the journal is safe, and `gpuaccept report` can try again
            self.problem = error
