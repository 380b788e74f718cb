"""`gpuaccept hardware-check`: times one of our loads and a reference in turn, and compares them."""

from collections.abc import Callable, Sequence
from statistics import median

from .steps import StepCheck, holds_on_hardware, not_measured

_MOST_NOISE = 0.05  # a greater miss fails, however unsteady the rounds were


def alternate(
    ours: Callable[[], Sequence[float]],
    theirs: Callable[[], Sequence[float]],
    *,
    peer: str,
    units: Sequence[str],
    target: float,
    rounds: int = 3,
    least_noise: float = 0,
) -> StepCheck:
    """Time both sides in turn, and check that our median speed reaches `target` times theirs.

    Each side returns one speed for each of `units`. A shortfall within the noise between rounds, up
    to 5%, is reported as not measured.
    """
    results: dict[object, list[Sequence[float]]] = {ours: [], theirs: []}
    for number in range(rounds):
        # Whichever goes second meets a warmer card.
        sides = [ours, theirs]
        if number % 2:
            sides.reverse()
        for side in sides:
            results[side].append(side())
    by_unit = (zip(*results[side], strict=True) for side in (ours, theirs))
    words, ratios, missed = [], [], False
    figures: dict[str, float] = {}
    for unit, our_rounds, their_rounds in zip(units, *by_unit, strict=True):
        our, their = median(our_rounds), median(their_rounds)
        noise = max(least_noise, _spread(our_rounds), _spread(their_rounds))
        ratios.append(our / their)
        missed |= not our / their >= target * (1 - min(noise, _MOST_NOISE))
        words.append(f"{our / their:.3f} = {our:.4g} / {their:.4g} {unit} (noise {noise:.1%})")
        figures |= {f"ours, {unit}": our, f"peer, {unit}": their, f"noise, {unit}": noise}
    figures["ratio"] = min(ratios)
    seen = f"{'; '.join(words)}, against {peer} (target {target:.2f})"
    if min(ratios) < target and not missed:
        advice = "under the target by less than the noise, so try --round-seconds=3"
        return not_measured(f"{seen}: {advice}", **figures)
    return holds_on_hardware(not missed, seen, **figures)


def _spread(speeds: Sequence[float]) -> float:
    return (max(speeds) - min(speeds)) / median(speeds)
