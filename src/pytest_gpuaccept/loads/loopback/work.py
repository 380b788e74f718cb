"""Closes every way between the cards but the adapters, and runs the checked all-reduce."""

import os
from collections.abc import Sequence

from pytest_gpuaccept.loads.cuda.device import device_count
from pytest_gpuaccept.loads.links import AllReduce, work

_THROUGH_ADAPTERS = {
    "NCCL_IB_DISABLE": "0",
    "NCCL_NET_DISABLE_INTRA": "0",
    "NCCL_P2P_DISABLE": "1",
    "NCCL_SHM_DISABLE": "1",
    "NCCL_NVLS_ENABLE": "0",
    "NCCL_MNNVL_ENABLE": "0",
    "NCCL_COLLNET_ENABLE": "0",
    "NCCL_ALGO": "Ring",  # so that each card sends a known number of bytes
}


def all_reduce(ports: Sequence[str]) -> AllReduce | None:
    """Sum through these ports. NCCL reads its settings once, so it must not have run yet."""
    device_count()  # sets the other loads' variables, once
    os.environ.update(_THROUGH_ADAPTERS)
    os.environ.setdefault("NCCL_IB_HCA", "=" + ",".join(ports))  # "=": these very names
    return work.all_reduce()
