"""The manual is held to the code."""

import re
from pathlib import Path

import pytest
from support import checks_table, matrix
from support.pages import block, command
from support.runs import run, write

import pytest_gpuaccept
from pytest_gpuaccept.cli import VERBS
from pytest_gpuaccept.record.card import Card, State
from pytest_gpuaccept.record.host import Host

ROOT = Path(__file__).parents[1]
INTERFACE = (ROOT / "docs/interface.md").read_text()
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_table_of_checks_is_the_catalogue():
    assert checks_table.PAGE.read_text().endswith(checks_table.table())


def test_interface_lists_every_option_verb_and_name(pytestconfig):
    options = [x.replace("_", "-") for x in vars(pytestconfig.option) if x.startswith("gpu_")]
    for name in (*(f"--{option}" for option in options), *VERBS, *pytest_gpuaccept.__all__):
        assert f"`{name}" in INTERFACE
    assert all(getattr(pytest_gpuaccept, name) for name in pytest_gpuaccept.__all__)


@pytest.mark.parametrize(
    ("row", "kind"), [("gpu.card", Card), ("gpu.state", State), ("machine.host", Host)]
)
def test_listed_readings_exist(row, kind):
    listed = re.findall(r"`(\w+)`", re.search(rf"^\| `{row}` \|(.*)", INTERFACE, re.M)[1])
    assert listed
    assert set(listed) <= set(kind.__struct_fields__)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
    for target in re.findall(r"\]\((?!http)([^)#]+)", prose):
        assert (page.parent / target).exists(), target


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_headings(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)\)", page.read_text()):
        text = (page.parent / (target or page.name)).read_text()
        headings = re.findall(r"^#+ (.*)", text, re.M)
        assert anchor in [re.sub(r"[^\w -]", "", x).replace(" ", "-").lower() for x in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_page_names_a_commit_or_an_earlier_state(page):
    """The changelog is the one place for the product's history."""
    releases = re.findall(r"^## (\d+\.\d+\.\d+)", (ROOT / "CHANGELOG.md").read_text(), re.M)
    assert releases
    history = [
        *map(re.escape, releases),
        r"(?=\d*[a-f])(?=[a-f]*\d)[0-9a-f]{7,40}",  # a commit's hash
        r"(earlier|older|previous) (commit|version)",
        r"used to be|formerly|previously|predates?|forerunner|(has|have) since been changed",
    ]
    text = " ".join(page.read_text().split())
    found = re.finditer(rf"(?<![\w.])({'|'.join(history)})\b", text, re.I)
    assert [match[0] for match in found] == []


def test_readme_lists_every_page_and_the_matrix_as_it_is():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
    faults, oddities = len(matrix.fault_names()), len(matrix.oddity_names())
    assert f"{faults} of {faults}" in readme
    assert f"0 of {oddities}" in readme


def test_example_check_is_certified(tmp_path):
    examples = ("Code in a worker", "Kernels", "In an ordinary suite")
    write(tmp_path, "test_site.py", "".join(block("own-checks.md", x, "python") for x in examples))
    _, *words = command("own-checks.md", "pytest --gpu-tier=standard").split()
    done = run(tmp_path, *words, machine=["--gpus=1"])
    assert (done.code, done.check("site.free_memory", 0)["outcome"]) == (0, "pass")
