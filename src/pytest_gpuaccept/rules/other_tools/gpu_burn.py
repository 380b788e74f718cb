"""Judges a saved gpu-burn log. Its OK is not trusted, since a card that did no work gets one."""

import re
from collections.abc import Callable, Iterator, Mapping
from statistics import median

from msgspec.structs import replace

from pytest_gpuaccept.probes.capture.tools.gpu_burn import BurnRun, BurnWorker
from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.check import Check, Limit, judge, unmeasured
from pytest_gpuaccept.record.reading import Absent, known

from .. import peers
from ..history import CardHistory

_NONE_WRONG = Limit(at_most=0, origin="gpu-burn's first product")
_WHOLE_PERCENT = 99.0
# A card has hung if it was silent for this much of the run, and many times its longest wait.
_SILENT_PERCENT, _SILENT_WAITS = 10.0, 5
_FEWEST_REPORTS = 3
_OUT_OF_MEMORY = re.compile(r"out.of.memory|alloc.failed", re.I)  # another program holds it
_MAY_BE_LOWERED = "A lowered power limit is not ruled out"


def results(run: BurnRun, worker: BurnWorker) -> Iterator[Check]:
    """Yield one card's checks from a gpu-burn log: wrong values, a crash or a hang.

    `worker` is the gpu-burn process that ran on that card. There is always a `compute.gemm` check,
    which is not-run if the log does not show that the card finished its work.
    """
    has_died = worker.died_at_percent is not None
    if _died_at_work(run, worker):
        seen = f"gpu-burn's worker on the card died {worker.died_at_percent:g}% into the run"
        advice = "Remove any overclock, and read the kernel log for an Xid of that time."
        evidence = tuple(run.complaints)
        yield Check(
            name="compute.kernels", outcome="fail", seen=seen, advice=advice, evidence=evidence
        )
    has_hung = not has_died and _has_hung(run, worker)
    if has_hung:
        seen = (
            f"gpu-burn had no result from the card after {worker.reported_at_percent:g}% of the run"
        )
        yield Check(name="gpu.responsive", outcome="fail", seen=seen)
    why = _why_unproven(run, worker, has_hung)
    if worker.wrong:
        seen = "gpu-burn counted wrong values in its matrix products"
        check = judge("compute.gemm", worker.wrong, _NONE_WRONG, unit="errors", seen=seen)
        yield replace(check, evidence=(worker.wrong_line,))
    elif worker.verdict == "FAULTY" and not has_died:  # a death alone is also called so
        yield Check(name="compute.gemm", outcome="fail", seen="gpu-burn calls the card FAULTY")
    elif why:
        yield replace(unproven(why), evidence=tuple(run.complaints))
    else:
        seen = f"gpu-burn compared {worker.products:,} products"
        yield judge("compute.gemm", 0, _NONE_WRONG, unit="errors", seen=seen)


def unproven(why: str) -> Check:
    """Return a not-run `compute.gemm` check, for a log that does not prove the results right."""
    return unmeasured("compute.gemm", Absent("not-run", why))


def tflops(worker: BurnWorker) -> float | None:
    """Return the card's median TFLOPS, or None if it reported too seldom to tell."""
    if len(worker.gflops) < _FEWEST_REPORTS:
        return None
    return median(worker.gflops) / 1000


def speeds(
    run: BurnRun,
    history: CardHistory,
    measured: Mapping[CardHistory, float],
    floor: Callable[[Card, str], Limit],
) -> Iterator[Check]:
    """Yield checks of a card's gpu-burn speed against comparable cards' and its model's minimum.

    A card that is too slow only warns, unless the capture shows enough of its power limit to rule
    out a lowered limit as the cause.
    """
    if isinstance(history.card.name, Absent):
        return  # neither its floor nor its like cards are known
    limit_w = known(history.state.power_limit_w)
    default_w = known(history.card.default_power_limit_w)
    spread = peers.spread(history, "gpu-burn's matrix products", measured, same_link=False)
    if spread.outcome != "not-available":
        yield _warn_unless_sure(spread, is_sure=limit_w is not None)
    limit = floor(history.card, "fp32")
    if run.precision == "FLOATS" and limit.has_bounds:
        seen = "gpu-burn's fp32 products"
        check = judge("compute.flops", measured[history], limit, unit="TFLOPS", seen=seen)
        yield _warn_unless_sure(check, is_sure=bool(limit_w and default_w and limit_w >= default_w))


def _warn_unless_sure(check: Check, *, is_sure: bool) -> Check:
    if check.outcome != "fail" or is_sure:
        return check
    return replace(check, outcome="warn", seen=f"{check.seen}. {_MAY_BE_LOWERED}")


def _died_at_work(run: BurnRun, worker: BurnWorker) -> bool:
    """Say whether a card's worker crashed while computing, with no sign of an outside cause.

    It did not if it never began, ran out of memory, or was killed together with all the others.
    """
    if worker.died_at_percent is None or not worker.products:
        return False
    complaints = [x for x in run.complaints if x.startswith("Failure during compute")]
    if complaints:
        return not all(_OUT_OF_MEMORY.search(complaint) for complaint in complaints)
    were_killed_together = all(x.died_at_percent == worker.died_at_percent for x in run.workers)
    return len(run.workers) == 1 or not were_killed_together


def _has_hung(run: BurnRun, worker: BurnWorker) -> bool:
    silent_percent = (run.percent or 0) - worker.reported_at_percent
    usual_percent = max(_SILENT_WAITS * worker.longest_wait_percent, _SILENT_PERCENT)
    return worker.reports >= _FEWEST_REPORTS and silent_percent > usual_percent


def _why_unproven(run: BurnRun, worker: BurnWorker, has_hung: bool) -> str:
    if run.percent is None:
        return "The log has gpu-burn's verdict, and nothing to show that the card did any work"
    if worker.products <= 0:
        return "gpu-burn finished no product on the card, whatever its verdict"
    if worker.died_at_percent is not None or has_hung:
        return "gpu-burn's work on the card ended early"
    if run.percent < _WHOLE_PERCENT and not worker.verdict:
        return f"gpu-burn's log stops {run.percent:g}% into the run"
    return ""
