"""The network test's process on each node, which obeys the coordinator and may become it.

The first rank coordinates. If it never arrives or is lost, the second takes over from its copy
of the journal, and then the third.
"""

import gc
import os
import resource
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import msgspec

from pytest_gpuaccept.loads.cuda.settings import NO_NVLINK_BETWEEN_MACHINES
from pytest_gpuaccept.record.errors import InputError

from .collectives import Seat
from .coordinator import Coordinator
from .journal import Arrival, read_journal, write_journal
from .messages import Brief, Command, arrival_key, command_key, line_key, reply_key
from .preflight import inspect_node, interface_towards
from .software import NEEDS_TORCH
from .store import Client, CoordinatorLost, serve
from .workers import Forked, RankResult, Task, run_tasks


class Rank:
    """One node's process in the network test, which carries out the coordinator's commands."""

    def __init__(self, brief: Brief, number: int, node: str, hosts: Sequence[str], out: Path):
        self.brief, self.number, self.hosts, self.out = brief, number, hosts, out
        self.settings = brief.settings
        known = {name.lower(): name for name in brief.nodes}
        if node.lower() not in known:
            raise InputError(f"A rank was started on {node}, which is not among the nodes.")
        self.node = known[node.lower()]

    def run(self) -> bool:
        """Take part in the test. Return True at its end, or False if every coordinator is lost."""
        os.environ.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")  # as nvidia-smi numbers them
        _import_torch()
        arrival = inspect_node(self.node, self.settings)
        _log(f"rank {self.number} on {self.node}: {arrival.problem or 'ready'}")
        for term, host in enumerate(self.hosts):
            coordinator = Forked(self._coordinate) if term == self.number else None
            try:
                self._follow(self._connect(host, term), arrival)
            except CoordinatorLost as error:
                _log(f"The coordinator at {host} port {self.brief.port + term}: {error}")
            else:
                while coordinator and not coordinator.is_over:  # the others may still be reading
                    coordinator.receive()
                return True
            finally:
                if coordinator:
                    coordinator.end()
        return False

    def _coordinate(self) -> Iterator[None]:
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # one for each card
        store = serve(self.hosts, self.number, self.brief.port + self.number, self.brief.token)
        Coordinator(store, self.brief, read_journal(self.out) or self.brief.earlier).run()
        yield

    def _connect(self, host: str, term: int) -> Client:
        waits = {"wait_s": self.settings.arrival_s, "timeout_s": self.settings.timeout_s}
        return Client(host, self.brief.port + term, self.brief.token, **waits)

    def _follow(self, client: Client, arrival: Arrival) -> None:
        client.set(arrival_key(self.node), msgspec.json.encode(arrival))
        lines: list[bytes] = []
        number = 0
        while True:
            command = msgspec.json.decode(client.get(command_key(number)), type=Command)
            if self.number < len(self.hosts) and command.journal_lines > len(lines):
                lines += [client.get(line_key(n)) for n in range(len(lines), command.journal_lines)]
                write_journal(self.out, lines)
            results = self._carry_out(client, number, command)
            client.set(reply_key(number, self.node), msgspec.json.encode(results))
            if command.work is None:
                return
            number += 1

    def _carry_out(self, client: Client, number: int, command: Command) -> list[RankResult]:
        group = next((group for group in command.groups if self.node in group), None)
        if group is None or command.work is None:
            return []
        if command.rail is None:
            _log("all together")
        else:
            _log(f"rail {command.rail}: {' with '.join(group)}")
        counts = [command.rails.get(node, 1) for node in group]
        place = group.index(self.node)
        cards = range(counts[place]) if command.rail is None else [command.rail]
        environment = environment_for(command.rail, interface_towards(self.hosts), os.environ)
        prefix = f"-{number}-{command.groups.index(group)}"
        tasks = [
            Task(
                Seat(sum(counts[:place]) + offset, sum(counts), self.settings.device, card),
                lambda: client.open_store(prefix),
                environment,
            )
            for offset, card in enumerate(cards)
        ]
        return run_tasks(tasks, command.work)


def environment_for(rail: int | None, interface: str, site: Mapping[str, str]) -> dict[str, str]:
    """Return the environment variables for Gloo and NCCL, to add to those that the site set.

    `rail` is the rail on which a pair is measured, or None when all nodes run together.
    """
    # Gloo would go by the host's name, which may resolve to loopback or to nothing.
    defaults = {"GLOO_SOCKET_IFNAME": interface, **NO_NVLINK_BETWEEN_MACHINES}
    forced = {}
    if rail is not None:
        defaults["NCCL_ALGO"] = "Ring"  # between two nodes a tree's figure exceeds the link's
        forced = NO_NVLINK_BETWEEN_MACHINES
    return {name: x for name, x in defaults.items() if x and name not in site} | forced


def _import_torch() -> None:
    """Import PyTorch before the workers fork, and keep the garbage collector off its objects."""
    gc.disable()
    try:
        import torch.distributed  # noqa: F401
    except ImportError as error:
        raise InputError(f"{error}. {NEEDS_TORCH}") from None
    finally:
        gc.freeze()
        gc.enable()


def _log(text: str) -> None:
    print(time.strftime("%H:%M:%S"), text, flush=True)
