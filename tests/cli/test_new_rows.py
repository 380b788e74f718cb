"""The rows that the hardware check offers for the table of measured speeds."""

import pytest
from support.real_run import FOLDER

from pytest_gpuaccept.limits import measured
from pytest_gpuaccept.selfcheck.new_rows import offered_rows

BOARD = "H100 80GB HBM3,132,80,3361.3,700"
SOURCE = "2026-12-25; hardware check; driver 580.178.04"
HEALTHY = {'"outcome":"fail"': '"outcome":"pass"'}  # the old memory kernel failed this card


def offer(tmp_path, changes):
    journal = (FOLDER / "journal.jsonl").read_text()
    for old, new in changes.items():
        assert old in journal
        journal = journal.replace(old, new)
    (tmp_path / "soak").mkdir()
    (tmp_path / "soak/journal.jsonl").write_text(journal)
    text = offered_rows(tmp_path)
    return text, [line for line in text.splitlines() if not line.startswith("#")]


def test_a_healthy_soak_gives_a_row_for_each_speed(tmp_path):
    _, rows = offer(tmp_path, HEALTHY)
    assert len(rows) == 6
    assert f"{BOARD},resnet.speed,1,fp16,torch,2.11.0+cu130,512,5431.0,{SOURCE}" in rows
    keys = {row.rsplit(",", 2)[0] for row in rows}
    listed = measured.as_csv(x for x in measured.all_measured() if x.model.startswith("H100 80"))
    assert {row.rsplit(",", 2)[0] for row in listed.splitlines()} <= keys


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({}, "findings in memory.bandwidth"),
        (HEALTHY | {'"source":"hardware"': '"source":"simulation"'}, "SIMULATED"),
        (HEALTHY | {"NVIDIA H100 80GB HBM3": "NVIDIA H999"}, "not in the card table"),
        (HEALTHY | {'"mig_enabled":false': '"mig_enabled":true'}, "in MIG mode"),
        (
            HEALTHY | {'limit","gpu":0,"outcome":"pass"': 'limit","gpu":0,"outcome":"warn"'},
            "lowered",
        ),
        (HEALTHY | {'idle","gpu":0,"outcome":"pass"': 'idle","gpu":0,"outcome":"warn"'}, "idle"),
        (HEALTHY | {'"how":"completed"': '"how":"interrupted"'}, "did not end"),
    ],
)
def test_a_card_that_cannot_stand_for_its_model_gives_none(tmp_path, changes, why):
    text, rows = offer(tmp_path, changes)
    assert (rows, why in text) == ([], True)


def test_training_under_xla_gives_no_row(tmp_path):
    _, rows = offer(tmp_path, HEALTHY | {"NHWC, batch": "NHWC, XLA, batch"})
    assert (len(rows), [row for row in rows if "resnet" in row]) == (5, [])


def test_training_that_fell_back_gives_no_row(tmp_path):
    step = '"what":"first-training-step"'
    note = '"what":"note","text":"It went without its graph","is_fallback":true'
    _, rows = offer(tmp_path, HEALTHY | {step: note})
    assert (len(rows), [row for row in rows if "resnet" in row]) == (5, [])


def test_without_a_soak_nothing_is_offered(tmp_path):
    assert offered_rows(tmp_path) == ""
