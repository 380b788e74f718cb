"""Reads one spec file into validated settings, each of which can name its line in an error."""

import re
import sys
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from pytest_gpuaccept.input_text import read_text
from pytest_gpuaccept.record.errors import InputError

from .order import SECTION_KEYS
from .spec_values import LIMIT_KEYS, TOP_KEYS, Reader, did_you_mean

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MAX_SPEC_BYTES = 64 * 1024
BUILT_IN = ("vast", "delivery")

Keys = tuple[str, ...]


class SpecSetting(NamedTuple):
    """A value under a key such as ("order", "count") or ("limits", "thermal.core", "at_most")."""

    key: Keys
    value: Any
    origin: str  # the spec's name, or the option's
    text: str = ""  # the file that holds it
    written: Keys = ()  # the key as that file spells it

    def refuse(self, problem: str) -> NoReturn:
        place = self.origin
        if self.text:
            place += f", line {_line_of(self.text, self.written)}"
        raise InputError(f"{place}: {problem}")


def read_settings(source: str) -> list[SpecSetting]:
    """Read and validate a spec, given as a file or as the name of a built-in one."""
    path, origin = Path(source), source
    if source.lower() in BUILT_IN:
        origin = source.lower()
        path = Path(__file__).with_name(f"{origin}.toml")
        text = path.read_text("utf-8")
    elif source.isalpha() and not path.exists():
        raise InputError(f"There is no spec file {source}. {did_you_mean(source, BUILT_IN)}")
    else:
        text = read_text(path, max_bytes=MAX_SPEC_BYTES, what="spec")
    settings: dict[Keys, SpecSetting] = {}
    for written, value in _leaves(_parse(text, origin)):
        setting = _checked(SpecSetting((), value, origin, text, written), path.parent)
        if setting:
            if setting.key in settings:
                setting.refuse(f"{'.'.join(setting.key)} is set twice.")
            settings[setting.key] = setting
    if not settings:
        raise InputError(f"{origin}: the spec sets nothing. docs/spec.md lists what it can hold.")
    return list(settings.values())


def _parse(text: str, origin: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text, parse_float=Decimal)
    except (ValueError, ArithmeticError, RecursionError) as error:
        place = re.search(r"\(at line (\d+)", str(error))
        lines = text.rstrip("\n").split("\n")
        number = len(lines)
        if place:
            number = min(int(place[1]), number)
        problem = str(error).split(" (at ")[0][:80]
        raise InputError(
            f"{origin}, line {number}: this is not TOML ({problem}): {lines[number - 1][:100]!r}. "
            + _syntax_tip(lines[number - 1])
        ) from None


def _syntax_tip(line: str) -> str:
    tips = {
        "[\u2018\u2019\u201c\u201d]": 'Use plain quotes (") in place of typographic ones.',
        "[\u00a0\u2009\u202f]": "Replace its non-breaking spaces with plain ones.",
        r"\\": "Put a path with backslashes in single quotes.",
        r"=\s*[\d.]+,\d": "Write numbers with a decimal point and no commas.",
    }
    usual = 'Set each key once, as count = 8, ecc = true or model = "H100 SXM".'
    return next((tip for pattern, tip in tips.items() if re.search(pattern, line)), usual)


def _leaves(table: dict[str, Any], above: Keys = ()) -> Iterator[tuple[Keys, object]]:
    for key, value in table.items():
        if isinstance(value, dict) and value and len(above) < 8:
            yield from _leaves(value, (*above, key))
        else:
            yield (*above, key), value


def _checked(raw: SpecSetting, folder: Path) -> SpecSetting | None:
    """Validate one key and its value. Return None for an empty table."""
    section, *rest = (_usual(word) for word in raw.written)
    if section in TOP_KEYS and not rest:
        setting = _read(raw, (section,), TOP_KEYS)
        if section == "tests":
            return setting._replace(value=tuple(_test(raw, folder, x) for x in setting.value))
        return setting
    if section not in (*SECTION_KEYS, "limits"):
        heading = raw._replace(written=raw.written[:1])
        heading.refuse(_unknown(section, [*TOP_KEYS, *SECTION_KEYS, "limits"]))
    if raw.value == {} and (section == "limits" or not rest):
        return None
    if not rest:
        raw.refuse(f"{section} is a heading: write [{section}], with its keys on the lines below.")
    if section != "limits":
        return _read(raw, (section, ".".join(rest)), SECTION_KEYS[section])
    name = ".".join(raw.written[1:-1]).strip()
    if not name or (rest[-1] not in LIMIT_KEYS and len(rest) == 2 and "." not in name):
        problem = (
            f"{'.'.join(raw.written[1:])} must name a check and one of {', '.join(LIMIT_KEYS)}, "
            'as at_most = 85 under [limits."thermal.core"].'
        )
        if name:
            problem += f" {did_you_mean(rest[-1], LIMIT_KEYS)}"
        raw.refuse(problem)
    return _read(raw, (section, name, rest[-1]), LIMIT_KEYS)


def _read(raw: SpecSetting, key: Keys, readers: dict[str, Reader]) -> SpecSetting:
    if key[-1] not in readers:
        raw.refuse(_unknown(key[-1], list(readers)))
    try:
        return raw._replace(key=key, value=readers[key[-1]](raw.value))
    except InputError as error:
        raw.refuse(f"{key[-1]} {error}")


def _unknown(word: str, valid: list[str]) -> str:
    homes = {key: f"under [{name}]" for name, keys in SECTION_KEYS.items() for key in keys}
    homes |= dict.fromkeys(TOP_KEYS, "above the first heading")
    if word in homes and word not in valid:
        return f"{word} belongs {homes[word]}."
    return f"unknown key {word[:60]!r}. {did_you_mean(word, valid)}"


def _test(raw: SpecSetting, folder: Path, name: str) -> Path:
    try:
        return (folder / Path(name).expanduser()).resolve(strict=True)
    except (OSError, ValueError, RuntimeError):
        raw.refuse(f"there is no {name!r}. Paths in tests start from the spec's folder.")


def _usual(key: str) -> str:
    return key.strip().lower().replace("-", "_")


def _line_of(text: str, keys: Keys) -> int:
    """Return the number of the line that sets a key.

    tomllib keeps no positions, so this parses ever longer beginnings of the file.
    """
    lines, found = text.split("\n"), 1
    mentions = [number for number, line in enumerate(lines) if keys[-1] in line.partition("#")[0]]
    for number in mentions[:200]:  # each costs a parse
        try:
            node: object = tomllib.loads("\n".join(lines[:number]))
        except tomllib.TOMLDecodeError:
            continue  # inside a value of several lines
        for key in keys:
            node = node.get(key) if isinstance(node, dict) else None
        if node is not None:
            break
        found = number + 1
    return found
