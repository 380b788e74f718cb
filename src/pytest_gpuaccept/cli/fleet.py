"""`gpuaccept fleet`: certify many nodes through the scheduler that the site already has."""

import argparse
import gc
import importlib.util
import shlex
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pytest_gpuaccept.fleet.jobs import options
from pytest_gpuaccept.fleet.jobs.control import Controller, NodeController
from pytest_gpuaccept.fleet.jobs.corrections import correct_packing_lists
from pytest_gpuaccept.fleet.jobs.engines import EngineError, engine_for
from pytest_gpuaccept.fleet.jobs.engines.base import pick
from pytest_gpuaccept.fleet.jobs.hosts import expand_hosts, name_list
from pytest_gpuaccept.fleet.jobs.planning import choose_nodes, plan_fleet
from pytest_gpuaccept.fleet.jobs.state import (
    INPUTS_NAME,
    OUTPUT_NAME,
    Fleet,
    J,
    Node,
    NodeJob,
    read_json,
)
from pytest_gpuaccept.fleet.network.control import NetworkController
from pytest_gpuaccept.fleet.network.gather import fleet_network
from pytest_gpuaccept.fleet.network.messages import BRIEF_NAME, Brief
from pytest_gpuaccept.fleet.network.planning import add_network_options, hide_refused_options
from pytest_gpuaccept.fleet.publish import wording
from pytest_gpuaccept.fleet.publish.node_labels import Labeller
from pytest_gpuaccept.fleet.publish.outputs import judge_folders, write_outputs
from pytest_gpuaccept.fleet.verdict.fleet_report import FleetReport
from pytest_gpuaccept.fleet.verdict.gather import job_report
from pytest_gpuaccept.fleet.verdict.sources import Sources, seen_from
from pytest_gpuaccept.limits.spec import ADJUSTABLE_FLEET_CHECKS, load_spec
from pytest_gpuaccept.record.check import TIERS
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.reports.signed import SIGNATURE_NAME, refuse_signed, signed_folder
from pytest_gpuaccept.reports.words import printable

_CANCEL_WAIT_S = 60
_UNSIGN = f"remove {SIGNATURE_NAME}, or work on a copy, and sign again afterwards"
_ALLOWED_WITH_AGAIN = {"nodes", "gpu_packing_list", "gpu_repair"}
_ALWAYS_ALLOWED = {"handler", "command", "resume", "again", "detach", "poll_seconds"}


def configure(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    sub = {}
    for name, handler, summary in (
        ("list", _list, "the GPU nodes and their cards"),
        ("run", _run, "run one acceptance job on each node, and write the fleet's page"),
        ("network", _run, "test the network between the nodes, and name the bad port"),
        ("status", _status, "show a fleet's progress, without submitting any job"),
        ("collect", _collect, "bring back the runs that have ended, and write the page"),
        ("cancel", _cancel, "stop a fleet's jobs"),
        ("report", _report, "write one page from any runs and fleets, without a scheduler"),
        ("classad", _classad, "on a node: print its verdict for HTCondor's STARTD_CRON"),
        ("label", _label, "publish a Kubernetes fleet's verdicts as labels on its nodes"),
    ):
        sub[name] = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        sub[name].set_defaults(handler=handler)
    options.add_engine_options(sub["list"])
    for name in ("run", "network"):
        options.add_run_options(sub[name])
        add_network_options(sub[name])
    hide_refused_options(sub["network"])
    sub["run"].add_argument("--network", action="store_true", help="then test the network too")
    rank = commands.add_parser("rank", allow_abbrev=False)  # only a network test's job runs it
    rank.set_defaults(handler=_rank)
    rank.add_argument("--host", action="append")
    rank.add_argument("--number", type=int)
    rank.add_argument("--node")
    rank.add_argument("--has-torch", action="store_true")
    for name in ("status", "collect", "cancel", "classad", "label"):
        sub[name].add_argument("folder", type=Path, metavar="DIR")
    for name in ("cancel", "label"):
        sub[name].add_argument("--nodes", action="append", metavar="LIST", help="only these")
    add = sub["report"].add_argument
    add("folders", type=Path, nargs="+", metavar="DIR", help="runs, fleets, or folders of them")
    add("--out", type=Path, required=True, metavar="DIR")
    add("--packing-list", "--gpu-packing-list", action="append", type=Path, metavar="FILE")
    add("--nodes", action="append", metavar="LIST", help="host names that must each have a run")
    add(
        "--gpu-spec",
        action="append",
        metavar="FILE",
        help="a spec that sets the severity of the fleet's own checks, or waives them",
    )
    add = sub["classad"].add_argument
    add("--max-age-days", type=options.above_zero(float), default=30, help="default 30")
    for name in ("classad", "label"):
        sub[name].add_argument(
            "--least-scope",
            choices=TIERS,
            default="standard",
            help="the smallest scope of run that certifies a node; default standard",
        )
    add = sub["label"].add_argument
    add("--remove", action="store_true", help="take the labels off again")
    add("--dry-run", action="store_true", help="print the labels, and change nothing")


def run(arguments: argparse.Namespace) -> int:
    try:
        return int(arguments.handler(arguments))
    except BrokenPipeError:
        raise
    except (EngineError, OSError) as error:
        raise InputError(printable(str(error))) from None


def _list(arguments: argparse.Namespace) -> int:
    nodes = choose_nodes(options.engine_of(arguments), arguments.nodes, None)
    rows = [("NODE", "GPUS", "MODEL", "CAPABILITY", "CPU", "STATE")] + [
        (x.name, str(x.gpus or "?"), x.model, x.capability, x.microarch, x.status) for x in nodes
    ]
    columns = [
        [printable(text) for text in column]
        for column in zip(*rows, strict=True)
        if any(column[1:])
    ]
    padded = [[text.ljust(max(map(len, column))) for text in column] for column in columns]
    for row in zip(*padded, strict=True):
        print("  ".join(row).rstrip())
    return 0


def _run(arguments: argparse.Namespace) -> int:
    if arguments.gpu_repair and not arguments.again:
        raise InputError("--gpu-repair goes with --again: it says what was done since a failure.")
    if arguments.resume or arguments.again:
        fleet = _reopen(arguments)
    else:
        fleet, inputs = plan_fleet(arguments)
        if arguments.dry_run:
            return _dry_run(fleet)
        inputs.copy_to(fleet.folder)
        fleet.save()
    folder = shlex.quote(str(fleet.folder))
    resume = f"gpuaccept fleet run --resume {folder}"
    if engine_for(fleet.plan.site).by_hand:
        _print_submission(fleet, f"gpuaccept fleet collect {folder}")
    elif arguments.detach:
        for controller in _controllers(fleet):
            controller.step(submit=True)
        print(printable(f"To submit what waits, and follow: {resume}"))
    else:
        print(printable(f"If this stops, the jobs go on. To follow them again: {resume}"))
        for controller in _controllers(fleet):
            _follow(controller, arguments.poll_seconds)
    return _conclude(judge_folders([fleet.folder]), fleet.folder)


def _rank(arguments: argparse.Namespace) -> int:
    from pytest_gpuaccept.fleet.network.rank import Rank  # it needs Linux

    if arguments.has_torch:
        return 0 if importlib.util.find_spec("torch") else 1
    if not (arguments.host and arguments.node and arguments.number is not None):
        raise InputError("Only a job of fleet network runs this command.")
    brief = read_json(Path(INPUTS_NAME, BRIEF_NAME), Brief)
    rank = Rank(brief, arguments.number, arguments.node, arguments.host, Path(OUTPUT_NAME))
    return 0 if rank.run() else 1


def _status(arguments: argparse.Namespace) -> int:
    for controller in _controllers(Fleet.open(arguments.folder)):
        if not signed_folder(arguments.folder):  # a step writes down what it learns
            controller.step(submit=False)
        print(printable(controller.progress_line(controller.jobs())))
    return _conclude(judge_folders([arguments.folder]), None)


def _collect(arguments: argparse.Namespace) -> int:
    refuse_signed(arguments.folder, _UNSIGN)
    for controller in _controllers(Fleet.open(arguments.folder)):
        controller.collect()
        print(printable(controller.progress_line(controller.jobs())))
    return _conclude(judge_folders([arguments.folder]), arguments.folder)


def _cancel(arguments: argparse.Namespace) -> int:
    refuse_signed(arguments.folder, _UNSIGN)
    fleet = Fleet.open(arguments.folder)
    nodes, controllers = _named(fleet, arguments.nodes), _controllers(fleet)

    def is_chosen(job: object) -> bool:
        if isinstance(job, NodeJob):
            return job.node in nodes
        return not arguments.nodes

    for controller in reversed(controllers):  # the network test starts once the nodes' jobs end
        controller.cancel(is_chosen)
    for _ in range(_CANCEL_WAIT_S):
        jobs = (job for controller in controllers for job in controller.step(submit=False))
        left = [job for job in jobs if job.is_active and is_chosen(job)]
        if not left:
            print(*(printable(x.progress_line(x.jobs())) for x in controllers), sep="\n")
            return 0
        time.sleep(1)
    print(
        printable(f"Not known to have stopped: {name_list(list(map(_title, left)))}"),
        file=sys.stderr,
    )
    return 1


def _title(job: object) -> str:
    if isinstance(job, NodeJob):
        return job.node.name
    return "the network test"


@contextmanager
def _rare_collections() -> Iterator[None]:
    """Run the garbage collector less often, which saves an eighth of a large report's time."""
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


@_rare_collections()
def _report(arguments: argparse.Namespace) -> int:
    expected = expand_hosts(arguments.nodes or [])
    out, lists, terms = arguments.out, arguments.packing_list or (), _own_terms(arguments.gpu_spec)
    refuse_signed(out, "choose another --out")
    fleet_report = judge_folders(arguments.folders, lists, expected, terms)
    sources = Sources(
        folders=seen_from(out, arguments.folders),
        packing_lists=seen_from(out, lists),
        nodes=expected,
        terms=terms,
    )
    print(printable(f"Page: {write_outputs(fleet_report, out, sources, inputs=lists)}"))
    return _conclude(fleet_report, None)


def _own_terms(specs: list[str] | None) -> dict[str, str]:
    """Return the settings, by dotted key, of the specs that were given to `fleet report`.

    Raise InputError for a key outside `limits.fleet`, since this command tests no node again.
    """
    terms = load_spec(specs or ()).terms
    others = [key for key in terms if not key.startswith("limits.fleet.")]
    if others:
        raise InputError(
            f"{others[0]} is unused: fleet report does not retest nodes, so its spec can only "
            f"set the severity of, or waive, {', '.join(ADJUSTABLE_FLEET_CHECKS)}."
        )
    return terms


def _classad(arguments: argparse.Namespace) -> int:
    from pytest_gpuaccept.fleet.publish.classad import (  # workers need Linux
        class_ad,
        current_hardware,
    )

    limits = {"max_age_days": arguments.max_age_days, "least_scope": arguments.least_scope}
    print(class_ad(arguments.folder, current_hardware(), **limits))
    return 0


def _label(arguments: argparse.Namespace) -> int:
    labeller = Labeller(Fleet.open(arguments.folder))
    nodes = _named(labeller.fleet, arguments.nodes)
    if arguments.remove:
        changes = labeller.removals(nodes)
    else:
        changes = list(labeller.changes(nodes, arguments.least_scope))
    errors = [""] * len(changes)
    if not arguments.dry_run:
        errors = labeller.apply(changes)
    for change, error in zip(changes, errors, strict=True):
        if error:
            print(printable(error), file=sys.stderr)
        else:
            print(printable(str(change)))
    return int(any(errors))


def _reopen(arguments: argparse.Namespace) -> Fleet:
    """Open the fleet named by --resume or --again, and add the new jobs that they ask for."""
    allowed = set(_ALWAYS_ALLOWED)
    if arguments.again:
        allowed |= _ALLOWED_WITH_AGAIN
    for name, value in vars(arguments).items():
        if value and name not in allowed:
            raise InputError(f"A fleet keeps its first plan: leave out --{name.replace('_', '-')}.")
    fleet = Fleet.open(arguments.resume or arguments.again)
    refuse_signed(fleet.folder, _UNSIGN)
    network = None
    if fleet.plan.network:
        network = NetworkController(fleet)
    if arguments.command == "network" and not network:
        raise InputError(
            "This fleet's plan has no network test: run one into another --out, "
            "and give both folders to fleet report."
        )
    if not arguments.again:
        if network:
            network.resume()
        return fleet
    NodeController(fleet).step(submit=False)
    if arguments.gpu_packing_list:
        _named(fleet, arguments.nodes)  # a wrong name is refused before the list is taken on
        busy = [job.node.name for job in fleet.jobs() if job.is_active]
        if busy:
            raise InputError(printable(f"{busy[0]} still has a job: wait for it, or cancel it."))
        fleet = correct_packing_lists(fleet, arguments.gpu_packing_list)
    nodes, repair = _to_repeat(fleet, arguments), arguments.gpu_repair or ""
    repeats_network = network is not None and (
        bool(nodes) or arguments.command == "network" or _network_has_not_passed(network)
    )
    if repair and not (nodes or repeats_network):
        raise InputError("--gpu-repair is unused: every node has passed. Name one with --nodes.")
    if network and repeats_network:  # a node that was mended may have been cabled anew
        network.again(repair)
    NodeController(fleet).again(nodes, repair)
    return fleet


def _network_has_not_passed(network: NetworkController) -> bool:
    network.step(submit=False)
    return fleet_network(network.fleet).verdict != "pass"


def _to_repeat(fleet: Fleet, arguments: argparse.Namespace) -> list[Node]:
    """Return the nodes that --again tests anew: those named, or else those that did not pass.

    A node that is still being tested is not picked unless named. `fleet network` picks none.
    """
    if arguments.command == "network":
        if arguments.nodes:
            raise InputError("The network is tested again on all its nodes: leave out --nodes.")
        return []
    if arguments.nodes:
        return _named(fleet, arguments.nodes)
    fleet_report = judge_folders([fleet.folder], with_networks=False)
    verdicts = {report.name: report.verdict for report in fleet_report.nodes}
    return [x for x in fleet.plan.nodes if verdicts[x.name] not in ("pass", "pending")]


def _controllers(fleet: Fleet) -> list[Controller[Any]]:
    """Return the controllers for what the fleet plans: its nodes' jobs, then its network test."""
    kinds = ((NodeController, fleet.plan.nodes), (NetworkController, fleet.plan.network))
    return [kind(fleet) for kind, planned in kinds if planned]


def _named(fleet: Fleet, lists: list[str] | None) -> list[Node]:
    nodes = pick(fleet.plan.nodes, expand_hosts(lists or []))
    unknown = [node.name for node in nodes if node not in fleet.plan.nodes]
    if unknown:
        raise InputError(printable(f"This fleet has no {name_list(unknown)}."))
    return nodes


def _dry_run(fleet: Fleet) -> int:
    for controller in _controllers(fleet):
        for job in controller.jobs():
            for name, text in controller.launcher.files(fleet.plan, job).items():
                print(printable(f"==> {job.folder / name} <=="), text, sep="\n")
            commands = [["cd", str(job.folder)], *controller.launcher.commands(fleet.plan, job)]
            print("==> commands <==", *map(shlex.join, commands), "", sep="\n")
    return 0


def _print_submission(fleet: Fleet, then: str) -> None:
    """Print the commands with which the user submits each job, and brings back its output."""
    engine = engine_for(fleet.plan.site)
    for job in NodeController(fleet).step(submit=True):
        if job.is_active:
            enter = shlex.join(["cd", str(job.folder)])
            submit = map(shlex.join, engine.commands(fleet.plan, job))
            print(f"# To submit {job.node.name}:", enter, *submit, sep="\n")
            print("# When it has ended:", enter, *engine.closing_commands(job), then, "", sep="\n")


def _follow(controller: Controller[J], poll_s: float) -> None:
    """Poll and submit jobs until all have ended, and print a line whenever something changes."""
    told = {job.name for job in controller.jobs() if job.has_ended}
    last = ""
    while True:
        jobs, plan = controller.step(submit=True), controller.fleet.plan
        news = [job for job in jobs if job.has_ended and job.name not in told]
        lines = [wording.node_line(job_report(plan, x)) for x in news if isinstance(x, NodeJob)]
        told.update(job.name for job in news)
        progress = printable(controller.progress_line(jobs))
        if progress != last:
            lines.append(progress)
            last = progress
        for line in lines:
            print(time.strftime("%H:%M:%S"), line, flush=True)
        if all(job.has_ended for job in jobs):
            return
        time.sleep(poll_s)


def _conclude(fleet_report: FleetReport, out: Path | None) -> int:
    if out:
        print(printable(f"Page: {write_outputs(fleet_report, out)}"))
    print(*wording.summary_lines(fleet_report), sep="\n")
    return fleet_report.exit_code
