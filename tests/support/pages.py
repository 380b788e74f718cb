"""The commands on a page of the manual, as a reader would copy them."""

import re

from .clones import REPOSITORY


def block(page, heading, language="sh"):
    text = (REPOSITORY / "docs" / page).read_text()
    section = text.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.search(rf"```{language}\n(.*?)```", section, re.DOTALL)[1]


def commands(page, heading, replacing=()):
    """`replacing` holds pairs: what only the reader knows, or what would take hours."""
    text = block(page, heading)
    for written, ours in replacing:
        assert written in text
        text = text.replace(written, str(ours))
    return text.splitlines()
