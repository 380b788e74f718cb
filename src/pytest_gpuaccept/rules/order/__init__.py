"""Compares the machine that was found with the one that was ordered."""

from collections.abc import Sequence

from msgspec.structs import replace

from pytest_gpuaccept.limits.order import ORDER_KEYS
from pytest_gpuaccept.limits.spec import Spec
from pytest_gpuaccept.orders import PackingList
from pytest_gpuaccept.record.card import Card, State
from pytest_gpuaccept.record.check import Check, worst
from pytest_gpuaccept.record.containers import Toolkit
from pytest_gpuaccept.record.host import Host
from pytest_gpuaccept.record.reading import NOT_CAPTURED, Reading

from .cards import CARD_RULES
from .compare import Found
from .machine import MACHINE_RULES
from .rows import order_lines
from .serials import judge_serials

__all__ = ["judge_order", "order_lines", "ordered_checks", "unseen_from_container"]


def ordered_checks(spec: Spec, packing_list: PackingList | None) -> set[str]:
    """Return the names of the checks that this spec and packing list add to a run."""
    names = {name for name in (*CARD_RULES, *MACHINE_RULES) if _origin(spec, name)}
    if spec.loopback != "off":
        names.add("network.loopback")
    if packing_list:
        names.add("order.serials")
    return names


def judge_order(
    spec: Spec,
    packing_list: PackingList | None,
    host: Host,
    cards: Sequence[Card],
    states: Sequence[State],
    expected: int = 0,
    toolkit: Reading[Toolkit] = NOT_CAPTURED,
) -> list[Check]:
    """Check the host and all its cards, selected or not, against the spec and packing list.

    `states` has one entry for each of `cards`. `expected` is the number of cards that the machine
    should have, including any that are missing.
    """
    found = Found(host, cards, max(len(cards), expected, spec.order.count or 1), toolkit)
    checks = []
    for name, of_card in CARD_RULES.items():
        origin = _origin(spec, name)
        if origin:
            checks += [
                replace(worst(*of_card(spec.order, origin, card, state)), name=name, gpu=card.index)
                for card, state in zip(cards, states, strict=True)
            ]
    for name, of_machine in MACHINE_RULES.items():
        origin = _origin(spec, name)
        if origin:
            checks.append(replace(worst(*of_machine(spec.order, origin, found)), name=name))
    if packing_list:
        checks.append(judge_serials(packing_list, spec.order.count, host, cards))
    return checks


def unseen_from_container(spec: Spec) -> list[str]:
    """Return a "not tested" line on anything that is ordered and a container cannot see."""
    order = spec.order
    asked = {
        "its release of Ubuntu": order.ubuntu or order.ubuntu_server,
        "Secure Boot": order.secure_boot_off,
        "Docker's storage": order.docker_disk_gb or order.docker_ssd,
        "free space on its root partition": order.root_free_gb,
        "whether containers on the host can use every card": order.containers,
    }
    unseen = ", ".join(thing for thing, is_asked in asked.items() if is_asked)
    if not unseen:
        return []
    return [
        f"These things on the host, which cannot be seen from inside a container: {unseen}. "
        "To check them, run with --gpu-tier=gate on the host itself."
    ]


def _origin(spec: Spec, check: str) -> str:
    """Name the specs and options that ask for this check, or return "" if none does."""
    given = (x for x, key in ORDER_KEYS.items() if key.check == check and getattr(spec.order, x))
    return ", ".join(dict.fromkeys(spec.order_origins.get(name, "the spec") for name in given))
