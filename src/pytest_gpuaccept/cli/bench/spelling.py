"""Parses `gpuaccept bench`'s flags in every form that absl accepts.

It also mends the typographic dashes, quotes and spaces of a command pasted from a web page.
"""

import difflib
import re
from collections.abc import Collection, Iterable, Iterator

from pytest_gpuaccept.record.errors import InputError

_DASHES = re.compile("[\u2010-\u2015\u2212]")
_INVISIBLE = re.compile("[\u00ad\u200b-\u200d\u2060\ufeff]")
_QUOTES = "'\"\u2018\u2019\u201c\u201d"
# The shell does not part words at a no-break space, nor at one that follows a stray backslash.
_BEFORE_FLAG = re.compile(r"\s+(?=-)")
_INTERPRETER = re.compile(r"(\S*/)?python[\d.]*|-u")
_TRUTHS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


def read_flags(
    words: Iterable[str], switches: Collection[str], valued: Collection[str]
) -> dict[str, bool | str]:
    """Parse a command line, and return each flag's value by its name.

    `switches` names the boolean flags, and `valued` those that take a value. A repeated flag has
    the value, and the place in the dictionary, of its last use.
    """
    flags: dict[str, bool | str] = {}
    rest = list(_tidy(words))
    scripts = [place for place, word in enumerate(rest) if word.endswith("tf_cnn_benchmarks.py")]
    if scripts and all(map(_INTERPRETER.fullmatch, rest[: scripts[0]])):  # a guide's whole command
        del rest[: scripts[0] + 1]
    while rest:
        word = rest.pop(0)
        if not word.startswith("-"):
            raise InputError(f"{word!r} is not a flag; flags look like --batch_size=64")
        name, equals, text = word.lstrip("-").partition("=")
        name = name.replace("-", "_")
        negated = re.sub("^no_?", "", name)
        value: bool | str
        if name in valued:
            if not equals:
                text = _next_value(name, rest)
            value = text.strip(_QUOTES)
        elif name in switches:
            if not equals:
                text = _next_truth(rest)
            value = _truth(name, text.strip(_QUOTES))
        elif not equals and negated in switches:
            name, value = negated, False
        else:
            raise InputError(_refusal(name, [*switches, *valued]))
        flags.pop(name, None)
        flags[name] = value
    return flags


def _tidy(words: Iterable[str]) -> Iterator[str]:
    for word in words:
        for part in _BEFORE_FLAG.split(_DASHES.sub("-", _INVISIBLE.sub("", word))):
            if word == "" or part.strip() not in ("", "\\", "--"):  # "" may be a flag's value
                yield part.strip()


def _next_value(name: str, rest: list[str]) -> str:
    if not rest or rest[0].startswith("--"):
        raise InputError(f"--{name} needs a value")
    return rest.pop(0)


def _next_truth(rest: list[str]) -> str:
    """Pop and return the next word if it is a boolean, such as "0". Else return "true"."""
    if rest and rest[0].lower() in _TRUTHS:
        return rest.pop(0)
    return "true"


def _truth(name: str, text: str) -> bool:
    if text.lower() not in _TRUTHS:
        raise InputError(f"--{name} is true or false, not {text!r}")
    return _TRUTHS[text.lower()]


def _refusal(name: str, known: list[str]) -> str:
    near = difflib.get_close_matches(name, known, n=1, cutoff=0.8)
    hint = "--help lists the flags that it takes"
    if near:
        hint = f"did you mean --{near[0]}?"
    return f"cannot honour {'--' + name!r}: {hint}"
