"""Passes pytest's environment variables, working folder, debugger and coverage to a worker."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pytest_gpuaccept.probes.visibility import VARIABLE
from pytest_gpuaccept.running.processes.child import prompt

from .driver import StartedCuda

_COVERAGE = "COVERAGE_PROCESS_CONFIG"
_last_variables = dict(os.environ)  # in a worker: pytest's, as of the last call


@dataclass(frozen=True)
class Surroundings:
    """The environment variables, folder and coverage settings to copy to a worker."""

    variables: dict[str, str]
    folder: Path | None
    coverage: str  # coverage.py's configuration, where it is measuring pytest's process

    @classmethod
    def here(cls) -> "Surroundings":
        folder = None
        with suppress(FileNotFoundError):  # a test has deleted it
            folder = Path.cwd()
        return cls(dict(os.environ), folder, coverage_configuration())

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Apply these variables, folder and coverage settings in the worker, around one call."""
        _follow_variables(self.variables)
        if self.folder is not None:
            os.chdir(self.folder)
        sys.breakpointhook = _debug
        measurement = _start_coverage(self.coverage)
        cards = os.environ.get(VARIABLE, "")
        try:
            yield
        finally:
            os.environ[VARIABLE] = cards
            if measurement is not None:
                measurement.save()  # a worker is killed, and never exits
        _refuse_other_cards(cards)


@cache
def coverage_configuration() -> str:
    """Return coverage.py's serialised settings if it measures subprocesses; else "".

    The answer is cached, and must first be asked for before a test changes the working folder.
    """
    coverage = sys.modules.get("coverage")
    current = coverage and coverage.Coverage.current()
    if current and current.config.parallel and hasattr(current.config, "serialize"):
        return str(current.config.serialize())
    return ""


def _follow_variables(variables: dict[str, str]) -> None:
    """Apply to the worker the changes in pytest's environment variables since the last call.

    A variable that pytest's process has set, changed or removed is overwritten or removed here. Any
    other keeps its value, even one that the worker's own code has set. CUDA_VISIBLE_DEVICES is
    never copied.
    """
    for name in (variables.keys() | _last_variables.keys()) - {VARIABLE}:
        if name not in variables:
            os.environ.pop(name, None)
        elif variables[name] != _last_variables.get(name):
            os.environ[name] = variables[name]
    _last_variables.clear()
    _last_variables.update(variables)


def _refuse_other_cards(cards: str) -> None:
    cuda = StartedCuda.find()
    if cuda is not None and "MIG-" not in cards and not all(x in cards for x in cuda.uuids()):
        raise RuntimeError(
            f"the function or its module set {VARIABLE}, and CUDA started on another card "
            "than the test's. Choose cards with --gpu-select instead."
        )


def _start_coverage(configuration: str) -> Any:
    if not configuration:
        return None
    import coverage

    if coverage.Coverage.current() is None:
        os.environ[_COVERAGE] = configuration
        coverage.process_startup()
        del os.environ[_COVERAGE]
    return coverage.Coverage.current()


class _Terminal:
    """The debugger's input and output, which pytest's process relays."""

    def __init__(self) -> None:
        self._unsent = ""

    def write(self, text: str) -> None:
        self._unsent += text

    def flush(self) -> None:
        pass

    def readline(self) -> str:
        text, self._unsent = self._unsent, ""
        return prompt(text)


def _debug() -> None:
    """Handle `breakpoint()` in a worker, by starting pdb on pytest's terminal."""
    if os.environ.get("PYTHONBREAKPOINT") == "0":
        return
    import pdb

    terminal: Any = _Terminal()
    pdb.Pdb(stdin=terminal, stdout=terminal, nosigint=True).set_trace(sys._getframe(1))
