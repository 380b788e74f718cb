import os
import re
import shutil
import subprocess

import pytest
from markdown_it import MarkdownIt
from support.html_shape import Page
from support.journals import MadeUpRun, made_up_card
from support.runs import run, write

from pytest_gpuaccept.record import entries as e
from pytest_gpuaccept.record.check import Limit
from pytest_gpuaccept.reports.github import annotations, summary_markdown
from pytest_gpuaccept.reports.outputs import rebuild
from pytest_gpuaccept.reports.prometheus import metrics
from pytest_gpuaccept.reports.terminal import verdict_lines
from pytest_gpuaccept.reports.words import printable

ODD = '"</style><img src=x>\n::error::%0A`a`|[b](c)*d*\\\x1b[2J\u202e\r\0&lt;'
CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")


def run_with(text):
    card = made_up_card(0, name=text, serial=text, uuid=text, slot=text, vbios=text)
    start = {"hostname": text, "labels": {text: text}, "specs": (text,), "command": (text,)}
    run = MadeUpRun([card], driver=text, source="simulation", **start).soak(6)
    told = {"seen": text, "advice": text, "unit": text, "value": text, "evidence": (text,)}
    run.fail(text, 0, limit=Limit(equals=1, origin=text), **told)
    run.judge("ecc.enabled", 0, "warn", waiver=text).judge("mine", 0, "not-run", **told)
    return run.add(
        e.Step(name=text, tier="soak", gpus=(0,)),
        e.Measurement(name=text, gpu=0, variant=text, unit=text, value=1.0),
        e.Ordered(item=text, ordered=text, found=text, check=text),
        e.Software(versions={text: text}),
        e.Event(what="note", text=text),
        e.Event(what="not-tested", text=text),
    )


def certificate(folder, text):
    rebuild(run_with(text).write(folder))
    return folder / "certificate.html"


def chromium(path, *options):
    sandbox = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    quiet = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    quiet += ["--disable-background-networking", "--disable-component-update"]
    command = [CHROMIUM, *quiet, *sandbox, f"--user-data-dir={path.parent / 'profile'}", *options]
    return subprocess.run([*command, path.as_uri()], capture_output=True, check=True, timeout=120)


def test_control_characters_are_written_out_and_other_scripts_are_kept():
    assert printable("a\x1b\n\u202e\udc80 節点 é") == r"a\x1b\n\u202e\udc80 節点 é"


def test_in_the_certificate(tmp_path):
    odd, tame = (certificate(tmp_path / str(len(x)), x).read_text() for x in (ODD, "Tame"))
    assert Page(odd).shape == Page(tame).shape
    assert printable(ODD) in Page(odd).text
    assert odd.replace("\n", "").isprintable()
    assert not re.search("<script|<link|href=|url\\(", tame)


def test_in_markdown():
    reader = MarkdownIt().enable(["table", "strikethrough"])
    odd, tame = (Page(reader.render(summary_markdown(run_with(x).result()))) for x in (ODD, "Tame"))
    assert odd.shape == tame.shape
    assert odd.text.count(printable(ODD)) == tame.text.count("Tame")


def test_in_annotations():
    odd, tame = (annotations(run_with(text).result()).splitlines() for text in (ODD, "Tame"))
    assert [line.count("%0A") for line in odd] == [line.count("%0A") for line in tame]
    for line in odd:
        assert re.match(r"::(error|warning) title=[^:,]*::", line)
        assert line.isprintable()


def test_in_prometheus_labels():
    label = r'\w+="(?:[^"\\\n]|\\["\\])*"'
    samples = [x for x in metrics(run_with(ODD).result()).splitlines() if not x.startswith("# ")]
    for sample in samples:
        assert re.fullmatch(rf"gpuaccept_\w+\{{{label}(,{label})*\}} [\d.]+", sample)
        assert 'source="simulation",scope="soak"' in sample
    assert len(samples) > 50


def test_in_a_terminal():
    for line in verdict_lines(run_with(ODD).result()):
        assert line.isprintable()
        assert line.lstrip()[0].isalpha()


@pytest.mark.slow
@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
def test_in_a_real_browser(tmp_path):
    odd, tame = (
        Page(chromium(certificate(tmp_path / str(len(x)), x), "--dump-dom").stdout.decode())
        for x in (ODD, "Tame")
    )
    assert odd.shape == tame.shape
    assert printable(ODD) in odd.text


THEIR_TESTS = """
import os
import pytest

TEXT = os.environ["TEXT"]

@pytest.mark.parametrize("text", [TEXT])
def test_fails(gpu, text):
    print(text)
    gpu.check("mine", gpu.card.name, equals="other", unit=text, advice=text)

def test_skips(gpu):
    pytest.skip(TEXT)

def test_raises(gpu):
    raise RuntimeError(TEXT)
"""


def detail_log_in_a_browser(folder, text):
    tests = write(folder, "test_theirs.py", THEIR_TESTS)
    machine = ["--gpus=1", f"--name={text}"]
    done = run(folder, "--gpu-tier=standard", tests, machine=machine, env={"TEXT": text})
    return Page(chromium(done.folder / "report.html", "--dump-dom").stdout.decode())


@pytest.mark.slow
@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
def test_in_pytest_htmls_report_in_a_real_browser(tmp_path):
    tag = "<img src=x>"
    odd = detail_log_in_a_browser(tmp_path / "odd", f'"</td></div>{tag}&lt;\x1b\u202e')
    tame = detail_log_in_a_browser(tmp_path / "tame", "Tame")
    assert odd.shape == tame.shape
    assert odd.text.count(tag) == tame.text.count("Tame") > 3


@pytest.mark.slow
@pytest.mark.skipif(not (CHROMIUM and shutil.which("pdftotext")), reason="needs Chromium, poppler")
def test_every_printed_page_is_a4_and_says_simulated(tmp_path):
    rebuild(MadeUpRun(8, source="simulation").measure().soak(30).finish().write(tmp_path))
    pdf = tmp_path / "printed.pdf"
    chromium(tmp_path / "certificate.html", f"--print-to-pdf={pdf}", "--no-pdf-header-footer")
    pages = subprocess.check_output(["pdftotext", "-raw", pdf, "-"], text=True).split("\f")[:-1]
    assert len(pages) > 2
    assert all("SIMULATED" in "".join(page.split()) for page in pages)
    assert "(A4)" in subprocess.check_output(["pdfinfo", pdf], text=True)
