"""Merges capture files (dumps, kernel logs, series, other tools' output) into one machine."""

from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path
from xml.etree.ElementTree import Element

from msgspec.structs import replace

from pytest_gpuaccept.probes.nvml.library import Problem
from pytest_gpuaccept.record.card import Card, State
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.record.host import Driver, KernelEvent
from pytest_gpuaccept.record.reading import NOT_CAPTURED, Absent, Reading, known, known_or

from .bug_report import is_bug_report, split_bug_report
from .contents import Capture
from .inventory import ReportedCards
from .logs import read_logs
from .long_file import LongFile, read_long_file
from .messages import Messages, split_messages
from .other_logs import OtherLogs
from .parts import FileParts, split_session
from .readings import card_and_state, driver_of
from .refusal import MOST_CARDS, MOST_LINES, CutOff, Unreadable, refuse_over
from .roster import Roster
from .smi_table import SmiTable, tables
from .smi_text import text_dumps
from .smi_xml import xml_dumps
from .snapshots import UNNUMBERED, CardSnapshot, lost_card
from .tool_output import read_tool_output
from .values import Fields

EXAMPLE = "example"

_EXAMPLE_PATH = Path(__file__).with_name("example.xml")
_DRIVER_PROBLEMS: dict[str, Problem] = {"mismatch": "mismatch", "load-failed": "not-loaded"}


def read_files(paths: Iterable[Path | str]) -> Capture:
    reader = _CaptureReader()
    seen = set()
    for given in paths:
        path = Path(given)
        if str(given) == EXAMPLE:
            path = _EXAMPLE_PATH
            reader.notes.append("This is a made-up example: it describes no real machine.")
        try:
            file = _read_file(path)
            identity: object = path.resolve()
            if not file.has_readings:
                identity = sha256(file.text.encode()).digest()
            if identity in seen:
                reader.notes.append(f"{path.name} repeats another file, and was read once.")
                continue
            seen.add(identity)
            reader.read(path.name, file)
        except Unreadable as reason:
            raise InputError(f"the capture {path} {reason}. {reason.remedy}") from None
    return reader.capture()


def _read_file(path: Path) -> LongFile:
    if path == _EXAMPLE_PATH:  # it is ours, so its encoding is known and it holds no series
        return LongFile(path.read_text("utf-8"))
    return read_long_file(path)


class _CaptureReader:
    """Reads files one by one, and then merges what they say of the driver and each card."""

    def __init__(self) -> None:
        self.notes: list[str] = []
        self._drivers: list[Driver] = []
        self._roster = Roster()
        self._others = OtherLogs()
        self._inventories: list[ReportedCards] = []
        self._attached = 0  # the most cards that a dump says there are
        self._has_nvswitch = False
        self._fabric_events: list[KernelEvent] = []
        self._dumps_read = 0
        self._mentions = 0  # of cards, repeats included
        self._events: Reading[tuple[KernelEvent, ...]] = NOT_CAPTURED
        self._log_is_whole = False
        self._tables: list[SmiTable] = []
        self._messages: list[Messages] = []
        self._logged_messages: list[Messages] = []

    def read(self, name: str, file: LongFile) -> None:
        if not file.text.strip() and not file.has_readings:
            raise Unreadable("is empty")
        refuse_over(MOST_LINES, file.text.count("\n"), "lines")
        # Zero bytes are left by a crash, or by PowerShell appending UTF-16 to another's file.
        text = file.text.replace("\0", "").replace("\xa0", " ")
        is_report = is_bug_report(text)
        tools = read_tool_output(text)
        parts = _split(text, file, tools.understood, is_report)
        logged = read_logs(parts.logs)
        messages, output = split_messages("\n".join(parts.output))
        dumps = self._dumps(name, output, messages, is_report)
        cards = sum(len(dump.findall("gpu")) for dump in dumps)
        has_more = bool(cards or messages or logged.messages or logged.events != NOT_CAPTURED)
        has_more |= bool(logged.fabric_events) or file.has_readings or tools.has_readings
        found_tables = self._read_tables(name, output, has_more)
        if not has_more and not found_tables:
            instead = _what_it_is_instead(text, dumps, is_report)
            raise next(iter(file.refusals), Unreadable(instead))
        for refusal in file.refusals:
            self.notes.append(f"{name}: a time series was not judged, since it {refusal}.")
        self._others.add(name, file, tools, is_report=is_report)
        if not isinstance(logged.events, Absent):
            self._events = (*known_or(self._events, ()), *logged.events)
            self._log_is_whole |= logged.is_whole
        self._mentions += cards + len({event.pci for event in known_or(logged.events, ())})
        for said in (messages, logged.messages):
            self._mentions += len(said.lost) + len(said.corrupt_inforoms)
        self._mentions += sum(len(table.snapshots) for table in found_tables)
        parts.inventory.spare(logged.unsupported_cards)
        self._mentions += len(parts.inventory.cards())
        refuse_over(MOST_CARDS, self._mentions, "cards in all the files together")
        for dump in dumps:
            self._read_dump(name, dump, lost_count=len(messages.lost))
        self._tables += found_tables
        self._inventories.append(parts.inventory)
        self._fabric_events += logged.fabric_events
        self._has_nvswitch |= parts.inventory.has_nvswitch or logged.names_nvswitch
        self._messages.append(messages)
        self._logged_messages.append(logged.messages)
        self.notes += (f"{name}: {remark}" for remark in (*parts.remarks, *logged.remarks))
        if messages.passed:
            self.notes.append(f'{name}: nvidia-smi answered after saying "{messages.passed}"')

    def capture(self) -> Capture:
        self._drivers += self._others.drivers
        self._apply_tables()
        answered = {card.pci for card, _ in self._roster.snapshots}
        is_whole = 0 < self._attached <= len(answered) + sum(len(x.lost) for x in self._messages)
        listed = {x: card for each in self._inventories for x, card in each.cards().items()}
        for messages in self._messages:
            self._apply(messages, is_listed=bool(listed))
        for messages in self._logged_messages:
            self._apply(self._not_outdated(messages, answered), is_listed=bool(listed))
        if not answered and not self._others.has_readings:
            self._blame_driver_from_log()
        is_listed = bool(listed) or self._others.has_readings
        self._add_cards_of_the_log(has_readings=bool(answered), is_listed=is_listed)
        self._add_listed_cards(listed, answered, dump_is_whole=is_whole)
        snapshots = self._roster.snapshots
        if self._dumps_read <= 1 and (listed or any(x.lost for x in self._messages)):
            # NVML counts in bus order, and a lost card keeps its index among the others.
            snapshots = sorted(snapshots, key=lambda seen: str(seen.card.pci))
        if self._roster.saw_a_card_again:
            self.notes.append("A card that appears more than once is given its worst readings.")
        is_numbered = is_whole or bool(listed) or (bool(self._tables) and not self._attached)
        joined = self._others.join(_numbered(snapshots, is_numbered))
        cards = tuple(card for card, _ in joined.snapshots)
        gpus_on_bus = self._others.gpus_on_bus() if is_whole else ()
        return Capture(
            driver=replace(self._driver(), card_count=len(cards)),
            cards=cards,
            states=tuple(state for _, state in joined.snapshots),
            kernel_events=self._events,
            notes=tuple(dict.fromkeys([*self.notes, *self._others.notes])),
            log_is_filtered=self._events != NOT_CAPTURED and not self._log_is_whole,
            fabric_events=tuple(self._fabric_events),
            has_nvswitch=self._has_nvswitch or self._others.has_nvswitch,
            lists_every_card=bool(listed),
            runs=tuple(joined.runs),
            answered=frozenset(joined.answered),
            named_by_bus=frozenset(joined.named_by_bus),
            may_repeat_a_card=joined.may_repeat_a_card,
            adapters=tuple(self._others.adapters.values()) or NOT_CAPTURED,
            gpus_on_bus=gpus_on_bus,
        )

    def _dumps(self, name: str, text: str, messages: Messages, is_report: bool) -> list[Element]:
        try:
            return [*xml_dumps(text), *text_dumps(text)]
        except CutOff as reason:
            if messages.lost:
                self.notes.append(f"{name}: nvidia-smi stopped at a lost card; the rest is unread.")
            elif is_report:
                self.notes.append(
                    f"{name}: the bug report's nvidia-smi section was not read, since it {reason}."
                )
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
            self.notes.append(
                f"{name}: nvidia-smi's table ends before its process list, so cards may be missing."
            )
        return found

    def _apply_tables(self) -> None:
        """Merge the tables' cards with the dumps' by PCI address: a table has no UUIDs."""
        if self._tables and not self._dumps_read:
            self.notes.append(
                "nvidia-smi's default table shows no clocks, links or row remaps. "
                "nvidia-smi -q does."
            )
            self._dumps_read = 1
        for table in self._tables:
            self._drivers.append(table.driver)
            if len({card.pci for card, _ in table.snapshots}) < len(table.snapshots):  # masked
                self._roster.add_listing(table.snapshots)
                continue
            for card, state in table.snapshots:
                self._roster.add_at(known(card.pci), card, state)

    def _not_outdated(self, messages: Messages, answered: set[Reading[str]]) -> Messages:
        """Drop logged errors of nvidia-smi about a driver or card that has since answered."""
        failed_driver = messages.failed_driver
        if failed_driver and (answered or self._others.has_readings):
            said = failed_driver.detail
            self.notes.append(f'The driver answers, though a service once logged "{said}"')
            failed_driver = None
        return Messages(
            failed_driver=failed_driver,
            lost=tuple(lost for lost in messages.lost if lost[0] not in answered),
            corrupt_inforoms=messages.corrupt_inforoms,
        )

    def _blame_driver_from_log(self) -> None:
        for event in known_or(self._events, ()):
            problem = _DRIVER_PROBLEMS.get(event.kind)
            if problem and event.is_current:
                self._drivers.append(Driver(problem=problem, detail=event.line))

    def _read_dump(self, name: str, dump: Element, lost_count: int) -> None:
        blocks = dump.findall("gpu")
        self._drivers.append(driver_of(dump))
        self._dumps_read += bool(blocks)
        attached = known_or(Fields(dump).integer("attached_gpus"), 0)
        if attached > len(blocks) + lost_count:
            self.notes.append(f"{name} describes {len(blocks)} of the {attached} cards attached.")
        self._attached = max(self._attached, attached)
        # A dump that was pasted twice without its banner has more cards than are attached.
        size = max(attached, 1)
        for first in range(0, len(blocks), size):
            self._roster.add_listing(map(card_and_state, blocks[first : first + size]))

    def _apply(self, messages: Messages, *, is_listed: bool) -> None:
        if messages.failed_driver:
            self._drivers.append(messages.failed_driver)
        for address in messages.corrupt_inforoms:
            self._roster.add_at(address, Card(index=0), State(inforom_valid=False))
        for address, reason in messages.lost:
            why = Absent("lost", f"the driver gives no handle for it: {reason}")
            if address or not is_listed:
                self._roster.add_at(address, *lost_card(Card(index=0), why))
            else:  # it is one of those listed, so must not add to their number
                self._drivers.append(Driver(problem="unknown", detail=f"of one card, {why}"))

    def _add_cards_of_the_log(self, *, has_readings: bool, is_listed: bool) -> None:
        """Add the cards that the kernel log names and no other source does.

        An earlier boot may have had other cards or addresses, so past events are used only if
        nothing else names any card.
        """
        logged = known_or(self._events, ())
        unstarted = {x.pci for x in logged if x.kind == "init-failed" and x.is_current}
        addresses = {x.pci for x in logged if x.is_current and _names_a_card(x)}
        if unstarted == {""} and not has_readings and not is_listed:  # old drivers give no address
            addresses = addresses or unstarted
        if not (addresses or is_listed or self._roster.snapshots):
            addresses = {event.pci for event in logged if _names_a_card(event)}
        for address in sorted(addresses):
            card, there = Card(index=0), self._roster.count_at(address)
            if there > 1:
                self.notes.append(
                    f"The kernel log names the PCI address {address}, which several cards in the "
                    "capture share, so it is unclear which of them is meant."
                )
            elif not there and address in unstarted:
                why = Absent("lost", "the kernel log says that the driver could not start it")
                self._roster.add_at(address, *lost_card(card, why))
            elif not there:
                self._roster.add_at(address, card, State())

    def _add_listed_cards(
        self, listed: dict[str, Card], answered: set[Reading[str]], *, dump_is_whole: bool
    ) -> None:
        """Add the cards that a bug report lists and nvidia-smi does not describe."""
        silent = {address for each in self._inventories for address in each.silent}
        unanswered = {x: card for x, card in listed.items() if x not in answered}
        if len(unanswered) == len(listed) and len(answered) >= len(listed):
            return  # the dump's addresses are masked
        for address, card in unanswered.items():
            # A card with a name counts as one that answered.
            self._roster.add_at(address, replace(card, name=NOT_CAPTURED), State())
            if address in silent:
                why = Absent("lost", "lspci shows that it does not answer on the bus")
                self._roster.add_at(address, *lost_card(card, why))
            elif dump_is_whole:
                why = Absent("lost", "the bug report lists it, and nvidia-smi does not")
                self._roster.add_at(address, *lost_card(card, why))

    def _driver(self) -> Driver:
        versions = dict.fromkeys(filter(None, (known(each.version) for each in self._drivers)))
        if len(versions) > 1:
            self.notes.append(
                f"The capture has several driver versions: {', '.join(versions)}. "
                "Only the first is judged."
            )
        best = sorted(self._drivers, key=lambda d: (not d.problem, isinstance(d.version, Absent)))
        return best[0] if best else Driver()


def _split(text: str, file: LongFile, understood: set[int], is_report: bool) -> FileParts:
    if is_report:
        return split_bug_report(text)
    if understood:
        lines = text.split("\n")
        for at in understood:
            lines[at] = ""
        text = "\n".join(lines)
    return split_session(text, file.line_numbers)


def _numbered(snapshots: list[CardSnapshot], is_known: bool) -> list[CardSnapshot]:
    """Index the cards by position if `is_known`, and otherwise give each the index UNNUMBERED.

    Positions match nvidia-smi's indexes only if the list is known to hold every card.
    """
    numbered = []
    for place, (card, state) in enumerate(snapshots):
        index = place if is_known else UNNUMBERED
        numbered.append(CardSnapshot(replace(card, index=index), state))
    return numbered


def _names_a_card(event: KernelEvent) -> bool:
    """Whether the event's address is a card's, and not an NVSwitch's or a PCIe port's."""
    is_a_cards = (
        event.kind in ("xid", "fallen-off", "init-failed", "reset-required") or event.of_a_card
    )
    return bool(event.pci) and is_a_cards


def _what_it_is_instead(text: str, dumps: list[Element], is_report: bool) -> str:
    if is_report:
        return "is a bug report with neither nvidia-smi's output nor a kernel log"
    if dumps:
        return "describes no card"
    # It is often the shell's or dmesg's own error, which says why the command saved nothing.
    first_line = text.lstrip()[:100].partition("\n")[0].rstrip()
    return (
        "is neither the output of nvidia-smi nor a kernel log, "
        f"nor the output of another supported tool. It begins {first_line!r}"
    )
