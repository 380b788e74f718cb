"""Checks a run's figures against those of an earlier run, for `--gpu-baseline`."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from msgspec.structs import replace

from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.check import Check, Limit, judge, show
from pytest_gpuaccept.record.entries import Measurement
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.record.figures import BASELINE_PREFIX, better_of, is_own_figure
from pytest_gpuaccept.record.reading import known
from pytest_gpuaccept.record.result import Figure, Result

from .unused import not_done

_MARGIN = 0.10
_MOST_NAMED = 10
_ADVICE = "Find what has changed since that run. If the change is meant, save a new baseline."
_UuidAndModel = tuple[str | None, str | None]


class Baseline:
    """An earlier run's figures, against which `--gpu-baseline` judges those of this run.

    A figure fails if it is over 10% worse than the same figure in the earlier run.
    """

    def __init__(self, name: str, result: Result, journaled: Iterable[Measurement] = ()) -> None:
        """Take the figures of `result`, the earlier run, which messages will call `name`.

        `journaled` holds the measurements in that run's journal. Unlike those in its result, they
        say which test made them.
        """
        self.name, self._result = name, result
        self._cards = {gpu.index: gpu for gpu in result.gpus if gpu.selected}
        self._figures: dict[object, list[Figure]] = defaultdict(list)
        for figure in filter(_is_comparable, result.measurements):
            self._figures[_key(figure)].append(figure)
        if not self._figures:
            raise InputError(
                f"--gpu-baseline: {name} holds no figure to compare with. "
                "Give a run that measured a speed, or a figure of your own tests."
            )
        self._by_test: dict[str, set[tuple[str, int | None]]] = defaultdict(set)
        for measured in journaled:
            if measured.test and _is_comparable(measured) and _must_recur(measured):
                self._by_test[measured.test].add((figure_title(measured), measured.gpu))

    @property
    def tests(self) -> set[str]:
        """The pytest ids of the baseline's tests whose figures a later run must measure again."""
        return set(self._by_test)

    @property
    def is_of_own_suite(self) -> bool:
        return self._result.scope == "custom"

    def figures_of(self, test: str, cards: Iterable[Card]) -> set[str]:
        """Return the titles of the figures that `test` measured in the baseline run.

        Figures from a card of a model that is not among `cards` are left out.
        """
        models = {known(card.name) for card in cards}
        alike = {None, *(index for index, gpu in self._cards.items() if gpu.name in models)}
        return {title for title, gpu in self._by_test.get(test, ()) if gpu in alike}

    def refuse_unlike(self, cards: Iterable[Card], *, simulated: bool) -> None:
        """Raise an InputError if the cards are of another model, or only one run is simulated."""
        if simulated != (self._result.source == "simulation"):
            raise InputError(
                f"--gpu-baseline: of {self.name} and this run, only one is simulated. "
                "Compare real cards with a real run, and simulated ones with a simulated run."
            )
        models = sorted({gpu.name for gpu in self._cards.values() if gpu.name})
        for card in cards:
            if known(card.name) not in (None, *models):
                raise InputError(
                    f"--gpu-baseline: {self.name} is a run of {' and '.join(models) or 'no card'}, "
                    f"and GPU {card.index} is another model, {card.name}."
                )

    def judge(self, figure: Measurement, card: Card | None) -> Check | None:
        """Check a new figure against the baseline's, or return None if none is comparable."""
        if card is None:
            return self._judge(figure, None)
        return self._judge(figure, (known(card.uuid), known(card.name)))

    def would_pass(self, failure: Check, run: Result) -> bool:
        """Say whether a check that failed against another baseline would pass against this one.

        `run` is the result that holds the failure, and the figures that are judged again.
        """
        if not failure.name.startswith(BASELINE_PREFIX):
            return False
        card = next(((x.uuid, x.name) for x in run.gpus if x.index == failure.gpu), None)
        name = failure.name.removeprefix(BASELINE_PREFIX)
        figures = [x for x in run.measurements if (x.name, x.subject) == (name, failure.subject)]
        checks = (self._judge(figure, card) for figure in figures)
        return bool(figures) and not any(check and check.is_finding for check in checks)

    def _judge(self, figure: Figure | Measurement, card: _UuidAndModel | None) -> Check | None:
        earlier = [x.value for x in self._earlier(figure, card)]
        if not earlier or not _is_comparable(figure):
            return None
        higher_is_better = better_of(figure) == "higher"
        before = min(earlier) if higher_is_better else max(earlier)
        slack, origin = _MARGIN * abs(before), f"{show(before)} in {self.name}"
        if higher_is_better:
            limit = Limit(at_least=before - slack, origin=f"{origin}, less {_MARGIN:.0%}")
        else:
            limit = Limit(at_most=before + slack, origin=f"{origin}, plus {_MARGIN:.0%}")
        name = BASELINE_PREFIX + figure.name
        check = judge(name, figure.value, limit, unit=figure.unit, seen=figure.variant)
        if check.is_finding:
            check = replace(check, advice=_ADVICE)
        return replace(check, part=figure.part)

    def unused(self, made: Iterable[str]) -> list[Check]:
        """Return a not-run check if the baseline was never used. `made` names the run's checks."""
        if any(name.startswith(BASELINE_PREFIX) for name in made):
            return []
        return [not_done(f"--gpu-baseline is unused: this run measured no figure of {self.name}")]

    def not_measured(self, titles: Collection[str]) -> list[Check]:
        """Return a list of one not-run check that names the baseline's figures that this run lacks.

        `titles` holds their titles. If it is empty, so is the list.
        """
        if not titles:
            return []
        named = ", ".join(sorted(titles)[:_MOST_NAMED])
        if len(titles) > _MOST_NAMED:
            named += f" and {len(titles) - _MOST_NAMED} more"
        seen = (
            f"--gpu-baseline: this run did not measure {named} in the same way as {self.name} did. "
            "If a figure was renamed, changed or dropped on purpose, save a new baseline"
        )
        return [not_done(seen)]

    def _earlier(self, figure: Figure | Measurement, card: _UuidAndModel | None) -> list[Figure]:
        """Return the baseline's figures of the same name, variant, unit and part as `figure`.

        They are those of the same card or, if it has none, those of all cards of its model. With
        `card` None, they are those that belong to no card.
        """
        figures = self._figures.get(_key(figure), [])
        if card is None:
            return [x for x in figures if x.gpu is None]
        cards = [(x, self._cards[x.gpu]) for x in figures if x.gpu in self._cards]
        uuid, model = card
        own = [x for x, its in cards if its.uuid == uuid]
        return own or [x for x, its in cards if its.name == model]


def figure_title(figure: Measurement) -> str:
    """Return the title by which a baseline's figure is looked for among a later run's.

    A user-defined figure's title includes its variant and unit. A built-in one's is only its name,
    so that any variant matches: the tier decides which variants are measured.
    """
    if not is_own_figure(figure):
        return figure.name
    title = figure.name
    if figure.variant:
        title += f"[{figure.variant}]"
    if figure.unit:
        title += f" ({figure.unit})"
    return title


def _must_recur(figure: Measurement) -> bool:
    """Say whether a later run must measure this figure of the baseline again to be complete.

    It must if the figure is user-defined, or is of a single card. Figures of a pair of cards or of
    the whole machine depend on what the machine holds.
    """
    return is_own_figure(figure) or (figure.gpu is not None and figure.peer is None)


def _key(figure: Figure | Measurement) -> object:
    return figure.name, figure.variant, figure.unit, figure.part


def _is_comparable(figure: Figure | Measurement) -> bool:
    """Say whether a figure can be compared between runs.

    It must be known whether higher or lower is better, and no other process may have been using the
    card. The suite's own peak temperature is left out, since it depends on the room and on all that
    a run did.
    """
    is_peak = figure.unit == "°C" and not is_own_figure(figure)
    return better_of(figure) is not None and figure.contended is not True and not is_peak
