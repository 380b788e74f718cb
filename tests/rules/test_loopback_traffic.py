"""The loopback test passes only on traffic that went through the ports."""

import pytest
from support.adapter_trees import in_use, names, put

from pytest_gpuaccept.loads.loopback import rules as loopback
from pytest_gpuaccept.probes.adapters import read_traffic
from pytest_gpuaccept.probes.host import read_host
from pytest_gpuaccept.record.card import Card


@pytest.mark.parametrize(
    ("counts", "bus_gbps", "outcome"),
    [
        ((250, 250, 250, 250), 40, "pass"),
        ((250, 250, 250, 250), 20, "warn"),
        ((250, 250, 250, 250), 6, "fail"),
        ((0, 0, 0, 0), 400, "not-run"),
        ((30, 30, 30, 30), 400, "not-run"),  # another program's traffic
        ((1000, 0, 0, 0), 400, "not-run"),
        ((250, 250, 250, 0), 40, "not-run"),  # one card's adapter was passed by
        (("N/A",) * 4, 40, "not-run"),
    ],
)
def test_loopback_passes_only_on_traffic_that_the_ports_counted(tree, counts, bus_gbps, outcome):
    cards = []
    for n in range(4):
        switch = f"pci0000:{n}0/0000:{n}0:01.0/0000:{n}1:00.0/0000:{n}2"
        tree.add_card(f"{switch}:00.0/0000:{n}3:00.0")
        tree.add(f"mlx5_{n}", f"{switch}:01.0/0000:{n}4:00.0")
        cards.append(Card(index=n, pci=f"0000:{n}3:00.0", pcie_max_gen=5, pcie_max_width=16))
    put(tree.root / "sys/module/nvidia_peermem", version=580)
    ports = loopback.ports_for(cards, in_use(tree))
    before = {name: read_traffic(name) for name in names(ports)}
    for n, words in enumerate(counts):  # of four bytes
        tree.count(f"mlx5_{n}", port_xmit_data=words, port_rcv_data=words)
    crossed = loopback.bytes_crossed(before, {name: read_traffic(name) for name in before})
    check = loopback.check_traffic(crossed, 1000)
    check = check or loopback.speed(bus_gbps, crossed, 1000, cards, ports, read_host(tree.root))
    assert check.outcome == outcome, check.summary


def test_nccls_log_speaks_only_for_the_ports_that_it_names():
    ports = ["mlx5_0:1", "mlx5_1:1", "mlx5_2:1", "mlx5_3:1"]
    credited = loopback.bytes_by_log(ports, ["mlx5_0:1", "mlx5_2+mlx5_3"], 1000)
    assert [*credited] == ["mlx5_0:1", "mlx5_2:1", "mlx5_3:1"]
    alone = loopback.bytes_by_log(ports, ["mlx5_0:1"], 1000)
    assert loopback.check_traffic(alone, 1000).outcome == "not-run"
