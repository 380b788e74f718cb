"""Implements ./run: brings the virtual environment up to date, then executes the command."""

import fcntl
import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import NoReturn

from .cards import machine_mark, this_machine
from .extras import (
    CONSTRAINTS,
    Extras,
    download_in_words,
    extras_for,
    extras_of,
    no_framework_warning,
    parse_extras,
    unknown_extra,
    with_extras,
)
from .needs import EVERYTHING, Needs, extras_meeting, needs_of
from .pins import pin_files

CLONE = Path(__file__).parents[3]
RUN_SCRIPT = "GPUACCEPT_RUN_SCRIPT"  # tells the command that its user has no `gpuaccept` on PATH
_RECORD = "gpuaccept.json"  # empty while an install is under way
_LOCK = "gpuaccept.lock"
_CANNOT_START = 4  # never 1, which says that the machine failed

# Libraries of one of these would shadow or overwrite another's, so a change starts afresh.
_FRAMEWORKS = {"tensorflow", "torch", "torch-cu12"}
_STACKS = {*_FRAMEWORKS, "cu13", "burn-cu13", "nccl-cu13"}


@dataclass(frozen=True)
class Installed:
    """A record of what a virtual environment holds, used to tell when it is out of date."""

    home: str  # the Python, and the paths that are written into the environment
    sources: str  # a digest of the files that name packages
    chosen_by: str  # GPUACCEPT_EXTRAS, or the machine's mark and a digest of the rule that chose
    extras: str  # GPUACCEPT_EXTRAS, or the whole stack that suits the machine
    cards: int = 0
    level: int = EVERYTHING.level  # how much of that stack its commands have needed
    test_tools: bool = False

    @property
    def stack(self) -> Extras:
        return parse_extras(self.extras)

    @property
    def needs(self) -> Needs:
        return Needs(self.level, self.test_tools)

    @property
    def present(self) -> Extras:
        """The extras that are installed."""
        return extras_meeting(self.needs, self.stack, self.cards)


def main() -> NoReturn:
    command = sys.argv[1:]
    if not command or command[0].startswith("-"):
        _stop(
            "give a command, such as\n"
            "  ./run pytest --gpu-tier=burn                         test the cards in 5 minutes\n"
            "  ./run pytest --gpu-hours=2                           certify this machine\n"
            "  ./run gpuaccept simulate -- pytest --gpu-minutes=2   rehearse without a GPU\n"
            "  ./run pytest                                         the project's own tests"
        )
    venv = Path(os.environ.get("GPUACCEPT_VENV") or CLONE / ".venv").absolute()
    try:
        needs = needs_of(command)
        if os.environ.get("GPUACCEPT_EXTRAS"):  # exactly those, whatever the command
            needs = Needs(EVERYTHING.level)
        if not _is_current(venv, needs):
            _refresh(venv, needs)
    except OSError as error:
        _stop(f"cannot set up {venv}: {error}. See docs/install.md.")
    except KeyboardInterrupt:
        _stop("interrupted. The next ./run installs again.", 2)
    _exec(command, venv)


def _exec(command: list[str], venv: Path) -> NoReturn:
    os.environ["VIRTUAL_ENV"] = str(venv)
    os.environ[RUN_SCRIPT] = str(CLONE / "run")
    os.environ["PATH"] = os.pathsep.join([str(venv / "bin"), *os.get_exec_path()])
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and that is inherited
    try:
        os.execvp(command[0], command)
    except OSError as error:
        _stop(f"{command[0]}: {error.strerror}", 127)


def _is_current(venv: Path, needs: Needs) -> bool:
    was = _read_record(venv)
    return was is not None and was == _wanted(
        venv, was.stack, was.cards, was.needs.including(needs)
    )


def _wanted(venv: Path, stack: Extras, cards: int, needs: Needs) -> Installed:
    files = [CLONE / "pyproject.toml", *pin_files(stack), *_more_requirements()]
    rule = hashlib.sha256(CONSTRAINTS.with_name("extras.py").read_bytes()).hexdigest()
    return Installed(
        home=repr((sys.version_info[:2], str(_base_python()), str(CLONE), str(venv))),
        sources=hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest(),
        chosen_by=os.environ.get("GPUACCEPT_EXTRAS") or f"cards {machine_mark()} {rule}",
        extras=",".join(stack),
        cards=cards,
        level=needs.level,
        test_tools=needs.test_tools,
    )


def _refresh(venv: Path, needs: Needs) -> None:
    venv.mkdir(parents=True, exist_ok=True)
    present = {entry.name for entry in venv.iterdir()}
    if present and not {_LOCK, "pyvenv.cfg"} & present:
        raise OSError("it holds files, and is no virtual environment")
    with (venv / _LOCK).open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            _say("waiting for another ./run to finish installing")
            fcntl.flock(lock, fcntl.LOCK_EX)
        if _is_current(venv, needs):
            return
        was = _read_record(venv)
        wanted = _wanted(venv, *_choose(was), needs)
        reusable = _is_reusable(venv, was, wanted)
        if was and reusable and not os.environ.get("GPUACCEPT_EXTRAS"):
            kept = was.needs.including(needs)
            wanted = replace(wanted, level=kept.level, test_tools=kept.test_tools)
        if not (
            was and reusable and (was.sources, was.present) == (wanted.sources, wanted.present)
        ):
            _install(venv, wanted, lock.fileno(), afresh=not reusable)
        (venv / _RECORD).write_text(json.dumps(asdict(wanted)))


def _choose(was: Installed | None) -> tuple[Extras, int]:
    """Return all of the pip extras that suit this machine, and its number of cards.

    GPUACCEPT_EXTRAS overrides the choice, and the number is then 0. If no card is visible now, a
    choice that the earlier installation `was` made for cards is kept.
    """
    words = os.environ.get("GPUACCEPT_EXTRAS")
    if words:
        refusal = unknown_extra(parse_extras(words), extras_of(CLONE))
        if refusal:
            _stop(f"GPUACCEPT_EXTRAS {refusal}")
        return parse_extras(words), 0
    target = this_machine()
    # A driver that died, or a login node that shares the folder, must not cost the installation.
    if not target.capabilities and was and was.chosen_by.startswith("cards "):
        return was.stack, was.cards
    stack = extras_for(target)
    warning = no_framework_warning(target, stack)
    if warning:
        _say(warning)
    return stack, len(target.capabilities)


def _is_reusable(venv: Path, was: Installed | None, wanted: Installed) -> bool:
    if was is None:  # made by hand, or left by an install that did not finish
        by_hand = not (venv / _RECORD).exists()
        return by_hand and (venv / "bin/python").resolve() == _base_python()
    changed = set(was.stack) ^ set(wanted.stack)
    return was.home == wanted.home and not changed & _STACKS


def _start_afresh(venv: Path) -> None:
    for entry in venv.iterdir():
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        elif entry.name not in (_LOCK, _RECORD):
            entry.unlink()
    if subprocess.call([_base_python(), "-I", "-m", "venv", "--without-pip", venv]):
        raise OSError("this Python cannot make a virtual environment")


def _install(venv: Path, wanted: Installed, lock: int, *, afresh: bool) -> None:
    from .installer import LOG, Installer  # slow to import, and seldom needed

    extras, began_s = wanted.present, time.monotonic()
    _say(f"installing {with_extras('pytest-gpuaccept', extras)} into {venv}")
    _say(f"to download, less what is here already: {download_in_words(extras)}")
    record = venv / _RECORD
    before = record.read_text() if record.exists() else None
    record.write_text("")
    if afresh:
        _start_afresh(venv)
    # A part of the stack has the pins of the whole, so the framework replaces nothing later.
    # uv would split a path at its spaces, and pip takes a URL as well.
    arguments = [f"--constraint={file.as_uri()}" for file in pin_files(wanted.stack)]
    arguments += ["--editable", with_extras(".", extras)]
    arguments += [f"--requirement={file}" for file in _more_requirements()]
    # The gate and the burn import little of what they install. A framework may be shared by
    # nodes that cannot write to it, and each card's worker would compile it again.
    status = Installer(venv, lock, CLONE).install(
        arguments, compiles=bool(_FRAMEWORKS & set(extras))
    )
    if status > 0 and not afresh:  # it gave up by itself, as offline, and left what was there
        record.unlink()
        if before:
            record.write_text(before)
    if status:
        raise OSError("the installation failed, as it says above")
    subprocess.call([venv / "bin/python", "-I", "-m", "compileall", "-q", CLONE / "src"], stdout=2)
    _say(f"installed in {time.monotonic() - began_s:.0f} s; the log is {venv / LOG}")


def _read_record(venv: Path) -> Installed | None:
    try:
        was = Installed(**json.loads((venv / _RECORD).read_text()))
    except (OSError, ValueError, TypeError):
        return None
    if not (venv / "bin/python").exists():
        return None
    return was


def _more_requirements() -> list[Path]:
    named = os.environ.get("GPUACCEPT_REQUIREMENTS")
    if not named:
        return []
    return [Path(named).absolute()]


def _base_python() -> Path:
    return Path(getattr(sys, "_base_executable", sys.executable)).resolve()


def _say(words: str) -> None:
    print(f"run: {words}", file=sys.stderr, flush=True)


def _stop(words: str, code: int = _CANNOT_START) -> NoReturn:
    _say(words)
    sys.exit(code)
