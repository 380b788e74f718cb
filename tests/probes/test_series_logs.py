"""nvidia-smi's CSV and dmon, judged by the soak's rules."""

import csv
import gzip
import io
import os
import re
import threading
import tracemalloc
from contextlib import suppress
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.in_process import run_here
from support.judged import Judged
from support.saved_logs import RTX_4090, as_csv, csv_rows, dmon, findings, judged, last

from pytest_gpuaccept.probes.capture import read_captures
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.reports.outputs import rebuild

CLOCK, FLAGS, POWER = "clocks.current.sm [MHz]", "clocks_event_reasons.active", "power.draw [W]"
LOST = dict.fromkeys(RTX_4090, "[GPU is lost]")
IDLE = {"utilization.gpu [%]": 0, POWER: "21.50", CLOCK: 210, FLAGS: "0x1", "temperature.gpu": 40}


def on_card_1(readings, from_s=10, until_s=20):
    return lambda second, gpu: readings if gpu == 1 and from_s <= second < until_s else {}


HOT = csv_rows(change=on_card_1({FLAGS: "0x0000000000000048", "temperature.gpu": 74}))
FAULTS = {
    "heat": ({FLAGS: "0x48"}, "throttle.thermal", "fail"),
    "a core over 100": ({"temperature.gpu": 101}, "thermal.core", "fail"),
    "the power brake": ({FLAGS: "0x88"}, "throttle.hardware", "fail"),
    "idle clocks under load": ({CLOCK: 210, POWER: "90.00"}, "throttle.clocks", "fail"),
    "a link that retrains slow": ({"pcie.link.gen.current": 1}, "pcie.generation", "fail"),
    "a link that retrains narrow": ({"pcie.link.width.current": 1}, "pcie.width", "fail"),
    "a lowered limit": ({"power.limit [W]": "440.00"}, "power.limit", "warn"),
    "a lost card": (LOST, "gpu.reachable", "fail"),
}


@pytest.mark.parametrize(("readings", "name", "outcome"), FAULTS.values(), ids=FAULTS)
def test_a_fault_that_comes_and_goes_is_found_on_its_card(readings, name, outcome):
    log = judged(as_csv(csv_rows(change=on_card_1(readings))))
    assert findings(log).keys() - {("thermal.peers", 1)} == {(name, 1)}
    assert findings(log)[name, 1] == outcome
    assert len(log.capture.cards) == 2


@pytest.mark.parametrize(
    "change",
    [
        on_card_1({"temperature.gpu": 120, FLAGS: "0x28", CLOCK: 210}, until_s=11),
        on_card_1({"temperature.gpu": 120, FLAGS: "0x28"}, from_s=0, until_s=1),
        on_card_1(IDLE | {"pcie.link.gen.current": 1}),
        on_card_1(IDLE | {"utilization.gpu [%]": 100}),
    ],
    ids=["a glitch", "a glitch in the first row", "a rest", "a stale 100%"],
)
def test_what_healthy_cards_show_is_no_finding(change):
    log = judged(as_csv(csv_rows(change=change)))
    assert findings(log) == {}
    assert log.outcomes("throttle.clocks") == log.outcomes("thermal.core") == {"pass"}


def test_a_card_far_hotter_than_its_like_is_named():
    rows = csv_rows(200, 3, on_card_1({"temperature.gpu": 85}, 0, 200))
    assert findings(judged(as_csv(rows))) == {("thermal.peers", 1): "warn"}


def test_rows_are_counted_in_seconds_however_fast_they_come():
    flicker, brake = on_card_1({FLAGS: "0x8"}, 2, 2.5), on_card_1({FLAGS: "0x80"}, 2.25, 2.35)
    assert findings(judged(as_csv(csv_rows(60, change=flicker, step_s=0.1)))) == {}
    log = judged(as_csv(csv_rows(60, change=brake, step_s=0.1)))
    assert findings(log) == {("throttle.hardware", 1): "fail"}


def test_a_card_whose_rows_stop_is_named():
    rows = csv_rows(40, change=on_card_1(None, 100, 1000), step_s=10)
    assert findings(judged(as_csv(rows))) == {("gpu.reachable", 1): "warn"}


def test_a_card_that_dmon_can_no_longer_read_is_named():
    dashes = dict.fromkeys(("pwr", "gtemp", "mtemp", "sm", "pclk"), "-")
    assert findings(judged(dmon(change=on_card_1(dashes, 10, 11)))) == {}
    assert findings(judged(dmon(change=on_card_1(dashes, 10, 99)))) == {
        ("gpu.reachable", 1): "warn"
    }


def test_cards_that_may_be_listed_twice_are_not_counted():
    log = judged(dmon(), "[9.1] NVRM: Xid (PCI:0000:41:00): 79, GPU has fallen off the bus.\n")
    assert (log.outcomes("gpu.count"), log.findings) == ({"not-run"}, {"kernel.xid": "fail"})


def test_a_log_of_one_card_needs_no_index():
    rows = [[*row[1:], row[0]] for row in HOT if row[1] != "0"]
    log = judged(as_csv(rows, without=["index", "pci.bus_id"]) * 2)
    assert findings(log) == {("throttle.thermal", 0): "fail"}


def test_the_driver_s_word_on_a_lost_card_joins_its_rows():
    said = "Unable to determine the device handle for GPU0000:02:00.0: Unknown Error\n"
    log = judged(as_csv(csv_rows()) + said * 50)
    assert (findings(log), len(log.capture.cards)) == ({("gpu.reachable", 1): "fail"}, 2)


def test_what_was_not_logged_does_not_pass():
    cap_only = {"temperature.gpu": 60, "clocks_throttle_reasons.sw_power_cap": "Not Active"}
    for rounds in (1, 30):
        log = judged(as_csv(csv_rows(rounds, fields=cap_only)))
        assert log.outcomes("thermal.core") == {"pass"}
        assert log.outcomes("throttle.thermal") == log.outcomes("throttle.hardware") == {"not-run"}


def test_one_failing_sensor_of_few_is_no_lost_card():
    log = judged("index, fan.speed [%]\n0, [Unknown Error]\n1, 40 %\n")
    assert findings(log) == {("thermal.fan", 0): "warn"}


def test_cards_keep_the_numbers_of_their_log():
    log = judged(as_csv([row for row in csv_rows(cards=4) if row[1] not in "02"]))
    assert [card.index for card in log.capture.cards] == [1, 3]


def test_a_dump_lends_its_limits_to_a_series_of_the_same_cards(captures):
    dump = (captures / "smi/rtx2080ti-x4_545.txt").read_text()
    series = dmon(cards=4, change=lambda second, gpu: {"gtemp": 92 if gpu == 2 else 80})
    assert findings(judged(series))["thermal.core", 2] == "warn"
    for log in (judged(series, dump), judged(dump + series)):
        assert findings(log)["thermal.core", 2] == "fail"
        assert len(log.capture.cards) == 4


def test_one_row_reads_as_the_dump_of_that_card_does(captures):
    [card] = (capture := read_captures([captures / "other/query-csv-load_h100_590.txt"])).cards
    [state] = capture.states
    assert (card.pci, card.pci_device_id, card.capability) == ("0000:00:09.0", 0x2330, (9, 0))
    assert (card.vram_mib, card.module, capture.driver.version) == (81559, 7, "590.48.01")
    assert (state.temperature_c, state.margin_c, state.memory_temperature_c) == (59, 26, 54)
    assert (state.power_w, state.power_limit_w, state.sm_mhz) == (631.95, 700, 1980)
    assert (state.uncorrected_errors, state.remap_pending, state.spent_banks) == (0, False, 0)
    assert (state.fabric, state.recovery_action, state.inforom_valid) == ("ready", "None", True)
    assert capture.notes == ()


@pytest.mark.parametrize("dated", [False, True])
@pytest.mark.parametrize(
    ("change", "found"),
    [
        (lambda second, gpu: {}, {}),
        (lambda second, gpu: {"pci": 120, "sbecc": 7}, {}),
        (on_card_1({"mtemp": 106}), {("thermal.memory", 1): "fail"}),
        (on_card_1({"dbecc": 1}, until_s=99), {("ecc.uncorrected", 1): "fail"}),
        (lambda second, gpu: {"dbecc": gpu}, {("ecc.uncorrected", 1): "warn"}),
        (lambda second, gpu: {"pci": 15 * second * gpu}, {("pcie.replays", 1): "fail"}),
        (on_card_1({"tviol": 1, "pclk": 700, "gtemp": 69}), {("throttle.thermal", 1): "fail"}),
    ],
)
def test_dmon(change, found, dated):
    assert findings(judged(dmon(change=change, dated=dated))) == found


def test_a_rate_that_hangs_on_the_interval_fails_only_where_that_is_known():
    text = dmon(change=lambda second, gpu: {"pci": 3 * second * gpu})
    assert findings(judged(text)) == {("pcie.replays", 1): "warn"}
    assert findings(judged("$ nvidia-smi dmon -s pe -d 1\n" + text)) == {
        ("pcie.replays", 1): "fail"
    }
    assert findings(judged("$ nvidia-smi dmon -s pe -d 10\n" + text)) == {}


def stamped(form):
    def restamp(row):
        return [form(datetime.strptime(row[0], "%Y/%m/%d %H:%M:%S.%f")), *row[1:]]

    return as_csv([HOT[0], *map(restamp, HOT[1:])])


def quoted(rows, **options):
    csv.writer(text := io.StringIO(), **options).writerows(rows)
    return text.getvalue()


CLEAN = as_csv(HOT)
SAVED = {
    "nounits": re.sub(r"(?<=\d) (?:W|MHz|%)", "", CLEAN),
    "old names": CLEAN.replace("event_reasons", "throttle_reasons"),
    "short names": CLEAN.replace("clocks.current.sm", "clocks.sm"),
    "capitals": CLEAN.replace(CLEAN.partition("\n")[0], CLEAN.partition("\n")[0].upper()),
    "a header in each round": "".join(as_csv([HOT[0], *HOT[x : x + 2]]) for x in range(1, 61, 2)),
    "title and empty rows": "Night run,,\n,,,\n" + CLEAN + ",,,,\n\n",
    "semicolons": re.sub(r"(\d)\.(\d+ W)", r"\1,\2", as_csv(HOT, delimiter=";")),
    "exponents": CLEAN.replace("440.25", "4.4025E+02").replace("2610", "2.610E+03"),
    "tabs": as_csv(HOT, delimiter="\t"),
    "quoted, with thousands": quoted(HOT, quoting=csv.QUOTE_ALL).replace("2610", "2,610"),
    "sorted by card": as_csv([HOT[0], *sorted(HOT[1:], key=lambda row: row[1])]),
    "no index": as_csv(HOT, without=["index"]),
    "BOM and CRLF": b"\xef\xbb\xbf" + CLEAN.replace("\n", "\r\n").encode(),
    "UTF-16": CLEAN.encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "no last line end": CLEAN.rstrip(),
    "Excel's minutes and seconds": stamped(lambda at: f"{at:%M:%S}.0"),
    "minutes only": stamped(lambda at: f"{at.month}/{at.day}/{at:%Y %H:%M}"),
    "day first": stamped(lambda at: f"{at:%d.%m.%Y %H:%M:%S}"),
    "twelve hours": stamped(lambda at: f"{at:%m/%d/%Y %I:%M:%S %p}"),
    "ISO": stamped(lambda at: f"{at:%Y-%m-%dT%H:%M:%S}Z"),
    "Unix time": stamped(lambda at: f"{(at - datetime(1970, 1, 1)).total_seconds()}"),
    "a spreadsheet's days": stamped(
        lambda at: f"{(at - datetime(1899, 12, 30)).total_seconds() / 86400:.9f}"
    ),
}


def samples(text, folder):
    path = folder / "log.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    [run] = read_captures([path]).runs
    rows = [row.sample for row in run.content.rows(run.gpus)]
    return sorted(
        (x.gpu, round(x.t), x.temperature_c, x.power_w, x.sm_mhz, x.clock_events) for x in rows
    )


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_log_as_people_save_it_reads_like_a_clean_one(text, tmp_path):
    read, clean = samples(text, tmp_path), samples(CLEAN, tmp_path)
    if text is SAVED["minutes only"]:
        read, clean = ([(gpu, *rest) for gpu, _, *rest in x] for x in (read, clean))
    assert read == clean
    assert len(clean) == 60


def test_a_log_goes_on_where_the_clock_was_put_back(tmp_path):
    text = CLEAN.replace("2026/03/02 00:00", "2026/03/01 23:00")
    assert samples(text, tmp_path) == samples(CLEAN, tmp_path)


def test_a_last_line_that_was_cut_is_no_reading():
    text = as_csv(csv_rows(), without=[FLAGS]).removesuffix("6\n")
    assert text.endswith(", 1")
    assert findings(judged(text)) == {}


def test_a_pipe_is_read(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=[CLEAN], daemon=True).start()
    assert findings(Judged(pipe)) == {("throttle.thermal", 1): "fail"}


NAMELESS = ["index", "pci.bus_id"]
REFUSED = {
    "no header row of nvidia-smi's": as_csv(HOT[1:]),
    "nvidia-smi dmon -s": re.sub("#.*\n", "", dmon()),
    "temperature.gpu or temperature.memory": CLEAN.replace("temperature.gpu", "temperature"),
    "two columns of temperature.gpu": CLEAN.replace("pcie.link.gen.max", "temperature.gpu"),
    "temperature.gpu in F": CLEAN.replace("temperature.gpu", "temperature.gpu [F]"),
    "which card each row is for": as_csv(HOT, without=NAMELESS),
    "no index, uuid": as_csv(HOT, without=[*NAMELESS, "timestamp"]),
    "no readings under it": as_csv(HOT[:1]),
    'power.draw is "440.25 kW"': CLEAN.replace("440.25 W", "440.25 kW"),
    'timestamp is "noon"': stamped(lambda at: "noon"),
    "runs backwards": as_csv([HOT[0], *HOT[:0:-1]]),
    "several machines": "hostname, index, temperature.gpu\na, 0, 50\nb, 0, 60\n",
    "the limit is 64 cards": as_csv(csv_rows(1, cards=65)),
}


@pytest.mark.parametrize(("why", "text"), REFUSED.items(), ids=REFUSED)
def test_a_doubtful_log_is_refused_with_the_command_that_makes_a_good_one(why, text):
    with pytest.raises(InputError, match="Make a log with: nvidia-smi") as refusal:
        judged(text)
    assert why in str(refusal.value)


def test_beside_a_dump_a_doubtful_log_is_only_noted(captures):
    dump = (captures / "smi/rtx2080ti-x4_545.txt").read_text()
    notes = judged(dump + "$ cat log\n" + as_csv(HOT, without=NAMELESS)).capture.notes
    assert any("a time series was not judged" in note for note in notes)


def test_a_log_over_the_limit_is_refused_at_once(tmp_path):
    path = tmp_path / "huge.csv"
    path.write_text(CLEAN)
    os.truncate(path, 4 * 2**30 + 1)
    with pytest.raises(InputError, match="over the limit of 4 GiB"):
        read_captures([path])


def test_the_rows_are_not_held(tmp_path):
    def peak_bytes(rounds):
        path = tmp_path / f"{rounds}.csv"
        path.write_text("index, temperature.gpu, label\n" + f"0, 60, {'x' * 1000}\n" * rounds)
        tracemalloc.start()
        [run] = read_captures([path]).runs
        assert sum(1 for _ in run.content.rows(run.gpus)) == rounds
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert peak_bytes(8000) < 1.2 * peak_bytes(1000)


def test_the_certificate_plots_the_log_and_so_does_one_rebuilt_from_its_journal(tmp_path):
    rows = csv_rows(200, change=on_card_1({FLAGS: "0x48"}, 7200, 7800), step_s=60)
    (tmp_path / "night.csv").write_text(as_csv(rows))
    done = run_here(tmp_path, "--gpu-capture=night.csv")
    assert (done.code, done.with_outcome("fail")) == (1, {("throttle.thermal", 1)})
    page = done.certificate
    assert "Seen in night.csv (nvidia-smi --query-gpu), by 2 h" in page
    assert re.search(r"At 2 h[^:]*: throttle.thermal failed on GPU 1", page)
    assert "Hardware thermal slowdown: GPU 1" in page
    lines = re.findall(r'class="trace card\d" d="([^"]*)"', page)
    assert len(lines) == 8
    assert {(line.count("M"), line.count(",")) for line in lines} == {(1, 200)}
    assert done.result["load_s"] == 0
    rebuild(done.folder)
    assert done.certificate == page


def test_a_healthy_log_is_still_incomplete_and_a_spec_s_limit_holds(tmp_path):
    (tmp_path / "night.csv").write_text(as_csv(csv_rows(change=on_card_1({"temperature.gpu": 75}))))
    assert run_here(tmp_path, "--gpu-capture=night.csv").code == 10
    done = run_here(tmp_path, "--gpu-capture=night.csv", "--gpu-max-temp=70", out="strict")
    assert done.with_outcome("fail") == {("thermal.core", 1)}


@settings(max_examples=25)
@given(
    st.permutations(range(len(HOT[0]))),
    st.sampled_from([", ", ",", ";", "\t"]),
    st.lists(st.integers(30, 89), min_size=6, max_size=6),
)
def test_any_order_of_columns_gives_the_highest_lasting_temperature(order, delimiter, degrees):
    rows = csv_rows(12, change=lambda second, gpu: {"temperature.gpu": degrees[int(second) // 2]})
    log = judged(as_csv([[row[at] for at in order] for row in rows], delimiter=delimiter))
    assert last(log, "thermal.core", 1).value == max(degrees)


@settings(max_examples=40)
@given(st.sampled_from([as_csv(HOT[:13]), dmon(6, dated=True)]), st.data())
def test_a_damaged_log_is_judged_or_refused(text, data):
    at, length = data.draw(st.integers(0, len(text))), data.draw(st.integers(0, 40))
    junk = data.draw(st.text('0123456789 ,;.:-"[]\nNAex', max_size=6))
    with suppress(InputError):
        assert judged(text[:at] + junk + text[at + length :]).capture.cards
