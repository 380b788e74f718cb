"""Prints the commands' output safely, whatever the terminal's encoding."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from pytest_gpuaccept.record.errors import InputError

from .words import printable


def say(lines: Iterable[str]) -> None:
    """Print lines for a person, escaping what the terminal's encoding lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    for line in lines:
        print(printable(line).encode(encoding, "backslashreplace").decode(encoding))


def emit(text: str) -> None:
    """Print text for another program to read: UTF-8 with line feeds, whatever the locale."""
    sys.stdout.flush()
    sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()


@contextmanager
def as_input_errors() -> Iterator[None]:
    """Re-raise file errors as InputError, and escape control characters in any InputError."""
    try:
        yield
    except BrokenPipeError:  # the reader of our output has left, which is no file error
        raise
    except OSError as error:
        raise InputError(printable(f"{error.filename or 'a file'}: {error.strerror}.")) from None
    except InputError as error:
        raise InputError(printable(str(error))) from None
