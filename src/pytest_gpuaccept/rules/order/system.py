"""Checks the operating system's release and edition, and Secure Boot."""

import re
from collections.abc import Iterator

from pytest_gpuaccept.limits.order import Order
from pytest_gpuaccept.record.check import Check, Limit, judge, unmeasured
from pytest_gpuaccept.record.host import Host
from pytest_gpuaccept.record.reading import Absent

from .compare import Found, combine_checks, unread


def system(order: Order, origin: str, found: Found) -> Iterator[Check]:
    if found.host.container:
        why = "A container does not show its host's operating system or Secure Boot setting"
        yield unmeasured("", Absent("unsupported", why))
    else:
        yield combine_checks(*_parts(order, origin, found.host))


def _parts(order: Order, origin: str, host: Host) -> Iterator[Check]:
    if order.ubuntu or order.ubuntu_server:
        if isinstance(host.system, Absent):
            yield unread(host.system)
        else:
            yield from _release(order, origin, host.system)
    if order.ubuntu_server:
        yield _server_edition(origin, host)
    if order.secure_boot_off:
        yield _secure_boot_off(origin, host)


def _release(order: Order, origin: str, name: str) -> Iterator[Check]:
    release = ""  # of another system
    numbered = re.match(r"Ubuntu (\d+\.\d+)", name)
    if numbered:
        release = numbered[1]

    def compared(wanted: str, suits: bool) -> Check:
        limit = Limit(equals=wanted, origin=origin)
        if suits:
            return judge("", wanted, limit, seen=name)
        return judge("", name, limit)

    if order.ubuntu:
        is_new_enough = float(release or 0) >= float(order.ubuntu)
        yield compared(f"Ubuntu {order.ubuntu} or newer", is_new_enough)
    if order.ubuntu_server:
        wanted = f"Ubuntu {' or '.join(order.ubuntu_server)}"
        yield compared(wanted, release in order.ubuntu_server)


def _server_edition(origin: str, host: Host) -> Check:
    if isinstance(host.desktop, Absent):
        return unread(host.desktop)
    if not host.desktop:
        return Check(name="", outcome="pass")
    seen = f"This is a desktop edition ({host.desktop}), and {origin} asks for Ubuntu Server"
    return Check(name="", outcome="fail", seen=seen, advice="Install Ubuntu Server.")


def _secure_boot_off(origin: str, host: Host) -> Check:
    if isinstance(host.secure_boot, Absent):
        return unread(host.secure_boot)
    if not host.secure_boot:
        return Check(name="", outcome="pass", seen="Secure Boot is off")
    seen = f"Secure Boot is on, and {origin} asks for it to be off"
    return Check(name="", outcome="fail", seen=seen, advice="Turn Secure Boot off in the BIOS.")
