"""Saves the output of `nvidia-smi -q`, which a supplier asks for when a card is returned."""

import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from pytest_gpuaccept.evidence.return_bundle import DRIVER_DUMP
from pytest_gpuaccept.reports.own_files import claim


def save_driver_dump(run: Path, timeout_s: float) -> None:
    """Save the output of `nvidia-smi -q` in the folder `run`, as the file DRIVER_DUMP.

    A file of that name that gpuaccept did not write is left alone. Errors are ignored.
    """
    with suppress(OSError):
        dump = _driver_dump(timeout_s)
        claim(run / DRIVER_DUMP, dump)
        (run / DRIVER_DUMP).write_bytes(dump)


def _driver_dump(timeout_s: float) -> bytes:
    """Return what nvidia-smi prints, or as much as it has printed when the time is up."""
    with tempfile.TemporaryFile(buffering=0) as file:
        command = ["nvidia-smi", "-q"]
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file)
        try:
            child.wait(timeout_s)
        except subprocess.TimeoutExpired:
            child.kill()
            file.write(f"\nnvidia-smi was stopped after {timeout_s:.0f} s.\n".encode())
            with suppress(subprocess.TimeoutExpired):  # a sick driver may hold it in the kernel
                child.wait(0.5)
        file.seek(0)
        return file.read()
