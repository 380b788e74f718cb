"""Parsers for the values in a spec. Each validates one value, and returns it ready for use."""

import difflib
import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from pathlib import PurePosixPath

from pytest_gpuaccept.record.errors import InputError

from .models import find_model

Reader = Callable[[object], object]

_MOST_FOLDERS = 32
_LARGEST = 10**12  # past any real figure, and well inside what a float and JSON hold


def did_you_mean(word: str, valid: Iterable[str]) -> str:
    """Return a hint for a misspelt word: the nearest valid one, or else a list of choices."""
    choices = list(valid)
    close = difflib.get_close_matches(word.lower(), choices, n=1)
    close = close or [choice for choice in choices if word and word.lower() in choice][:1]
    if close:
        return f"Did you mean {close[0]}?"
    if len(choices) >= 30:
        return "See docs/checks.md."
    return f"Use one of: {', '.join(choices)}."


def amount(value: object) -> int | float:
    """Read a number of 0 or more. Floats arrive as Decimal, so that 550.90 keeps its last 0."""
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        raise InputError(f"must be a number with no quotes or unit, not {_shown(value)}.")
    if not Decimal(value).is_finite() or not 0 <= value <= _LARGEST:
        raise InputError(f"must be a finite number, 0 or more, not {_shown(value)}.")
    if isinstance(value, int):
        return value
    return float(value)


def positive(value: object) -> int | float:
    number = amount(value)
    if number == 0:
        raise InputError("must be more than 0.")
    return number


def whole(value: object) -> int:
    number = positive(value)
    if number != int(number):
        raise InputError(f"must be a whole number, not {_shown(value)}.")
    return int(number)


def flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"must be true or false, with no quotes, not {_shown(value)}.")
    return value


def text(value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise InputError(f"must be some text in quotes, not {_shown(value)}.")
    return value.strip()


def label(value: object) -> str:
    """Read text, or unquoted digits such as an order number or the model 4090."""
    if type(value) in (int, Decimal):
        return str(value)
    return text(value)


def _texts(value: object) -> tuple[str, ...]:
    if isinstance(value, list):
        return tuple(map(text, value))
    return (text(value),)


def _folders(value: object) -> tuple[PurePosixPath, ...]:
    """Read a list of absolute paths. They need not exist here: the spec may run on another node."""
    folders = tuple(map(PurePosixPath, _texts(value)))
    if not 0 < len(folders) <= _MOST_FOLDERS:
        raise InputError(f"must name 1 to {_MOST_FOLDERS} folders.")
    for folder in folders:
        if not folder.is_absolute() or "\0" in str(folder):
            raise InputError(f'must be full paths, as "/scratch", not {_shown(str(folder))}.')
    return folders


def _reason(value: object) -> str:
    if not isinstance(value, str) or not re.search(r"\w", value):
        raise InputError('needs its reason, for the certificate: waive = "agreed with ...".')
    return value.strip()


def model(value: object) -> str:
    try:
        find_model(label(value))
    except InputError as error:
        problem = str(error)
        if "card table" in problem:
            problem += " For a model that is not listed, set exact_name to the name in nvidia-smi."
        raise InputError(problem) from None
    return label(value)


def driver(value: object) -> str:
    version = label(value)
    if not re.fullmatch(r"[1-9]\d{2,3}(\.\d{1,3}){0,2}", version, re.ASCII):
        raise InputError(f'must be the oldest version that will do, as "550.90.07", not {version}.')
    return version


def ubuntu(value: object) -> str:
    release = label(value)
    if not re.fullmatch(r"\d\d\.(04|10)", release, re.ASCII):
        raise InputError(f'must name a release, as "22.04", not {release}.')
    return release


def ubuntu_releases(value: object) -> tuple[str, ...]:
    if not isinstance(value, list) or not value:
        raise InputError(f'must list releases, as ["22.04", "24.04"], not {_shown(value)}.')
    return tuple(map(ubuntu, value))


def cuda(value: object) -> tuple[int, int]:
    version = re.fullmatch(r"([1-9]\d?)(?:\.(\d\d?))?", label(value), re.ASCII)
    if not version:
        raise InputError(f'must be the oldest version that will do, as "12.4", not {value}.')
    return int(version[1]), int(version[2] or 0)


def number_among(*valid: int) -> Reader:
    def read(value: object) -> int:
        if whole(value) not in valid:
            raise InputError(f"must be one of {', '.join(map(str, valid))}, not {value}.")
        return whole(value)

    return read


def word_among(*valid: str) -> Reader:
    def read(value: object) -> str:
        word = text(value).lower()
        if word not in valid:
            raise InputError(f"cannot be {_shown(value)}. {did_you_mean(word, valid)}")
        return word

    return read


def _shown(value: object) -> str:
    if isinstance(value, list):
        return "a list"
    if isinstance(value, dict):
        return "a table"
    if isinstance(value, str):
        return repr(value[:60])
    return str(value).lower()[:60]


LABELS = {"number": "Order number", "customer": "Customer", "operator": "Operator"}
BOUNDS = ("at_least", "at_most", "warn_below", "warn_above")

TOP_KEYS: dict[str, Reader] = {
    "minimum_soak_minutes": amount,
    "network_loopback": flag,
    "tests": _texts,
    "not_tested": _texts,
    "disk_folders": _folders,
}
LIMIT_KEYS: dict[str, Reader] = {
    **dict.fromkeys(BOUNDS, amount),
    "severity": word_among("warn", "fail"),
    "waive": _reason,
}
