"""Expands and matches lists of host names, such as `node[01-64,70],login` or `@FILE`."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from pytest_gpuaccept.input_text import read_text
from pytest_gpuaccept.record.errors import InputError

MAX_NODES = 20_000
_MAX_FILE_BYTES = 4 << 20
_PATTERN = re.compile(r"(?:[^,\[\]]|\[[^\[\]]*\])+")
_SIMPLE_NAMES = re.compile(r"[\w.@:,;\[\] \t-]*")
_SLOTS = re.compile(r"\s(max[-_])?slots\s*=\s*\d+")  # as in a host file for MPI


def expand_hosts(lists: Sequence[str]) -> tuple[str, ...]:
    """Expand host lists into names, in order and without repeats."""
    patterns = (pattern for text in lists for line in _lines(text) for pattern in _patterns(line))
    every = (name for pattern in patterns for name in _names(pattern))
    names = list(itertools.islice(every, MAX_NODES + 1))
    if len(names) > MAX_NODES:
        raise InputError(f"--nodes names more than {MAX_NODES:,} nodes.")
    if lists and not names:
        raise InputError("--nodes names no node.")
    for name in names:
        if name.startswith("-") or not name.isprintable() or len(name) > 255:
            raise InputError(f"{name[:80]!r} cannot be a node's name.")
    return tuple(dict.fromkeys(names))


def match_hosts(wanted: Iterable[str], known: Iterable[str]) -> dict[str, list[str]]:
    """Map each wanted host name to the known names that mean the same host.

    A name matches itself, and the same name with more or less of its domain. But node01 matches
    neither node01.rack1 nor node01.rack2 if both are wanted.
    """
    wanted_by_host, known_by_host = _by_host(wanted), _by_host(known)
    matches = {}
    for host, names in wanted_by_host.items():
        for name in names:
            alike = [other for other in known_by_host[host] if _may_be_one(name, other)]
            exact = [other for other in alike if _labels(other) == _labels(name)]
            matches[name] = exact or [x for x in alike if not _is_ambiguous(x, name, names)]
    return matches


def _is_ambiguous(known: str, name: str, wanted: list[str]) -> bool:
    return any(_may_be_one(known, rival) and not _may_be_one(name, rival) for rival in wanted)


def _may_be_one(name: str, other: str) -> bool:
    return all(a == b for a, b in zip(_labels(name), _labels(other), strict=False))


def _labels(name: str) -> list[str]:
    """Split a host name at its dots, in lower case. An IP address stays whole."""
    name = name.lower().rstrip(".")
    if re.fullmatch(r"[\d.]+", name):
        return [name]
    return name.split(".")


def _by_host(names: Iterable[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups[_labels(name)[0]].append(name)
    return groups


def _lines(text: str) -> list[str]:
    if not text.startswith("@"):
        if _SIMPLE_NAMES.fullmatch(text):
            text = _with_commas(text)
        return [text]
    listed = read_text(Path(text[1:]), max_bytes=_MAX_FILE_BYTES, what="list of nodes")
    return [_with_commas(_SLOTS.sub("", line.partition("#")[0])) for line in listed.splitlines()]


def _with_commas(line: str) -> str:
    """Turn the spaces and semicolons between names into commas. A range stays as it is."""
    return re.sub(r"(\[[^\[\]]*\])|[;\s]+", lambda found: found[1] or ",", line)


def _patterns(line: str) -> list[str]:
    if _PATTERN.sub("", line).strip(","):
        raise InputError(f"The brackets in {line[:80]!r} do not pair up.")
    return [pattern.strip() for pattern in _PATTERN.findall(line) if pattern.strip()]


def _names(pattern: str) -> Iterator[str]:
    choices = []
    for place, part in enumerate(re.split(r"\[(.*?)\]", pattern)):
        if place % 2:  # it stood in brackets
            choices.append(list(itertools.islice(_numbers(part), MAX_NODES + 1)))
        else:
            choices.append([part])
    return map("".join, itertools.product(*choices))


def _numbers(ranges: str) -> Iterator[str]:
    for text in ranges.split(","):
        found = re.fullmatch(r"\s*([0-9]{1,9})(?:-([0-9]{1,9}))?\s*", text)
        if not found or int(found[2] or found[1]) < int(found[1]):
            raise InputError(f"[{ranges[:80]}] is not a rising range, such as [01-64,70].")
        for number in range(int(found[1]), int(found[2] or found[1]) + 1):
            yield str(number).zfill(len(found[1]))


def name_list(names: Sequence[str], most: int = 12) -> str:
    """Join the first `most` names with commas, and add how many more there are."""
    listed = ", ".join(names[:most])
    if len(names) > most:
        listed += f" and {len(names) - most:,} more"
    return listed
