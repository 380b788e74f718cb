"""Makes and finds the notes that training fell back to a slower method or a smaller batch."""

from collections.abc import Iterable

from pytest_gpuaccept.record.entries import Entry, Event


def slower_method_note(what_happened: str, gpu: int | None = None) -> Event:
    """Return the note for training that went without something, such as its CUDA graph."""
    return Event(what="note", text=f"In training, {what_happened}", gpu=gpu, is_fallback=True)


def smaller_batch_note(wanted: int, used: int, gpu: int | None = None) -> Event:
    """Return the note for a batch that had to be cut to fit the card's memory."""
    text = f"ResNet's batch went from {wanted} to {used}: memory ran out"
    return Event(what="note", text=text, gpu=gpu, is_fallback=True)


def fallbacks_in(journal: Iterable[Entry | None]) -> list[Event]:
    """Return the notes in a run's journal that say that training fell back to a slower way."""
    return [entry for entry in journal if isinstance(entry, Event) and entry.is_fallback]
