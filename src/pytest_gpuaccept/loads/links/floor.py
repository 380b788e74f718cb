"""The lowest acceptable speeds of peer copies and of the all-reduce between cards."""

from pytest_gpuaccept.limits.floors import no_floor, pcie_gbps, share_of
from pytest_gpuaccept.limits.models import model_of
from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.check import Limit, show

_MOST_HOST_GBPS = pcie_gbps(4, 16)


def link_floor(
    link_gbps: float, *, nvlink: bool, switched: bool, collective: bool, direct: bool = True
) -> Limit:
    """Return the floor in GB/s for a peer copy or an all-reduce, over links of this speed.

    `direct` says whether the cards have peer access.
    """
    if not link_gbps > 0:
        return no_floor("the link's speed is not reported")
    if collective and not nvlink:
        return _pcie_sum_floor(link_gbps, direct)
    if not nvlink:
        return share_of(link_gbps, f"the {show(link_gbps)} GB/s of PCIe", fail=0.02, warn=0.55)
    share = 0.55 if collective and not switched else 0.70
    return share_of(link_gbps, f"the {show(link_gbps)} GB/s of NVLink", fail=share)


def _pcie_sum_floor(link_gbps: float, direct: bool) -> Limit:
    """Return the floor of an all-reduce over PCIe, whose speed the host's CPU and memory decide.

    Eight healthy RTX 5090s reach 28 GB/s on Gen 5 links of 63 GB/s, little more than on Gen 4
    (NVIDIA/nccl#1639).
    """
    gbps = min(link_gbps, _MOST_HOST_GBPS)
    basis = f"{show(gbps)} GB/s of PCIe"
    if direct:
        return share_of(gbps, basis, fail=0.05, warn=0.35)
    return share_of(gbps, f"{basis}, through the host", fail=0.05, warn=0.10)


def best_link_floor(card: Card, *, collective: bool) -> Limit:
    """Return the GB/s floor of a peer copy or, if `collective`, an all-reduce for this model.

    It assumes the links in the card table: all NVLinks up, or PCIe for a model with none. A run on
    real cards takes its floor from the links that the driver reports instead.
    """
    model = model_of(card)
    if model is None:
        return no_floor("this model is not in gpuaccept's card table")
    if model.capability >= (10, 0):
        each_link_gbps = 50.0
    else:
        each_link_gbps = {(6, 0): 20, (8, 6): 14.06}.get(model.capability, 25)
    nvlink_gbps = model.nvlink_links * each_link_gbps
    return link_floor(
        nvlink_gbps or pcie_gbps(model.pcie_gen or 0, model.pcie_lanes or 0),
        nvlink=model.nvlink_links > 0,
        switched=model.socket != "PCIE" and model.capability >= (8, 0),
        collective=collective,
        direct=model.nvlink_links > 0 or not model.name.startswith("GeForce"),
    )
