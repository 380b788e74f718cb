"""Runs the all-reduce over RDMA, by turning off NCCL's NVLink, PCIe and shared-memory paths."""

import os
import tempfile
from collections.abc import Sequence

from pytest_gpuaccept.loads.cuda.device import device_count
from pytest_gpuaccept.loads.cuda.settings import NO_NVLINK_BETWEEN_MACHINES
from pytest_gpuaccept.loads.links import work
from pytest_gpuaccept.probes import nccl_log

from . import LoopbackSum

_THROUGH_ADAPTERS = {
    "NCCL_IB_DISABLE": "0",
    "NCCL_NET_DISABLE_INTRA": "0",
    "NCCL_P2P_DISABLE": "1",
    "NCCL_SHM_DISABLE": "1",
    "NCCL_NVLS_ENABLE": "0",
    **NO_NVLINK_BETWEEN_MACHINES,
    "NCCL_COLLNET_ENABLE": "0",
    "NCCL_ALGO": "Ring",  # so that each card sends a known number of bytes
}


def all_reduce(ports: Sequence[str], read_log: bool) -> LoopbackSum | None:
    """All-reduce through these RDMA ports.

    Call it in a new process: NCCL reads its settings once.
    """
    device_count()  # sets the other loads' variables, once
    os.environ.update(_THROUGH_ADAPTERS)
    os.environ.pop("NCCL_NET", None)  # without it, NCCL prefers RDMA
    os.environ.setdefault("NCCL_IB_HCA", "=" + ",".join(ports))  # "=": these very names
    with tempfile.NamedTemporaryFile("r", errors="replace") as log_file:
        if read_log:
            os.environ.update(nccl_log.SETTINGS, NCCL_DEBUG_FILE=log_file.name)
        try:
            result = work.all_reduce()
        finally:
            log = log_file.read()
            print(log, end="", flush=True)
    if result is None:
        return None
    if nccl_log.transports(log) != {nccl_log.RDMA}:
        return LoopbackSum(result)
    return LoopbackSum(result, tuple(sorted(nccl_log.adapters(log))))
