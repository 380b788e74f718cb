"""Checks Docker's storage, and that its containers are given every card."""

from collections.abc import Iterator

from msgspec.structs import replace

from pytest_gpuaccept.limits.order import Order
from pytest_gpuaccept.record.check import Check, Limit, judge, show, unmeasured
from pytest_gpuaccept.record.containers import DockerStorage
from pytest_gpuaccept.record.host import Host
from pytest_gpuaccept.record.reading import Absent

from .compare import DISK_ALLOWANCE, Found, at_least, unread

_PARTITION_ALLOWANCE = 0.99  # for a partition table, LVM or RAID
_IN_CONTAINER = Absent("unsupported", "A container does not show its host's Docker or drives")
_OWN_DRIVE = "Mount an SSD of its own at {}, or name one as data-root in /etc/docker/daemon.json."


def storage(order: Order, origin: str, host: Host) -> Iterator[Check]:
    """Check that Docker has a large enough drive of its own, and that / has enough free space."""
    if host.container:
        yield unmeasured("", _IN_CONTAINER)
        return
    if order.docker_disk_gb:
        if isinstance(host.docker, Absent):
            yield unread(host.docker)
        else:
            yield _size(order.docker_disk_gb, origin, host.docker)
            yield _dedicated(origin, host.docker)
    if order.root_free_gb:
        check = at_least(host.root_free_gb, order.root_free_gb, "GB free", origin)
        yield _explained(check, "The root partition", "Free some space on the root partition.")


def _size(need_gb: float, origin: str, docker: DockerStorage) -> Check:
    """Check the size of Docker's storage.

    A small shortfall only warns, as overhead may explain it.
    """
    words = f"{origin}: {show(need_gb)} GB, less its own tables"
    least_gb, whole_gb = need_gb * DISK_ALLOWANCE, need_gb * _PARTITION_ALLOWANCE
    check = at_least(docker.size_gb, least_gb, "GB", words, warn_below=whole_gb)
    return _explained(check, f"Docker's storage, {docker.folder}", _OWN_DRIVE.format(docker.folder))


def _dedicated(origin: str, docker: DockerStorage) -> Check:
    """Check that Docker's storage has its own drive.

    It fails on the root partition, and warns on another partition of the system's drive.
    """
    if isinstance(docker.shares, Absent):
        return unread(docker.shares)
    if docker.shares == "nothing":
        return Check(name="", outcome="pass")
    asked = f"and {origin} asks for a drive of its own"
    advice = _OWN_DRIVE.format(docker.folder)
    if docker.shares == "drive":
        seen = f"Docker's storage shares a drive with the system, {asked}"
        return Check(name="", outcome="warn", seen=seen, advice=advice)
    seen = f"Docker's storage is on the root partition, {asked}"
    return Check(name="", outcome="fail", seen=seen, advice=advice)


def ssd(origin: str, host: Host) -> Check:
    """Check that Docker's storage is on an SSD."""
    if host.container:
        return unmeasured("", _IN_CONTAINER)
    if isinstance(host.docker, Absent):
        return unread(host.docker)
    check = judge("", host.docker.on_ssd, Limit(equals=True, origin=origin))
    seen = f"Docker's storage, {host.docker.folder}, is on an SSD"
    return _explained(check, seen, _OWN_DRIVE.format(host.docker.folder))


def containers(order: Order, origin: str, found: Found) -> Iterator[Check]:
    """Check that NVIDIA's container toolkit lists every card that the driver has."""
    toolkit = found.toolkit
    if found.host.container:
        yield unmeasured("", _IN_CONTAINER)
    elif isinstance(toolkit, Absent):
        yield unread(toolkit)
    elif toolkit.problem:
        yield Check(name="", outcome="fail", seen=toolkit.problem, advice=toolkit.remedy)
    elif not found.cards:
        yield unread(Absent("not-run", "No card was found"))
    else:
        listed = set(toolkit.cards)
        left_out = [x for x in found.cards if not listed & {x.uuid, str(x.index)}]
        if left_out and all(isinstance(x.uuid, Absent) for x in left_out):
            yield unread(Absent("not-run", f"GPU {left_out[0].index} does not give its UUID"))
            return
        seen = f"{toolkit.asked} lists every card"
        if left_out:
            seen = f"{toolkit.asked} leaves out " + ", ".join(f"GPU {x.index}" for x in left_out)
        limit = Limit(at_least=len(found.cards), origin=origin)
        check = judge("", len(found.cards) - len(left_out), limit, unit="cards")
        yield _explained(check, seen, toolkit.remedy)


def _explained(check: Check, seen: str, advice: str) -> Check:
    """Add a description to a check that has a value, and advice if it failed or warned."""
    if check.value is None:
        return check
    if check.is_finding:
        return replace(check, seen=seen, advice=advice)
    return replace(check, seen=seen)
