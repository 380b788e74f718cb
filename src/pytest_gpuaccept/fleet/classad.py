"""A node's verdict as ClassAd attributes, for HTCondor's STARTD_CRON to publish."""

import socket
import time
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from pytest_gpuaccept.probes.nvml import read_card, read_driver
from pytest_gpuaccept.record.catalogue import TRAINING_SPEED
from pytest_gpuaccept.record.check import TIERS, Tier
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.record.reading import known
from pytest_gpuaccept.record.result import RESULT_NAME, Result, Unfinished
from pytest_gpuaccept.reports import words
from pytest_gpuaccept.running.worker import Worker, WorkerError

from .gather import verified_result

_STARTED_NAME = "started"  # job.sh writes it: the scope, then the names of the machine
_CALL_S = 30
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
    """What is in the machine now."""

    driver: str | None
    cards: frozenset[tuple[str | None, str | None]]  # UUID and VBIOS


def current_hardware() -> CurrentHardware:
    worker = Worker("classad")
    try:
        driver = worker.call(read_driver, timeout_s=_CALL_S)
        cards = [worker.call(read_card, n, timeout_s=_CALL_S) for n in range(driver.card_count)]
    except WorkerError:
        return CurrentHardware(None, frozenset())
    finally:
        worker.close()
    return CurrentHardware(
        known(driver.version), frozenset((known(x.uuid), known(x.vbios)) for x in cards)
    )


def class_ad(
    folder: Path, fitted: CurrentHardware, *, max_age_days: float, least_scope: Tier
) -> str:
    """Return the ClassAd. It always has every attribute, so none lingers from an earlier run."""
    values: dict[str, object] = dict.fromkeys(_NAMES)
    certified = "false"
    try:
        result = _deciding_run(folder, fitted, least_scope)
    except InputError as error:
        values |= {"Verdict": "unknown", "Reason": str(error)}
    else:
        expires = int(_date(result) + max_age_days * _DAY_S)
        values |= _attributes(result, _lapse(result, fitted, expires))
        if values["Verdict"] == "pass" and _certifies(result, least_scope):
            certified = f"time() < {expires}"  # so that it lapses even if the cron job stops
    lines = [f"GpuAccept{name} = {_literal(value)}" for name, value in values.items()]
    return "\n".join([*lines, f"GpuAcceptCertified = {certified}"])


def _deciding_run(folder: Path, fitted: CurrentHardware, least_scope: Tier) -> Result:
    """Return the latest run. A lesser run's pass clears no failure and ends no certificate."""
    uuids = {uuid for uuid, _ in fitted.cards if uuid}
    runs, own_folders = [], set()
    unreadable: dict[float, InputError] = {}
    for path in folder.rglob(RESULT_NAME):
        try:
            run = verified_result(path.parent)
        except InputError as error:
            unreadable[path.lstat().st_mtime] = error
            continue
        # A container has a host name of its own, and a dead driver names no card.
        if run.hostname == socket.gethostname() or uuids & {gpu.uuid for gpu in run.gpus}:
            runs.append(run)
            own_folders.add(path.parent.parent)
    standing = [
        run
        for run in runs
        if (run.verdict == "fail" or run.ending in get_args(Unfinished))
        and not _is_cleared(_date(run), run.scope, runs, least_scope)
    ]
    if not any(run.verdict == "fail" for run in standing):
        _refuse_unfinished(folder, own_folders - {folder}, runs, least_scope)
    certifying = [run for run in runs if _certifies(run, least_scope)]
    latest = max(standing or certifying or runs, key=_date, default=None)
    if unreadable and (latest is None or max(unreadable) > _date(latest)):
        raise unreadable[max(unreadable)]
    if latest is None:
        raise InputError(f"{folder} holds no run of this machine.")
    return latest


def _is_cleared(date: float, scope: str, runs: list[Result], least_scope: Tier) -> bool:
    """Say whether a later run passed at this scope. Only a soak clears what a soak found."""
    needed = next(tier for tier in reversed(TIERS) if tier in (scope, least_scope))
    return any(x.verdict == "pass" and _date(x) > date and _certifies(x, needed) for x in runs)


def _refuse_unfinished(
    folder: Path, own_folders: set[Path], runs: list[Result], least_scope: Tier
) -> None:
    """Raise for a run that left only its start mark, as when its node went down under test."""
    host = socket.gethostname().lower().partition(".")[0]
    for mark in folder.rglob(_STARTED_NAME):
        if not mark.is_file() or mark.with_name(RESULT_NAME).exists():
            continue
        scope, *names = mark.read_text(errors="replace").lower().split() or ["soak", host]
        is_ours = mark.parent.parent in own_folders or host in (x.partition(".")[0] for x in names)
        if is_ours and not _is_cleared(mark.stat().st_mtime, scope, runs, least_scope):
            raise InputError(f"A {scope} run is under way, or was cut off: {mark.parent}")


def _certifies(result: Result, least_scope: Tier) -> bool:
    whole = 0 < result.cards_expected <= sum(gpu.selected for gpu in result.gpus)
    return (
        whole and result.source == "hardware" and result.scope in TIERS[TIERS.index(least_scope) :]
    )


def _lapse(result: Result, fitted: CurrentHardware, expires: int) -> str:
    """Return why a pass has lapsed, if it has. A failure stands until the next test."""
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
    return "The run is too old" if time.time() >= expires else ""


def _attributes(result: Result, lapse: str) -> dict[str, object]:
    speeds = [
        x.value for x in result.measurements if x.name == TRAINING_SPEED and x.gpu is not None
    ]
    failed = [check.subject for check in result.checks if check.outcome == "fail"]
    return {
        "Verdict": "lapsed" if lapse else result.verdict,
        "Reason": lapse or result.reason,
        "FailedParts": ",".join(dict.fromkeys(x for x in failed if isinstance(x, str))) or None,
        "Source": result.source,
        "Scope": result.scope,
        "Date": int(_date(result)),
        "LoadSeconds": int(result.load_s),
        "CardsTested": result.cards_tested,
        "CardsPresent": result.cards_present,
        "ImagesPerSec": round(min(speeds), 1) if speeds and not lapse else None,
    }


def _date(result: Result) -> float:
    moment = words.start_of(result)
    return moment.timestamp() if moment else 0.0


def _literal(value: object) -> str:
    """Return a ClassAd literal with no escapes, since the old and new syntax differ in those."""
    if isinstance(value, str):
        text = words.plain(words.clip(value, 200))
        return '"{}"'.format(text.replace('"', "'").replace("\\", "/"))
    return "undefined" if value is None else str(value)
