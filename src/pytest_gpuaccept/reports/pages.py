"""The Jinja environment of the HTML pages, which escapes every value."""

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from markupsafe import Markup

from pytest_gpuaccept.record.check import show

from . import words

if TYPE_CHECKING:
    import jinja2

TEMPLATES = Path(__file__).with_name("templates")


@cache
def environment(*more_templates: Path) -> "jinja2.Environment":
    """Return the Jinja environment, which also looks for templates in `more_templates`."""
    import jinja2  # slow to import, and a command that only reads runs makes no page

    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader([*more_templates, TEMPLATES]),
        autoescape=True,
        finalize=_visible,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        optimized=False,  # folding constants takes longer than it saves
    )
    pages.globals["words"] = words
    pages.filters.update(show=show, clip=words.clip, css_string=_css_string)
    return pages


def _visible(value: object) -> object:
    if isinstance(value, Markup | int):
        return value
    return words.printable(str(value))


def _css_string(text: str) -> Markup:
    """Return the text as a quoted CSS string, for <style>, where HTML's escapes mean nothing."""
    return Markup('"{}"').format("".join(map(_css_character, words.printable(text))))


def _css_character(character: str) -> str:
    if character.isalnum():
        return character
    return f"\\{ord(character):06x}"
