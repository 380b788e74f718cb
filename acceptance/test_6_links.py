"""Does data arrive intact and fast enough, from the host and from card to card?"""


def test_pcie_link_wakes_to_its_full_generation(gpu):
    gpu.check("pcie.generation")


def test_host_copies_are_whole(gpu):
    gpu.check("pcie.integrity")


def test_host_copies_are_fast_enough(gpu):
    """Copies between host and card must reach a share of the PCIe link's bandwidth.

    That is reckoned from the link's actual width and generation, which other tests judge.
    """
    gpu.check("pcie.bandwidth")


def test_peer_copies_are_whole_and_fast_enough(gpu):
    gpu.check("p2p.integrity")
    gpu.check("p2p.bandwidth")


def test_all_reduce_sums_are_right(machine):
    machine.check("collective.integrity")


def test_all_reduce_is_fast_enough(machine):
    machine.check("collective.allreduce")


def test_all_reduce_goes_through_the_adapters(machine):
    """An all-reduce that is sent through the machine's network adapters must be fast enough.

    This traffic leaves the machine, so it runs only where a spec asks for it.
    """
    machine.check("network.loopback")
