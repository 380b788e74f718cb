"""Merges capture files (nvidia-smi dumps, its error messages, kernel logs) into one machine."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from xml.etree.ElementTree import Element

from msgspec.structs import replace

from pytest_gpuaccept.input_text import read_text
from pytest_gpuaccept.probes.nvml.library import Problem
from pytest_gpuaccept.record.card import Card, State
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.record.host import Driver, KernelEvent
from pytest_gpuaccept.record.reading import NOT_CAPTURED, Absent, Reading, known, known_or

from .bug_report import is_bug_report, split_bug_report
from .logs import read_logs
from .messages import Messages, split_messages
from .parts import split_session
from .readings import card_and_state, driver_of
from .refusal import MOST_CARDS, CutOff, Unreadable, refuse_over
from .smi_table import SmiTable, tables
from .smi_text import text_dumps
from .smi_xml import xml_dumps
from .snapshots import CardSnapshot, identity, lost_card, merged
from .values import Fields

EXAMPLE = "example"
MAX_BYTES = 64 * 2**20

_MOST_LINES = 2_000_000  # more than a kernel log of MAX_BYTES has
_HOW_TO_SAVE = "Save one with: nvidia-smi -q -x > gpus.xml, or: sudo dmesg > kernel.log"
_DRIVER_PROBLEMS: dict[str, Problem] = {"mismatch": "mismatch", "load-failed": "not-loaded"}


@dataclass(frozen=True)
class Capture:
    driver: Driver
    cards: tuple[Card, ...]
    states: tuple[State, ...]  # one for each card
    kernel_events: Reading[tuple[KernelEvent, ...]]
    notes: tuple[str, ...]
    log_is_filtered: bool = False  # down to NVIDIA's lines


def read_captures(paths: Iterable[Path | str]) -> Capture:
    reader = _CaptureReader()
    digests = set()
    for given in paths:
        path = Path(given)
        if str(given) == EXAMPLE:
            path = Path(__file__).with_name("example.xml")
            reader.notes.append("This is a made-up example: it describes no real machine.")
        text = read_text(path, max_bytes=MAX_BYTES, what="capture", unpack=True)
        if (digest := sha256(text.encode()).digest()) in digests:
            reader.notes.append(f"{path.name} repeats another file, and was read once.")
            continue
        digests.add(digest)
        try:
            reader.read(path.name, text)
        except Unreadable as reason:
            raise InputError(f"the capture {path} {reason}. {_HOW_TO_SAVE}") from None
    return reader.capture()


class _CaptureReader:
    """Reads files one by one, and then merges what they say of the driver and each card."""

    def __init__(self) -> None:
        self.notes: list[str] = []
        self._drivers: list[Driver] = []
        self._snapshots: dict[object, CardSnapshot] = {}
        self._dumps_read = 0
        self._mentions = 0  # of cards, repeats included
        self._events: Reading[tuple[KernelEvent, ...]] = NOT_CAPTURED
        self._log_is_whole = False
        self._tables: list[SmiTable] = []
        self._messages: list[Messages] = []
        self._logged_messages: list[Messages] = []

    def read(self, name: str, text: str) -> None:
        if not text.strip():
            raise Unreadable("is empty")
        refuse_over(_MOST_LINES, text.count("\n"), "lines")
        # Zero bytes are left by a crash, or by PowerShell appending UTF-16 to another's file.
        text = text.replace("\0", "").replace("\xa0", " ")
        is_report = is_bug_report(text)
        parts = split_bug_report(text) if is_report else split_session(text)
        logged = read_logs(parts.logs)
        messages, output = split_messages("\n".join(parts.output))
        dumps = self._dumps(name, output, messages, is_report)
        cards = sum(len(dump.findall("gpu")) for dump in dumps)
        has_more = bool(cards or messages or logged.messages or logged.events != NOT_CAPTURED)
        found_tables = self._read_tables(name, output, has_more)
        if not has_more and not found_tables:
            raise Unreadable(_what_it_is_instead(dumps, is_report))
        if not isinstance(logged.events, Absent):
            self._events = (*known_or(self._events, ()), *logged.events)
            self._log_is_whole |= logged.is_whole
        self._mentions += cards + len({event.pci for event in known_or(logged.events, ())})
        for said in (messages, logged.messages):
            self._mentions += len(said.lost) + len(said.corrupt_inforoms)
        self._mentions += sum(len(table.snapshots) for table in found_tables)
        refuse_over(MOST_CARDS, self._mentions, "cards in all the files together")
        for dump in dumps:
            self._read_dump(name, dump, lost_count=len(messages.lost))
        self._tables += found_tables
        self._messages.append(messages)
        self._logged_messages.append(logged.messages)
        self.notes += (f"{name}: {remark}" for remark in (*parts.remarks, *logged.remarks))
        if messages.passed:
            self.notes.append(f'{name}: nvidia-smi answered after saying "{messages.passed}"')

    def capture(self) -> Capture:
        self._apply_tables()
        answered = {card.pci for card, _ in self._snapshots.values()}
        for messages in self._messages:
            self._apply(messages)
        for messages in self._logged_messages:
            self._apply(self._not_outdated(messages, answered))
        if not answered:
            self._blame_driver_from_log()
        if self._dumps_read == 1 and any(messages.lost for messages in self._messages):
            # NVML counts in bus order, and a lost card keeps its index among the others.
            by_address = sorted(self._snapshots.items(), key=lambda seen: str(seen[1].card.pci))
            self._snapshots = dict(by_address)
        self._add_cards_of_the_log(has_readings=bool(answered))
        snapshots = self._snapshots.values()
        cards = tuple(replace(card, index=index) for index, (card, _) in enumerate(snapshots))
        return Capture(
            driver=replace(self._driver(), card_count=len(cards)),
            cards=cards,
            states=tuple(state for _, state in snapshots),
            kernel_events=self._events,
            notes=tuple(dict.fromkeys(self.notes)),
            log_is_filtered=self._events != NOT_CAPTURED and not self._log_is_whole,
        )

    def _dumps(self, name: str, text: str, messages: Messages, is_report: bool) -> list[Element]:
        try:
            return [*xml_dumps(text), *text_dumps(text)]
        except CutOff as reason:
            if messages.lost:
                self.notes.append(f"{name}: nvidia-smi stopped at a lost card; the rest is unread.")
            elif is_report:
                self.notes.append(f"{name}: nvidia-smi's part was not read, since it {reason}.")
            else:
                raise
            return []

    def _read_tables(self, name: str, text: str, has_more: bool) -> list[SmiTable]:
        try:
            found = tables(text.split("\n"))
        except CutOff as reason:
            if not has_more:
                raise
            self.notes.append(f"{name}: nvidia-smi's table was not read, since the file {reason}.")
            return []
        if not all(table.lists_processes for table in found):
            self.notes.append(f"{name}: the table stops before its processes, so may lack cards.")
        return found

    def _apply_tables(self) -> None:
        """Merge the tables' cards with the dumps' by PCI address: a table has no UUIDs."""
        if self._tables and not self._dumps_read:
            self.notes.append("The table shows no clocks, links or row remaps. nvidia-smi -q does.")
            self._dumps_read = 1
        for table in self._tables:
            self._drivers.append(table.driver)
            addresses = Counter(card.pci for card, _ in table.snapshots)
            for card, state in table.snapshots:
                if addresses[card.pci] == 1:
                    self._add_at(known(card.pci), card, state)
                else:  # masked
                    self._add(CardSnapshot(card, state))

    def _not_outdated(self, messages: Messages, answered: set[Reading[str]]) -> Messages:
        """Drop what nvidia-smi told a service about a driver or card that has since answered."""
        if answered and messages.failed_driver:
            said = messages.failed_driver.detail
            self.notes.append(f'The driver answers, though a service once logged "{said}"')
        return Messages(
            failed_driver=None if answered else messages.failed_driver,
            lost=tuple(lost for lost in messages.lost if lost[0] not in answered),
            corrupt_inforoms=messages.corrupt_inforoms,
        )

    def _blame_driver_from_log(self) -> None:
        for event in known_or(self._events, ()):
            if event.is_current and (problem := _DRIVER_PROBLEMS.get(event.kind)):
                self._drivers.append(Driver(problem=problem, detail=event.line))

    def _read_dump(self, name: str, dump: Element, lost_count: int) -> None:
        blocks = dump.findall("gpu")
        self._drivers.append(driver_of(dump))
        self._dumps_read += bool(blocks)
        attached = known_or(Fields(dump).integer("attached_gpus"), 0)
        if attached > len(blocks) + lost_count:
            self.notes.append(f"{name} describes {len(blocks)} of the {attached} cards attached.")
        for block in blocks:
            self._add(card_and_state(block))

    def _add(self, snapshot: CardSnapshot) -> None:
        key = identity(snapshot.card) or object()
        if key in self._snapshots:
            snapshot = merged(self._snapshots[key], snapshot)
            self.notes.append("A card that appears more than once is given its worst readings.")
        self._snapshots[key] = snapshot

    def _apply(self, messages: Messages) -> None:
        if messages.failed_driver:
            self._drivers.append(messages.failed_driver)
        for address in messages.corrupt_inforoms:
            self._add_at(address, Card(index=0), State(inforom_valid=False))
        for address, reason in messages.lost:
            why = Absent("lost", f"the driver gives no handle for it: {reason}")
            self._add_at(address, *lost_card(Card(index=0), why))

    def _add_at(self, address: str | None, card: Card, state: State) -> None:
        """Add readings to the card at this PCI address, or add the card."""
        snapshot = CardSnapshot(replace(card, pci=address or card.pci), state)
        there = [key for key, seen in self._snapshots.items() if seen.card.pci == address]
        if len(there) == 1:
            self._snapshots[there[0]] = merged(self._snapshots[there[0]], snapshot)
        else:
            self._snapshots[object()] = snapshot

    def _add_cards_of_the_log(self, *, has_readings: bool) -> None:
        """Add the cards that only the log names. A past event adds none to nvidia-smi's list."""
        cards_at = Counter(card.pci for card, _ in self._snapshots.values())
        events = [x for x in known_or(self._events, ()) if x.is_current or not has_readings]
        unstarted = {x.pci for x in events if x.kind == "init-failed" and x.is_current}
        addresses = {event.pci for event in events if _names_a_card(event)}
        if unstarted == {""} and not has_readings:  # old drivers give no address
            addresses = addresses or unstarted
        for address in sorted(addresses):
            card = Card(index=0, pci=address or NOT_CAPTURED)
            if cards_at[address] > 1:
                self.notes.append(f"The kernel log names {address}, where several cards sit.")
            elif not cards_at[address] and address in unstarted:
                why = Absent("lost", "the kernel log says that the driver could not start it")
                self._add(lost_card(card, why))
            elif not cards_at[address]:
                self._add(CardSnapshot(card, State()))

    def _driver(self) -> Driver:
        versions = dict.fromkeys(filter(None, (known(each.version) for each in self._drivers)))
        if len(versions) > 1:
            self.notes.append(f"Of the drivers {', '.join(versions)}, only the first is judged.")
        best = sorted(self._drivers, key=lambda d: (not d.problem, isinstance(d.version, Absent)))
        return best[0] if best else Driver()


def _names_a_card(event: KernelEvent) -> bool:
    """Whether the event's address is a card's, and not an NVSwitch's or a PCIe port's."""
    is_a_cards = event.kind in ("xid", "fallen-off", "init-failed") or event.of_a_card
    return bool(event.pci) and is_a_cards


def _what_it_is_instead(dumps: list[Element], is_report: bool) -> str:
    if is_report:
        return "is a bug report with neither nvidia-smi's output nor a kernel log"
    if dumps:
        return "describes no card"
    return "is neither the output of nvidia-smi nor a kernel log"
