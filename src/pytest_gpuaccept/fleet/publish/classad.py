"""A node's verdict as ClassAd attributes, for HTCondor's STARTD_CRON to publish."""

import os
import socket
import time
from dataclasses import dataclass
from pathlib import Path

from pytest_gpuaccept.fleet.verdict.gather import verified_result
from pytest_gpuaccept.record.catalogue import TRAINING_SPEED
from pytest_gpuaccept.record.check import TIERS, Tier
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.record.reading import known
from pytest_gpuaccept.record.result import RESULT_NAME, Result
from pytest_gpuaccept.reports import words
from pytest_gpuaccept.reports.clearing.ledger import Ledger, Standing, by_machine
from pytest_gpuaccept.reports.clearing.rule import covers
from pytest_gpuaccept.reports.clearing.runs import (
    RunRecord,
    believed_time,
    in_order,
    record_of,
    start_in,
)
from pytest_gpuaccept.reports.run_search import runs_under
from pytest_gpuaccept.running.retest.machine import read_fitted

_STARTED_NAME = "started"  # job.sh writes it: the scope, then the names of the machine
_DAY_S = 24 * 3600
_NAMES = [
    "Verdict",
    "Reason",
    "FailedParts",
    "Source",
    "Scope",
    "Date",
    "LoadSeconds",
    "CardsTested",
    "CardsPresent",
    "ImagesPerSec",
]


@dataclass(frozen=True)
class CurrentHardware:
    """The driver and the cards that are in this machine now."""

    driver: str | None
    cards: frozenset[tuple[str | None, str | None]]  # UUID and VBIOS


def current_hardware() -> CurrentHardware:
    driver, cards = read_fitted()
    if driver is None:
        return CurrentHardware(None, frozenset())
    return CurrentHardware(driver, frozenset((known(x.uuid), known(x.vbios)) for x in cards))


def class_ad(
    folder: Path, fitted: CurrentHardware, *, max_age_days: float, least_scope: Tier
) -> str:
    """Return this machine's ClassAd, from the runs under a folder.

    It always has every attribute, so that none lingers from an earlier run.
    """
    values: dict[str, object] = dict.fromkeys(_NAMES)
    certified = "false"
    try:
        result, standing = _deciding_run(folder, fitted, least_scope)
    except InputError as error:
        values |= {"Verdict": "unknown", "Reason": str(error)}
    else:
        expires = int(_date(result) + max_age_days * _DAY_S)
        values |= _attributes(result, _lapse(result, fitted, expires))
        values |= _open_attributes(standing)
        if values["Verdict"] == "pass" and _certifies(result, least_scope):
            certified = f"time() < {expires}"  # so that it lapses even if the cron job stops
    lines = [f"GpuAccept{name} = {_literal(value)}" for name, value in values.items()]
    return "\n".join([*lines, f"GpuAcceptCertified = {certified}"])


def _deciding_run(
    folder: Path, fitted: CurrentHardware, least_scope: Tier
) -> tuple[Result, Standing]:
    """Find this machine's runs under a folder, and return the result that its ClassAd describes.

    Also return the machine's `Standing`: its uncleared failures and unfinished runs. Raise
    InputError if it has no run or, unless it has failed anyway, if a run left no result or a later
    result is unreadable.
    """
    now, host = time.time(), socket.gethostname()
    results: dict[RunRecord, Result] = {}
    homes: dict[RunRecord, Path] = {}
    unreadable: dict[float, InputError] = {}
    paths = sorted(run / RESULT_NAME for run in runs_under(folder, follow_links=False))
    for path in filter(os.path.lexists, paths):
        try:
            result = verified_result(path.parent)
            record = record_of(result, start_in(path.parent))
        except InputError as error:
            unreadable[path.lstat().st_mtime] = error
            continue
        results[record], homes[record] = result, path.parent.parent
    machines = by_machine(results)
    ours = [name for name, runs in machines.items() if name == host or _has_cards(runs, fitted)]
    own = in_order((run for name in ours for run in machines.pop(name)), now)
    standing = None
    if own:
        standing = Ledger(machines | {host: own}, now).standing(host)
    if standing is None or not standing.failures:
        _refuse_unfinished(folder, {homes[run] for run in own} - {folder}, own)
    if standing is None:
        if unreadable:
            raise unreadable[max(unreadable)]
        raise InputError(f"{folder} holds no run of this machine.")
    latest = _run_to_show(standing, [x for x in own if _certifies(results[x], least_scope)])
    if unreadable and max(unreadable) > (believed_time(latest, now) or 0) and not standing.failures:
        raise unreadable[max(unreadable)]
    return results[latest], standing


def _has_cards(runs: list[RunRecord], fitted: CurrentHardware) -> bool:
    """Say whether over half of the cards in the latest of these runs are in this machine now.

    This recognises the machine's runs where the host name cannot, as a container has its own name.
    """
    cards = max(runs, key=lambda run: run.at or 0.0).cards
    return 2 * len(cards & {uuid for uuid, _ in fitted.cards}) > len(cards)


def _run_to_show(standing: Standing, certifying: list[RunRecord]) -> RunRecord:
    """Choose the run that the machine's ClassAd describes.

    That is the last run with an uncleared failure, or else the last unfinished run. Otherwise a
    passing machine shows its last pass in `certifying`, the runs that tested every card in a long
    enough tier. Failing that, it is the run that represents the machine in reports.
    """
    if standing.failures:
        return standing.failures[-1].failure.run
    if standing.unfinished:
        return standing.unfinished[-1].run
    passes = [run for run in certifying if run.verdict == "pass"]
    if passes and standing.verdict == "pass":
        return passes[-1]
    return standing.leading


def _open_attributes(standing: Standing) -> dict[str, str | None]:
    """Return the attributes that name the machine's uncleared failures, if it has any."""
    failed = [each.failure.check for each in standing.failures]
    if not failed:
        return {}
    parts = dict.fromkeys(x.subject for x in failed if isinstance(x.subject, str))
    return {
        "Verdict": "fail",
        "Reason": ",".join(dict.fromkeys(check.name for check in failed)),
        "FailedParts": ",".join(parts) or None,
    }


def _refuse_unfinished(folder: Path, own_folders: set[Path], runs: list[RunRecord]) -> None:
    """Raise InputError if a job started a run on this machine and left no result.

    The run may be under way, or the node may have gone down. It is ignored once a later run has
    passed on all the cards, in at least the same tier.
    """
    host, now = socket.gethostname().lower().partition(".")[0], time.time()
    passes = [run for run in runs if run.verdict == "pass" and run.source == "hardware"]
    for mark in folder.rglob(_STARTED_NAME):
        if not mark.is_file() or mark.with_name(RESULT_NAME).exists():
            continue
        scope, *names = mark.read_text(errors="replace").lower().split() or ["soak", host]
        is_ours = mark.parent.parent in own_folders or host in (x.partition(".")[0] for x in names)
        needed = next((tier for tier in TIERS if tier == scope), TIERS[-1])
        later = (x for x in passes if (believed_time(x, now) or 0) > mark.stat().st_mtime)
        if is_ours and not any(covers(x.scope, needed) and x.tested == [*x.gpus] for x in later):
            raise InputError(f"A {scope} run is under way, or was cut off: {mark.parent}")


def _certifies(result: Result, least_scope: Tier) -> bool:
    """Say whether a run tested every card, on real hardware, in tier `least_scope` or higher."""
    whole = 0 < result.cards_expected <= sum(gpu.selected for gpu in result.gpus)
    return whole and result.source == "hardware" and covers(result.scope, least_scope)


def _lapse(result: Result, fitted: CurrentHardware, expires: int) -> str:
    """Return why a passed run no longer vouches for this machine, such as a change of driver.

    Return "" if it still does, or if the run did not pass: only passes expire.
    """
    if result.verdict != "pass":
        return ""
    if fitted.driver is None:
        return "The driver does not answer"
    if fitted.driver != result.driver:
        return f"The driver has changed from {result.driver} to {fitted.driver}"
    if fitted.cards != {(gpu.uuid, gpu.vbios) for gpu in result.gpus}:
        return "A card, or its firmware, has changed"
    if _date(result) > time.time() + _DAY_S:
        return "The run is dated in the future"
    if time.time() >= expires:
        return "The run is too old"
    return ""


def _attributes(result: Result, lapse: str) -> dict[str, object]:
    speeds = [
        x.value for x in result.measurements if x.name == TRAINING_SPEED and x.gpu is not None
    ]
    verdict: str = result.verdict
    images_per_s = None
    if lapse:
        verdict = "lapsed"
    elif speeds:
        images_per_s = round(min(speeds), 1)
    return {
        "Verdict": verdict,
        "Reason": lapse or result.reason,
        "Source": result.source,
        "Scope": result.scope,
        "Date": int(_date(result)),
        "LoadSeconds": int(result.load_s),
        "CardsTested": result.cards_tested,
        "CardsPresent": result.cards_present,
        "ImagesPerSec": images_per_s,
    }


def _date(result: Result) -> float:
    moment = words.start_of(result)
    return moment.timestamp() if moment else 0.0


def _literal(value: object) -> str:
    """Return a ClassAd literal with no escapes, since the old and new syntax differ in those."""
    if isinstance(value, str):
        text = words.printable(words.clip(value, 200))
        return '"{}"'.format(text.replace('"', "'").replace("\\", "/"))
    if value is None:
        return "undefined"
    return str(value)
