"""The network test's findings: each is one problem, with its outcome and advice on the fix."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from pytest_gpuaccept.limits.overrides import Override
from pytest_gpuaccept.record.check import Check, Outcome

from .settings import BANDWIDTH, INTEGRITY, NetworkSettings
from .symptoms import Symptom

FindingKind = Literal["node", "port", "path", "pair", "all", "untested"]

_FIND_PORT = "nvidia-smi topo -m shows which adapter serves a card."
_ADVICE: dict[FindingKind, str] = {
    "node": "Check the node's cables, its adapters' rate (ibstat), firmware and drivers, and "
    "that its NCCL settings and locked-memory limit are like the others'.",
    "port": "Reseat or replace that port's cable and transceivers, and check its rate (ibstat) "
    f"and its adapter's PCIe link. {_FIND_PORT}",
    "path": "Leave both nodes in service. Trace the route between them (ibtracert or "
    "traceroute), and check those switches' links, routing and oversubscription.",
    "pair": "Test each of them with a third node that is known to be good.",
    "all": "Suspect the set-up before any cable: NCCL_IB_HCA, NCCL_SOCKET_IFNAME, GPUDirect RDMA, "
    "the locked-memory limit, firewalls, the subnet manager, and the links between switches.",
    "untested": "Go on with fleet network --resume. If a rank failed, first read its job.log, "
    "under network/.",
}


class NetworkFinding(Struct, frozen=True, kw_only=True):
    """One problem of the network.

    For the kinds `node` and `port`, `nodes` holds the node at fault. For the other kinds it holds
    the nodes that are affected.
    """

    check: str
    outcome: Outcome
    kind: FindingKind
    nodes: tuple[str, ...]
    rails: tuple[int, ...] = ()
    text: str
    advice: str
    waiver: str = ""

    @property
    def names_culprit(self) -> bool:
        return self.kind in ("node", "port")


def untested(nodes: Iterable[str], why: str) -> NetworkFinding:
    """Return a finding that the network was not fully tested on these nodes, with the reason."""
    return NetworkFinding(
        check=BANDWIDTH,
        outcome="not-run",
        kind="untested",
        nodes=tuple(nodes),
        text=why,
        advice=_ADVICE["untested"],
    )


def make_finding(
    settings: NetworkSettings,
    kind: FindingKind,
    symptom: Symptom,
    nodes: Iterable[str],
    rails: list[int],
    text: str,
    outcome: Outcome,
    gbps: float | None = None,
) -> NetworkFinding:
    """Make a finding, with the spec's limit, severity or waiver applied."""
    name = INTEGRITY if symptom == "wrong" else BANDWIDTH
    value = gbps if symptom == "slow" else None
    check = Check(name=name, outcome=outcome, value=value, seen=text)
    if name in settings.overrides:
        check = _with_override(check, settings.overrides[name], is_slow=symptom == "slow")
    return NetworkFinding(
        check=name,
        outcome=check.outcome,
        kind=kind,
        nodes=tuple(nodes),
        rails=tuple(rails),
        text=check.seen,
        advice=_ADVICE[kind],
        waiver=check.waiver,
    )


def _with_override(check: Check, override: Override, *, is_slow: bool) -> Check:
    """Return a network check with the spec's limit, severity and waiver applied.

    If the link was slow and the spec gives a minimum speed, a severity or a waiver, our own choice
    between warning and failing is dropped, so that the spec alone decides.
    """
    has_floor = override.limit is not None and override.limit.at_least is not None
    bounded = check.value is not None
    settles = override.severity or override.waiver or (has_floor and bounded)
    if is_slow and settles and check.outcome != "pass":
        check = replace(check, outcome="warn")
    return override.apply(check, bounded=bounded)
