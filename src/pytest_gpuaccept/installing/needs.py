"""Says what a command given to ./run needs installed."""

import json
import re
from collections.abc import Sequence
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from .extras import Extras, extras_for_burn, extras_for_gate


class Level(IntEnum):
    """How much of the CUDA stack a command needs installed. Each level includes the lower ones."""

    REPORTS = 0
    GATE = 1
    BURN = 2
    TRAINING = 3


class Needs(NamedTuple):
    """What a command needs installed: a Level of the CUDA stack, and perhaps the test tools."""

    level: int
    test_tools: bool = False

    def including(self, other: "Needs") -> "Needs":
        return Needs(max(self.level, other.level), self.test_tools or other.test_tools)


EVERYTHING = Needs(Level.TRAINING, test_tools=True)

_LEVEL_OF_SCOPE = {"gate": Level.GATE, "burn": Level.BURN}
_LEVEL_OF_VERB = {
    **dict.fromkeys(("--help", "-h", "--version", "limits", "bundle"), Level.REPORTS),
    **dict.fromkeys(("report", "compare", "history", "baseline", "sign", "verify"), Level.REPORTS),
    "health": Level.GATE,
    "locate": Level.BURN,
    "bench": Level.TRAINING,
}


def needs_of(command: Sequence[str]) -> Needs:
    """Return what the command needs. One that is not known here gets everything."""
    program, arguments = Path(command[0]).name, list(command[1:])
    if program == "pytest":
        return _of_pytest(arguments)
    if program == "gpuaccept":
        return _of_gpuaccept(arguments)
    return EVERYTHING


def extras_meeting(needs: Needs, stack: Extras, cards: int) -> Extras:
    """Return the pip extras to install for a command with these needs.

    `stack` has the extras that a whole acceptance run would need on this machine. `cards` is the
    number of cards, since a burn on several also needs NCCL.
    """
    extras: Extras = stack
    if needs.level == Level.REPORTS:
        extras = ()
    elif needs.level == Level.GATE:
        extras = extras_for_gate(stack)
    elif needs.level == Level.BURN:
        extras = extras_for_burn(stack, cards)
    if needs.test_tools:
        return (*extras, "test")
    return extras


def _of_gpuaccept(arguments: list[str]) -> Needs:
    verb, *rest = arguments or ["--help"]
    if verb == "doctor" and "--gate" in rest:
        return Needs(Level.GATE)
    if verb == "doctor" and "--burn" in rest:
        return Needs(Level.BURN)
    if verb == "doctor":
        return Needs(Level.TRAINING)
    if verb == "simulate" and "--" in rest[:-1]:
        simulated = needs_of(rest[rest.index("--") + 1 :])
        # Beside real cards, it is the test tools that bring the simulator's header.
        return simulated.including(Needs(Level.GATE, test_tools=True))
    if verb == "fleet" and _only_directs_a_fleet(rest):
        return Needs(Level.REPORTS)
    if verb in _LEVEL_OF_VERB:
        return Needs(_LEVEL_OF_VERB[verb])
    return EVERYTHING


def _only_directs_a_fleet(arguments: list[str]) -> bool:
    """Say whether this `gpuaccept fleet` command can do without CUDA packages on this machine.

    A plain `run` or `network` cannot, since its nodes might use this same virtual environment.
    """
    verb, *rest = arguments or ["--help"]
    options = {word.partition("=")[0] for word in rest}
    if verb in ("run", "network"):
        return not options.isdisjoint(("--bundle", "--image", "--resume", "--again", "--help"))
    return verb in ("--help", "list", "status", "collect", "cancel", "report", "label")


def _of_pytest(arguments: list[str]) -> Needs:
    options, others = _split(arguments)
    given = dict(options)
    specs = [value for name, value in options if name == "--gpu-spec"]
    names_tests = any(Path(word.partition("::")[0]).exists() for word in others)
    if names_tests or any(map(_has_own_tests, specs)):  # which may import anything
        return EVERYTHING
    if "--gpu-capture" in given:
        return Needs(Level.REPORTS)
    if "--gpu-tier" in given:
        return Needs(_LEVEL_OF_SCOPE.get(given["--gpu-tier"], Level.TRAINING))
    if "--gpu-hours" in given or "--gpu-minutes" in given:
        return Needs(Level.TRAINING)
    if "--gpu-retest" in given:
        return _of_retest(Path(given["--gpu-retest"]))
    return EVERYTHING


def _split(arguments: list[str]) -> tuple[list[tuple[str, str]], list[str]]:
    """Split pytest's arguments into (--gpu-* option, value) pairs and positional arguments."""
    options, others = [], []
    words = iter(arguments)
    for word in words:
        name, equals, value = word.partition("=")
        if not word.startswith("-"):
            others.append(word)
        elif name.startswith("--gpu-") and name != "--gpu-required":
            if not equals:
                value = next(words, "")
            options.append((name, value))
    return options, others


def _has_own_tests(spec: str) -> bool:
    """Say whether a spec file sets `tests`, the paths of the user's own tests.

    It searches with a regular expression, since Python 3.10 has no TOML reader.
    """
    try:
        content = Path(spec).read_bytes().replace(b"\0", b"")  # as UTF-16 pads its letters
    except OSError:
        return False
    return re.search(rb"\btests['\"]?\s*=", content, re.IGNORECASE) is not None


def _of_retest(run: Path) -> Needs:
    """Return what must be installed to retest the machine of the earlier run in this folder.

    That is what a gate or burn needs, if that run was one and its spec set no minimum soak time.
    Otherwise it is the whole CUDA stack, with a training framework.
    """
    try:
        scope = json.loads((run / "result.json").read_bytes())["scope"]
        with (run / "journal.jsonl").open("rb") as journal:
            start = json.loads(journal.readline())
        if not start.get("minimum_soak_s"):
            return Needs(_LEVEL_OF_SCOPE[scope])
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        pass
    return Needs(Level.TRAINING)
