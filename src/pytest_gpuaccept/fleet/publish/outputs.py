"""Judges the runs in some folders, and writes fleet.html, fleet.json, fleet.csv and fleet.xlsx."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from pytest_gpuaccept.fleet.jobs.corrections import carried_lists
from pytest_gpuaccept.fleet.jobs.hosts import match_hosts
from pytest_gpuaccept.fleet.jobs.state import Fleet, file_name
from pytest_gpuaccept.fleet.network.gather import fleet_network
from pytest_gpuaccept.fleet.verdict.fleet_report import FleetReport, judge_fleet
from pytest_gpuaccept.fleet.verdict.gather import SOURCES_NAME, find_runs, node_reports, run_report
from pytest_gpuaccept.fleet.verdict.node_report import missing_report
from pytest_gpuaccept.fleet.verdict.retests import latest_of_each
from pytest_gpuaccept.fleet.verdict.sources import Sources, sources_json
from pytest_gpuaccept.fleet.verdict.spec_terms import failing_terms, merge_terms
from pytest_gpuaccept.orders import PackingList, read_packing_lists
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.reports.destination import check_folder, copy_into, write_folder

from .csv_table import fleet_csv
from .page import fleet_page

PAGE_NAME = "fleet.html"
REPORT_NAME = "fleet.json"


def judge_folders(
    folders: Sequence[Path],
    packing_lists: Sequence[Path] = (),
    expected: Sequence[str] = (),
    terms: Mapping[str, str] = {},
    *,
    with_networks: bool = True,
    now: float | None = None,
) -> FleetReport:
    """Judge all runs under the folders as one fleet, and return its report.

    Without `packing_lists`, those that the fleets in the folders were run with are used. `terms`
    are spec settings by dotted key, and override those saved with the fleets. `expected` names
    nodes that must have a run.
    """
    found = list(find_runs(folders))
    fleets = [x for x in found if isinstance(x, Fleet)]
    listed = read_packing_lists(packing_lists or _common_lists(fleets))
    first_list = _first_list(fleets, listed)
    named = set(expected)
    if listed:
        named.update(card.node for card in listed.cards if card.node)
    loose = [run_report(x) for x in found if not isinstance(x, Fleet)]
    reports = latest_of_each([node_reports(fleet) for fleet in fleets], loose, named, now)
    matches = match_hosts(expected, (report.name for report in reports))
    absent = [name for name in expected if not matches[name]]
    reports += [missing_report(name, "no-report", "No run of it was given") for name in absent]
    networks = [fleet_network(x) for x in fleets if x.plan.network and with_networks]
    asked = [
        *(run.terms for x in reports for run in (x, *x.history)),
        *(x.plan.terms for x in fleets),
    ]
    # Where the fleets' specs differ, the strictest holds. Only the reader's own can relax it.
    carried = [fleets[0].plan.terms] if len(fleets) == 1 else []
    all_terms = merge_terms([*map(failing_terms, asked), *carried, terms])
    return judge_fleet(reports, listed, networks, terms=all_terms, first_list=first_list, now=now)


def _common_lists(fleets: Sequence[Fleet]) -> list[Path]:
    each = filter(None, (carried_lists(fleet, fleet.plan) for fleet in fleets))
    distinct = {frozenset(path.read_bytes() for path in paths): paths for paths in each}
    if len(distinct) > 1:
        raise InputError(
            "These fleets carried different packing lists: give one with --packing-list."
        )
    return next(iter(distinct.values()), [])


def _first_list(fleets: Sequence[Fleet], listed: PackingList | None) -> PackingList | None:
    """Return the packing list that the fleets were first planned with, before any correction.

    Return None if `listed`, the list now in force, is None.
    """
    if not listed:
        return None
    paths: list[Path] = []
    nodes: set[str] = set()
    for fleet in sorted(fleets, key=lambda x: -len(x.plan.nodes)):
        names = {node.name for node in fleet.plan.nodes}
        if not names <= nodes:  # else it is a retest of a larger fleet
            paths += filter(Path.exists, carried_lists(fleet, fleet.plans()[0]))
        nodes |= names
    return read_packing_lists(list({path.read_bytes(): path for path in paths}.values()))


def write_outputs(
    result: FleetReport, folder: Path, sources: Sources | None = None, inputs: Sequence[Path] = ()
) -> Path:
    """Write fleet.html, .json, .csv and .xlsx into `folder`, and return the path of fleet.html.

    Nothing is written if that would overwrite one of `inputs` or a user's file.
    """
    from .workbook import fleet_workbook  # openpyxl is slow to import

    copies = _link_certificates(result, folder.absolute())
    contents = {
        PAGE_NAME: fleet_page(result).encode(errors="replace"),
        "fleet.csv": fleet_csv(result),
        "fleet.xlsx": fleet_workbook(result),
        REPORT_NAME: msgspec.json.Encoder().encode_lines([result]),  # adds "\n" without a copy
    }
    check_folder(folder, {*contents, SOURCES_NAME}, inputs)
    copy_into(folder, copies)
    if sources:
        contents[SOURCES_NAME] = sources_json(sources)
    else:
        (folder / SOURCES_NAME).unlink(missing_ok=True)  # they were the last page's
    write_folder(folder, contents)
    return folder / PAGE_NAME


def _link_certificates(result: FleetReport, folder: Path) -> dict[str, Path]:
    """Rewrite each run's certificate path to be relative to `folder`, where fleet.html goes.

    A certificate outside that folder gets a new path under certificates/. Return a map from each
    new path to the file that the caller must copy there.
    """
    copies = {}
    for report in result.nodes:
        earlier = {f"~earlier-{n}": run for n, run in enumerate(report.history, 1)}
        for suffix, run in {"": report, **earlier}.items():
            if not run.certificate:
                continue
            path = folder / run.certificate
            if ".." in path.parts or not path.is_relative_to(folder):
                name = f"certificates/{file_name(report.name)}{suffix}.html"
                copies[name] = path
                path = folder / name
            run.certificate = path.relative_to(folder).as_posix()
    return copies
