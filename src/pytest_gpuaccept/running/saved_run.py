"""Saves the checks and measurements of a user's own pytest suite to the folder of --gpu-out."""

import socket
from collections.abc import Sequence
from pathlib import Path

from pytest_gpuaccept import __version__
from pytest_gpuaccept.installing.commit import current_commit
from pytest_gpuaccept.limits.spec import Spec
from pytest_gpuaccept.probes.host import boot_id
from pytest_gpuaccept.probes.system import is_simulation
from pytest_gpuaccept.record.entries import FORMAT, End, Ending, Entry, Software, Source, Start

from .recorder import Recorder
from .run_folder import RunFolder


class SavedRun:
    """Writes the journal and reports of a user's own suite, outside an acceptance run."""

    def __init__(self, out: str, working_folder: Path, command: Sequence[str], spec: Spec) -> None:
        self._files = RunFolder(out, working_folder)
        self.folder = self._files.path
        self._recorder = Recorder(spec, self._files.journal)
        self._recorder.listeners.append(self._files.add)
        source: Source = "simulation" if is_simulation() else "hardware"
        start = Start(
            format=FORMAT,
            started=self._files.started.isoformat(timespec="seconds"),
            source=source,
            scope="custom",
            hostname=socket.gethostname(),
            boot_id=boot_id(),
            version=__version__,
            commit=current_commit(),
            command=tuple(command),
            specs=spec.names,
            terms=spec.terms,
        )
        self.add(start)

    def add(self, entry: Entry) -> None:
        self._recorder.write(entry)

    def finish(self, *, completed: bool) -> Exception | None:
        """Write the last files. Return what went wrong with them, if anything did."""
        self.add(Software(versions={"pytest-gpuaccept": __version__}))
        ending: Ending = "completed" if completed else "stopped-early"
        self._recorder.close(End(how=ending))
        self._files.finish()
        self._files.release()
        return self._files.problem

    def discard(self) -> None:
        self._recorder.close()
        self._files.discard()
