"""Lists the reasons why a later run does not clear a failure. With no reason, it is cleared.

The later run must have made that check on that part or its replacement, on real hardware, with a
limit at least as strict, and with as much load. After wrong data, the card must also have been
replaced, or a repair named.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from pytest_gpuaccept.record.catalogue import CATALOGUE, is_about_data
from pytest_gpuaccept.record.check import TIERS, Check, Tier
from pytest_gpuaccept.record.entries import Scope
from pytest_gpuaccept.record.result import GpuResult

from ..roots import Roots, cause_of
from ..words import duration
from .own_limits import misses
from .runs import RunRecord, identity
from .strictness import is_superseded, laxer_limits

# What the copies to the host and between cards judge, with no need of the other loads.
LINK_LOADS = (
    "pcie.generation",
    "pcie.integrity",
    "pcie.bandwidth",
    "p2p.integrity",
    "p2p.bandwidth",
    "collective.integrity",
    "collective.allreduce",
    "network.loopback",
)
LINK_CHECKS = (*LINK_LOADS, "pcie.width", "pcie.replays", "pcie.aer", "nvlink.active", "order.link")
BUDGET_SHARE = 0.98
LOAD_SHARE = 0.9  # the checks before a soak take more or less of its budget


class Failure(NamedTuple):
    """A failed check, with the run in which it failed."""

    run: RunRecord
    check: Check

    @property
    def card(self) -> GpuResult | None:
        return self.run.card(self.check.gpu)

    @property
    def follows_card(self) -> bool:
        """Whether the failure is the card's own, and so still counts if the card is moved."""
        if self.card is None or identity(self.card) is None:
            return False
        return is_about_data(self.check.name) or cause_of(self.check) not in ("set-up", "software")


def scope_to_clear(failure: Failure, fitted: Collection[str]) -> Scope:
    """Return the smallest scope of run, such as gate or soak, that could clear the failure.

    `fitted` holds the UUIDs, or else the serials, of the cards that are now in the machine.
    """
    run, tier = failure.run, failure.check.tier
    if covers(run.whole_scope, tier) and not _needs_whole_run(failure, fitted):
        return tier
    return run.whole_scope


def links_suffice(failure: Failure, fitted: Collection[str]) -> bool:
    """Say whether a short retest, of the gate and the link tests alone, could clear the failure."""
    return failure.check.name in LINK_CHECKS and not _needs_whole_run(failure, fitted)


def is_in_link_retest(name: str, tier: Tier) -> bool:
    """Say whether this check, in this tier, is made by a retest of only the gate and the links.

    The links are the cards' PCIe links and NVLinks, and the RDMA adapters' ports.
    """
    kind = CATALOGUE[name]
    return tier == "gate" or name in LINK_LOADS or kind.again or tier not in kind.tiers


def _needs_whole_run(failure: Failure, fitted: Collection[str]) -> bool:
    run, card = failure.run, failure.card
    has_new_card = bool(run.cards) and not run.cards.issuperset(fitted)
    was_cut_short = not run.is_completed
    if run.scope != run.whole_scope:  # a short retest that is stopped leaves no soak undone
        was_cut_short = any(check.name == "run.completed" for check in run.failures)
    was_set_aside = bool(card and card.set_aside)
    is_of_heat = failure.check.tier == "soak" or cause_of(failure.check) == "cooling"
    return has_new_card or was_cut_short or was_set_aside or is_of_heat


def scope_up_to(run: RunRecord, tier: Tier) -> Scope:
    """Return `tier` if the run's scope includes that tier, and otherwise the run's own scope."""
    if covers(run.scope, tier):
        return tier
    return run.scope


def covers(scope: Scope, needed: Scope) -> bool:
    """Say whether a run of `scope` does all the testing that a run of `needed` does."""
    if scope == needed:
        return True
    if scope == "custom":
        return False
    if needed in ("gate", "custom"):  # every acceptance run begins with the gate
        return True
    return scope == TIERS[-1]


def lacks_repair(failure: Failure, fitted: Collection[str]) -> bool:
    """Say whether the failure is of wrong data from a part not known to have been replaced.

    Only a named repair can clear such a failure.
    """
    if not is_about_data(failure.check.name):
        return False
    cause = Roots(failure.run.failures).of(failure.check)
    cards = (failure.run.card(check.gpu) for check in (failure.check, cause))
    return not any(card and identity(card) and identity(card) not in fitted for card in cards)


def shortfalls(
    failure: Failure, later: RunRecord, excused: Collection[str] = (), *, elsewhere: bool = False
) -> Iterator[str]:
    """Yield each reason why the later run does not clear the failure, as a clause about that run.

    `elsewhere` says that it ran on another machine. The `excused` checks need not have been made
    again, because the caller judges them itself.
    """
    run, check = failure
    yield from _less_real(run, later)
    if not elsewhere:
        yield from _fewer_cards(run, later)
    fitted = set() if elsewhere else later.cards
    has_load = later.scope == "standard" or (later.loads_links and check.name in LINK_CHECKS)
    lesser = list(lesser_test(run, later, scope_to_clear(failure, fitted)))
    if has_load and later.is_completed and not _needs_whole_run(failure, fitted):
        lesser = []
    yield from lesser
    is_excused = check.name in excused or is_superseded(run, check, later)
    if not (lesser or is_excused or _was_checked(failure, later)):
        yield f"it did not check {check.name}"
    elif not lesser:
        yield from _misses_of_own_limit(failure, later)
    yield from laxer_limits(run, check, later, whole_spec=not elsewhere)
    if not later.repair and lacks_repair(failure, later.cards):
        yield (
            "a card that gave wrong data must be replaced or repaired, "
            "and --gpu-repair named no repair"
        )


def left_undone(run: RunRecord, later: RunRecord) -> Iterator[str]:
    """Yield why the later run does not make up for the checks that this one did not run."""
    yield from _less_real(run, later)
    yield from _fewer_cards(run, later)
    yield from lesser_test(run, later, scope_up_to(run, run.unfinished or "gate"))
    if run.loads_links and later.scope == "gate" and not later.loads_links:
        yield "it did not load the links"
    if later.unfinished:
        yield "it left checks out too"


def lesser_test(run: RunRecord, later: RunRecord, needed: Scope) -> Iterator[str]:
    """Yield a clause that says how the later run tested less than `run`, if it did.

    It had a scope under `needed`, or stopped early, or had less time. Time does not count if only
    the gate or the standard tier is needed.
    """
    if not covers(later.scope, needed):
        yield f"it was a {later.scope} run, and not a {needed} run"
    elif not later.is_completed:
        yield "it did not reach its end"
    elif needed in ("gate", "standard"):
        return
    elif later.given_s < BUDGET_SHARE * run.budget_s:
        yield f"it was given {duration(later.given_s)}, and not {duration(run.budget_s)}"
    elif later.soak_s < LOAD_SHARE * run.soak_s:
        yield f"it soaked for {duration(later.soak_s)}, and not {duration(run.soak_s)}"
    elif later.given_s - later.gap_s < LOAD_SHARE * run.budget_s:
        yield f"it was stalled for {duration(later.gap_s)} of its {duration(later.given_s)}"


def _less_real(run: RunRecord, later: RunRecord) -> Iterator[str]:
    if later.source in (run.source, "hardware"):
        return
    if later.source == "simulation":
        yield "it was simulated"
    else:
        yield "it was only a capture"


def _fewer_cards(run: RunRecord, later: RunRecord) -> Iterator[str]:
    if len(later.tested) < run.cards_wanted:
        yield f"it tested {len(later.tested)} of {run.cards_wanted} cards"


def successor(card: GpuResult, run: RunRecord, later: RunRecord) -> GpuResult | None:
    """Return the same card in the later run, or else the one that replaced it, or None.

    Any card that `run` did not have can be the replacement, but one at the same PCI address or
    index is preferred.
    """
    for gpu in later.gpus:
        if identity(card) and identity(gpu) == identity(card):
            return gpu
    known = run.cards
    new = [gpu for gpu in later.gpus if identity(gpu) not in known]
    return min(new, key=lambda gpu: (gpu.pci != card.pci, gpu.index != card.index), default=None)


def _misses_of_own_limit(failure: Failure, later: RunRecord) -> Iterator[str]:
    """Yield each reason why a later run does not meet a failed baseline's or user's test's limit.

    For a card, the figures are those of the same card or its replacement. If that is missing or of
    another model, nothing is yielded.
    """
    (run, check), card = failure, failure.card
    subject = check.subject
    if card:
        now = successor(card, run, later)
        if now is None or now.name != card.name:  # the limit says nothing of another model
            return
        subject = now.index
    yield from misses(check, run.figures, later.figures, subject)


def _was_checked(failure: Failure, later: RunRecord) -> bool:
    """Say whether the later run repeated the failed check on that part, and it did not fail."""
    (run, check), card = failure, failure.card
    subject, passed = check.subject, later.passed.get(check.name, ())
    if card:
        now = successor(card, run, later)
        if now is None or now not in later.tested:
            return False
        subject = now.index
        if identity(now) != identity(card) and check.name in later.unavailable and not passed:
            return True  # the new card has no such sensor
    if subject in passed:
        return True
    is_failing = any(x.name == check.name and x.gpu in (None, subject) for x in later.failures)
    if is_failing or check.name in later.waived:
        return False
    if passed and not card:  # a disk or a port may have a row only while it is at fault
        has_parts = any(isinstance(each, str) for each in passed)
        is_renamed = bool(later.repair) and later.scope in TIERS  # as a new disk may be
        return subject is None or not has_parts or is_renamed
    return _is_watched(check.name, run, later)


def _is_watched(name: str, run: RunRecord, later: RunRecord) -> bool:
    """Say whether the later run's having no outcome for this check means that it found no fault.

    That holds for a check that is recorded only when it fails, provided that the later run left out
    no required check and that neither run was of the custom scope.
    """
    if "custom" in (later.scope, run.scope) or later.unfinished:
        return False
    if name not in CATALOGUE:  # a spec's test that makes checks has no row of its own
        return name.startswith("test") and any(x.startswith("tests.") for x in later.terms or ())
    kind = CATALOGUE[name]
    return not kind.ordered and not any(covers(run.scope, tier) for tier in kind.tiers)
