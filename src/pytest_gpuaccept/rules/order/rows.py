"""The certificate's table of what was ordered beside what was found."""

from collections.abc import Sequence

from pytest_gpuaccept.limits.models import short_name
from pytest_gpuaccept.limits.order import ORDER_KEYS
from pytest_gpuaccept.limits.spec import Spec
from pytest_gpuaccept.record.card import Card, State
from pytest_gpuaccept.record.check import Value, show
from pytest_gpuaccept.record.entries import Ordered
from pytest_gpuaccept.record.host import Driver, Host, InfinibandPort
from pytest_gpuaccept.record.reading import Absent, Reading, known_or

from .compare import active_nvlinks, distinct_values, shown, vram_gib
from .machine import cpu_features
from .network import ordered_adapters, roce_ports


def order_lines(
    spec: Spec, driver: Driver, host: Host, cards: Sequence[Card], states: Sequence[State]
) -> list[Ordered]:
    """Return the certificate's rows: each item that the spec orders, beside what was found."""
    names = distinct_values([short_name(known_or(card.name, "unknown")) for card in cards])
    ports = known_or(host.infiniband, ())
    roce = known_or(roce_ports(spec.order, host), ())
    boards = ordered_adapters(spec.order, host)
    fitted = [*known_or(host.adapters, ())]
    cuda = drives = docker_size = docker_on_ssd = "unknown"
    if not isinstance(driver.cuda, Absent):
        cuda = _as_text(driver.cuda)
    if not isinstance(host.drives, Absent):
        drives = str(len(host.drives))
    if not isinstance(host.docker, Absent):
        docker_size = shown(host.docker.size_gb, "{} GB")
        docker_on_ssd = shown(host.docker.on_ssd)
    found = {
        "Model": names,
        "Cards": str(len(cards)),
        "One model": names,
        "VRAM": distinct_values([shown(vram_gib(card), "{} GiB") for card in cards]),
        "PCIe generation": distinct_values([shown(card.pcie_max_gen, "Gen {}") for card in cards]),
        "PCIe lanes": distinct_values([shown(state.pcie_width, "x{}") for state in states]),
        "NVLinks": distinct_values([shown(active_nvlinks(state)) for state in states]),
        "Driver": shown(driver.version),
        "Driver's CUDA": cuda,
        "ECC": distinct_values([shown(state.ecc_enabled) for state in states]),
        "RAM": shown(host.ram_gib, "{} GiB"),
        "CPU cores": shown(host.cores),
        "Physical CPU cores": shown(host.physical_cores),
        "Docker's own drive": docker_size,
        "Docker on an SSD": docker_on_ssd,
        "Free on /": shown(host.root_free_gb, "{} GB"),
        "Secure Boot off": _is_off(host.secure_boot),
        "Disk": shown(host.disk_gb, "{} GB"),
        "SSD": shown(host.on_ssd),
        "NVMe drives": drives,
        "NVMe model": distinct_values([drive.model for drive in known_or(host.drives, ())]),
        "/dev/shm": shown(host.shm_gib, "{} GiB"),
        "CPU instructions": cpu_features(host),
        "System": shown(host.system),
        "InfiniBand ports": str(sum(port.active for port in ports)),
        "InfiniBand rate": _rates(ports),
        "RoCE ports": str(sum(port.active for port in roce)),
        "RoCE rate": _rates(roce),
        "Adapters": str(len(boards)),
        "Adapter model": distinct_values([x.model or "unknown" for x in boards or fitted]),
        "Adapter firmware": distinct_values([x.firmware or "unknown" for x in boards]),
        "VBIOS": distinct_values([shown(card.vbios) for card in cards]),
        "CPU": shown(host.cpu),
        "CPU sockets": shown(host.sockets),
    }
    if host.container:  # what it reads of these is not the host's
        of_the_host = ("Docker's own drive", "Docker on an SSD", "Free on /", "Secure Boot off")
        found |= dict.fromkeys(of_the_host, "unknown")
    order = spec.order.on(host.architecture)
    rows = []
    for name, (_, check, item, form) in ORDER_KEYS.items():
        if not item:
            continue
        value = getattr(order, name)
        if value or (name == "ecc" and value is not None):  # ECC can be ordered off
            ordered = form.format(_as_text(value))
            rows.append(Ordered(item=item, ordered=ordered, found=found[item], check=check))
    return rows


def _is_off(setting: Reading[bool]) -> str:
    if isinstance(setting, Absent):
        return "unknown"
    return show(not setting)


def _rates(ports: Sequence[InfinibandPort]) -> str:
    return distinct_values([_rate(port) for port in ports])


def _rate(port: InfinibandPort) -> str:
    if not port.active:
        return "down"
    return shown(port.gbps, "{} Gb/s")


def _as_text(value: object) -> str:
    if isinstance(value, tuple) and isinstance(value[0], str):
        return " or ".join(value)
    if isinstance(value, tuple):
        return ".".join(map(str, value))
    if isinstance(value, Value):
        return show(value)
    return str(getattr(value, "name", value))
