"""Says what went wrong in some measurements: wrong data, no traffic, or too little."""

from collections.abc import Iterable, Sequence
from typing import Literal

from pytest_gpuaccept.fleet.jobs.hosts import name_list
from pytest_gpuaccept.record.check import WORST_LAST, Outcome, show
from pytest_gpuaccept.reports.words import counted

from .evidence import SHARE_OF_PEERS, Rail
from .journal import PairResult

Symptom = Literal["wrong", "cut", "slow"]


def worst_judgement(judgements: Iterable[tuple[Outcome, str]]) -> tuple[Outcome, str]:
    return max(judgements, key=lambda each: WORST_LAST.index(each[0]))


def joined(*sentences: str) -> str:
    return ". ".join(filter(None, sentences))


def tries_of(rail: Rail, node: str) -> list[PairResult]:
    return [x for tries in rail.partners(node).values() for x in tries]


def blaming_partners(rail: Rail, node: str) -> list[str]:
    tried = rail.partners(node)
    return [x for x in tried if x in rail.cleared and not all(map(rail.is_good, tried[x]))]


def port_symptom(rail: Rail, node: str) -> Symptom:
    if node in rail.corrupting:
        return "wrong"
    if rail.best_gbps[node]:
        return "slow"
    return "cut"


def symptom_of(tries: Sequence[PairResult]) -> Symptom:
    if any(x.wrong for x in tries):
        return "wrong"
    if any(x.gbps is None for x in tries):
        return "cut"
    return "slow"


def describe_symptom(symptom: Symptom, tries: Sequence[PairResult], gbps: float, rail: Rail) -> str:
    if symptom == "wrong":
        return wrong_values(tries)
    if symptom == "cut":
        return "no traffic got through"
    usual = rail.typical_gbps
    text = f"{show(gbps)} Gb/s where others reach {show(usual)}"
    if gbps >= SHARE_OF_PEERS * usual:
        text += f" and the limit is {show(rail.limit_gbps)}"
    return text


def wrong_values(tries: Sequence[PairResult]) -> str:
    count = sum(sum(x.wrong.values()) for x in tries)
    where = sorted({node for x in tries for node in x.wrong})
    return f"{counted(count, 'wrong value')} arrived at {name_list(where, 5)}"


def error_suffix(tries: Sequence[PairResult]) -> str:
    return next((f" ({x.error})" for x in tries if x.error), "")
