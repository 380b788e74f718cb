import html
import re

import pytest
from support.journals import MadeUpRun, made_up_card

from pytest_gpuaccept.record import entries as e
from pytest_gpuaccept.record.card import State
from pytest_gpuaccept.record.reading import UNSUPPORTED
from pytest_gpuaccept.reports.outputs import Outputs
from pytest_gpuaccept.rules.thermal import slowdown_limit


def page_of(run, unfinished="in-progress"):
    outputs = Outputs(None)
    for entry in run.entries:
        outputs.add(entry)
    return outputs.render(unfinished)[1]["certificate.html"].decode()


def text_of(page, section=None):
    if section:
        page = page.partition(f'<section id="{section}">')[2].partition("</section>")[0]
    return " ".join(html.unescape(re.sub(r"(?s)<style>.*?</style>|<[^>]+>", " ", page)).split())


def plot(page, title):
    return page.partition(f'aria-label="{title}')[2].partition("</svg>")[0]


def lines(svg):
    return re.findall(r'class="trace[^"]*" d="([^"]+)"', svg)


def test_the_top_names_the_card_the_reading_its_limit_and_the_remedy():
    run = MadeUpRun(labels={"Customer": "Example Ltd"}).fail("pcie.width", 1, value=2).finish()
    top = text_of(page_of(run).partition('id="checks"')[0])
    for expected in (
        "Customer Example Ltd",
        "FAIL 1 fault found, on GPU 1.",
        "Cards tested 2 of 2",
        "2 lanes; must be at least 16 (source: card table)",
        "PCI 0000:42:00.0 · slot 2 · serial 1650000000001 · GPU-00000001-",
        "cause: cabling",
        "Try first Reseat the card",
    ):
        assert expected in top


@pytest.mark.parametrize(
    ("run", "marks"),
    [
        (MadeUpRun().finish(), []),
        (MadeUpRun(), ["IN PROGRESS"]),
        (MadeUpRun(source="simulation").finish(), ["SIMULATED"]),
        (MadeUpRun(source="capture").finish(), ["CAPTURE"]),
        (MadeUpRun(scope="custom").judge("mine", 0, "pass").finish(), ["CUSTOM"]),
    ],
)
def test_what_is_no_real_acceptance_is_marked(run, marks):
    assert re.findall(r'class="mark"><b>(.*?)<', page_of(run)) == marks


def test_waivers_the_order_and_what_was_left_out_are_shown():
    run = MadeUpRun(scope="gate", selected=(0,)).judge("power.limit", 0, "warn", waiver="Old rack")
    run.fail("order.vram", 0).judge("ecc.sram", 0, "not-available", seen="no ECC", tier="gate")
    run.judge("mine", 0, "not-available", seen="no such sensor")
    run.add(e.Ordered(item="VRAM", ordered="80 GiB", found="40 GiB", check="order.vram"))
    page = page_of(run.add(e.Event(what="not-tested", text="Open ports")).finish())
    assert "Waiver Old rack" in text_of(page, "findings")
    assert "VRAM 80 GiB 40 GiB FAIL" in text_of(page, "order")
    for expected in ("The soak", "GPU 1: not selected", "Open ports", "no such sensor"):
        assert expected in text_of(page, "not-tested")


def test_sixteen_cards_fit_and_outcomes_are_in_words():
    page = page_of(MadeUpRun(16).measure().fail("pcie.width", 15, value=1).finish())
    assert "✓ 16 ✓ 16 FAIL 1" in text_of(page, "checks")
    assert max(row.count("<td") for row in page.partition('id="cards"')[0].split("<tr>")) == 9
    assert "From GPU 15, GB/s 270" in text_of(page, "measurements")


def test_a_one_second_spike_and_dip_outlast_a_long_run():
    run = MadeUpRun(1)
    odd = {7001: 99, 15003: 20}
    run.entries += [e.Sample(t=t, gpu=0, temperature_c=odd.get(t, 60)) for t in range(20_000)]
    page = page_of(run)
    [line] = lines(plot(page, "Core temperature"))
    heights = [int(y) for y in re.findall(r",(\d+)", line)]
    limit_y = int(re.findall(r'class="limit" d="M\d+,(\d+)', page)[0])
    assert len(heights) < 700
    assert len(set(heights)) == 3
    assert sum(y < limit_y for y in heights) == 1
    assert "highest 99 °C on GPU 0" in page


def test_a_silence_is_a_gap_and_an_absent_sensor_has_no_plot():
    run = MadeUpRun(1)
    run.entries += [e.Sample(t=t, gpu=0, temperature_c=60) for t in range(60) if not 20 < t < 30]
    page = page_of(run)
    assert lines(plot(page, "Core temperature"))[0].count("M") == 2
    assert not plot(page, "Fan speed")


def test_limits_phases_throttles_and_events_are_drawn():
    page = page_of(MadeUpRun().soak(30, phase_s=10).fail("thermal.core", 1, value=90).finish())
    assert "card slows at 89 °C" in plot(page, "Core temperature")
    assert "fails over 88 °C" in plot(page, "Core temperature")
    assert "power limit 400 W" in plot(page, "Power of each card")
    assert "sum of power limits 800 W" in plot(page, "Power of all cards")
    assert "Tensor burn" in plot(page, "Load")
    assert "Power cap" in plot(page, "Why clocks")
    assert len(lines(plot(page, "Matrix products"))) == 2
    assert "At 30 s: thermal.core failed on GPU 1" in text_of(page, "plots")


def test_a_limit_given_as_a_margin_is_drawn_as_a_temperature():
    run = MadeUpRun([made_up_card(0, slowdown_c=UNSUPPORTED, slowdown_margin_c=-2)]).soak(10)
    run.entries.insert(1, e.Snapshot(gpu=0, state=State(temperature_c=30, margin_c=57)))
    assert "card slows at 89 °C" in page_of(run)


def test_a_cut_off_run_shows_the_watts_that_held_and_not_a_glitch():
    run = MadeUpRun().add(e.Step(name="Power steps", tier="soak", gpus=(0, 1)))
    run.add(e.LoadChange(gpus=(0, 1), on=True))
    for t, power_w in enumerate((100, 900, 100, 300, 300, 300, 100, 450)):
        run.entries += [e.Sample(t=t, gpu=g, power_w=power_w, temperature_c=60 + t) for g in (0, 1)]
    told = text_of(page_of(run, "rebooted"), "cut-off")
    for expected in (
        "it has rebooted",
        "Power steps, with GPUs 0, 1 under load",
        "Highest steady power 600 W",
        "Last power 900 W",
        "the last second 450 W 67 °C",
    ):
        assert expected in told
    assert "Only the test's process" in text_of(page_of(run, "process-died"))


@pytest.mark.parametrize("value", [0.0, -5.0, 1e300, float("nan"), float("inf")])
def test_no_reading_is_too_odd_to_draw(value):
    run = MadeUpRun(1).soak(6).add(e.Sample(gpu=0, power_w=value), e.Sample(gpu=9, sm_mhz=0))
    page = page_of(run.add(e.Rate(name="compute.flops", value=value, unit="TFLOPS")))
    assert lines(plot(page, "Power of each card"))
    assert not re.search(r'd="[^"]*(nan|inf)', page)


def test_the_drawn_slowdown_temperature_is_the_judged_one():
    run = MadeUpRun([made_up_card(0, slowdown_c=UNSUPPORTED, slowdown_margin_c=-2)]).soak(10)
    run.entries.insert(1, e.Snapshot(gpu=0, state=State(temperature_c=30, margin_c=55)))
    page = page_of(
        run.finish().judge("thermal.core", 0, "pass", value=60, limit=slowdown_limit(90))
    )
    assert "card slows at 90 °C" in plot(page, "Core temperature")
    assert "90 °C" in text_of(page, "cards")
