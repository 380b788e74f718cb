"""Defines the network test's options, checks them, and turns them into a plan."""

import argparse
from collections.abc import Sequence

from pytest_gpuaccept.fleet.jobs.engines import Engine
from pytest_gpuaccept.fleet.jobs.network_job import COORDINATORS
from pytest_gpuaccept.fleet.jobs.options import above_zero
from pytest_gpuaccept.fleet.jobs.state import NetworkPlan, Node
from pytest_gpuaccept.limits.spec import Spec
from pytest_gpuaccept.record.errors import InputError

from .search import MOST_PAIR_ROUNDS
from .settings import BANDWIDTH, INTEGRITY, NetworkSettings
from .software import NEEDS_TORCH, require_torch

MAX_NODES = 4096  # a step's results must fit one value of PyTorch's store, which takes 8 MiB
_MAX_MIB = 4096
_CPU_MIB = 16
_USUAL_CARDS = 8  # where an engine does not count them
_OF_NODES = {"max_parallel", "max_ready_minutes", "max_startup_percent", "keep", "any_cpu"}
# These are for unnamed nodes, some of a node's cards, another universe, or Vertex AI.
_NEVER = {"sample", "gpus", "universe", "machine_type", "accelerator", "region", "bucket"}
_DEFAULTS = NetworkSettings()


def add_network_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the network between nodes").add_argument
    add("--network-device", choices=("cuda", "cpu"), help="default cuda, with NCCL; cpu uses Gloo")
    for name, metavar, summary in (
        ("gbps", "G", "one port's rate in Gb/s, as ordered; default from the spec"),
        ("seconds", "S", "seconds to test each pair of ports; default 5"),
        ("minutes", "M", "minutes to test all nodes together; default 5"),
        ("mib", "N", "size of a message; default 512, on CPUs 16"),
        ("timeout-seconds", "S", "give up a pair after S seconds with no traffic; default 60"),
        ("arrival-seconds", "S", "seconds to wait for a late node; default 300"),
    ):
        add(f"--network-{name}", type=above_zero(float), metavar=metavar, help=summary)
    ports = "use TCP ports N to N+2; by default N is between 20000 and 29999"
    add("--network-port", type=above_zero(int), metavar="N", help=ports)


def refuse_network_settings(given: argparse.Namespace, spec: Spec) -> None:
    """Raise InputError for a network option or limit that was given without --network."""
    for name, value in vars(given).items():
        if name.startswith("network_") and value:
            raise InputError(f"--{name.replace('_', '-')} does nothing without --network.")
    for name in (INTEGRITY, BANDWIDTH):
        if name in spec.overrides:
            raise InputError(f'The spec\'s [limits."{name}"] does nothing without --network.')


def refuse_node_settings(given: argparse.Namespace) -> None:
    """Raise InputError if `fleet network` was given an option for the nodes' own tests."""
    for name, value in vars(given).items():
        if value and _is_for_nodes(name):
            option = f"--{name.replace('_', '-')}"
            raise InputError(
                f"{option} does nothing here: to test the nodes too, use fleet run --network."
            )


def hide_refused_options(parser: argparse.ArgumentParser) -> None:
    """Leave out of `fleet network --help` the options that it parses only to explain a refusal."""
    parser.usage = "%(prog)s [options]"  # argparse cannot print a group that is wholly hidden
    for action in parser._actions:
        if _is_for_nodes(action.dest) or action.dest in _NEVER:
            action.help = argparse.SUPPRESS


def _is_for_nodes(name: str) -> bool:
    return name in _OF_NODES or (name.startswith("gpu_") and name != "gpu_spec")


def plan_network(
    given: argparse.Namespace, spec: Spec, engine: Engine, nodes: Sequence[Node], install_s: int
) -> NetworkPlan:
    """Return the network test's plan. Raise InputError if it could not run as asked."""
    site, allocation = engine.site, engine.allocation()
    if not all(node.pinned for node in nodes):
        raise InputError("The network is tested between named nodes: leave out --sample.")
    if not 2 <= len(nodes) <= MAX_NODES:
        raise InputError(f"The network test takes 2 to {MAX_NODES:,} nodes, not {len(nodes):,}.")
    if site.gpus:
        raise InputError("The network test takes all of each node's cards: leave out --gpus.")
    settings = _settings(given, spec)
    require_torch(site, given.bundle, inherits_path=allocation.shares_software)
    can_ask_nodes = not (given.bundle or site.setup or site.prefix or given.dry_run)
    if can_ask_nodes:
        without_torch = allocation.lacks_torch(nodes)
        if without_torch:
            raise InputError(f"{without_torch} has no PyTorch. {NEEDS_TORCH}")
    deadline_s = _longest_s(settings, nodes) + install_s
    if given.command == "network" and given.deadline_minutes:
        deadline_s = 60 * given.deadline_minutes
        if deadline_s <= settings.together_s:
            raise InputError("--deadline-minutes must be longer than --network-minutes.")
    return NetworkPlan(nodes=tuple(nodes), settings=settings, deadline_s=max(1, round(deadline_s)))


def _settings(given: argparse.Namespace, spec: Spec) -> NetworkSettings:
    device = given.network_device or _DEFAULTS.device
    default_mib = _CPU_MIB if device == "cpu" else _DEFAULTS.message_bytes >> 20
    mib = given.network_mib or default_mib
    if mib > _MAX_MIB:
        raise InputError(
            f"--network-mib is at most {_MAX_MIB}: "
            "each rank keeps three messages of that size in memory."
        )
    if given.network_port and not 1024 <= given.network_port <= 65536 - COORDINATORS:
        raise InputError(f"--network-port is from 1024 to {65536 - COORDINATORS}.")
    overrides = {x: spec.overrides[x] for x in (INTEGRITY, BANDWIDTH) if x in spec.overrides}
    order = spec.order
    gbps, ports = order.infiniband_gbps, order.infiniband_ports
    if not (gbps or ports):  # beside InfiniBand, RoCE ports are usually for storage
        gbps, ports = order.roce_gbps, order.roce_ports
    if given.command == "network" and spec.names and not (overrides or gbps):
        raise InputError("The spec says nothing of the network, so it would have no effect.")
    return NetworkSettings(
        device=device,
        pair_s=given.network_seconds or _DEFAULTS.pair_s,
        together_s=60 * (given.network_minutes or 0) or _DEFAULTS.together_s,
        message_bytes=round(mib * (1 << 20)),
        timeout_s=given.network_timeout_seconds or _DEFAULTS.timeout_s,
        arrival_s=given.network_arrival_seconds or _DEFAULTS.arrival_s,
        port=given.network_port,
        ordered_gbps=given.network_gbps or gbps,
        ordered_ports=ports,
        overrides=overrides,
    )


def _longest_s(settings: NetworkSettings, nodes: Sequence[Node]) -> float:
    """Return the longest that the test can take, if every step and two coordinators time out."""
    cards = 1
    if settings.device == "cuda":
        cards = max(node.gpus or _USUAL_CARDS for node in nodes)
    pair_s = settings.work(together=False).longest_s + settings.timeout_s
    together_s = settings.work(together=True).longest_s + settings.timeout_s
    return 2 * COORDINATORS * settings.arrival_s + MOST_PAIR_ROUNDS * cards * pair_s + together_s
