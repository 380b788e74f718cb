"""Gives each card a verdict and a reason of its own, for the rows of fleet.csv and fleet.xlsx."""

from collections.abc import Iterator
from typing import NamedTuple

from pytest_gpuaccept.fleet.verdict.node_report import NodeReport
from pytest_gpuaccept.fleet.verdict.swaps import mark_of
from pytest_gpuaccept.record.result import GpuResult, Verdict


class CardRow(NamedTuple):
    """One card's verdict and the reason for it, as a row of a spreadsheet."""

    gpu: GpuResult
    verdict: Verdict
    reason: str
    replaces: str | None  # the card that was there before


def card_rows(report: NodeReport) -> Iterator[CardRow]:
    replaced = {swap.fitted: swap.removed for swap in report.swaps if swap.fitted}
    for gpu in report.gpus:
        verdict = report.card_verdict(gpu.index)
        yield CardRow(gpu, verdict, _reason(report, gpu, verdict), replaced.get(mark_of(gpu) or ""))


def _reason(report: NodeReport, gpu: GpuResult, verdict: Verdict) -> str:
    """Return why the card did not pass, or "" if it did.

    Of a remark about several cards only the title is used, since its figures are one card's.
    """
    if verdict == "pass":
        return ""
    outcome = "fail" if verdict == "fail" else "not-run"
    for remark in report.remarks:
        if remark.outcome == outcome and gpu.index in remark.gpus:
            if len(remark.gpus) == 1:
                return f"{remark.check}: {remark.text}"
            return f"{remark.check}: {remark.title}"
    if verdict == "fail":
        return ", ".join(report.card_faults[gpu.index])
    if not gpu.selected:
        return "It was not tested"
    return gpu.set_aside or "The run did not finish"
