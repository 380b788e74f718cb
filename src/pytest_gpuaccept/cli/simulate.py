"""`gpuaccept simulate`: run a command on simulated cards."""

import argparse
import re
import sys
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.simulator import cards, drivers
from pytest_gpuaccept.simulator.blueprint import Blueprint
from pytest_gpuaccept.simulator.conditions import Placed, catalogue, place
from pytest_gpuaccept.simulator.layout import DEFINES, STRUCTS, Part, assign

DEFAULT_GPUS = 2
_EXAMPLE = "gpuaccept simulate -- pytest --gpu-minutes=2"
_DECIDED_BY_A_CAPTURE = ("gpus", "name", "capability", "vram_mib", "driver")
_MEBIBYTES = range(8, 2**20 + 1)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] -- COMMAND..."
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.epilog = "\n\n".join(
        textwrap.fill(f"{title}: {', '.join(names)}", break_on_hyphens=False)
        for title, names in (("faults", catalogue("fault")), ("oddities", catalogue("oddity")))
    )
    add, many = parser.add_argument, {"action": "append", "default": []}
    gpus = _number_in(range(DEFINES["MAX_GPUS"] + 1))
    add("--gpus", type=gpus, metavar="N", help=f"how many cards (default {DEFAULT_GPUS})")
    add("--fault", **many, metavar="NAME[:GPU][@SECONDS]", help="break something; repeatable")
    add("--oddity", **many, metavar="NAME[:GPU]", help="be strange but healthy; repeatable")
    add("--capture", **many, type=Path, metavar="FILE", help="serve saved nvidia-smi -q output")
    add("--driver", metavar="VERSION", help=f"default {drivers.DEFAULT_VERSION}")
    add("--capability", type=_capability, metavar="X.Y", help="compute capability (default 8.0)")
    add("--name", metavar="TEXT", help="the cards' name; a real model brings its specification")
    add("--vram-mib", type=_number_in(_MEBIBYTES), metavar="N", help="the memory a card reports")
    add("--free-mib", type=_number_in(_MEBIBYTES), metavar="N", help="how much can be allocated")
    add("--overlay", type=Path, metavar="DIR", help="more files for the machine, laid out from /")
    add("command", nargs=argparse.REMAINDER, metavar="COMMAND", help="what to run")


def run(arguments: argparse.Namespace) -> NoReturn:
    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not command:
        raise InputError(f"give a command to run, as in: {_EXAMPLE}")
    if sys.platform != "linux":
        raise InputError("the simulator runs only on Linux")
    from pytest_gpuaccept.simulator.launch import launch

    blueprint = _described(arguments)
    launch(blueprint, command, arguments.overlay)


def _described(arguments: argparse.Namespace) -> Blueprint:
    version = drivers.DEFAULT_VERSION if arguments.driver is None else arguments.driver
    driver = STRUCTS["driver"]()
    assign(driver, {"version": version, "cuda_version": drivers.cuda_version(version)})
    count = DEFAULT_GPUS if arguments.gpus is None else arguments.gpus
    described = [_card(index, arguments) for index in range(count)]
    return Blueprint(driver, described, _conditions(arguments, count))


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


def _conditions(arguments: argparse.Namespace, gpu_count: int) -> list[Placed]:
    """Oddities first, so that a fault has the last word."""
    return [
        *(placed for word in arguments.oddity for placed in place("oddity", word, gpu_count)),
        *(placed for word in arguments.fault for placed in place("fault", word, gpu_count)),
    ]


def _number_in(allowed: range) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,9}", text) or int(text) not in allowed:
            message = f"{text!r} is not a whole number from {allowed[0]} to {allowed[-1]}"
            raise argparse.ArgumentTypeError(message)
        return int(text)

    return number


def _capability(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([1-9][0-9]?)\.([0-9])", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a compute capability, such as 8.6")
    return int(match[1]), int(match[2])
