"""Compares the speeds of cards of one model late in a burn, when each is fully warm."""

from collections import deque
from collections.abc import Mapping

from msgspec.structs import replace

from pytest_gpuaccept.record.check import Check
from pytest_gpuaccept.rules import peers
from pytest_gpuaccept.rules.history import CardHistory

_LATE_SHARE = 0.25  # of the hottest precision's reports, which lies within its closing turn
_FEWEST_REPORTS, _MOST_REPORTS = 4, 120
_WARM_S = 180.0  # after this long, more of the burn changes a card's speed little


class HotSpeed:
    """Collects one card's TFLOPS readings during a burn, and keeps only the most recent."""

    def __init__(self) -> None:
        self._recent: deque[float] = deque(maxlen=_MOST_REPORTS)
        self._count = 0
        self._first_s = self.burnt_s = 0.0

    def add(self, time_s: float, tflops: float) -> None:
        if not self._count:
            self._first_s = time_s
        self._count += 1
        self._recent.append(tflops)
        self.burnt_s = time_s - self._first_s

    @property
    def tflops(self) -> float:
        """The card's TFLOPS when hot: the upper quartile of its last readings, to ignore stalls."""
        late = max(_FEWEST_REPORTS, round(self._count * _LATE_SHARE))
        rising = sorted(list(self._recent)[-late:])
        return rising[len(rising) * 3 // 4]

    def is_as_warm_as(self, other: "HotSpeed") -> bool:
        """Say whether this card has run the burn half as long as the other, or long enough to warm.

        Only then can their speeds be compared, since a card that is still cool is faster.
        """
        return self.burnt_s >= min(other.burnt_s / 2, _WARM_S)


def against_hot_peers(history: CardHistory, burns: Mapping[CardHistory, HotSpeed]) -> Check:
    """Compare a card's speed late in the burn with that of the other cards of its model.

    Cards that have run the burn too briefly to be as warm are left out.
    """
    own = burns[history]
    tflops = {card: burn.tflops for card, burn in burns.items() if burn.is_as_warm_as(own)}
    check = peers.spread(history, "Matrix products late in the burn", tflops, same_link=False)
    if check.outcome == "fail" and peers.temperature(history, burns).is_finding:
        return replace(check, cause="cooling")
    return check
