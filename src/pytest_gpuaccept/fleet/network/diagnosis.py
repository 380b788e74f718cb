"""Turns the network's measurements into all of its findings."""

from collections.abc import Iterator, Mapping

from .evidence import Evidence, Rail
from .findings import NetworkFinding, untested
from .link_faults import LinkFaults
from .settings import NetworkSettings
from .together import together_findings


def diagnose(
    evidence: Evidence, settings: NetworkSettings, cards: Mapping[str, int | None]
) -> list[NetworkFinding]:
    """Return all of a network test's findings: bad links, the all-node step and untested nodes.

    `cards` gives each node's number of cards, if known.
    """
    rails = evidence.rails()
    of_links = LinkFaults(evidence, rails, settings).findings()
    return [
        *of_links,
        *together_findings(evidence, rails, settings, of_links),
        *_untested_nodes(evidence, rails, settings, cards),
    ]


def _untested_nodes(
    evidence: Evidence,
    rails: list[Rail],
    settings: NetworkSettings,
    cards: Mapping[str, int | None],
) -> Iterator[NetworkFinding]:
    """Yield a finding for each node that was lost, or that had a card or a port left out."""
    for node, count in cards.items():
        arrival = evidence.arrivals.get(node)
        if node in evidence.lost or arrival is None:
            why = evidence.lost.get(node, "the journal does not name it")
        elif settings.device == "cuda" and arrival.rails < (count or 0):
            why = f"its rank was given only {arrival.rails} of its {count} cards"
        else:
            idle = [n for n in range(arrival.rails) if node not in rails[n].tries]
            if not idle or not evidence.ended:
                continue
            why = f"no other node was paired with it on rail {', '.join(map(str, idle))}"
        yield untested((node,), f"{node} was not fully tested: {why}")
