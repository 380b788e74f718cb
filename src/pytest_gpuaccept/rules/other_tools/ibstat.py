"""Judges the ports in saved `ibstat` output, which cannot show whether a port was ever up."""

from collections.abc import Sequence

from msgspec.structs import replace

from pytest_gpuaccept.limits.order import Order
from pytest_gpuaccept.record.check import Check

from .. import adapters
from ..adapters import AdapterPort


def links(ports: Sequence[AdapterPort], order: Order) -> list[Check]:
    """Return the link check of each port in `ibstat`'s output, by the same rules as in a live run.

    Also warn of a port with no link if most ports of the same kind and number have one.
    """
    checks = adapters.links(ports, order)
    for each in ports:
        like = [x.port.has_link for x in ports if (x.kind, x.number) == (each.kind, each.number)]
        if not each.port.has_link and not each.port.lost_link and sum(like) * 2 > len(like):
            seen = f"It has no link, though {sum(like)} of {len(like)} comparable ports have one"
            advice = "If it is meant to be in use, check its cable and switch port."
            checks.append(
                Check(name="network.link", part=each.name, outcome="warn", seen=seen, advice=advice)
            )
    return [replace(check, seen=f"By ibstat: {check.seen}") for check in checks]
