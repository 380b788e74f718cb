"""Compares cards of one model across nodes, to find a slow or hot one that passes its own limit."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import median

from msgspec import Struct
from msgspec.structs import replace

from pytest_gpuaccept.limits.models import boards_named
from pytest_gpuaccept.record.catalogue import compared_figures, kind_of
from pytest_gpuaccept.record.check import Check, Outcome, show
from pytest_gpuaccept.reports import words

from .node_report import NodeReport
from .spec_terms import apply_terms, must_pass

FEWEST_NODES = 3  # of two that differ, neither is the odd one
SLOW_SHARE = 0.90  # as between the cards of one machine; like cards differ by 5%
# No CPU or slot slows these, and no board's cooler or clocks by this much.
_OF_THE_CARD_ALONE, _FAILING_SHARE = ("compute.flops", "memory.bandwidth"), 0.75
HOT_MARGIN_C = 15  # cards at the back of one chassis run some 10 degrees over those in front
_MORE_NODES = "Test more nodes, or use a spec in which fleet.peers only warns."
_SIMULATED = "SIMULATED "
_BINS = 40
_ABSURD = 1e9  # no plot could hold it beside true figures

_Key = tuple[str, str, str, str]  # the model, and the figure's name, variant and unit


class CardFigure(Struct, frozen=True):
    """One card's value of a figure that is compared across the fleet."""

    node: str
    gpu: int | None
    value: float


class Spread(Struct, frozen=True, kw_only=True):
    """The distribution of one figure over the fleet's cards of one model.

    `histogram` counts the cards in bins of equal width from `low` to `high`.
    """

    model: str
    name: str
    variant: str
    unit: str
    nodes: int
    lowest: float
    median: float  # of the nodes' own medians
    highest: float
    limit: float | None  # past which a card is an outlier
    low: float
    high: float
    histogram: tuple[int, ...]
    outliers: tuple[CardFigure, ...]

    @property
    def title(self) -> str:
        kind = kind_of(self.name)
        return ", ".join(filter(None, (kind.label or kind.title, self.variant)))

    def is_beyond(self, value: float) -> bool:
        """Say whether a card with this value is an outlier."""
        if self.limit is None:
            return False
        if kind_of(self.name).better == "lower":
            return value > self.limit
        return value < self.limit


def compare_like_cards(reports: Sequence[NodeReport], terms: Mapping[str, str]) -> list[Spread]:
    """Return the spread of each figure, and add `fleet.peers` to each node that has peers.

    An outlier warns, since nodes may differ in power limit, CPU and slot on purpose. One that is
    slower than those can explain fails. The spec's terms can change either.
    """
    groups: dict[_Key, list[CardFigure]] = defaultdict(list)
    for report in reports:
        for key, card in _last_figures(report):
            groups[key].append(card)
    names = list(compared_figures())
    order = sorted(groups, key=lambda key: (key[0], names.index(key[1]), key[2]))
    spreads = [_spread(*key, groups[key]) for key in order]
    judging = {key: x for key, x in zip(order, spreads, strict=True) if x.limit}
    usual_w = _usual_power_limits_w(reports)
    is_demanded = must_pass("fleet.peers", terms)
    for report in reports:
        # Earlier runs are judged too, so that a failure stands until a retest clears it.
        for run in (*report.history, report):
            checks = _judge(run, judging, usual_w)
            if checks:
                run.add_comparison([apply_terms(check, terms) for check in checks])
        if not checks and is_demanded and report.verdict == "pass":
            seen = (
                "The spec asks for a comparison, which needs speeds from the standard tier "
                f"on {FEWEST_NODES} nodes with the same cards"
            )
            check = Check(name="fleet.peers", outcome="not-run", seen=seen, advice=_MORE_NODES)
            report.add(check, "The node could not be compared with others")
    return spreads


def _last_figures(report: NodeReport) -> list[tuple[_Key, CardFigure]]:
    """Return the measurements by which to compare a node with others.

    They come from its newest run that has any, and that had exactly the cards that it has now.
    """
    cards = {gpu.uuid for gpu in report.gpus}
    for run in (report, *reversed(report.history)):
        figures = list(_comparable(run))
        if figures and run.source == report.source and {gpu.uuid for gpu in run.gpus} == cards:
            return figures
    return []


def _judge(
    report: NodeReport, spreads: Mapping[_Key, Spread], usual_w: Mapping[str | None, float]
) -> list[Check]:
    """Return a `fleet.peers` check for each of a node's cards that can be compared with others.

    An outlier warns. It fails if its matrix speed or memory bandwidth is under three quarters of
    the fleet's median, after allowing for a lower power limit and for slower boards of its model.
    """
    outcomes: dict[int | None, Outcome] = {}
    odd: dict[_Key, list[CardFigure]] = {}
    for key, card in _comparable(report):
        if key in spreads:
            outcomes[card.gpu] = "pass"
            outliers = odd.setdefault(key, [])
            if spreads[key].is_beyond(card.value):
                outliers.append(card)
    seen = "; ".join(_sentence(spreads[key], cards) for key, cards in odd.items() if cards)
    power_shares = _power_shares(report, usual_w)
    for key, cards in odd.items():
        name = spreads[key].name
        least = _FAILING_SHARE * spreads[key].median * _slowest_board_share(spreads[key])
        can_fail = name in _OF_THE_CARD_ALONE and name not in report.without_floor
        for card in cards:
            if can_fail and card.value < least * power_shares.get(card.gpu, 1.0):
                outcomes[card.gpu] = "fail"
            elif outcomes[card.gpu] != "fail":
                outcomes[card.gpu] = "warn"
    return [
        Check(name="fleet.peers", gpu=gpu, outcome=outcome, seen=seen)
        for gpu, outcome in outcomes.items()
    ]


def _slowest_board_share(spread: Spread) -> float:
    """Return the ratio of the slowest to the fastest board that is sold under this model name."""
    boards = boards_named(spread.model.removeprefix(_SIMULATED))
    peaks: list[float] = [board.sm_count * board.boost_mhz for board in boards]
    if spread.name == "memory.bandwidth":
        peaks = [board.mem_gbps for board in boards]
    return min(peaks, default=1) / max(peaks, default=1)


def _usual_power_limits_w(reports: Sequence[NodeReport]) -> dict[str | None, float]:
    """Return the median power limit of each model."""
    limits_w = defaultdict(list)
    for report in reports:
        for gpu in report.gpus:
            if report.power_limits_w.get(gpu.index):
                limits_w[gpu.name].append(report.power_limits_w[gpu.index])
    return {model: median(each) for model, each in limits_w.items()}


def _power_shares(
    report: NodeReport, usual_w: Mapping[str | None, float]
) -> dict[int | None, float]:
    """Return each card's power limit as a fraction of the fleet's median for its model, at most 1.

    The speed under which the card fails is multiplied by this fraction.
    """
    return {
        gpu.index: min(report.power_limits_w[gpu.index] / usual_w[gpu.name], 1.0)
        for gpu in report.gpus
        if gpu.index in report.power_limits_w and gpu.name in usual_w
    }


def _comparable(report: NodeReport) -> Iterator[tuple[_Key, CardFigure]]:
    """Yield each of the run's figures that can be compared across nodes, with its group's key."""
    label = _SIMULATED if report.source == "simulation" else ""
    models = {gpu.index: gpu.name for gpu in report.gpus if gpu.selected}
    kinds = set(models.values())
    whole = f"{len(models)} x {next(iter(kinds))}" if len(kinds) == 1 else None
    for figure in report.measurements:
        model = whole if figure.gpu is None else models.get(figure.gpu)
        is_comparable = kind_of(figure.name).better and figure.contended is not True
        if model and is_comparable and 0 <= figure.value < _ABSURD:
            part = figure.subject if isinstance(figure.subject, str) else ""
            scope = f"in the {report.scope} tier" if figure.unit == "°C" else ""
            variant = ", ".join(filter(None, (part, figure.variant, scope)))
            key = (label + model, figure.name, variant, figure.unit)
            yield key, CardFigure(report.name, figure.gpu, figure.value)


def _spread(model: str, name: str, variant: str, unit: str, cards: list[CardFigure]) -> Spread:
    by_node = defaultdict(list)
    for card in cards:
        by_node[card.node].append(card.value)
    middle = median(map(median, by_node.values()))
    if kind_of(name).better != "lower":
        bound = middle * SLOW_SHARE
    elif unit == "°C":
        bound = middle + HOT_MARGIN_C
    else:
        bound = middle / SLOW_SHARE
    limit = bound if len(by_node) >= FEWEST_NODES else None
    values = sorted(card.value for card in cards)
    low, high = min(values[0], middle * 0.85, bound), max(values[-1], middle * 1.05, bound + 2)
    histogram = [0] * _BINS
    for value in values:
        histogram[min(_BINS - 1, int((value - low) / (high - low) * _BINS))] += 1
    spread = Spread(
        model=model,
        name=name,
        variant=variant,
        unit=unit,
        nodes=len(by_node),
        lowest=values[0],
        median=middle,
        highest=values[-1],
        limit=limit,
        low=low,
        high=high,
        histogram=tuple(histogram),
        outliers=(),
    )
    return replace(spread, outliers=tuple(x for x in cards if spread.is_beyond(x.value)))


def _sentence(spread: Spread, cards: Sequence[CardFigure]) -> str:
    furthest = max((card.value for card in cards), key=lambda value: abs(value - spread.median))
    found = f"{show(furthest)} {spread.unit} against the fleet's {show(spread.median)}"
    return f"{spread.title}, on {words.subjects(card.gpu for card in cards)}: {found}"
