"""Replaces a fleet's packing list with a corrected one, and describes what changed."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from pytest_gpuaccept.orders import PackingList, read_packing_lists
from pytest_gpuaccept.orders.serials import serial_key
from pytest_gpuaccept.record.errors import InputError

from .engines import engine_for
from .inputs import Inputs
from .state import INPUTS_NAME, Fleet, FleetPlan

_OPTION = "--gpu-packing-list="


def correct_packing_lists(fleet: Fleet, paths: Sequence[Path]) -> Fleet:
    """Save a new plan with these packing lists, and return the fleet. The old lists are kept."""
    read_packing_lists(paths)
    if not fleet.plan.nodes:
        raise InputError("--gpu-packing-list is unused: this fleet tests only the network.")
    with fleet.lock():
        folder = f"{INPUTS_NAME}/correction-{len(fleet.plans())}"
        carried = {f"{folder}/{n}/{path.name}": path for n, path in enumerate(paths, 1)}
        inputs = Inputs(carried, packing_lists=tuple(carried))
        most = engine_for(fleet.plan.site).max_input_bytes
        so_far = Inputs({"": fleet.folder / INPUTS_NAME})
        if most and inputs.total_bytes + so_far.total_bytes > most:
            raise InputError(
                f"This fleet's jobs carry at most {most >> 10} KiB: save the packing list as CSV, "
                "which may be smaller."
            )
        inputs.copy_to(fleet.folder)
        first, *more = carried
        options = (*(x for x in fleet.plan.options if not x.startswith(_OPTION)), *inputs.options)
        plan = replace(
            fleet.plan, options=options, packing_list=first, more_packing_lists=tuple(more)
        )
        return fleet.amend(plan)


def carried_lists(fleet: Fleet, plan: FleetPlan) -> list[Path]:
    """Return the paths of the packing lists that this plan sends to the nodes."""
    return [fleet.folder / x for x in (plan.packing_list, *plan.more_packing_lists) if x]


def changes(first: PackingList, now: PackingList) -> tuple[str, ...]:
    """Say which cards were taken off the list, put on it, or moved to another node."""
    old, new = ({serial_key(card.serial): card for card in x.cards} for x in (first, now))
    lines = []
    for key, card in (old | new).items():
        where = f"{card.node}: " if card.node else ""
        if key not in new:
            lines.append(f"{where}{card.serial} was taken off the list")
        elif key not in old:
            lines.append(f"{where}{card.serial} was put on the list")
        elif old[key].node and old[key].node.lower() != card.node.lower():
            lines.append(f"{where}{card.serial} was first listed in {old[key].node}")
    return tuple(lines)
