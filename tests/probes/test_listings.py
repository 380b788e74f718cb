"""The saved output of tools that list links and ports: nvidia-smi nvlink, lspci and ibstat."""

import re

import pytest
from support.saved_logs import (
    as_csv,
    csv_rows,
    findings,
    judged,
)
from support.tool_outputs import (
    H100,
    RTX_3090,
    ibstat,
    lspci,
    nvlink_status,
)


@pytest.mark.parametrize(
    ("name", "ups", "links", "failed"),
    [
        (H100, [18] * 7 + [17], 18, {7}),
        (H100, [18] * 7 + [0], 18, {7}),
        (H100, [16] * 8, 18, set(range(8))),
        (H100, [0] * 8, 18, set(range(8))),
        (H100, [12, 12, 12, 0], 18, {0, 1, 2, 3}),
        (H100, [6, 6], 18, set()),
        (RTX_3090, [4, 4, 0], 4, set()),
        (RTX_3090, [3, 3], 4, {0, 1}),
    ],
)
def test_nvlinks(name, ups, links, failed):
    found = findings(judged(nvlink_status(name, ups, links)))
    assert {gpu for (_, gpu), outcome in found.items() if outcome == "fail"} >= failed - {3}
    assert {gpu for _, gpu in found} <= failed


@pytest.mark.parametrize(
    ("text", "found"),
    [
        (lspci(), {}),
        (lspci(1), {"pcie.width": "fail"}),
        (lspci(4), {"pcie.width": "fail"}),
        (lspci(4, port=4), {"pcie.width": "warn"}),
        (lspci(8, title="AD106 [GeForce RTX 4060 Ti]"), {}),
        (lspci(1, title="Device 2941"), {}),
        (lspci(title="AD102 (rev ff)"), {"gpu.reachable": "fail"}),
        (re.sub(r"(?m)^\t+", "", lspci(1)), {"pcie.width": "fail"}),
        ("".join(re.findall(r".*(?:VGA|Lnk).*\n", lspci())), {}),
    ],
    ids=["x16", "x1", "x4", "a slot of 4", "x8 by design", "GB200", "silent", "flush", "grep"],
)
def test_lspci(text, found):
    log = judged(text)
    assert log.findings == found
    assert "pass" not in log.outcomes("gpu.reachable") | log.outcomes("gpu.identity")


def test_lspci_joins_a_series_and_names_its_cards():
    log = judged(as_csv(csv_rows(fields={"temperature.gpu": 60})), lspci() + lspci(2, "02"))
    assert findings(log) == {("pcie.width", 1): "fail"}
    assert [card.name for card in log.capture.cards] == ["GeForce RTX 4090"] * 2


@pytest.mark.parametrize(
    ("driver", "found"), [("", "fail"), ("nvidia", "warn"), ("vfio-pci", None)]
)
def test_a_card_of_lspci_that_a_whole_dump_lacks(driver, found):
    dump = "<nvidia_smi_log><attached_gpus>1</attached_gpus><gpu id='0000:01:00.0'>"
    dump += "<product_name>NVIDIA GeForce RTX 4090</product_name></gpu></nvidia_smi_log>\n"
    log = judged(dump + lspci() + lspci(bus="02", title="Device 2684", driver=driver))
    assert (log.findings.get("gpu.count"), len(log.capture.cards)) == (found, 1)


DOWN = {"State": "Down", "Physical state": "Polling", "Rate": 10}
NEVER_UP = DOWN | {"Base lid": 65535}


@pytest.mark.parametrize(
    ("ports", "found"),
    [
        ([{}, DOWN], "warn"),
        ([{}, NEVER_UP], None),
        ([{}, NEVER_UP, {}], "warn"),
        ([{}, {"State": "Initializing"}], "warn"),
        ([{}, {"Rate": 10}], "fail"),
    ],
    ids=["went down", "a spare", "the odd one out", "no subnet manager", "fell back to SDR"],
)
def test_ibstat(ports, found):
    log = judged(ibstat(*ports))
    assert findings(log) == ({("network.link", "mlx5_1:1"): found} if found else {})
    assert log.outcomes("network.errors") == {"not-run"}
