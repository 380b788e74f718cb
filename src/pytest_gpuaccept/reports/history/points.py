"""Extracts a run's data points for the history: each figure, temperature and error counter."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from pytest_gpuaccept.record.card import State
from pytest_gpuaccept.record.catalogue import kind_of
from pytest_gpuaccept.record.check import Subject
from pytest_gpuaccept.record.figures import better_of, is_own_figure
from pytest_gpuaccept.record.reading import known
from pytest_gpuaccept.record.result import Figure, Result

DEGREES = "°C"
_SHORT_SOAK_S = 1800  # a shorter run may end before the case has warmed through

# What is bad: a fall, a rise, any rise of a count, a count that keeps rising, or nothing.
Watch = Literal["fall", "rise", "any", "repeated", "shown"]
_WATCHES: dict[str | None, Watch] = {"higher": "fall", "lower": "rise", None: "shown"}

# The fields of State that are summed for each count.
_COUNTS: dict[str, tuple[Watch, tuple[str, ...]]] = {
    "Remapped rows": ("any", ("remapped_correctable", "remapped_uncorrectable")),
    "Retired pages": ("any", ("retired_single_bit", "retired_double_bit")),
    "Uncorrected memory errors": ("any", ("lifetime_uncorrected_errors",)),
    "Corrected memory errors": ("repeated", ("lifetime_corrected_errors",)),
    # These start again at a reset, and rise a little on healthy machines.
    "PCIe replays": ("shown", ("pcie_replays",)),
    "PCIe bus errors": ("shown", ("aer_correctable", "aer_uncorrectable")),
}
_LINK_COUNTS = ("replays", "recoveries", "crc_errors", "packet_errors")


class Measure(NamedTuple):
    """The quantity that a series in the history follows: its title, variant and unit.

    Values from different runs are compared only if their Measures are equal. `watch` says which
    change counts as drift.
    """

    title: str
    variant: str
    unit: str  # empty for a count
    watch: Watch


class Point(NamedTuple):
    """One run's value of one quantity, such as a speed, for a card, a machine or another part."""

    subject: Subject
    measure: Measure
    value: float
    floor: float | None = None


def points_of(result: Result, states: dict[int, State]) -> Iterator[Point]:
    yield from _figures(result)
    yield from _temperatures(result)
    for gpu, state in states.items():
        yield from _counts(gpu, state)


def _figures(result: Result) -> Iterator[Point]:
    """Yield a point for each user-defined figure, and each built-in one with a better direction.

    Figures marked `contended` are left out. Of a card's GPU-to-GPU bandwidths only the highest is
    kept, since a lower one may be the other card's fault.
    """
    figures = [x for x in result.measurements if better_of(x) or is_own_figure(x)]
    figures = [x for x in figures if not x.contended]
    names = {x.name for x in figures}
    limits = {(x.name, x.subject, x.value): x.limit for x in result.checks if x.name in names}
    fastest: dict[object, Figure] = {}
    for x in figures:
        key = (x.name, x.subject, x.variant)
        if key not in fastest or x.value > fastest[key].value:
            fastest[key] = x
    for figure in fastest.values():
        kind = kind_of(figure.name)
        subject = figure.subject
        watch = _WATCHES[better_of(figure)]
        variant = [figure.variant]
        if figure.peer is not None:
            variant.append("fastest peer")
        if subject is None:
            variant.append(f"{result.cards_tested} tested")
        if figure.unit == DEGREES and not is_own_figure(figure):
            if not _had_all_its_load(result, subject):
                continue
            variant.append(_load_of(result))
            if result.scope == "custom":
                watch = "shown"
        title = kind.label or kind.title
        measure = Measure(title, ", ".join(filter(None, variant)), figure.unit, watch)
        limit = limits.get((figure.name, subject, figure.value))
        floor = limit.at_least if limit else None
        yield Point(subject, measure, figure.value, floor)


def _temperatures(result: Result) -> Iterator[Point]:
    """Yield the temperatures that are recorded only in checks, and not as figures.

    Those are the memory's, and the core's where the run measured no peak.
    """
    own = {figure.name for figure in result.measurements if is_own_figure(figure)}
    peaked = {x.gpu for x in result.measurements if x.unit == DEGREES and x.name not in own}
    watch: Watch = "rise" if result.scope in ("burn", "standard", "soak") else "shown"
    for check in result.checks:
        if check.unit != DEGREES or (check.name == "thermal.core" and check.gpu in peaked):
            continue
        if check.name in own or check.name.startswith("baseline."):  # it is a figure already
            continue
        if isinstance(check.value, int | float) and _had_all_its_load(result, check.gpu):
            measure = Measure(kind_of(check.name).title, _load_of(result), DEGREES, watch)
            yield Point(check.subject, measure, check.value)


def _counts(gpu: int, state: State) -> Iterator[Point]:
    for title, (watch, fields) in _COUNTS.items():
        counts = [known(getattr(state, field)) for field in fields]
        if None not in counts:
            yield Point(gpu, Measure(title, "", "", watch), sum(filter(None, counts)))
    links = known(state.nvlinks)
    if links and links.active:
        counts = [known(getattr(links, field)) for field in _LINK_COUNTS]
        if any(count is not None for count in counts):
            yield Point(gpu, Measure("NVLink errors", "", "", "shown"), sum(filter(None, counts)))


def _had_all_its_load(result: Result, subject: Subject) -> bool:
    """Say whether the run completed, and this card's testing was not ended early.

    Otherwise its peak temperature is too low to compare with those of other runs.
    """
    spared = any(gpu.set_aside for gpu in result.gpus if gpu.index == subject)
    return result.ending == "completed" and not spared


def _load_of(result: Result) -> str:
    if result.scope == "soak" and result.duration_s < _SHORT_SOAK_S:
        return "short soak"
    if result.scope == "soak":
        return "soak"
    if result.scope == "burn":  # a card is still warming up, so only like lengths compare
        return f"burn of {max(round(result.duration_s / 60), 1)} min"
    return {"gate": "at rest", "standard": "standard run", "custom": "own tests"}[result.scope]
