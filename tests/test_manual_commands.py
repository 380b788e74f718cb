"""A test takes each of the manual's commands from its page. Run this file to list where."""

import ast
import re
from collections import defaultdict
from itertools import takewhile

import pytest
from support import pages
from support.clones import REPOSITORY

PAGES = ["README.md", *sorted(path.name for path in REPOSITORY.glob("docs/*.md"))]
# A sentence's name for a command, which is not a line to copy.
ONLY_A_NAME = re.compile(
    r"gpuaccept (fleet )?[a-z-]+( [A-Z.]+| --)*|pytest --gpu-(capture|retest=RUN)|COMMAND"
)
NOT_RUN = {
    "python tf_cnn_benchmarks.py": "another project's program, which `bench` stands in for",
    "sudo lspci -vv": "another tool; tests/probes/ reads its output",
    "systemctl status": "another tool; tests/probes/ reads its output",
    "journalctl -u gpuaccept-runner": "it needs a running systemd",
    "loginctl enable-linger": "it needs a running systemd, and changes the machine",
    "git rev-parse HEAD": "it only says what the build argument COMMIT holds",
    "condor_q -better-analyze": "the product runs it, in tests/fleet/test_live_htcondor.py",
    ".ci/pin": "it rewrites the pins with the day's newest releases",
}
LINTERS = {"ruff check .", "ruff format .", "lint-imports", "mypy"}
# These start the tests, so no test can run them.
START_THE_TESTS = re.compile(
    r"\.ci/(run|install-frameworks)|(\S+=\S+ )?pytest --slow.*|pytest tests/.*"
)


def plain(command):
    """A command is the same with `./run` before it, and on any page."""
    return command.replace("./run ", "")


def taken_by(call):
    """Return the commands that this call of one of support.pages' functions takes."""
    name = getattr(call.func, "id", None)
    literals = [x.value for x in takewhile(lambda x: isinstance(x, ast.Constant), call.args)]
    if len(literals) < 2 or literals[0] not in PAGES:
        return []
    if name in ("command", "arguments"):
        return [pages.command(*literals)]
    if name in ("commands", "block", "follow") and literals[2:] in ([], [""]):
        return pages.lines_of(pages.block(*literals))
    return []


def places_by_command():
    found = defaultdict(list)
    for path in sorted(REPOSITORY.glob("tests/**/*.py")):
        source = path.read_text(encoding="utf-8")
        if "from support.pages import" not in source:
            continue
        for function in ast.parse(source).body:
            for call in (x for x in ast.walk(function) if isinstance(x, ast.Call)):
                for command in taken_by(call):
                    found[plain(command)].append(f"{path.relative_to(REPOSITORY)}:{call.lineno}")
    return found


@pytest.fixture(scope="module")
def written():
    return {plain(command): page for page in PAGES for command in pages.every_command(page)}


def test_every_command_is_taken_from_its_page_by_a_test(written):
    excused = places_by_command().keys() | NOT_RUN.keys() | LINTERS
    untested = [
        f"{page}: {command}"
        for command, page in written.items()
        if command not in excused
        and not ONLY_A_NAME.fullmatch(command)
        and not START_THE_TESTS.fullmatch(command)
    ]
    assert not untested, "Run these, through tests/support/pages.py:\n" + "\n".join(untested)


def test_the_linters_are_those_of_ci():
    script = (REPOSITORY / ".ci/run").read_text().replace(" --check", "")
    assert [name for name in LINTERS if f"./run {name}" not in script] == []


def test_no_excuse_outlives_its_command(written):
    assert NOT_RUN.keys() <= written.keys()


def test_the_commands_that_start_the_tests_name_what_exists(written):
    for command in filter(START_THE_TESTS.fullmatch, written):
        for path in re.findall(r"(?:\.ci|tests)/\S+", command):
            assert (REPOSITORY / path).exists(), command


if __name__ == "__main__":
    for command, places in places_by_command().items():
        print(f"{command}\n    {', '.join(places)}")
