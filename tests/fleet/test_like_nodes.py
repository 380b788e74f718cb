"""What shows only beside like nodes: a card that is missing, or far slower than the rest."""

import pytest
from support.fleets import node_run, remarks, save, serial, verdicts
from support.journals import MadeUpRun, made_up_card

from pytest_gpuaccept.cli import main
from pytest_gpuaccept.fleet.verdict.fleet_report import judge_fleet
from pytest_gpuaccept.fleet.verdict.node_report import report_of_result
from pytest_gpuaccept.record.check import Limit
from pytest_gpuaccept.record.entries import Judged, Measurement
from pytest_gpuaccept.record.host import Host, PciGpu
from pytest_gpuaccept.rules import driver


def report(folder, runs, *options):
    for number, run in enumerate(runs):
        save(run, folder / f"runs/{number}")
    return main(["fleet", "report", str(folder / "runs"), f"--out={folder / 'page'}", *options])


def nodes(*counts):
    return [node_run(number, cards=count) for number, count in enumerate(counts)]


def surveyed(runs, **terms):
    found = judge_fleet(
        [report_of_result(x.start.hostname, x.finish().result()) for x in runs], terms=terms
    )
    return {node.name: node.verdict for node in found.nodes if node.verdict != "pass"}


def test_seven_cards_among_like_nodes_with_eight_are_no_pass(tmp_path, capsys):
    assert report(tmp_path, nodes(8, 7, 8, 8)) == 10
    assert verdicts(tmp_path / "page")["node01"] == "incomplete"
    assert "only 7 of the 8 cards that comparable nodes have" in remarks(
        tmp_path / "page", "node01"
    )
    assert "31 of 32 known cards tested" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("counts", "short"),
    [
        ((7, 8), [0]),
        ((7, 7, 8), [0, 1]),
        ((6, 6, 8, 8, 8), [0, 1]),
        ((4, 8, 8), [0]),  # as when a PCIe switch dies
        ((1, 2, 2), [0]),
        ((4, 4, 8, 8, 8), []),
        ((4, 8), []),
        ((8, 8, 10), []),
        ((7, 7, 7), []),
    ],
)
def test_a_short_node_is_told_from_a_smaller_design(counts, short):
    assert surveyed(nodes(*counts)) == {f"node{number:02}": "incomplete" for number in short}


@pytest.mark.parametrize(("ordered", "found"), [(3, {}), (None, {"node00": "incomplete"})])
def test_an_ordered_count_vouches_for_a_node_and_its_own_pci_bus_does_not(ordered, found):
    runs = nodes(3, 4, 4)
    host = Host(pci_gpus=tuple(PciGpu(card.pci, 0x20B2, "nvidia") for card in runs[0].cards))
    runs[0].add(Judged(check=driver.count(runs[0].cards, host, ordered, whole_machine=True)))
    assert surveyed(runs) == found


def test_a_packing_list_vouches_for_a_node(tmp_path):
    counts = (3, 4, 4)
    rows = (f"node{n:02},{serial(n, x)}\n" for n, count in enumerate(counts) for x in range(count))
    (tmp_path / "list.csv").write_text("Node,GPU serial\n" + "".join(rows))
    assert report(tmp_path, nodes(*counts), f"--packing-list={tmp_path / 'list.csv'}") == 0


@pytest.mark.parametrize(
    ("speed", "limit_w", "terms", "found"),
    [
        (0.8, 400, {}, {}),
        (0.6, 400, {}, {"node00": "fail"}),
        (0.6, 399, {}, {"node00": "fail"}),
        (0.6, 280, {}, {}),
        (0.3, 280, {}, {"node00": "fail"}),
        (0.6, 400, {"limits.fleet.peers.severity": "warn"}, {}),
    ],
)
def test_a_card_far_slower_than_its_power_limit_explains_fails(speed, limit_w, terms, found):
    runs = [node_run(0, cards=1, speed=speed), node_run(1, cards=1), node_run(2, cards=1)]
    for run, watts in zip(runs, (limit_w, 400, 400), strict=True):
        run.judge("power.limit", 0, "pass", value=watts, unit="W")
    assert surveyed(runs, **terms) == found


def test_a_share_of_a_card_is_not_failed_for_being_slower_than_whole_ones():
    runs = [node_run(0, cards=1, speed=0.15), node_run(1, cards=1), node_run(2, cards=1)]
    no_floor = Limit(origin="no floor: a MIG instance has a share of a card")
    for name in ("compute.flops", "memory.bandwidth"):
        runs[0].judge(name, 0, "not-available", value=40, limit=no_floor)
    assert surveyed(runs) == {}


@pytest.mark.parametrize(("gbps", "found"), [(220, {}), (150, {"node00": "fail"})])
def test_a_slower_board_of_the_same_name_explains_only_its_own_speed(gbps, found):
    """An RTX 3060 of 8 GB has two thirds of the memory speed of one of 12 GB."""
    runs = []
    for number, speed in enumerate((gbps, 330, 330)):
        card = made_up_card(0, name="NVIDIA GeForce RTX 3060", uuid=f"GPU-{number}")
        run = MadeUpRun([card], hostname=f"node{number:02}")
        runs.append(run.add(Measurement(name="memory.bandwidth", gpu=0, value=speed, unit="GB/s")))
    assert surveyed(runs) == found


def test_a_node_that_has_lost_a_card_since_its_last_run_is_no_pass(tmp_path):
    """A node by itself has no like nodes, so only its own history shows the loss."""
    runs = [node_run(1, cards=2), node_run(1, cards=1, started="2026-03-08T09:00:00+00:00")]
    assert report(tmp_path, runs) == 10
    assert "Only 1 of the 2 cards that it had before" in remarks(tmp_path / "page", "node01")


def test_a_fleet_of_no_nodes_is_no_pass():
    assert judge_fleet([]).verdict == "incomplete"
