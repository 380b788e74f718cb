"""The list of rules on a card's telemetry, which run all through a soak and after any load."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from pytest_gpuaccept.record.check import Check, Limit, judge

from . import ecc, nvlink, pcie, peers, power, thermal, throttling
from .history import CardHistory


def recovery(history: CardHistory) -> Check:
    none = Limit(equals="None", origin="the driver's recovery action")
    return judge("gpu.recovery", history.state.recovery_action, none)


def inforom(history: CardHistory) -> Check:
    valid = Limit(equals=True, origin="the driver's validation")
    return judge("gpu.inforom", history.state.inforom_valid, valid)


def licence(history: CardHistory) -> Check:
    return judge("gpu.licence", history.state.licensed, Limit(equals=True, origin="the driver"))


def fabric(history: CardHistory) -> Check:
    """Check that the card has joined its NVSwitch fabric, and that the fabric is healthy."""
    check = judge("fabric.ready", history.state.fabric, Limit(equals="ready", origin="the driver"))
    if str(check.value).startswith("unhealthy"):  # it did start, so the usual advice is no help
        advice = "Read the fabric manager's log for the link or switch at fault, and reseat it."
        return replace(check, advice=advice, cause="hardware")
    return check


Rules = dict[str, Callable[[CardHistory], Check]]
# Any of the gate's faults can also begin under load.
HEALTH: Rules = {
    "gpu.recovery": recovery,
    "gpu.inforom": inforom,
    "gpu.licence": licence,
    "fabric.ready": fabric,
    "power.limit": power.limit,
    "throttle.hardware": power.brake,
    "ecc.uncorrected": ecc.uncorrected,
    "ecc.sram": ecc.sram,
    "memory.remap": ecc.remapping,
    "memory.retired": ecc.retirement,
    "pcie.width": pcie.width,
    "pcie.replays": pcie.replays,
    "pcie.aer": pcie.bus_errors,
    "kernel.xid": lambda history: history.xids.check,
}
HEAT: Rules = {
    "thermal.core": thermal.core,
    "thermal.memory": thermal.memory,
    "throttle.thermal": throttling.slowdown,
}
# What only a long load brings out.
WEAR: Rules = {
    "thermal.fan": thermal.fans,
    "throttle.clocks": power.clocks,
    "ecc.corrected": ecc.corrected,
    "nvlink.errors": nvlink.errors,
}


def heat(history: CardHistory) -> list[Check]:
    return [rule(history) for rule in HEAT.values()]


def during_load(history: CardHistory, everyone: list[CardHistory]) -> list[Check]:
    """Return a card's checks of health, heat, wear and links, from its telemetry so far.

    These are the rules that can be judged while a load runs. `everyone` holds all cards' telemetry.
    """
    rules = (
        HEALTH | HEAT | WEAR | {"throttle.thermal": partial(throttling.slowdown, everyone=everyone)}
    )
    checks = [rule(history) for rule in rules.values()]
    links = (pcie.sustained_generation(history), nvlink.active(history, everyone))
    return [*checks, *filter(None, links)]


def after_load(history: CardHistory, everyone: list[CardHistory]) -> list[Check]:
    """Return the checks of `during_load`, and one of the card's temperature against its peers'."""
    return [*during_load(history, everyone), peers.temperature(history, everyone)]
