"""`gpuaccept simulate`: run a command on simulated cards."""

import argparse
import re
import sys
import textwrap
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NoReturn

from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.simulator import cards, drivers
from pytest_gpuaccept.simulator.blueprint import Blueprint
from pytest_gpuaccept.simulator.conditions import Kind, catalogue, place_all
from pytest_gpuaccept.simulator.launch import launch
from pytest_gpuaccept.simulator.layout import DEFINES, STRUCTS, Part, assign

DEFAULT_GPUS = 2
_EXAMPLE = "gpuaccept simulate -- pytest --gpu-minutes=2"
_DECIDED_BY_A_CAPTURE = ("gpus", "name", "capability", "vram_mib", "free_mib", "driver")
_MEBIBYTES = range(8, 2**20 + 1)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] -- COMMAND..."
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.epilog = f"faults:\n{_listing('fault')}\n\noddities:\n{_listing('oddity')}"
    add = parser.add_argument
    add_many = partial(add, action="append", default=[])
    gpus = _number_in(range(DEFINES["MAX_GPUS"] + 1))
    add("--gpus", type=gpus, metavar="N", help=f"how many cards (default {DEFAULT_GPUS})")
    add_many("--fault", metavar="NAME[:GPU][@SECONDS]", help="break something; repeatable")
    add_many(
        "--oddity",
        metavar="NAME[:GPU]",
        help="add a quirk that healthy machines can have; repeatable",
    )
    add("--capture", type=Path, metavar="FILE", help="serve saved nvidia-smi -q output")
    add(
        "--live",
        action="store_true",
        help="with --capture: its cards start idle and respond to load, rather than stay as saved",
    )
    add("--driver", metavar="VERSION", help=f"default {drivers.DEFAULT_VERSION}")
    add("--capability", type=_capability, metavar="X.Y", help="compute capability (default 8.0)")
    add(
        "--name",
        metavar="TEXT",
        help="the cards' model name; a known model also gets its real specification",
    )
    add("--vram-mib", type=_number_in(_MEBIBYTES), metavar="N", help="the memory a card reports")
    add("--free-mib", type=_number_in(_MEBIBYTES), metavar="N", help="how much can be allocated")
    add("--overlay", type=Path, metavar="DIR", help="copy DIR over the simulated machine's /")
    add("command", nargs=argparse.REMAINDER, metavar="COMMAND", help="what to run")


def _listing(kind: Kind) -> str:
    entries = []
    for name, condition in catalogue(kind).items():
        text = f"  {name:25}{condition.about}"
        if condition.needs:
            text += f" Brings {', '.join(condition.needs)}."
        if kind == "oddity" and condition.placed == "first":
            text += " On GPU 0 by default."
        entries.append(textwrap.fill(text, 79, subsequent_indent=" " * 27, break_on_hyphens=False))
    return "\n".join(entries)


def run(arguments: argparse.Namespace) -> NoReturn:
    command = arguments.command
    if command[:1] == ["--"]:
        command = command[1:]
    if not command:
        raise InputError(f"give a command to run, as in: {_EXAMPLE}")
    if sys.platform != "linux":
        raise InputError("the simulator runs only on Linux")
    launch(blueprint_of(arguments), command, arguments.overlay)


def blueprint_of(arguments: argparse.Namespace) -> Blueprint:
    if arguments.capture is not None:
        return _recorded(arguments)
    if arguments.live:
        raise InputError("--live needs --capture: it makes the capture's cards respond to load")
    return _described(arguments)


def _described(arguments: argparse.Namespace) -> Blueprint:
    version = arguments.driver
    if version is None:
        version = drivers.default_version()
    driver = STRUCTS["driver"]()
    assign(driver, {"version": version, "cuda_version": drivers.cuda_version(version)})
    count = arguments.gpus
    if count is None:
        count = DEFAULT_GPUS
    described = [_card(index, arguments) for index in range(count)]
    return Blueprint(driver, described, place_all(arguments.oddity, arguments.fault, count))


def _recorded(arguments: argparse.Namespace) -> Blueprint:
    # The capture readers cost every other run a noticeable share of its start.
    from pytest_gpuaccept.simulator.recording import read_recording

    for name in _DECIDED_BY_A_CAPTURE:
        is_open = arguments.live and name == "capability"  # nvidia-smi -q does not give it
        if getattr(arguments, name) is not None and not is_open:
            option = name.replace("_", "-")
            raise InputError(f"--{option} cannot go with --capture, which decides that itself")
    driver, recorded = read_recording(arguments.capture, live=arguments.live)
    if arguments.capability is not None:
        for card in recorded:
            card.capability_major, card.capability_minor = arguments.capability
    return Blueprint(driver, recorded, place_all(arguments.oddity, arguments.fault, len(recorded)))


def _card(index: int, arguments: argparse.Namespace) -> Part:
    card = cards.healthy_card(index)
    if arguments.name is not None:
        cards.name_card(card, arguments.name)
    if arguments.capability is not None:
        card.capability_major, card.capability_minor = arguments.capability
    total_mib = arguments.vram_mib or card.vram_bytes // cards.MIB
    if (arguments.free_mib or 0) > total_mib:
        raise InputError(f"--free-mib is more than the card's {total_mib} MiB: raise --vram-mib")
    cards.set_memory(card, total_mib, arguments.free_mib)
    return card


def _number_in(allowed: range) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,9}", text) or int(text) not in allowed:
            message = f"{text!r} is not a whole number from {allowed[0]} to {allowed[-1]}"
            raise argparse.ArgumentTypeError(message)
        return int(text)

    return number


def _capability(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([1-9][0-9]?)\.([0-9])", text)
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not a compute capability, such as 8.6")
    return int(match[1]), int(match[2])
