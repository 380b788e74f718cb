"""Adapters as sysfs shows them, through the probe and the rules: sound, down and slow."""

import shutil

import pytest
from support.adapter_trees import DOWN, ROCE, UP, in_use, names, pcie, put, spec_of

from pytest_gpuaccept.limits.spec import Spec
from pytest_gpuaccept.loads.loopback import rules as loopback
from pytest_gpuaccept.probes.host import read_host
from pytest_gpuaccept.record.card import Card, State
from pytest_gpuaccept.record.host import Driver
from pytest_gpuaccept.rules import adapters
from pytest_gpuaccept.rules.order import judge_order, order_lines

COMPUTE = {f"mlx5_{number}:1" for number in (0, 3, 4, 5, 6, 9, 10, 11)}  # of the real H100 nodes


@pytest.fixture
def four(tree):
    for number in range(4):
        tree.add(f"mlx5_{number}")
    return tree


def findings(tree, spec=None):
    ports, order = in_use(tree, spec), (spec or Spec()).order
    checks = [*adapters.links(ports, order), *adapters.firmware(ports)]
    return {(x.name, x.subject): x.seen for x in checks if x.is_finding}


def ordered(tree, order, card=None):
    spec, host, cards = spec_of(tree, order), read_host(tree.root), [card or Card(index=0)]
    assert order_lines(spec, Driver(), host, cards, [State()])
    [check] = judge_order(spec, None, host, cards, [State()])
    return check.outcome


@pytest.mark.parametrize(
    ("machine", "used", "order", "outcome"),
    [
        ("h100_all-active", COMPUTE, "roce_ports = 8; roce_gbps = 400", "pass"),
        ("h100_all-active", COMPUTE, "roce_gbps = 400", "pass"),
        ("h100_all-active", COMPUTE, "infiniband_ports = 8", "fail"),
        ("h100_some-down", COMPUTE, "infiniband_gbps = 400", "pass"),
        ("h100_some-down", COMPUTE, 'adapters = 8; adapter_firmware = "28.39.1002"', "pass"),
        ("h100_some-polling", COMPUTE - {"mlx5_5:1", "mlx5_11:1"}, "roce_ports = 8", "fail"),
        ("h100_some-polling", COMPUTE - {"mlx5_5:1", "mlx5_11:1"}, "roce_gbps = 400", "fail"),
        ("a100_all-active", {f"mlx5_{n}:1" for n in range(1, 9)}, "infiniband_ports = 8", "pass"),
        ("a100_ibpanic", {f"mlx5_{n}:1" for n in range(8)}, "infiniband_gbps = 400", "fail"),
    ],
)
def test_real_machines_have_no_finding_but_against_the_order(
    tree, captures, machine, used, order, outcome
):
    tree.add_ibstat((captures / f"other/ibstat_{machine}.txt").read_text())
    assert (names(in_use(tree)), findings(tree)) == (used, {})
    assert ordered(tree, order) == outcome


def test_each_card_of_a_real_h100_node_has_the_adapter_on_its_own_switch(tree, captures):
    paths = tree.add_lspci((captures / "other/lspci-vvv_h100-x8.txt").read_text())
    tree.add_ibstat((captures / "other/ibstat_h100_all-active.txt").read_text(), paths)
    host, ports = read_host(tree.root), in_use(tree)
    cards = [Card(index=index, pci=gpu.pci) for index, gpu in enumerate(host.pci_gpus)]
    nearest = {
        card.pci[5:7]: [x.adapter.pci[5:7] for x in adapters.nearest(card, ports)] for card in cards
    }
    assert nearest == {bus: [f"{int(bus, 16) + 1:x}"] for bus in nearest}
    assert (len(nearest), names(loopback.ports_for(cards, ports))) == (8, COMPUTE)
    assert ordered(tree, 'adapters = 2; adapter_model = "ConnectX-6 Dx"') == "pass"
    assert ordered(tree, 'adapters = 4; adapter_model = "ConnectX-6 Dx"') == "fail"  # dual-port


@pytest.mark.parametrize(
    ("path", "node", "route"),
    [
        ("pci0000:10/0000:10:01.0/0000:11:00.0/0000:12:01.0/0000:14:00.0", 0, "one switch"),
        (
            "pci0000:10/0000:10:01.0/0000:11:00.0/0000:12:01.0/0000:14:00.0/0000:15:00.0/0000:16:00.0",
            0,
            "switches",
        ),
        ("pci0000:10/0000:10:02.0/0000:20:00.0", 0, "host bridge"),
        ("pci0000:30/0000:30:01.0/0000:31:00.0", 0, "NUMA node"),
        ("pci0000:30/0000:30:01.0/0000:31:00.0", 1, "other NUMA node"),
        ("pci0000:30/0000:30:01.0/0000:31:00.0", -1, None),
    ],
)
def test_route_from_a_card(tree, path, node, route):
    tree.add_card("pci0000:10/0000:10:01.0/0000:11:00.0/0000:12:00.0/0000:13:00.0", numa_node=0)
    tree.add("mlx5_0", path, node=node)
    assert read_host(tree.root).adapters[0].routes.get("0000:13:00.0") == route


def test_the_bridge_to_the_nvswitches_is_no_port_of_the_fabric(four):
    for function in range(4):
        path = f"pci0000:a0/0000:a0:01.0/0000:a1:00.{function}"
        four.add(f"mlx5_{4 + function}", path, rate="100 Gb/sec (2X HDR)", firmware="28.1.1")
    four.add("mlx5_8", rate="100 Gb/sec (2X HDR)")  # one function, as a guest may be given
    put(four.device("mlx5_8"), vpd="MLX:MN=MLNX:SMDL=SW_MNG")
    assert (len(in_use(four)), findings(four)) == (4, {})
    assert ordered(four, "infiniband_gbps = 400") == "pass"


def test_an_ordinary_ethernet_port_is_left_alone_unless_ordered(tree):
    tree.add("mlx5_0", chip="MT4117", rate="25 Gb/sec (1X EDR)", **ROCE)
    tree.add("mlx5_1", **ROCE)
    put(tree.root / "proc/net", route="Iface\tDestination\neth_mlx5_1.7\t00000000\t0100000A")
    assert in_use(tree) == []
    assert names(in_use(tree, spec_of(tree, "roce_gbps = 400"))) == {"mlx5_1:1"}


def test_a_virtual_function_is_not_counted_beside_its_adapter(four):
    (four.device("mlx5_3") / "physfn").symlink_to(four.device("mlx5_0"))
    assert len(in_use(four)) == 3


@pytest.mark.parametrize(
    ("port", "device", "slot", "words"),
    [
        ({"rate": "200 Gb/sec (2X NDR)"}, {}, {}, "at 200 Gb/s; comparable ports run at 400"),
        ({"state": "2: INIT"}, {}, {}, "subnet manager"),
        ({}, {"current_link_width": 8}, {}, "PCIe Gen 5 x8, though"),
        ({}, pcie(16, which=["current"]), {}, "PCIe Gen 4 x16, though"),
        ({}, pcie(16, which=["current"]), pcie(16), "carries only 252 of the port's 400"),
        ({}, {"current_link_width": 0, "current_link_speed": "Unknown"}, {}, ""),
        ({}, {}, pcie(16, 32), ""),  # a guest's made-up port
        (DOWN, {"current_link_width": 8}, {}, ""),
    ],
)
def test_a_slow_port_is_named_and_no_other(four, port, device, slot, words):
    put(four.port("mlx5_2"), **port)
    put(four.device("mlx5_2"), **device)
    put(four.device("mlx5_2").parent, **slot)
    found = findings(four)
    assert [*found] == [("network.link", "mlx5_2:1")] * bool(words)
    assert words in "".join(found.values())


def test_an_older_slot_that_carries_the_port_is_no_finding(tree):
    tree.add("mlx5_0", rate="200 Gb/sec (4X HDR)")
    put(tree.device("mlx5_0"), **pcie(16, which=["current"]))
    put(tree.device("mlx5_0").parent, **pcie(16))
    assert findings(tree) == {}


def test_a_slower_port_beyond_those_ordered_is_a_spare(four):
    put(four.port("mlx5_3"), rate="200 Gb/sec (4X HDR)")
    assert findings(four, spec_of(four, "infiniband_ports = 3; infiniband_gbps = 400")) == {}
    assert findings(four, spec_of(four, "infiniband_ports = 4; infiniband_gbps = 400"))


def test_odd_firmware_is_named_among_like_adapters_only(four):
    four.add("mlx5_4", firmware="28.36.1010")
    four.add("mlx5_5", chip="MT4123", firmware="20.41.1000")
    assert [*findings(four)] == [("network.firmware", "mlx5_4")]


@pytest.mark.parametrize(
    ("order", "outcome"),
    [
        ("adapters = 4", "pass"),
        ("adapters = 5", "fail"),
        ('adapter_model = "NVIDIA ConnectX 7"', "pass"),
        ('adapter_model = "mt4129"', "pass"),
        ('adapter_model = "MT_0000004129"', "pass"),
        ('adapter_model = "ConnectX-8"', "fail"),
        ('adapter_model = "ConnectX"', "fail"),
        ('adapter_firmware = "28.39.1002"', "pass"),
        ('adapter_firmware = "28.39.100"', "fail"),
        ('cpu_model = "Intel Xeon Platinum 8480+"; sockets = 2', "pass"),
        ('cpu_model = "xeon 8480C"', "fail"),
        ("cpu_model = 8480", "fail"),
        ('cpu_model = "(R)"', "fail"),
        ("sockets = 4", "fail"),
        ('vbios = "96.00.cf.00.01"', "pass"),
        ('vbios = "96.00.74.00.01"', "fail"),
    ],
)
def test_the_order_names_parts(four, order, outcome):
    four.add("mlx5_4", chip="MT4125", firmware="22.1.1", rate="100 Gb/sec (2X HDR)", **ROCE)
    put(four.root / "proc", cpuinfo="model name\t: Intel(R) Xeon(R) Platinum 8480+")
    for cpu in range(4):
        put(four.root / f"sys/devices/system/cpu/cpu{cpu}/topology", physical_package_id=cpu % 2)
    assert ordered(four, order, Card(index=0, vbios="96.00.CF.00.01")) == outcome


@pytest.mark.parametrize("order", ['vbios = "1"', 'cpu_model = "Grace"', 'adapter_firmware = "1"'])
def test_an_ordered_part_that_cannot_be_read_does_not_pass(tree, order):
    tree.add("mlx5_0", firmware="")
    put(tree.root / "proc", cpuinfo="processor\t: 0")
    assert ordered(tree, order) == "not-run"


@pytest.mark.parametrize(
    ("module", "kernel", "peermem", "name", "method"),
    [
        ("x86_64 Kernel Module", "6.8.0", True, "NVIDIA H100", "nvidia-peermem"),
        ("Open Kernel Module for x86_64", "5.15.0", False, "NVIDIA H100", "DMA-BUF"),
        ("Open Kernel Module for x86_64", "5.4.0", False, "NVIDIA H100", ""),
        ("x86_64 Kernel Module", "6.8.0", False, "NVIDIA H100", ""),
        ("Open Kernel Module for x86_64", "6.8.0", True, "NVIDIA GeForce RTX 4090", ""),
    ],
)
def test_gpudirect(tree, module, kernel, peermem, name, method):
    put(tree.root / "proc/driver/nvidia", version=f"NVRM version: NVIDIA UNIX {module}  580.65.06")
    put(tree.root / "proc/sys/kernel", osrelease=kernel)
    put(tree.root / "sys/module/nvidia_peermem", **{"version" if peermem else "other": 580})
    assert adapters.gpudirect(Card(index=0, name=name), read_host(tree.root)) == method


def outcomes(tree):
    ports = adapters.fabric_ports(read_host(tree.root))
    checks = adapters.links(ports, Spec().order)
    return {x.subject: x.outcome for x in checks if x.is_finding}


def add_planes(tree, adapter, name, ports):
    """Give an adapter's PCI function a second RDMA device, with these ports."""
    folder = tree.device(adapter) / "infiniband" / name
    for number, port in enumerate(ports, 1):
        put(folder / f"ports/{number}", link_layer="InfiniBand", **port)
    (folder / "device").symlink_to("../..")
    (tree.root / "sys/class/infiniband" / name).symlink_to(folder)


def test_a_sub_device_is_known_by_its_pci_function_whatever_its_name(four):
    for number in range(4):
        add_planes(four, f"mlx5_{number}", f"a{number}", [UP] * 3 + [DOWN if number == 2 else UP])
    assert names(in_use(four)) == {f"mlx5_{number}:1" for number in range(4)}
    assert findings(four) == {
        ("network.link", "mlx5_2:1"): "It has a link on 3 planes; comparable ports have 4."
    }


def test_a_dead_port_of_a_board_with_four_is_not_taken_for_the_nvswitch_bridge(tree):
    for function in range(4):
        tree.add(f"mlx5_{function}", f"pci0000:a0/0000:a0:01.0/0000:a1:00.{function}")
    put(tree.port("mlx5_3"), **DOWN)
    assert ordered(tree, "infiniband_gbps = 400") == "fail"


@pytest.mark.parametrize(("dead", "outcome"), [((), "pass"), ((4,), "fail"), ((2, 4), "fail")])
def test_a_roce_plane_that_is_down_is_told_from_a_port_that_is_never_used(tree, dead, outcome):
    disabled = DOWN | {"phys_state": "3: Disabled"}
    for adapter in ("mlx5_0", "mlx5_1"):
        tree.add(adapter, **ROCE)
        for number in range(1, 5):
            is_up = number % 2 == 0 and not (adapter == "mlx5_1" and number in dead)
            put(tree.port(adapter).with_name(str(number)), **ROCE, **UP if is_up else disabled)
    assert ordered(tree, "roce_gbps = 400") == outcome


@pytest.mark.parametrize("physical", ["2: Polling", "3: Disabled"])  # the latter has no cable
@pytest.mark.parametrize(("drops", "found"), [(0, {}), (1, {"mlx5_2:1": "warn"})])
def test_an_infiniband_port_has_lost_its_link_if_it_counted_a_drop(four, physical, drops, found):
    put(four.port("mlx5_2"), **DOWN | {"phys_state": physical})
    four.count("mlx5_2", link_downed=drops)
    assert outcomes(four) == found


@pytest.mark.parametrize(
    ("flags", "ups", "found"),
    [("0x1003", 1, {"mlx5_1:1": "warn"}), ("0x1003", 0, {}), ("0x1002", 1, {})],
)
def test_a_roce_port_has_lost_its_link_if_it_had_one_and_is_switched_on(tree, flags, ups, found):
    tree.add("mlx5_0", **ROCE)
    tree.add("mlx5_1", **ROCE, **DOWN)
    shutil.rmtree(tree.port("mlx5_1") / "gid_attrs")
    (tree.device("mlx5_1") / "net/eth_mlx5_1").mkdir(parents=True)
    put(tree.interface("mlx5_1"), flags=flags, carrier_up_count=ups)
    assert outcomes(tree) == found


def test_roce_ports_that_have_all_lost_their_links_are_still_the_fabric(tree):
    for adapter in ("mlx5_0", "mlx5_1"):
        tree.add(adapter, **ROCE, **DOWN)
        put(tree.interface(adapter), flags="0x1003", carrier_up_count=1)
    assert outcomes(tree) == {"mlx5_0:1": "warn", "mlx5_1:1": "warn"}


@pytest.mark.parametrize(
    ("port", "device", "outcome"),
    [
        ({"rate": "100 Gb/sec (2X HDR)"}, {}, "warn"),  # as on a network for storage
        ({"rate": "10 Gb/sec (4X SDR)"}, {}, "fail"),
        ({}, {"current_link_width": 8}, "warn"),
        ({}, {"current_link_width": 4}, "fail"),
        ({}, {"current_link_speed": "2.5 GT/s PCIe"}, "fail"),
    ],
)
def test_a_link_that_no_healthy_machine_has_fails(four, port, device, outcome):
    put(four.port("mlx5_2"), **port)
    put(four.device("mlx5_2"), **device)
    assert outcomes(four) == {"mlx5_2:1": outcome}
