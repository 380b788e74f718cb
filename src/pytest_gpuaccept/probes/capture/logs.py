"""The events and messages of one file's logs, each marked as current or past."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from pytest_gpuaccept.probes.kernel_log import EventReader, UnreadLines, is_kernel_log, is_log_line
from pytest_gpuaccept.record.host import KernelEvent
from pytest_gpuaccept.record.reading import NOT_CAPTURED, Reading

from .messages import Messages, split_messages
from .parts import Log
from .refusal import MOST_CARDS, refuse_over

# After any of these, what nvidia-smi said to a service is out of date.
_FRESH_START = re.compile(
    r"NVRM: loading NVIDIA|Linux version \d|-- (?:Boot|Reboot) |GPU \d+: [^\n(]{1,80}\(UUID: "
)
_OF_THE_FABRIC_MANAGER = ("fabric-failed", "fabric-started", "no-nvswitch")
_ABOUT_NVIDIA = re.compile(r"NVRM|nvidia|Xid|nvlink|nvswitch", re.I)


@dataclass(frozen=True)
class Logged:
    """What one file's logs say: their events, nvidia-smi's messages, and remarks on the rest."""

    events: Reading[tuple[KernelEvent, ...]]
    fabric_events: tuple[KernelEvent, ...]  # a service's, so no sign that the kernel's were saved
    messages: Messages  # what nvidia-smi said to services since the driver loaded
    is_whole: bool  # not filtered down to NVIDIA's lines
    remarks: tuple[str, ...]
    unsupported_cards: set[str]  # the addresses that the driver left alone
    names_nvswitch: bool


def read_logs(logs: list[Log]) -> Logged:
    refuse_over(MOST_CARDS, len(logs), "logs")
    unread, is_covered = UnreadLines(), False
    texts, recent = [], []
    unsupported: set[str] = set()
    found: list[tuple[str, KernelEvent]] = []
    for log in logs:
        text = "\n".join(log.lines)
        texts.append(text)
        if log.origin != "earlier-boot":
            recent.append(text)
        reader = EventReader(unread)
        found += [(log.origin, event) for event in reader.read(text)]
        unsupported |= reader.unsupported_cards
        # This boot's log holds all that is current, if it goes back as far as the driver's load.
        is_covered |= log.origin == "this-boot" and reader.saw_driver_load
    every_event = tuple(_dated(found, is_covered))
    dated = tuple(event for event in every_event if event.kind not in _OF_THE_FABRIC_MANAGER)
    said = "\n".join(_FRESH_START.split(text)[-1] for text in recent)
    has_kernel_log = bool(dated) or any(map(is_kernel_log, texts))
    events = dated if has_kernel_log else NOT_CAPTURED
    remarks = (f"{unread}.",) if unread.count else ()
    return Logged(
        events=events,
        fabric_events=tuple(x for x in every_event if x.kind in _OF_THE_FABRIC_MANAGER),
        messages=split_messages(said)[0],
        is_whole=any(_is_about_the_host(line) for text in recent for line in text.split("\n")),
        remarks=remarks,
        unsupported_cards=unsupported,
        names_nvswitch=any("nvidia-nvswitch0" in text for text in texts),
    )


def _dated(found: list[tuple[str, KernelEvent]], is_covered: bool) -> Iterator[KernelEvent]:
    """Yield the events of all logs, marking those from an earlier boot or driver load.

    `found` pairs each event with its log's origin. An event from an archive, such as kern.log, is
    dropped if this boot's log has it too. It is marked as past if an earlier boot's log has it, or
    if `is_covered`: this boot's log goes back to the driver's load, and so has every current event.
    """
    logged = {(origin, _message(event)) for origin, event in found}
    for origin, event in found:
        if origin == "earlier-boot":
            yield replace(event, earlier_boot=True)
        elif origin != "archive":
            yield event
        elif ("this-boot", _message(event)) not in logged:  # else it is a copy
            if is_covered or ("earlier-boot", _message(event)) in logged:
                event = replace(event, before_driver_load=True)
            yield event


def _is_about_the_host(line: str) -> bool:
    return not _ABOUT_NVIDIA.search(line) and is_log_line(line.strip())


def _message(event: KernelEvent) -> str:
    """The line without its prefix, which differs from log to log."""
    return event.line.partition("NVRM:")[2] or event.line
