"""`gpuaccept simulate`: sets up the machine, and replaces this process with the user's command."""

import ctypes
import mmap
import os
import secrets
import shutil
import signal
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from pytest_gpuaccept.probes.system import SIMULATION_VARIABLE
from pytest_gpuaccept.record.errors import InputError

from .blueprint import Blueprint
from .caretaker import start_caretaker
from .compiler import machine_library
from .cuda import build as cuda_build
from .drivers import nvml_library
from .layout import STRUCTS
from .overlay import add_files, write_overlay


def launch(blueprint: Blueprint, command: Sequence[str], extra_files: Path | None) -> NoReturn:
    """Set up the simulated machine, and replace this process with the command."""
    program = _find_program(command[0])
    folder = Path(tempfile.gettempdir(), f"gpuaccept-simulation-{secrets.token_hex(6)}")
    # Compiling comes first: the machine's clock must not count it, nor a signal leave a folder.
    libraries = [nvml_library(blueprint.branch), *cuda_build.libraries()]
    environment = _environment(folder)
    folder.mkdir(mode=0o700)
    try:
        fill_state_folder(folder, blueprint, libraries, extra_files)
        start_caretaker(folder, machine_library(), blueprint.xids())
        _execute(program, command, environment)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _find_program(name: str) -> str:
    """Find a program, first beside this interpreter, so that no environment need be activated."""
    program = shutil.which(name, path=Path(sys.executable).parent) or shutil.which(name)
    if program is None:
        raise InputError(f"cannot run {name!r}: there is no such program, or it is not executable")
    return program


def fill_state_folder(
    folder: Path, blueprint: Blueprint, libraries: Sequence[Path], extra_files: Path | None
) -> None:
    """Write a simulated machine's libraries, /sys and /proc files, and shared state into `folder`.

    The machine's clock, by which faults begin, starts as this returns.
    """
    (folder / "lib").mkdir()
    for library in libraries:
        (folder / "lib" / library.name).symlink_to(library)
    write_overlay(folder / "root", blueprint)
    if extra_files is not None:
        add_files(folder / "root", extra_files)
    (folder / "locks").touch()
    with (folder / "machine").open("w+b") as file:
        file.truncate(ctypes.sizeof(STRUCTS["machine"]))  # most of it stays a hole
        blueprint.fill(STRUCTS["machine"].from_buffer(mmap.mmap(file.fileno(), 0)))


def _environment(folder: Path) -> dict[str, str]:
    environment = {**os.environ, **cuda_build.environment()}
    environment[SIMULATION_VARIABLE] = str(folder)
    _put_first(environment, "LD_LIBRARY_PATH", folder / "lib")
    _put_first(environment, "PATH", Path(sys.executable).parent)
    return environment


def _put_first(environment: dict[str, str], variable: str, folder: Path) -> None:
    folders = []
    if environment.get(variable):
        folders = environment[variable].split(os.pathsep)
    if str(folder) not in folders:
        environment[variable] = os.pathsep.join([str(folder), *folders])


def _execute(program: str, command: Sequence[str], environment: dict[str, str]) -> NoReturn:
    # Python ignores these two, and what is ignored stays so across exec.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execve(program, [program, *command[1:]], environment)
    except OSError as error:
        raise InputError(f"cannot run {program}: {error.strerror}") from error
