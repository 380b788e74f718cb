"""Lays out the node-by-node matrix of bandwidth on the fleet's page."""

from dataclasses import dataclass

from .findings import NetworkFinding
from .report import NetworkReport, PairFigure

MOST_NODES = 64


@dataclass(frozen=True)
class Picture:
    """The nodes, cells and findings of the page's node-by-node matrix of bandwidth."""

    nodes: list[str]
    cells: dict[tuple[str, str], PairFigure]
    culprits: set[str]
    findings: dict[tuple[str, str], list[NetworkFinding]]  # by outcome and kind, which share advice


def picture(network: NetworkReport) -> Picture:
    """Return the contents of the node-by-node matrix of bandwidth, for the fleet's page.

    It shows at most `MOST_NODES` nodes. Those at fault are chosen first, then their partners, and
    then the nodes of other failed pairs.
    """
    culprits = dict.fromkeys(x.nodes[0] for x in network.findings if x.names_culprit)
    failed = [node for pair in network.pairs if pair.state != "good" for node in pair.nodes]
    partners = [x for pair in network.pairs for x in pair.nodes if culprits.keys() & pair.nodes]
    ranked = dict.fromkeys([*culprits, *partners, *failed, *network.nodes])
    shown = set(list(ranked)[:MOST_NODES])
    findings: dict[tuple[str, str], list[NetworkFinding]] = {}
    for finding in network.findings:
        findings.setdefault((finding.outcome, finding.kind), []).append(finding)
    return Picture(
        nodes=[node for node in network.nodes if node in shown],
        cells={ends: x for x in network.pairs for ends in (x.nodes, (x.nodes[1], x.nodes[0]))},
        culprits=set(culprits),
        findings=findings,
    )
