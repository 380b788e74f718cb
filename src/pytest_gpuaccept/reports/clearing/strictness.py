"""Finds the ways in which a later run's spec asks for less than that of a run that failed."""

from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

from pytest_gpuaccept.record.check import Check, Limit

from .runs import RunRecord

_LOWER_IS_STRICTER = ("at_most", "warn_above", "tflops_per_lane")
_MOST_NAMED = 3
# What the spec `vast` asked in release 0.1.0, and Vast.ai has since dropped or put otherwise.
_FORMER_VAST = {
    "order.cuda": "(12, 0)",
    "order.cores_per_gpu": "2",
    "order.disk_gb_per_gpu": "128",
    "order.ssd": "True",
    "order.ubuntu": "18.04",
    "order.tflops_per_lane": "2.5",
}


def laxer_limits(
    run: RunRecord, failure: Check, later: RunRecord, *, whole_spec: bool
) -> Iterator[str]:
    """Yield a clause for each way in which the later run's spec is laxer than the failed run's.

    Without `whole_spec`, as for a run on another machine, only the failed check's limit is
    compared.
    """
    if run.terms is None or later.terms is None:
        yield from _laxer_by_results(run, failure, later, whole_spec)
        return
    withdrawn = _withdrawn_terms(run, later)
    before = {key: value for key, value in run.terms.items() if key not in withdrawn}
    after = later.terms
    if not whole_spec:
        before, after = _terms_of(failure, before), _terms_of(failure, after)
    laxer = list(_laxer_terms(failure, before, after))
    if laxer[_MOST_NAMED:]:
        laxer[_MOST_NAMED:] = [f"and {len(laxer) - _MOST_NAMED} more"]
    if laxer:
        yield f"its spec asks for less ({', '.join(laxer)})"


def is_superseded(run: RunRecord, failure: Check, later: RunRecord) -> bool:
    """Say whether a failed `order.link` is cleared by a revision of the built-in `vast` spec.

    That spec once asked for a number of PCIe lanes. It now asks for a bandwidth, which the later
    run must pass.
    """
    if failure.name != "order.link" or "order.tflops_per_lane" not in _withdrawn_terms(run, later):
        return False
    is_still_ordered = any(key.startswith("order.pcie_") for key in run.terms or ())
    return "pcie.bandwidth" in later.passed and not is_still_ordered


def _withdrawn_terms(run: RunRecord, later: RunRecord) -> set[str]:
    """Return the keys of the settings that the built-in `vast` spec changed between two runs.

    Those are the settings with release 0.1.0's value in `run`, and another or none in `later`. The
    set is empty unless both runs used that spec.
    """
    if not all("vast" in map(str.lower, each.specs) for each in (run, later)):
        return set()
    before, after = run.terms or {}, later.terms or {}
    return {key for key, old in _FORMER_VAST.items() if before.get(key) == old != after.get(key)}


def _terms_of(failure: Check, terms: Mapping[str, str]) -> dict[str, str]:
    own = f"limits.{failure.name}."
    return {key: value for key, value in terms.items() if key.startswith(own)}


def _laxer_terms(
    failure: Check, before: Mapping[str, str], after: Mapping[str, str]
) -> Iterator[str]:
    for key in {**before, **after}:
        old, new = before.get(key), after.get(key)
        if old == new or key.startswith("limits.fleet."):
            continue
        if _softens(key, new):
            if not _softens(key, old):
                yield f"{key} is {new}"
        elif new is None:
            if not _softens(key, old):
                yield f"{key} is gone"
        elif old is None or _softens(key, old):
            if _lets_through(key, new, failure):
                yield f"{key} is {new}"
        elif not _is_stricter(key, old, new):
            yield f"{key} is {new}, and was {old}"


def _softens(key: str, value: str | None) -> bool:
    is_waiver = key.endswith(".waive") and value is not None
    return is_waiver or (key.endswith(".severity") and value == "warn")


def _lets_through(key: str, value: str, failure: Check) -> bool:
    """Say whether a setting that a later spec adds, `key` = `value`, could hide a failure.

    It could if it is a limit that the failed value meets, or if it changes how ResNet is trained
    and the failure was in training.
    """
    if key.startswith("resnet."):
        return failure.name.startswith(("resnet.", "training."))
    if not isinstance(failure.value, int | float):
        return False
    if key == f"limits.{failure.name}.at_least":
        return failure.value >= float(value)
    return key == f"limits.{failure.name}.at_most" and failure.value <= float(value)


def _is_stricter(key: str, old: str, new: str) -> bool:
    try:
        rise = float(new) - float(old)
    except ValueError:
        return False
    if key.endswith(_LOWER_IS_STRICTER):
        return rise <= 0
    return rise >= 0


def _laxer_by_results(
    run: RunRecord, failure: Check, later: RunRecord, whole_spec: bool
) -> Iterator[str]:
    """Yield each way in which the later run's spec is laxer, for runs with no record of settings.

    It compares what their results do record: the specs' names, the waivers and the limits.
    """
    kept = {PurePosixPath(spec).name for spec in later.specs}
    for name in (PurePosixPath(spec).name for spec in run.specs):
        if whole_spec and name not in kept:
            yield f"it did not use the spec {name}"
    limit = later.asked_limits.get(failure.name)
    if failure.name in later.waived:
        yield f"its spec waives {failure.name}"
    elif (limit or failure.name in run.asked_limits) and _passes(failure, limit):
        yield f"its limit for {failure.name} is laxer"


def _passes(failure: Check, limit: Limit | None) -> bool:
    """Say whether the value that failed a check's own limit would get past `limit` instead.

    Any value gets past a `limit` of None. Return False if the check did not fail by crossing a
    limit.
    """
    if failure.value is None or not failure.limit or failure.limit.outcome(failure.value) != "fail":
        return False
    return limit is None or limit.outcome(failure.value) != "fail"
