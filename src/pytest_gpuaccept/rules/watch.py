"""Every rule that reads a card's telemetry: these run all through a soak, and after any load."""

from collections.abc import Iterable

from msgspec.structs import replace

from pytest_gpuaccept.record.check import Check, Limit, judge

from . import ecc, nvlink, pcie, power, thermal
from .history import History


def recovery(history: History) -> Check:
    none = Limit(equals="None", origin="the driver's recovery action")
    return judge("gpu.recovery", history.state.recovery_action, none)


def inforom(history: History) -> Check:
    valid = Limit(equals=True, origin="the driver's validation")
    return judge("gpu.inforom", history.state.inforom_valid, valid)


def licence(history: History) -> Check:
    return judge("gpu.licence", history.state.licensed, Limit(equals=True, origin="the driver"))


def fabric(history: History) -> Check:
    check = judge("fabric.ready", history.state.fabric, Limit(equals="ready", origin="the driver"))
    if str(check.value).startswith("unhealthy"):  # it did start, so the usual advice is no help
        advice = "Read the fabric manager's log for the link or switch at fault, and reseat it."
        return replace(check, advice=advice, cause="hardware")
    return check


def health(history: History, everyone: Iterable[History]) -> list[Check]:
    """Any of the gate's faults can also begin under load."""
    rules = (
        *(recovery, inforom, licence, fabric, power.limit, power.brake),
        *(ecc.uncorrected, ecc.sram, ecc.remapping, ecc.retirement),
        *(pcie.width, pcie.replays, pcie.bus_errors, pcie.sustained_generation),
    )
    checks = [check for rule in rules if (check := rule(history)) is not None]
    return [*checks, nvlink.active(history, everyone), history.xids.check]


def heat(history: History) -> list[Check]:
    return [rule(history) for rule in (thermal.core, thermal.memory, thermal.slowdown)]


def wear(history: History) -> list[Check]:
    """What only a long load brings out."""
    return [rule(history) for rule in (thermal.fans, power.clocks, ecc.corrected, nvlink.errors)]
