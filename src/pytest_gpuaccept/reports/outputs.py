"""A run's certificate, result and summaries, kept up as it goes or rebuilt from its journal."""

import html
import socket
import threading
from pathlib import Path

from pytest_gpuaccept.record.entries import Entry
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.record.journal import is_being_written, read_journal
from pytest_gpuaccept.record.result import RESULT_NAME, Result, Unfinished
from pytest_gpuaccept.record.tally import Tally

from .files import replace_files
from .github import summary_markdown
from .prometheus import metrics
from .results import read_result, result_json
from .terminal import verdict_lines

CERTIFICATE_NAME = "certificate.html"


class Outputs:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.tally = Tally()
        self._lock = threading.RLock()

    def add(self, entry: Entry | None) -> None:
        with self._lock:
            self.tally.add(entry)

    def write(self, unfinished: Unfinished = "in-progress") -> Result:
        with self._lock:
            result = self.tally.result(unfinished)
            page = "<!doctype html><meta charset=utf-8><pre>" + html.escape(
                "\n".join(verdict_lines(result))
            )
            texts = {
                CERTIFICATE_NAME: page,
                "summary.md": summary_markdown(result),
                "metrics.prom": metrics(result),
                RESULT_NAME: result_json(result),
            }
            replace_files(self.folder, {name: text.encode() for name, text in texts.items()})
        return result


def rebuild(folder: Path) -> Result:
    outputs = Outputs(folder)
    for entry in read_journal(folder):
        outputs.add(entry)
    return outputs.write("in-progress" if is_being_written(folder) else "cut-off")


def recover_cut_off(parent_folder: Path) -> list[tuple[Path, Result]]:
    recovered = []
    for path in sorted(parent_folder.glob(f"*/{RESULT_NAME}")):
        try:
            last = read_result(path)
            if (
                last.ending == "in-progress"
                and last.hostname == socket.gethostname()
                and not is_being_written(path.parent)
            ):
                recovered.append((path.parent, rebuild(path.parent)))
        except (InputError, OSError):
            continue
    return recovered
