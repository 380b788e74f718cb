"""Writes the commands with which a supplier can reproduce a finding from a return bundle."""

import argparse
import math
import shlex
from collections.abc import Collection, Iterator, Sequence

from pytest_gpuaccept.limits.spec_file import BUILT_IN
from pytest_gpuaccept.record.check import TIERS, Check
from pytest_gpuaccept.record.entries import Start
from pytest_gpuaccept.record.result import GpuResult, Result

INPUTS_FOLDER = "inputs"
_LIMITS = ("--gpu-count", "--gpu-min-images-per-sec", "--gpu-max-temp")
_SILENT = ("gpu.reachable", "gpu.responsive")  # such a card cannot be selected by its UUID
# These judge a card by its neighbours, so they show nothing when it is tested alone.
_NEED_PEERS = ("gpu.firmware", "nvlink.", "p2p.", "peers.", "collective.", "training.agreement")


def how_to_reproduce(
    start: Start,
    result: Result,
    gpu: GpuResult | None,
    checks: Sequence[Check],
    kept: Collection[str],
) -> Iterator[str]:
    """Yield the lines of finding.txt that say what to run. `kept` names the enclosed inputs."""
    if checks and all(check.name.startswith("fleet.") for check in checks):
        yield (
            "The card's own run did not show this. "
            "It was found by comparison with cards in other machines."
        )
        return
    if result.scope == "custom":
        yield "The owner's own tests found this. They are not enclosed, so ask for them."
        return
    typed = _typed_options(start.command)
    specs = {x: _enclosed(f"spec-{n}/", kept) or x for n, x in enumerate(start.specs, 1)}
    lists = enumerate(typed["--gpu-packing-list"], 1)
    packing_lists = {x: _enclosed(f"packing-list-{n}/", kept) or x for n, x in lists}
    lost = [x for x, copy in (specs | packing_lists).items() if x == copy and x not in BUILT_IN]
    tier = max((check.tier for check in checks), key=TIERS.index)
    minutes = max(math.ceil((start.budget_s or result.duration_s) / 60), 1)
    if result.scope == "burn" and tier != "gate":  # it must need no framework either
        command = ["pytest", "--gpu-tier=burn", f"--gpu-minutes={minutes}"]
    elif tier == "soak":
        command = ["pytest", f"--gpu-minutes={minutes}"]
    else:
        command = ["pytest", f"--gpu-tier={tier}"]
    command += [f"--gpu-spec={copy}" for name, copy in specs.items() if name not in lost]
    limits = {option: typed[option][-1] for option in _LIMITS if typed[option]}
    if tier == "gate":
        limits.pop("--gpu-min-images-per-sec", None)  # refused where nothing trains
    if result.cards_expected > result.cards_present:
        limits["--gpu-count"] = str(result.cards_expected)
    whole = [f"{option}={value}" for option, value in limits.items()]
    whole += [f"--gpu-packing-list={x}" for name, x in packing_lists.items() if name not in lost]
    yield f"To reproduce it, unpack this archive and use pytest-gpuaccept {start.version} there."
    yield f"  In the same machine: {shlex.join(command + whole)}"
    alone = not any(check.name.startswith(_NEED_PEERS) for check in checks)
    if gpu and gpu.uuid and alone and not any(x.name in _SILENT for x in checks):
        limits |= {"--gpu-count": "1", "--gpu-select": gpu.uuid}
        options = [f"{option}={value}" for option, value in limits.items()]
        yield f"  This card, in any machine: {shlex.join(command + options)}"
    if lost:
        yield f"  The run also used {', '.join(lost)}, but kept no copy."


def _enclosed(folder: str, kept: Collection[str]) -> str:
    return next((f"{INPUTS_FOLDER}/{name}" for name in kept if name.startswith(folder)), "")


def _typed_options(command: Sequence[str]) -> dict[str, list[str]]:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for option in (*_LIMITS, "--gpu-packing-list"):
        parser.add_argument(option, dest=option, action="append", nargs="?", default=[])
    found = vars(parser.parse_known_args(command[1:])[0])
    return {option: list(filter(None, values)) for option, values in found.items()}
