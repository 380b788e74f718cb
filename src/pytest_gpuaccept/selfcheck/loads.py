"""`gpuaccept hardware-check`: steps that run each load, and expect it to find no error."""

import time

from pytest_gpuaccept.loads import compute, links
from pytest_gpuaccept.loads.compute.load import judge_kernel
from pytest_gpuaccept.loads.errors import SoftwareError
from pytest_gpuaccept.loads.host_copies import host_copies as copy_both_ways
from pytest_gpuaccept.loads.host_copies.load import judge_copies
from pytest_gpuaccept.loads.links.rules import integrity, sums
from pytest_gpuaccept.loads.memory import sweep_memory
from pytest_gpuaccept.loads.memory.load import judge_pass
from pytest_gpuaccept.loads.products import check_gemm
from pytest_gpuaccept.loads.products.load import judge_products
from pytest_gpuaccept.record.card import State
from pytest_gpuaccept.record.check import Check
from pytest_gpuaccept.record.reading import known, known_or
from pytest_gpuaccept.rules.history import CardHistory

from .steps import StepCheck, StepInput, holds, not_measured

_ONE_CARD = not_measured("it needs two cards")


def _all_pass(*checks: Check) -> bool:
    return all(check.outcome == "pass" for check in checks)


def first_kernel(given: StepInput) -> StepCheck:
    """Check that the first test kernel's results are right, and that it ran on the intended card.

    That card is known by the UUID and compute capability that NVML gives.
    """
    started = time.monotonic()
    launch = compute.first_kernel()
    seconds, card = time.monotonic() - started, given.cards[0]
    # CUDA names a MIG instance by its card's UUID or its own, as the driver's version has it.
    names = {name[4:] for name in (known_or(card.uuid, ""), *card.mig_uuids)}
    joined = launch.uuid[4:] in names and known(card.capability) in (None, launch.capability)
    versions = ", ".join(f"{name} {version}" for name, version in launch.versions.items())
    seen = f"{launch.wrong} wrong in {seconds:.1f} s from cold; {versions}"
    if not joined:
        seen = f"CUDA's {launch.uuid} is not NVML's {card.uuid}; {seen}"
    return holds(joined and not launch.wrong, seen, seconds=seconds)


def kernels(_: StepInput) -> StepCheck:
    """Check that the results of our test kernels agree with the CPU's."""
    results = list(compute.check_kernels())
    seen = "; ".join(f"{x.kernel}: {x.wrong} wrong of {x.elements:,}" for x in results)
    return holds(_all_pass(*map(judge_kernel, results)), f"{seen}; {results[-1].detail}")


def memory(given: StepInput) -> StepCheck:
    """Check that the memory test finds no error, and covers 95% of the free memory.

    An integrated GPU, which shares the host's memory, need not reach that coverage.
    """
    integrated = compute.first_kernel().integrated
    passes = list(sweep_memory(1, given.round_s))
    share, wrong = passes[0].tested_bytes / passes[0].free_bytes, sum(x.wrong_words for x in passes)
    seen = f"{wrong} wrong words in {len(passes)} patterns over {share:.1%} of free memory"
    right = _all_pass(*map(judge_pass, passes))
    return holds(right and (integrated or share >= 0.95), seen, share=share)


def gemm(_: StepInput) -> StepCheck:
    """Check that the matrix products are right in each precision that the card has."""
    started, runs = time.monotonic(), list(check_gemm())
    seconds, wrong = time.monotonic() - started, sum(run.wrong for run in runs)
    refusals = [f"{run.precision}: {run.refusal}" for run in runs if run.refusal]
    if refusals and not wrong:
        raise SoftwareError(" ".join(refusals))
    words = [f"{wrong} wrong of {sum(run.products for run in runs):,} in {seconds:.1f} s"]
    words += [f"{run.precision} {run.tflops:.3g} TFLOPS {run.detail}".strip() for run in runs]
    speeds = {f"{run.precision}_tflops": run.tflops for run in runs}
    return holds(_all_pass(*map(judge_products, runs)), "; ".join(words), seconds=seconds, **speeds)


def host_copies(given: StepInput) -> StepCheck:
    runs = list(copy_both_ways(known_or(given.cards[0].local_cpus, ()), given.round_s))
    check, last = judge_copies(*runs), runs[-1]
    speeds = f"{last.to_card_gbps:.3g} GB/s to the card, {last.from_card_gbps:.3g} from it"
    return holds(_all_pass(check), f"{check.value} wrong words; {speeds}")


def peer_copies(given: StepInput) -> StepCheck:
    pairs = list(links.peer_copies())
    if not pairs:
        return _ONE_CARD
    wrong, direct = sum(x.wrong_words for x in pairs), sum(x.direct for x in pairs)
    speeds = {f"gbps_{pair.source}_to_{pair.target}": pair.gbps for pair in pairs}
    spread = f"{min(speeds.values()):.3g} to {max(speeds.values()):.3g} GB/s"
    seen = f"{wrong} wrong words; {direct} of {len(pairs)} pairs direct; {spread}"
    histories = [CardHistory(card, State()) for card in given.cards]
    checks = (integrity(pair.target, pairs, histories) for pair in pairs)
    return holds(_all_pass(*checks), seen, **speeds)


def all_reduce(given: StepInput) -> StepCheck:
    if len(given.cards) < 2:
        return _ONE_CARD
    result = links.sum_over_cards()
    if isinstance(result, links.SumByCopies):
        return holds(_all_pass(sums(result)), f"{result.wrong} wrong, by copies. {result.why}")
    seen = f"{result.wrong} wrong; {result.bus_gbps:.3g} GB/s with NCCL {result.version}"
    return holds(_all_pass(sums(result)), seen, bus_gbps=result.bus_gbps)
