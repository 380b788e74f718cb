"""Lists what changed between two runs. Cards are matched by identity, even if they have moved."""

from collections.abc import Iterator, Mapping

from pytest_gpuaccept.record.catalogue import kind_of
from pytest_gpuaccept.record.check import Subject, show
from pytest_gpuaccept.record.figures import is_own_figure
from pytest_gpuaccept.record.result import Figure, GpuResult, Result

from . import words

_NOISE = 0.03  # a figure that moves by less than this share is not reported
_CARD_FACTS = {
    "index": "index",
    "name": "model",
    "uuid": "UUID",
    "serial": "serial",
    "pci": "PCI address",
    "slot": "slot",
    "vbios": "VBIOS",
    "vram_mib": "memory, MiB",
}


def comparison_lines(before: Result, after: Result) -> list[str]:
    """Return lines that say what changed between two runs, for the machine and each card."""
    lines = [
        f"A: {before.hostname}: {words.headline(before)}",
        f"B: {after.hostname}: {words.headline(after)}",
    ]
    pairs = _same_cards(before.gpus, after.gpus)
    found = [
        x.subject for run in (before, after) for xs in (run.checks, run.measurements) for x in xs
    ]
    parts = dict.fromkeys(subject for subject in found if isinstance(subject, str))
    moves: dict[Subject, Subject] = {None: None, **{part: part for part in parts}}
    moves.update((old.index, new.index) for old, new in pairs)
    machine = [*_differences(_setup(before), _setup(after)), *_changes(before, after, None, moves)]
    lines += _section("The machine", machine)
    for old, new in pairs:
        changes = [*_differences(_facts(old), _facts(new))]
        changes += _changes(before, after, old.index, moves)
        lines += _section(words.physical_card(after, new.index), changes)
    lines += _unmatched(before, after, pairs)
    for part in parts:
        lines += _section(f"Part {part}", list(_changes(before, after, part, moves)))
    return [words.printable(line) for line in lines]


def _same_cards(
    before: tuple[GpuResult, ...], after: tuple[GpuResult, ...]
) -> list[tuple[GpuResult, GpuResult]]:
    """Pair each card of one run with the same card of the other: by UUID, serial or address.

    The UUID comes first since GPUs can share a serial. A lost card has only its PCI address.
    """
    old, new, pairs = list(before), list(after), []
    for mark in ("uuid", "serial", "pci"):
        for card in list(old):
            value = getattr(card, mark)
            twins = [other for other in old if getattr(other, mark) == value]
            found = [other for other in new if getattr(other, mark) == value]
            if not value or len(twins) != 1 or len(found) != 1:
                continue
            if mark == "pci" and _are_different_cards(card, found[0]):
                continue
            pairs.append((card, found[0]))
            old.remove(card)
            new.remove(found[0])
    return sorted(pairs, key=lambda pair: pair[1].index)


def _are_different_cards(old: GpuResult, new: GpuResult) -> bool:
    marks = ((old.uuid, new.uuid), (old.serial, new.serial))
    return any(a and b and a != b for a, b in marks)


def _unmatched(
    before: Result, after: Result, pairs: list[tuple[GpuResult, GpuResult]]
) -> Iterator[str]:
    gone = [card for card in before.gpus if card not in [old for old, _ in pairs]]
    for card in after.gpus:
        if card in [new for _, new in pairs]:
            continue
        former = next((old for old in gone if card.pci and old.pci == card.pci), None)
        changes = [f"new in B: {card.name or 'unknown model'}"]
        if former:
            gone.remove(former)
            changes.append(f"replaces {words.physical_card(before, former.index)}")
        changes += [
            f"check {check.name}: {check.outcome}: {words.clip(check.summary)}"
            for check in after.checks
            if check.gpu == card.index and check.is_finding
        ]
        yield from _section(words.physical_card(after, card.index), changes)
    for card in gone:
        yield from _section(words.physical_card(before, card.index), ["gone: only in A"])


def _changes(
    before: Result, after: Result, subject: Subject, moves: dict[Subject, Subject]
) -> Iterator[str]:
    """Yield a line for each changed check and figure of one card, part or the machine.

    `moves` maps each subject of the earlier run to the same one in the later run.
    """
    old = {check.name: check for check in before.checks if check.subject == subject}
    new = {check.name: check for check in after.checks if check.subject == moves[subject]}
    for name, check in new.items():
        was = old[name].outcome if name in old else "not checked"
        if was != check.outcome and (name in old or check.is_finding):
            change = f"check {name}: {was} -> {check.outcome}"
            if check.summary and check.outcome != "pass":
                change += f": {words.clip(check.summary)}"
            yield change
    for name, check in old.items():
        if name not in new and check.is_finding:
            yield f"check {name}: {check.outcome} -> not checked"
    for run, alone in (("A", old.keys() - new.keys()), ("B", new.keys() - old.keys())):
        if alone:
            yield f"checks made only in {run}: {len(alone)}"
    figures: dict[object, Figure] = {
        (x.name, x.subject, x.variant, x.peer): x for x in after.measurements
    }
    for x in before.measurements:
        if x.subject == subject and x.peer in moves and not kind_of(x.name).checked_by:
            same_card = figures.get((x.name, moves[subject], x.variant, moves[x.peer]))
            yield from _changed_figure(x, same_card or _on_another_card(x, before, after))


def _on_another_card(old: Figure, before: Result, after: Result) -> Figure | None:
    """Return the later run's match for a user-defined figure, whichever card it was measured on.

    Return None unless each run has exactly one such figure, as from a test that runs once on any
    free card.
    """
    if not is_own_figure(old):
        return None
    was, now = (
        [x for x in run.measurements if (x.name, x.variant) == (old.name, old.variant)]
        for run in (before, after)
    )
    if len(was) == len(now) == 1:
        return now[0]
    return None


def _changed_figure(old: Figure, new: Figure | None) -> Iterator[str]:
    name = f"{old.name} {old.variant}".strip()
    if new is None:
        if old.peer is None:
            yield f"figure {name}: {show(old.value)} {old.unit} -> not measured"
    elif abs(new.value - old.value) > _NOISE * abs(old.value):
        if new.peer is not None:
            name += f" to GPU {new.peer}"
        elif new.gpu != old.gpu and is_own_figure(old):
            name += f", now on GPU {new.gpu}"
        change = f"figure {name}: {show(old.value)} -> {show(new.value)} {new.unit}"
        if old.value and old.unit != "°C":
            change += f" ({new.value / old.value - 1:+.0%})"
        yield change


def _setup(result: Result) -> dict[str, object]:
    versions = {f"version of {name}": version for name, version in result.software.items()}
    return {"host name": result.hostname, "driver": result.driver, **versions}


def _facts(card: GpuResult) -> dict[str, object]:
    return {label: getattr(card, field) for field, label in _CARD_FACTS.items()}


def _differences(old: Mapping[str, object], new: Mapping[str, object]) -> Iterator[str]:
    for name in {**old, **new}:
        if old.get(name) != new.get(name):
            yield f"{name}: {_or_unknown(old.get(name))} -> {_or_unknown(new.get(name))}"


def _or_unknown(value: object) -> object:
    if value is None:
        return "unknown"
    return value


def _section(title: str, changes: list[str]) -> list[str]:
    return ["", title, *(f"  {change}" for change in changes or ["no change"])]
