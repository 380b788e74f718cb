"""Says whether higher or lower is better for a measured figure, built-in or a user's own."""

from .catalogue import is_declared, kind_of
from .entries import Better, Measurement
from .result import Figure

BASELINE_PREFIX = "baseline."  # and a figure's name make the name of its check against a baseline


def is_own_figure(figure: Figure | Measurement) -> bool:
    """Say whether the figure comes from a user's own test, and not from a built-in one."""
    return not is_declared(figure.name)


def better_of(figure: Figure | Measurement) -> Better | None:
    """Return "higher" or "lower", whichever is better for this figure, or None if neither is."""
    return kind_of(figure.name).better or figure.better or None
