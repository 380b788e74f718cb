"""The commands on a page of the manual, as a reader would copy them.

tests/test_manual_commands.py finds the calls of these functions, so give them literal names.
"""

import re
import shlex

from .clones import REPOSITORY

_FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
# What begins a command, but not a setting or a phrase, among the code in a sentence.
_PROGRAM = re.compile(
    r"([A-Z_]+=\S* )*(\./run|(\S*/)?(gpuaccept|pytest)|python|pipx?|uvx?|docker|apptainer|kubectl"
    r"|condor_\w+|sbatch|srun|ssh|sudo|sh|git|\w+ctl) "
)


def text_of(page):
    folder = REPOSITORY if page == "README.md" else REPOSITORY / "docs"
    return (folder / page).read_text()


def blocks(page, heading, language="sh"):
    """Return the code under a heading, or above the page's first one if `heading` is None."""
    text = text_of(page)
    if heading is not None:
        text = text.split(f"\n## {heading}\n")[1]
    section = text.split("\n## ")[0]
    return [code for its_language, code in _FENCED.findall(section) if its_language == language]


def block(page, heading, language="sh"):
    return blocks(page, heading, language)[0]


def commands(page, heading, replacing=()):
    """`replacing` holds pairs: what only the reader knows, or what would take hours."""
    return _replace(block(page, heading), replacing).splitlines()


def command(page, beginning, replacing=()):
    """Return the page's one command that is or begins with this, in a block or in a sentence."""
    found = {x for x in every_command(page) if x.startswith(beginning)}
    if beginning in found:
        found = {beginning}
    assert len(found) == 1, f"{page} has {len(found)} commands that begin with {beginning}"
    return _replace(found.pop(), replacing)


def arguments(page, beginning, replacing=()):
    """Return the words that follow `gpuaccept` in such a command."""
    return shlex.split(command(page, beginning, replacing).partition("gpuaccept ")[2])


def every_command(page):
    text = text_of(page)
    found = []
    for language, code in _FENCED.findall(text):
        if language in ("", "sh", "bash"):
            found += lines_of(code)
        elif language == "console":
            found += lines_of("\n".join(re.findall(r"^\$ (.*)", code, re.MULTILINE)))
    for code in re.findall(r"`([^`]+)`", _FENCED.sub("", text)):
        if _PROGRAM.match(code):
            found.append(" ".join(code.split()))
    return found


def lines_of(script):
    """Return each command of a script on one line, without comments or HTCondor's settings."""
    script = re.sub(r"\s*\\\n\s*", " ", script)
    script = re.sub(r"(^| +)# .*|^[A-Z_]+ = .*", "", script, flags=re.MULTILINE)
    return [line for line in script.splitlines() if line]


def _replace(text, pairs):
    for written, ours in pairs:
        assert written in text
        text = text.replace(written, str(ours))
    return text
