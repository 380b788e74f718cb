"""Compares the drives and network adapters on a packing list with those that a machine shows.

A machine hides some of them: drives behind a RAID card, adapters without RDMA, and every adapter's
serial from all but root. So a listed part is missing only where it would have been seen.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec import Struct

from pytest_gpuaccept.record.check import Outcome
from pytest_gpuaccept.record.host import Host
from pytest_gpuaccept.record.reading import Absent, known_or

from .headings import PartKind
from .listing import ListedPart, node_key
from .serials import serial_key

_FAMILIES: dict[PartKind, str] = {
    "NVMe drive": "drive",
    "drive": "drive",
    "RDMA adapter": "adapter",
    "adapter": "adapter",
}


class ShownParts(Struct, frozen=True):
    """The drive and adapter serials that a machine reports.

    `whole_kinds` are the kinds of part of which it is known to report every one.
    """

    serials: dict[str, PartKind] = {}
    whole_kinds: frozenset[PartKind] = frozenset()


class PartsMatch(Struct, frozen=True, kw_only=True):
    """The result of comparing one machine's drives and adapters with those listed."""

    confirmed: tuple[ListedPart, ...] = ()
    wrong: tuple[str, ...] = ()  # missing, or listed for another node
    doubts: tuple[str, ...] = ()  # not seen, while one that is not listed was
    hidden: tuple[ListedPart, ...] = ()  # not seen, where the machine may not show them

    @property
    def problems(self) -> tuple[str, ...]:
        return (*self.wrong, *self.doubts)

    @property
    def outcome(self) -> Outcome:
        if self.wrong:
            return "fail"
        return "warn" if self.doubts else "pass"


def shown_parts(host: Host) -> ShownParts:
    """Collect the serials that the host reports for its drives and RDMA adapters."""
    nvme = [drive.serial for drive in known_or(host.drives, ())]
    rdma = [x.serial for x in known_or(host.adapters, ()) if not x.manages_nvswitch]
    serials: dict[str, PartKind] = dict.fromkeys(known_or(host.disk_serials, ()), "drive")
    whole: set[PartKind] = set()
    kinds: dict[PartKind, list[str]] = {"NVMe drive": nvme, "RDMA adapter": rdma}
    for kind, found in kinds.items():
        serials.update(dict.fromkeys(found, kind))
        if found and all(map(serial_key, found)):
            whole.add(kind)
    if "NVMe drive" in whole and host.disk_serials == ():  # no other disk, real or a RAID card's
        whole.add("drive")
    return ShownParts({x: kind for x, kind in serials.items() if serial_key(x)}, frozenset(whole))


def predates_parts(host: Host) -> bool:
    """Say whether this host's record is from an older gpuaccept that read no drive serials."""
    return isinstance(host.disk_serials, Absent) and host.disk_serials.why == "not-captured"


def merge_shown(machines: Sequence[ShownParts]) -> ShownParts:
    """Merge the parts of all machines, to compare with those that are listed without a node."""
    if not machines:
        return ShownParts()
    serials = {serial: kind for x in machines for serial, kind in x.serials.items()}
    return ShownParts(serials, frozenset.intersection(*(x.whole_kinds for x in machines)))


def describe_matches(matches: Iterable[PartsMatch], listed: int) -> str:
    """Return a phrase that says how many of the listed drives and adapters were found."""
    matches = list(matches)
    text = f"{sum(len(x.confirmed) for x in matches):,} of {listed:,} drives and adapters match"
    hidden = sum(len(x.hidden) for x in matches)
    if hidden:
        text += f", and the system gives no serial for {hidden:,}"
    return text


class ListedParts:
    """A list's drives and adapters, by node and by serial."""

    def __init__(self, parts: Iterable[ListedPart]) -> None:
        self._by_serial = {_key(part.serial): part for part in parts}
        self._by_node: dict[tuple[str, ...], list[ListedPart]] = defaultdict(list)
        for part in self._by_serial.values():
            self._by_node[node_key(part.node)].append(part)

    def __len__(self) -> int:
        return len(self._by_serial)

    def of(self, node: str) -> list[ListedPart]:
        """Return a node's parts. Those that are listed for no node are under the empty name."""
        return self._by_node.get(node_key(node), [])

    def misplaced(self, node: str, shown: ShownParts) -> list[str]:
        found = filter(None, (self._by_serial.get(_key(serial)) for serial in shown.serials))
        return [
            f"{part.kind} {part.serial} is listed in another node, {part.node} ({part.place})"
            for part in found
            if node and part.node and node_key(part.node) != node_key(node)
        ]

    def compare(self, own: Sequence[ListedPart], shown: ShownParts, node: str = "") -> PartsMatch:
        """Compare the parts that should be in a machine with those that it shows."""
        seen = set(map(_key, shown.serials))
        confirmed = [part for part in own if _key(part.serial) in seen]
        seen_models = {part.description for part in confirmed if part.description}
        unlisted = defaultdict(list)
        for serial, kind in shown.serials.items():
            if _key(serial) not in self._by_serial:
                unlisted[_FAMILIES[kind]].append(serial)
        wrong, doubts, hidden = self.misplaced(node, shown), [], []
        for part in own:
            if _key(part.serial) in seen:
                continue
            others = unlisted[_FAMILIES[part.kind]]
            where = part.place
            if others:
                where += f"; not on the list: {', '.join(others[:4])}"
            if part.kind in shown.whole_kinds or part.description in seen_models:
                wrong.append(f"{part.kind} {part.serial} is missing ({where})")
            elif others:
                doubts.append(f"{part.kind} {part.serial} is not confirmed ({where})")
            else:
                hidden.append(part)
        return PartsMatch(
            confirmed=tuple(confirmed),
            wrong=tuple(wrong),
            doubts=tuple(doubts),
            hidden=tuple(hidden),
        )


def _key(serial: str) -> str:
    """Normalise a serial. Western Digital's drives put "WD-" before the one on their label."""
    return serial_key(serial.upper().removeprefix("WD-"))
