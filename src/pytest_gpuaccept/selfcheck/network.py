"""`gpuaccept hardware-check`: the step that runs the network test with real NCCL, on one card."""

import importlib.util
import socket
from functools import partial

from pytest_gpuaccept.fleet.network.collectives import Seat
from pytest_gpuaccept.fleet.network.coordinator import combine
from pytest_gpuaccept.fleet.network.settings import DeviceKind, Work
from pytest_gpuaccept.fleet.network.store import Client, serve
from pytest_gpuaccept.fleet.network.workers import Task, run_tasks
from pytest_gpuaccept.probes.nccl_log import SOCKETS
from pytest_gpuaccept.probes.system import is_simulation

from .steps import StepCheck, StepInput, holds, not_measured

_LOOPBACK = "127.0.0.1"
_ON_LOOPBACK = {
    "NCCL_SOCKET_IFNAME": "lo",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_NET": "Socket",
    "NCCL_ALGO": "Ring",
}


def network_ranks(given: StepInput) -> StepCheck:
    """Run the network test between two ranks on one card, which NCCL takes for two nodes."""
    if is_simulation() or not importlib.util.find_spec("torch"):
        return not_measured("this needs PyTorch and a real card")
    import torch  # CUDA must not start in this process, which forks the ranks

    if not (torch.version.cuda and torch.distributed.is_nccl_available()):
        return not_measured("this PyTorch has no NCCL")
    return two_ranks("cuda", given.round_s)


def two_ranks(device: DeviceKind, seconds: float) -> StepCheck:
    """Check that two ranks exchange right values over loopback, and name their transport."""
    with socket.create_server((_LOOPBACK, 0)) as unused:
        port = unused.getsockname()[1]
    server = serve([_LOOPBACK], 0, port, "step")
    client = Client(_LOOPBACK, port, "step", wait_s=10, timeout_s=10)
    tasks = [
        Task(
            Seat(rank, 2, device),
            partial(client.open_store, "-pair"),
            _ON_LOOPBACK | {"NCCL_HOSTID": f"gpuaccept-{rank}"},
        )
        for rank in range(2)
    ]
    first, second = run_tasks(
        tasks, Work(seconds=seconds, message_bytes=4 << 20, timeout_s=25, seed=0)
    )
    del server
    pair = combine(("rank 0", "rank 1"), {"rank 0": [first], "rank 1": [second]})
    if pair.gbps is None:
        return holds(False, "; ".join([*pair.lost.values(), pair.error]).strip("; "))
    wrong, over = sum(pair.wrong.values()), " and ".join(pair.transports) or "an unnamed transport"
    is_named = pair.transports == (SOCKETS,) and (device == "cpu" or first.adapters == ("lo",))
    seen = f"{wrong} wrong values in three collectives, over {over} {', '.join(first.adapters)}"
    return holds(not wrong and is_named, seen.strip(), loopback_gbps=pair.gbps)
