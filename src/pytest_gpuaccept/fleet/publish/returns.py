"""Finds a card to return to its supplier among a fleet's runs, with the fleet checks it failed."""

import os
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from pytest_gpuaccept.evidence.return_bundle import MISSING, is_missing
from pytest_gpuaccept.fleet.jobs.hosts import name_list
from pytest_gpuaccept.fleet.verdict.fleet_report import FleetReport
from pytest_gpuaccept.fleet.verdict.node_report import NodeReport
from pytest_gpuaccept.fleet.verdict.sources import read_sources
from pytest_gpuaccept.record.catalogue import FLEET_CHECKS
from pytest_gpuaccept.record.check import Check
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.record.journal import JOURNAL_NAME
from pytest_gpuaccept.record.result import GpuResult
from pytest_gpuaccept.reports.run_search import folders_in

from .outputs import judge_folders
from .signing import is_fleet


def find_in_fleet(folder: Path, wanted: str) -> tuple[Path, str, list[Check]]:
    """Find a card by serial, UUID, NODE:INDEX or NODE:missing.

    Return its run, its name in that run, and the fleet's findings. Of several runs, it is the last
    in which the card failed.
    """
    runs = _runs_of(_report_of(folder))
    found = [(run, gpu) for run in runs for gpu in run.gpus if _is_named(run, gpu, wanted)]
    missing = _missing_card(runs, wanted)
    if missing and not found:
        return *missing, []
    failed = [(run, gpu) for run, gpu in found if _failures(run, gpu.index)]
    chosen = failed or found
    if len({(run.name, gpu.uuid) for run, gpu in chosen}) != 1:
        problem = "several cards" if found else "no card"
        faulty = [f"{run.name}:{index}" for run in runs for index in run.card_faults]
        faulty += [f"{run.name}:{MISSING}" for run in runs if is_missing(run.failures, MISSING)]
        raise InputError(
            f"--return={wanted} names {problem} of this fleet: give a serial, a UUID or "
            f"NODE:INDEX. Cards that failed: {name_list(list(dict.fromkeys(faulty))) or 'none'}."
        )
    run, gpu = chosen[-1]
    assert run.folder is not None
    return run.folder, str(gpu.index), _fleet_failures(run)


def failures_in_fleet(run: Path, *, among_neighbours: bool) -> list[Check]:
    """Return the fleet checks that this run's cards failed, if the run is part of a fleet.

    With `among_neighbours`, a run outside any fleet's folder is compared with the runs beside it.
    """
    run = run.resolve()
    page = next(filter(is_fleet, run.parents), None)
    with suppress(InputError, OSError):  # the run's own findings need no other run
        if page:
            fleet_report = _report_of(page)
        elif among_neighbours:
            beside = [x for x in folders_in(run.parent) if os.access(x / JOURNAL_NAME, os.F_OK)]
            fleet_report = judge_folders(beside)
        else:
            return []
        for report in _runs_of(fleet_report):
            if report.folder and report.folder.resolve() == run:
                return _fleet_failures(report)
    return []


def _report_of(page: Path) -> FleetReport:
    sources = read_sources(page)
    folders = [page / name for name in sources.folders]
    lists = [page / name for name in sources.packing_lists]
    return judge_folders(folders, lists, sources.nodes, sources.terms, with_networks=False)


def _runs_of(fleet_report: FleetReport) -> list[NodeReport]:
    runs = (run for report in fleet_report.nodes for run in (*report.history, report))
    return sorted(runs, key=lambda run: run.order)


def _is_named(run: NodeReport, gpu: GpuResult, wanted: str) -> bool:
    word = wanted.strip().lower()
    if word.startswith("gpu-") and (gpu.uuid or "").lower().startswith(word):
        return True
    names = (gpu.serial, f"{run.name}:{gpu.index}")
    return word in [name.lower() for name in names if name]


def _missing_card(runs: list[NodeReport], wanted: str) -> tuple[Path, str] | None:
    """Find the last run in which a failed check reports the wanted card as missing.

    `wanted` is a serial, a PCI address or NODE:missing. Return the run's folder and the card's name
    in that run, or None.
    """
    word = wanted.strip().lower()
    for run in reversed(runs):
        if run.folder is None:
            continue
        if word == f"{run.name}:{MISSING}".lower() and is_missing(run.failures, MISSING):
            return run.folder, MISSING
        if word != MISSING and is_missing(run.failures, word):
            return run.folder, wanted
    return None


def _failures(run: NodeReport, index: int) -> list[Check]:
    return [check for check in (*run.failures, *_fleet_failures(run)) if check.gpu == index]


def _fleet_failures(run: NodeReport) -> list[Check]:
    if run.record is None:
        return []
    return [
        replace(check, advice=check.advice or FLEET_CHECKS[check.name].advice)
        for check in run.record.failures
        if check.name in FLEET_CHECKS and check.gpu is not None
    ]
