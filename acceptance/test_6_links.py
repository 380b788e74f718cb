"""Do bytes arrive whole, and fast enough: from the host, and from card to card?"""

from pytest_gpuaccept.limits.floors import host_copy_floor
from pytest_gpuaccept.record.check import judge
from pytest_gpuaccept.rules import interconnect, loads, pcie


def test_pcie_link_wakes_to_its_full_generation(gpu, machine):
    if link := machine.loads.links.get(gpu.index):
        gpu.record(pcie.generation_reached(gpu.history, link.generations))


def test_host_copies_are_whole_and_fast_enough(gpu, machine):
    """The floor is for the link as it is: a narrow or slow one has its own finding."""
    if link := machine.loads.links.get(gpu.index):
        gen = max(link.generations, default=gpu.card.pcie_max_gen)
        floor = host_copy_floor(gpu.card, gen, gpu.state.pcie_width)
        direction, gbps = min(link.gbps.items(), key=lambda item: item[1])
        gpu.record(judge("pcie.bandwidth", gbps, floor, unit="GB/s", seen=f"Copies {direction}"))
        gpu.record(*map(loads.copies, link.copies))


def test_peer_copies_are_whole_and_fast_enough(gpu, machine):
    stations, copies = machine.loads.peer_copies
    if copies and gpu.station in stations:
        ordinal, histories = stations.index(gpu.station), [x.history for x in stations]
        gpu.record(
            interconnect.integrity(ordinal, copies, histories),
            interconnect.bandwidth(ordinal, copies, histories),
        )


def test_all_reduce_is_right_and_fast_enough(machine):
    stations, results = machine.loads.all_reduce
    for result in results:
        machine.record(interconnect.all_reduce(result, [x.history for x in stations]))
