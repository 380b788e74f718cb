"""Following this machine's kernel log during a run."""

from msgspec.structs import replace

from pytest_gpuaccept.probes.pci import gpu_on_link
from pytest_gpuaccept.record.host import KernelEvent
from pytest_gpuaccept.record.reading import Absent, Reading

from .parse import EventReader
from .sources import Source, open_log

_ALIKE_IN_A_RUN = 20


class KernelLog:
    """Follows this machine's kernel log, and turns its new lines into events."""

    def __init__(self) -> None:
        self._reader = EventReader()
        self.unread = self._reader.unread
        self._source: Source | Absent | None = None

    def read_new(self) -> Reading[tuple[KernelEvent, ...]]:
        """Return the events since the last call; the first time, all of this boot's."""
        first = self._source is None
        if self._source is None:
            self._source = open_log()
        if isinstance(self._source, Absent):
            return self._source
        try:
            events = self._reader.read(self._source.read())
        except OSError as error:
            return Absent("error", f"the kernel log can no longer be read: {error}")
        if first:
            self._reader.reset_counts(alike_kept=_ALIKE_IN_A_RUN)
        return _attributed_to_cards(events)

    def close(self) -> None:
        if isinstance(self._source, Source):
            self._source.close()
        self._source = Absent("not-run", "the kernel log has been closed")


def _attributed_to_cards(events: tuple[KernelEvent, ...]) -> tuple[KernelEvent, ...]:
    """Attribute each bus error that a port reports to the card at the other end of its link."""
    cards = {pci: gpu_on_link(pci) for pci in {e.pci for e in events if e.kind == "aer"}}
    attributed = []
    for event in events:
        card = cards.get(event.pci)
        if card:
            event = replace(event, pci=card, of_a_card=True)
        attributed.append(event)
    return tuple(attributed)
