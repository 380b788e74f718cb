"""Compares training fingerprints across nodes, to find a card that computes differently."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from pytest_gpuaccept.record.check import Check
from pytest_gpuaccept.record.fingerprint import Fingerprint
from pytest_gpuaccept.rules.agreement import vote

from .node_report import NodeReport
from .spec_terms import apply_terms, must_pass

_NAME = "fleet.agreement"
_Voter = tuple[str, int, str]  # a node's name, its card's index, and the bits that the card gave


@dataclass
class _CardVote:
    """One card's vote: its fingerprint, and each run and card index under which it was recorded."""

    fingerprint: Fingerprint
    given_in: list[tuple[NodeReport, int]]


def hold_votes(reports: Sequence[NodeReport], terms: Mapping[str, str]) -> None:
    """Compare training fingerprints across nodes by majority, and record `fleet.agreement`.

    A fingerprint is a hash of a card's training results. Each node's earlier runs are counted too,
    so that a rerun neither hides a disagreement nor takes a vote away from the majority.
    """
    found: dict[int, list[Check]] = defaultdict(list)
    for ballots in _ballots(reports):
        if len({node for node, _, _ in ballots}) < 2:
            continue
        given = {voter: ballot.fingerprint for voter, ballot in ballots.items()}
        for voter, check in vote(given, lambda x: f"GPU {x[1]} of {x[0]}").items():
            for run, gpu in ballots[voter].given_in:
                seen = f"GPU {gpu}: {check.seen}"
                own = replace(check, name=_NAME, gpu=gpu, seen=seen)
                found[id(run)].append(apply_terms(own, terms))
    for report in reports:
        for run in (*report.history, report):
            if id(run) in found:
                run.add_comparison(found[id(run)])
        if id(report) not in found and must_pass(_NAME, terms) and report.verdict == "pass":
            seen = (
                "The spec asks to compare training results, "
                "which needs another node that trained the same way"
            )
            advice = "Test more nodes with the same cards, driver and framework."
            check = Check(name=_NAME, outcome="not-run", seen=seen, advice=advice)
            report.add(check, "The node could not be compared with others")


def _ballots(reports: Sequence[NodeReport]) -> list[dict[_Voter, _CardVote]]:
    """Group all runs' training fingerprints by set-up and seed, as one dictionary of votes each.

    A card that gave the same fingerprint in several runs has only one vote for it.
    """
    groups: dict[object, dict[_Voter, _CardVote]] = defaultdict(dict)
    cast: dict[object, _CardVote] = {}
    runs = [(report, run) for report in reports for run in (report, *report.history)]
    for report, run in runs:
        uuids = {gpu.index: gpu.uuid for gpu in run.gpus if run.source == "hardware"}
        for each in run.fingerprints:
            group = (run.source, each.conditions, each.seed)
            voter = (report.name, each.gpu, each.digest)
            key = (group, uuids.get(each.gpu) or voter, each.digest)
            if key not in cast:
                cast[key] = groups[group].setdefault(voter, _CardVote(each, []))
            cast[key].given_in.append((run, each.gpu))
    return list(groups.values())
