"""Do the host's memory and disks keep their data, and are they fast enough? The cards are idle."""


def test_host_memory_holds_every_pattern(machine):
    """The host's RAM must return every test pattern that is written to it.

    This comes before the cards' loads, because their results all pass through host memory.
    """
    machine.check("host.memory")


def test_numa_nodes_are_equally_fast(machine):
    """Warn if a NUMA node's memory bandwidth is well under that of comparable NUMA nodes.

    The usual cause is a memory module that is missing, slow or in the wrong slot.
    """
    machine.check("host.memory_bandwidth")


def test_disks_return_what_was_written(machine):
    machine.check("disk.integrity")


def test_disks_are_fast_enough(machine):
    machine.check("disk.speed")


def test_drives_are_healthy(machine):
    machine.check("disk.health")
