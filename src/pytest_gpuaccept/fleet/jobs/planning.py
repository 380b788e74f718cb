"""Turns the options of `fleet run` into a plan, and refuses bad ones before any job is sent."""

import sys
import time
from argparse import Namespace
from pathlib import Path

import msgspec

from pytest_gpuaccept.fleet.network.planning import (
    plan_network,
    refuse_network_settings,
    refuse_node_settings,
)
from pytest_gpuaccept.fleet.verdict.spec_terms import must_pass
from pytest_gpuaccept.fleet.verdict.spread import FEWEST_NODES
from pytest_gpuaccept.limits.spec import load_spec
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.reports.signed import refuse_signed
from pytest_gpuaccept.reports.words import duration, printable

from .engines import Engine
from .hosts import expand_hosts
from .inputs import Inputs, check_inputs
from .options import PASSED_ON, engine_of
from .state import Fleet, FleetPlan, Node, ReadyLimits

# A budget that is too short stretches to each check once, and large cards make that slow.
_ALLOWANCE_S = {"gate": 5 * 60, "standard": 60 * 60, None: 60 * 60}
_INSTALL_S = 30 * 60
_DEFAULT_WAIT_MINUTES = 24 * 60


def choose_nodes(engine: Engine, lists: list[str] | None, sample: int | None) -> tuple[Node, ...]:
    if sample:
        nodes = engine.sample(sample)
    else:
        nodes = engine.nodes(expand_hosts(lists or []))
    if not nodes:
        raise InputError(f"{engine.site.engine} lists no node with GPUs.")
    return tuple(nodes)


def plan_fleet(given: Namespace) -> tuple[Fleet, Inputs]:
    """Return the new fleet, and the files that its jobs carry. Nothing is written yet."""
    if given.sample and given.nodes:
        raise InputError("--sample takes whichever nodes come: use --constraint, not --nodes.")
    engine = engine_of(given)
    site, tier = engine.site, given.gpu_tier
    network_only = given.command == "network"
    if network_only:
        refuse_node_settings(given)
    minutes = 60 * given.gpu_hours if given.gpu_hours else given.gpu_minutes
    if tier == "gate" and given.gpu_min_images_per_sec:
        raise InputError("--gpu-min-images-per-sec is unused: --gpu-tier=gate does not train.")
    spec = load_spec(given.gpu_spec or [], max_temp_c=given.gpu_max_temp)
    if spec.minimum_soak_s and not network_only and 60 * (minutes or 0) <= spec.minimum_soak_s:
        soak = duration(spec.minimum_soak_s)
        print(
            f"No node can pass: the spec asks for {soak} of soak, after the other checks. "
            "Give a longer --gpu-hours or --gpu-minutes."
        )
    inputs = check_inputs(given.gpu_spec or [], given.gpu_packing_list or (), given.bundle)
    nodes = choose_nodes(engine, given.nodes, given.sample)
    if must_pass("fleet.peers", spec.terms) and (tier == "gate" or len(nodes) < FEWEST_NODES):
        print(f"No node can pass: fleet.peers needs speeds from {FEWEST_NODES} nodes or more.")
    folder = given.out or Path("gpuaccept-results", time.strftime("fleet-%Y%m%d-%H%M%S"))
    _refuse_conflicts(given, engine, folder)
    if engine.max_input_bytes and inputs.total_bytes > engine.max_input_bytes:
        raise InputError(
            f"A {site.engine} job carries at most {engine.max_input_bytes >> 10} KiB of files: "
            "put the product and any large tests in its --image."
        )
    network = None
    if network_only or given.network:
        network = plan_network(given, spec, engine, nodes, _install_s(given))
    else:
        refuse_network_settings(given, spec)
    if tier is None and minutes is None and not network_only:
        raise InputError("Say how long to test: --gpu-hours, --gpu-minutes or --gpu-tier.")
    bundle_bytes = given.bundle.stat().st_size if given.bundle else 0
    options = _pytest_options(given, minutes, inputs)
    if network_only:
        nodes, options = (), ()
    plan = FleetPlan(
        site=site,
        nodes=nodes,
        options=options,
        network=network,
        deadline_s=_deadline_s(given, soak_s=60 * (minutes or 0)),
        max_wait_s=max(1, round(60 * (given.max_wait_minutes or _DEFAULT_WAIT_MINUTES))),
        max_parallel=given.max_parallel,
        bundle=inputs.bundle,
        bundle_bytes=bundle_bytes,
        packing_list=next(iter(inputs.packing_lists), ""),
        more_packing_lists=inputs.packing_lists[1:],
        terms=spec.terms,
        ready_limits=msgspec.convert(given, ReadyLimits, from_attributes=True),
    )
    fleet = Fleet(folder.absolute(), plan)
    for job in fleet.jobs():
        engine.files(plan, job)  # raises for what a job file cannot hold
    for node in plan.nodes:
        warning = engine.inventory_warning(node)
        if warning:
            print(printable(f"{node.name} may never report: {warning}"), file=sys.stderr)
    return fleet, inputs


def _pytest_options(given: Namespace, minutes: float | None, inputs: Inputs) -> tuple[str, ...]:
    """Return the options with which each node runs pytest.

    The first is always --gpu-tier or --gpu-minutes.
    """
    if given.gpu_tier:
        length = f"--gpu-tier={given.gpu_tier}"
    else:
        length = f"--gpu-minutes={minutes or 0:g}"
    values = {name: getattr(given, name[2:].replace("-", "_")) for name in PASSED_ON}
    passed_on = (f"{name}={value:.15g}" for name, value in values.items() if value)
    return (length, *inputs.options, *passed_on)


def _refuse_conflicts(given: Namespace, engine: Engine, folder: Path) -> None:
    site = engine.site
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is in use: choose another --out, or go on with --resume.")
    refuse_signed(folder, "choose another --out")
    if site.environment and given.bundle:
        raise InputError("A bundle makes its own environment: leave out --environment.")
    for option, path in (("--environment", site.environment), ("--keep", site.keep)):
        if path and not path.startswith("/"):
            raise InputError(f"{option} is a path on the nodes, so it must begin with /.")
    if engine.by_hand and given.max_parallel:
        raise InputError(f"--max-parallel does nothing with {site.engine}: you submit its jobs.")


def _install_s(given: Namespace) -> int:
    """Return the time that a job is allowed for installing its bundle, if it has one."""
    return _INSTALL_S if given.bundle else 0


def _deadline_s(given: Namespace, soak_s: float) -> int:
    minutes: float | None = given.deadline_minutes
    if minutes is None:
        return round(soak_s * 1.05) + _ALLOWANCE_S[given.gpu_tier] + _install_s(given)
    if 60 * minutes <= soak_s:
        raise InputError("--deadline-minutes must be longer than the test.")
    return max(1, round(60 * minutes))
