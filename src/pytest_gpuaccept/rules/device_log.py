"""Judges the logged events of the network adapters and of NVIDIA's fabric manager."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from pytest_gpuaccept.limits.models import short_name
from pytest_gpuaccept.limits.nvlinks import is_module
from pytest_gpuaccept.record.check import Check, Outcome
from pytest_gpuaccept.record.host import KernelEvent
from pytest_gpuaccept.record.reading import known, known_or

from .history import CardHistory

_COOLING_ADVICE = "Check the adapter's airflow and its transceiver, then reboot and run again."
_CABLE_ADVICE = "Reseat or replace the port's cable or transceiver, then reboot and run again."
_FABRIC_ADVICE = (
    "Read why with journalctl -u nvidia-fabricmanager. Its version must be the driver's. "
    "Then: sudo systemctl restart nvidia-fabricmanager"
)
_UNSWITCHED_BOARD = 4  # modules, wired card to card
_WITHOUT_SWITCHES = ("P100", "V100-SXM2")  # eight of these form a mesh
_GRACE_MODULES = ("GH", "GB")  # their NVSwitches and fabric manager are on other trays


def adapters(events: Iterable[KernelEvent]) -> Iterator[Check]:
    """Yield a finding for each logged overheating, cable error or link flap of an adapter."""
    for event in events:
        if event.kind in ("adapter-hot", "cable-error", "link-flaps"):
            check = _judge_adapter_event(event)
            if event.earlier_boot:
                check = replace(check, outcome="warn", seen=f"{check.seen}, in an earlier boot")
            elif event.withdrawn and event.kind == "cable-error":
                continue  # pushing a cable in can log an error first
            elif event.withdrawn:
                check = replace(check, outcome="warn", seen=f"{check.seen}, and was plugged anew")
            yield replace(check, part=event.part, evidence=(event.line,))


def _judge_adapter_event(event: KernelEvent) -> Check:
    check = Check(name="network.errors", outcome="warn", advice=_CABLE_ADVICE)
    if event.kind == "link-flaps":
        return replace(check, seen="The kernel logged that its link dropped 3 times in an hour")
    if event.kind == "cable-error":
        return replace(check, seen="It refused its cable or transceiver")
    check = replace(check, advice=_COOLING_ADVICE, cause="cooling")
    if event.says_fatal:
        return replace(check, outcome="fail", seen="It or its transceiver overheated and shut down")
    return replace(check, seen="It passed its warning temperature")


def fabric_manager(
    events: Sequence[KernelEvent], cards: Sequence[CardHistory], *, saw_nvswitch: bool
) -> Check | None:
    """Return a finding if the log shows that the fabric manager failed and never restarted.

    It also exits on healthy machines that have no NVSwitch, so that is no finding there.
    """
    current = [event for event in events if event.is_current]
    runs = [event for event in current if event.kind in ("fabric-failed", "fabric-started")]
    if not runs or runs[-1].kind == "fabric-started":
        return None
    switched = saw_nvswitch or any(event.kind == "sxid" for event in events)
    if not switched and any(event.kind == "no-nvswitch" for event in current):
        return None
    outcome: Outcome = "fail"
    seen = "The fabric manager failed, and has not started since"
    if not switched and not _need_nvswitches(cards):
        if any(known(each.card.name) for each in cards):
            return None
        outcome, seen = "warn", f"{seen}. That matters only if the machine has NVSwitches"
    elif runs[-1].may_be_outdated and any(x.state.fabric == "ready" for x in cards):
        outcome = "warn"
        seen = "The fabric manager failed. It may have restarted since, which this log cannot show"
    return Check(
        name="fabric.ready",
        outcome=outcome,
        seen=seen,
        advice=_FABRIC_ADVICE,
        evidence=(runs[-1].line,),
    )


def _need_nvswitches(cards: Sequence[CardHistory]) -> bool:
    """Say whether the cards are SXM modules that depend on NVSwitches in this machine."""
    modules: Counter[str] = Counter()
    for each in cards:
        name = short_name(known_or(each.card.name, ""))
        if name.startswith(_GRACE_MODULES):
            continue
        links = known(each.state.nvlinks)
        if links and links.switched:
            return True
        if not is_module(each.card):
            continue
        if known(each.state.fabric) or "SXM3" in name:
            return True
        if not any(model in name for model in _WITHOUT_SWITCHES):
            modules[name] += 1
    return max(modules.values(), default=0) > _UNSWITCHED_BOARD
