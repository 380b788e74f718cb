"""Checks the host, and its cards as a whole, against the order."""

import re
from collections.abc import Callable, Iterator

from pytest_gpuaccept.limits.models import model_of, short_name
from pytest_gpuaccept.limits.order import Order
from pytest_gpuaccept.probes.cpu_name import ARM_CORES_ONLY
from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.check import Check, Limit, judge, show
from pytest_gpuaccept.record.host import Host
from pytest_gpuaccept.record.reading import Absent, Reading, known_or

from . import docker, network, system
from .compare import (
    DISK_ALLOWANCE,
    Found,
    at_least,
    combine_checks,
    distinct_values,
    unread,
    vram_gib,
)

# Firmware and the kernel keep about 2% of RAM. One module missing in 32 still shows.
_RAM_ALLOWANCE = 0.97
_RAM_RESERVED_GIB = 0.5
_NONE_FOUND = Absent("not-run", "No card was found")


def _uniform(order: Order, origin: str, found: Found) -> Iterator[Check]:
    kinds = [_kind(card) for card in found.cards if not isinstance(card.name, Absent)]
    if kinds:
        limit = Limit(at_most=1, origin=origin)
        yield judge("", len(set(kinds)), limit, unit="models", seen=distinct_values(kinds))
    names = [card.name for card in found.cards] or [_NONE_FOUND]
    yield from (unread(name) for name in names if isinstance(name, Absent))


def _kind(card: Card) -> str:
    model = model_of(card)
    if model and len({board.vram_gib for board in model.variants}) > 1:
        return f"{model.name} {model.vram_gib}GB"
    return short_name(known_or(card.name, ""))


def _ram(order: Order, origin: str, found: Found) -> Iterator[Check]:
    def less_reserve(gib: float) -> float:
        return max(gib * _RAM_ALLOWANCE - _RAM_RESERVED_GIB, gib * 0.9)

    if order.ram_gib:
        words = f"{origin}: {show(order.ram_gib)} GiB, less what the kernel reserves"
        yield at_least(found.host.ram_gib, less_reserve(order.ram_gib), "GiB", words)
    if order.ram_per_vram:
        sizes = [vram_gib(card) for card in found.cards] or [_NONE_FOUND]
        yield from (unread(size) for size in sizes if isinstance(size, Absent))
        read = [size for size in sizes if not isinstance(size, Absent)]
        total_gib = sum(read) + min(read, default=0.0) * (found.expected - len(read))
        need = order.ram_per_vram * total_gib
        need = min(need, order.ram_cap_gib or need)
        words = f"{origin}: {show(order.ram_per_vram)} of {show(total_gib)} GiB of VRAM"
        yield at_least(found.host.ram_gib, less_reserve(need), "GiB", words, warn_below=need)


def _cores(order: Order, origin: str, found: Found) -> Iterator[Check]:
    if order.cores:
        yield at_least(found.host.cores, order.cores, "cores", origin)
    if order.cores_per_gpu:
        need = order.cores_per_gpu * found.expected
        yield at_least(found.host.cores, need, "cores", f"{origin}: {order.cores_per_gpu} a card")
    if order.physical_cores_per_gpu:
        need = order.physical_cores_per_gpu * found.expected
        words = f"{origin}: {order.physical_cores_per_gpu} a card, not counting hyperthreads"
        yield at_least(found.host.physical_cores, need, "physical cores", words)


def _disk(order: Order, origin: str, found: Found) -> Iterator[Check]:
    where = "on the file system of --gpu-out"
    if order.disk_gb:
        words = f"{origin}: {show(order.disk_gb)} GB {where}, less its own tables"
        yield at_least(found.host.disk_gb, order.disk_gb * DISK_ALLOWANCE, "GB", words)
    if order.disk_gb_per_gpu:
        need = order.disk_gb_per_gpu * found.expected
        words = f"{origin}: {show(order.disk_gb_per_gpu)} GB a card {where}"
        yield at_least(found.host.disk_gb, need * DISK_ALLOWANCE, "GB", words, warn_below=need)
    if order.docker_disk_gb or order.root_free_gb:
        yield combine_checks(*docker.storage(order, origin, found.host))


def _ssd(order: Order, origin: str, found: Found) -> Iterator[Check]:
    if order.ssd:
        seen = ""
        if found.host.on_ssd is False:
            seen = "The run's folder is on a rotating disk"
        yield judge("", found.host.on_ssd, Limit(equals=True, origin=origin), seen=seen)
    if order.docker_ssd:
        yield docker.ssd(origin, found.host)


def _drives(order: Order, origin: str, found: Found) -> Iterator[Check]:
    """Check that enough NVMe drives are of the ordered model.

    Others, as for booting, are allowed.
    """
    drives = found.host.drives
    if isinstance(drives, Absent):
        yield unread(drives)
        return
    wanted = (order.nvme_model or "").casefold().split()
    models = [drive.model for drive in drives]
    count = sum(all(word in model.casefold() for word in wanted) for model in models)
    limit = Limit(at_least=order.nvme_drives or 1, origin=origin)
    yield judge("", count, limit, unit="as ordered", seen=f"NVMe drives: {distinct_values(models)}")


def _shm(order: Order, origin: str, found: Found) -> Iterator[Check]:
    if order.shm_gib:
        yield at_least(found.host.shm_gib, order.shm_gib, "GiB", origin)


def _cpu(order: Order, origin: str, found: Found) -> Iterator[Check]:
    features = found.host.cpu_features
    if order.arm_cuda and found.host.architecture == "aarch64":
        yield judge("", "Arm", Limit(equals="Arm", origin=origin))
    elif isinstance(features, Absent):
        yield unread(features)
    elif order.cpu:
        has = order.cpu if order.cpu in features else cpu_features(found.host)
        yield judge("", has, Limit(equals=order.cpu, origin=origin))


def cpu_features(host: Host) -> str:
    return ", ".join(known_or(host.cpu_features, ("unknown",))) or "none of them"


def _cpu_model(order: Order, origin: str, found: Found) -> Iterator[Check]:
    """Check the sockets, and that each word of the ordered model is a word of the CPU's name."""
    if order.cpu_model:
        yield _cpu_name(order.cpu_model, origin, found.host.cpu)
    if order.sockets:
        yield at_least(found.host.sockets, order.sockets, "sockets", origin)


def _cpu_name(ordered: str, origin: str, name: Reading[str]) -> Check:
    if isinstance(name, Absent):
        return unread(name)
    words = _words(ordered)
    if words and words <= _words(name):
        name = ordered
    elif name.startswith(ARM_CORES_ONLY):  # several makers' chips have the same cores
        why = f"The CPU reports only its core type ({name}), so give that as cpu in the spec"
        return unread(Absent("unsupported", why))
    return judge("", name, Limit(equals=ordered, origin=origin))


def _words(name: str) -> set[str]:
    """Split a CPU's name into lower-case words. A plus is kept, since an 8480+ is not an 8480."""
    return set(re.findall(r"[a-z0-9+]+", re.sub(r"\((r|tm)\)", " ", name.lower())))


MACHINE_RULES: dict[str, Callable[[Order, str, Found], Iterator[Check]]] = {
    "order.uniform": _uniform,
    "host.ram": _ram,
    "host.cores": _cores,
    "host.disk": _disk,
    "order.ssd": _ssd,
    "order.drives": _drives,
    "host.shm": _shm,
    "host.cpu": _cpu,
    "host.system": system.system,
    "host.containers": docker.containers,
    "network.infiniband": network.infiniband,
    "network.roce": network.roce,
    "order.adapters": network.adapters,
    "order.cpu": _cpu_model,
}
