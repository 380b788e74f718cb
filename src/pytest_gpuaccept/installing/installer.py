"""Installs packages with uv, behind one progress bar. A failure shows the whole log."""

import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from .extras import CONSTRAINTS
from .first_pip import provide_pip
from .pip_settings import read_pip_settings, uv_environment, uv_options
from .progress import progress_line, received_bytes

LOG = "gpuaccept-install.log"
_REDRAW_S = 0.25
_CLEAR_LINE = "\r\033[K"


class Installer:
    """Installs packages into one virtual environment.

    Its child processes inherit the file lock `lock`, since they may outlive this process.
    """

    def __init__(self, venv: Path, lock: int, folder: Path) -> None:
        self._venv, self._lock, self._folder = venv, lock, folder
        self._log = venv / LOG
        self._began_s = time.monotonic()

    def install(self, arguments: Sequence[str], *, compiles: bool) -> int:
        """Run `pip install` with these arguments, by uv, and return the exit status.

        Where the index has no uv, as in a folder of wheels, pip does the work.
        """
        python, uv = self._venv / "bin/python", self._venv / "bin/uv"
        pip = [str(python), "-I", "-m", "pip", "install", "--disable-pip-version-check"]
        self._log.write_text("")
        provide_pip(python)
        if not uv.exists():
            self._run(
                [*pip, "--only-binary=uv", f"--constraint={CONSTRAINTS.as_uri()}", "uv"], os.environ
            )
        if uv.exists():
            settings = read_pip_settings(python)
            environment = uv_environment(settings, os.environ)
            environment.setdefault("UV_COMPILE_BYTECODE", str(int(compiles)))
            command = [str(uv), "pip", "install", f"--python={python}", "--color=never"]
            command += ["--only-binary=h5py", *uv_options(settings)]  # h5py is not pinned
            status = self._run([*command, *arguments], environment)
        else:
            status = self._run([*pip, "--prefer-binary", *arguments], os.environ)
        if status:
            print(self._read_log(), end="", file=sys.stderr, flush=True)
        return status

    def _run(self, command: list[str], environment: Mapping[str, str]) -> int:
        with self._log.open("a") as log:
            process = subprocess.Popen(
                command,
                cwd=self._folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[self._lock],
            )
        try:
            if sys.stderr.isatty():
                self._draw_until_done(process)
            return process.wait()
        finally:
            process.kill()

    def _draw_until_done(self, process: subprocess.Popen[bytes]) -> None:
        received_before = received_bytes()
        try:
            while process.poll() is None:
                received = received_bytes() - received_before
                line = progress_line(self._read_log(), received, time.monotonic() - self._began_s)
                print(f"{_CLEAR_LINE}run: {line}", end="", file=sys.stderr, flush=True)
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_REDRAW_S)
        finally:
            print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)

    def _read_log(self) -> str:
        return self._log.read_text(errors="replace")
