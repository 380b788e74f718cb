"""Judges the results of the disk test, and an NVMe drive's health."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from pytest_gpuaccept.probes.nvme import DriveHealth
from pytest_gpuaccept.record.check import WORST_LAST, Check, Limit, Outcome, judge

from . import DiskPass

INTEGRITY, SPEED, HEALTH = "disk.integrity", "disk.speed", "disk.health"
_MIB = 2**20
_LEAST_TIMED_BYTES = 256 * _MIB
_FLOOR = Limit(warn_below=50, origin="this suite")  # half of what a hard disk streams
_WEAR = Limit(warn_above=90, origin="this suite")
_FATAL_STATES = ("dead", "deleting", "deleting (no IO)", "gone")
_WARNINGS = {  # the drive's own critical warnings, which no healthy one gives
    "spare": "the drive's spare blocks are nearly used up",
    "degraded": "the drive says that it is no longer reliable",
    "readonly": "the drive has made itself read-only",
    "volatile_mem": "the drive's protection against power loss has failed",
}


def judge_integrity(result: DiskPass, *, is_named: bool) -> Check:
    """Judge whether the test file read back as it was written.

    A folder that could not be tested makes the run incomplete only if the spec names it.
    """
    if result.obstacle:
        outcome: Outcome = "not-run" if is_named else "not-available"
        return Check(name=INTEGRITY, outcome=outcome, seen=result.obstacle)
    if result.error:
        return Check(name=INTEGRITY, outcome="fail", seen=f"The disk failed: {result.error}")
    if result.wrong:
        first, *others = (
            f"Block {x.offset // _MIB} read back wrongly: bits {x.bits:#04x} of byte {x.offset:#x}"
            for x in result.wrong
        )
        return Check(name=INTEGRITY, outcome="fail", seen=first, evidence=tuple(others))
    facts = [f"{result.checked_bytes // _MIB:,} MiB read back as written"]
    if result.file_system:
        facts.append(f"on {result.file_system}")
    if result.is_on_network:
        facts.append("over a network, since the folder is not on this machine's disks")
    if not result.is_direct:
        facts.append("with the page cache dropped, since direct I/O is not available")
    return Check(name=INTEGRITY, outcome="pass", seen=", ".join(facts))


def speeds_of(result: DiskPass) -> dict[str, float]:
    """Return the write and read speeds in MB/s; none if the file was too small or was corrupted."""
    if result.planned_bytes < _LEAST_TIMED_BYTES or result.wrong:
        return {}
    return {"write": round(result.write_mbps, 1), "read": round(result.read_mbps, 1)}


def judge_slower(mbps: Mapping[str, float]) -> Check:
    slower = min(mbps, key=mbps.__getitem__)
    return judge(SPEED, mbps[slower], _FLOOR, unit="MB/s", seen=f"The {slower} was the slower")


def judge_health(health: DriveHealth) -> Check:
    """Judge an NVMe drive's health.

    It fails only if the drive is dead or gone, or reports a critical warning. Wear, media errors,
    heat and a degraded link only warn.
    """
    drive, wear = health.drive, health.wear
    problems = list(_problems(health))
    serial = f"serial {drive.serial}" if drive.serial else ""
    facts = (drive.model, serial, str(health.link or ""))
    notes = [text for _, text in problems]
    if wear is None:
        notes.append("its wear cannot be read")
    seen = "; ".join((", ".join(filter(None, facts)), *notes))
    if wear:
        check = judge(HEALTH, wear.used_percent, _WEAR, unit="% worn")
    elif health.state:
        check = Check(name=HEALTH, outcome="pass")
    else:
        check = Check(name=HEALTH, outcome="not-available")
    outcome = max([check.outcome, *(x for x, _ in problems)], key=WORST_LAST.index)
    return replace(check, part=drive.name, outcome=outcome, seen=seen)


def _problems(health: DriveHealth) -> Iterator[tuple[Outcome, str]]:
    link, best, wear = health.link, health.best_link, health.wear
    if health.state in _FATAL_STATES:
        yield "fail", f"it is {health.state}"
    elif health.state not in ("live", ""):
        yield "not-run", f"the drive is {health.state}, as after a hang or new firmware: run again"
    if link and best and (link.generation < best.generation or link.lanes < best.lanes):
        yield "warn", f"it and its port offer {best}"
    if health.is_too_hot:
        yield "warn", "its temperature alarm is on"
    if not wear:
        return
    if wear.media_errors:
        yield "warn", f"{wear.media_errors} media errors in its life"
    for word in wear.warnings:
        if word in _WARNINGS:
            yield "fail", _WARNINGS[word]
