"""Judges the step in which all nodes exchange data at once."""

from collections.abc import Iterator, Sequence

from pytest_gpuaccept.probes.nccl_log import SOCKETS
from pytest_gpuaccept.record.check import show

from .evidence import Evidence, Rail
from .findings import NetworkFinding, make_finding, untested
from .settings import NetworkSettings
from .severity import slowness
from .symptoms import error_suffix, joined, wrong_values

# Together, nodes with several ports should beat one pair. Those with one port should match it.
_SHARE_OF_PAIR = 0.5
_SHARE_OF_ORDERED = 0.7
_LEAST_OF_PAIR = 0.2


def together_findings(
    evidence: Evidence,
    rails: list[Rail],
    settings: NetworkSettings,
    earlier: Sequence[NetworkFinding],
) -> Iterator[NetworkFinding]:
    """Yield the findings of the step in which all nodes exchange data at once."""
    for run in evidence.together:
        if run.wrong:
            text = f"With all {len(run.nodes)} nodes together: {wrong_values([run])}"
            yield make_finding(settings, "all", "wrong", run.nodes, [], text, "fail")
    if not evidence.together_is_current:
        if evidence.ended:
            why = "Fewer than two nodes were fit to be tested together"
            yield untested((), f"{why}, so the step with all nodes at once was skipped")
        return
    run = evidence.together[-1]
    if run.lost:
        return
    has_bad_path = any(x.kind == "path" and set(x.nodes) <= set(run.nodes) for x in earlier)
    who = f"All {len(run.nodes)} nodes together"
    floor = _floor_gbps(evidence, rails, settings)
    if run.gbps is None:
        text = f"{who}: the traffic stopped{error_suffix([run])}"
        yield make_finding(settings, "all", "cut", run.nodes, [], text, "not-run")
    elif run.gbps < floor and not has_bad_path:
        text = f"{who}: {show(run.gbps)} Gb/s, where at least {show(floor)} was expected"
        ordered_gbps = settings.ordered_gbps
        # It lasts for minutes, so no passing hitch explains it.
        outcome, doubt = slowness(run.gbps, [run], ordered_gbps=ordered_gbps, tries_needed=1)
        is_collapse = run.gbps < _LEAST_OF_PAIR * _pair_gbps(rails)
        if outcome == "warn" and is_collapse and SOCKETS not in run.transports:
            outcome, doubt = (
                "not-run",
                "The cause could be either a bad link or other jobs' traffic",
            )
        yield make_finding(settings, "all", "slow", run.nodes, [], joined(text, doubt), outcome)


def _pair_gbps(rails: list[Rail]) -> float:
    return min((x.typical_gbps for x in rails if x.typical_gbps), default=0.0)


def _floor_gbps(evidence: Evidence, rails: list[Rail], settings: NetworkSettings) -> float:
    fewest_rails = min((arrival.rails for arrival in evidence.arrivals.values()), default=1)
    ports = min(settings.ordered_ports or 1, fewest_rails)
    ordered = _SHARE_OF_ORDERED * ports * (settings.ordered_gbps or 0.0)
    return max(_SHARE_OF_PAIR * _pair_gbps(rails), ordered)
