"""Parses the InfiniBand adapters and ports in saved `ibstat` output."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from msgspec.structs import replace

from pytest_gpuaccept.probes.adapters import is_nvswitch_bridge, model_name
from pytest_gpuaccept.record.network import Adapter, Port
from pytest_gpuaccept.record.reading import UNSUPPORTED

_ADAPTER = re.compile(r"CA:? ['\u2018]([^'\u2019]{1,60})['\u2019]")
_PORT = re.compile(r"Port (\d{1,3}):")
_FIELD = re.compile(
    r"(CA type|Number of ports|(?:Firmware|Hardware) version|(?:Node|System image|Port) GUID|State"
    r"|Physical state|Rate|Base lid|LMC|SM lid|Capability mask|Link layer): ?(.{0,60})"
)
_PANIC = re.compile(r"ibpanic: \[\d+] (?:main: )?(.*)")
_STATES = {"Initializing": "INIT"}  # the kernel's words, where they are not ibstat's in capitals
_NO_LID = ("0", "65535", "")


@dataclass
class _ListedAdapter:
    fields: dict[str, str] = field(default_factory=dict)
    ports: dict[str, dict[str, str]] = field(default_factory=dict)


class IbstatReader:
    SIGNS = ("Physical state", "ibpanic")

    def __init__(self) -> None:
        self.failure = ""  # why the list stops early
        self._entries: dict[str, _ListedAdapter] = {}
        self._entry: _ListedAdapter | None = None
        self._fields: dict[str, str] = {}

    def take(self, raw: str) -> bool:
        if self._entry is None and not raw.lstrip().startswith(("CA", "ibpanic")):
            return False
        line = " ".join(raw.split())
        adapter, port, pair = (form.fullmatch(line) for form in (_ADAPTER, _PORT, _FIELD))
        panic = _PANIC.fullmatch(line)
        if adapter:
            self._entry = self._entries.setdefault(adapter[1], _ListedAdapter())
            self._fields = self._entry.fields
        elif panic:
            self.failure = panic[1]
        elif self._entry and port:
            self._fields = self._entry.ports[port[1]] = {}
        elif self._entry and pair:
            self._fields[pair[1]] = pair[2]
        elif line:
            self._entry = None
            return False
        return True

    def adapters(self) -> list[Adapter]:
        """List the adapters that have at least one port whose state ibstat gave."""
        boards = defaultdict(list)
        for name, entry in self._entries.items():
            boards[entry.fields.get("System image GUID", name)].append(_adapter(name, entry))
        found = [
            replace(adapter, manages_nvswitch=is_nvswitch_bridge(functions))
            for functions in boards.values()
            for adapter in functions
            if adapter.ports
        ]
        return sorted(found, key=lambda adapter: (len(adapter.name), adapter.name))


def _adapter(name: str, entry: _ListedAdapter) -> Adapter:
    chip = entry.fields.get("CA type", "")
    ports = (_port(f"{name}:{x}", fields) for x, fields in entry.ports.items() if "State" in fields)
    return Adapter(
        name=name,
        ports=tuple(ports),
        model=model_name(chip),
        chip=chip,
        firmware=entry.fields.get("Firmware version", ""),
    )


def _port(name: str, fields: dict[str, str]) -> Port:
    rate = re.match(r"\d{1,4}(?:\.\d+)?", fields.get("Rate", ""))
    gbps = float(rate[0]) if rate else UNSUPPORTED
    state, physical_state = fields["State"], fields.get("Physical state", "")
    # A port keeps the address that a subnet manager gave it while it had a link.
    was_up = fields.get("Base lid", "") not in _NO_LID
    return Port(
        name=name,
        link_layer=fields.get("Link layer", "InfiniBand"),  # old versions knew no other
        state=_STATES.get(state, state.upper()),
        physical_state=physical_state,
        gbps=gbps,
        lost_link=was_up and state == "Down" and physical_state != "LinkUp",
    )
