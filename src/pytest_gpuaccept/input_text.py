"""Reads users' text files, however an editor, a shell or a spreadsheet saved them."""

import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from pytest_gpuaccept.record.errors import InputError

_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "cp1252"),
    *("utf-16", "utf-16-le", "utf-16-be"),
    *("utf-32", "utf-32-le", "utf-32-be"),
)
_BINARY_FORMATS = {
    b"PK\x03\x04": "a zip archive or an Office document",
    b"\xd0\xcf\x11\xe0": "an Office document",
    b"\x1f\x8b": "a gzip archive",
    b"\xfd7zXZ": "an xz archive",
    b"%PDF-": "a PDF",
    b"{\\rtf": "rich text",
    b"\x89PNG": "a picture",
    b"\xff\xd8\xff": "a picture",
}
_SNIFFED_BYTES = 4096
_BLOCK_CHARACTERS = 2**18


def detect_encoding(data: bytes) -> str | None:
    """Name the encoding of some text. Return None if it has many control characters.

    The first call loads chardet's language models, which take about 70 ms and 26 MB.
    """
    import chardet

    data = data.replace(bytes(4), b"")  # the zeros that a crash leaves would pass for UTF-16
    return chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)["encoding"]


def read_bytes(path: Path | str, *, max_bytes: int, what: str) -> bytes:
    """Read a file of limited size. `what` names its role in errors, such as "spec"."""
    try:
        with Path(path).open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"cannot read the {what} {path}: {error.strerror}") from None
    if len(data) > max_bytes:
        raise InputError(f"the {what} {path} is over the limit of {_size(max_bytes)}")
    return data


def read_text(
    path: Path | str,
    *,
    max_bytes: int,
    what: str,
    unpack: bool = False,
    encoding_of: Callable[[bytes], str | None] = detect_encoding,
) -> str:
    """Read a text file, with "\\n" for every line end. With `unpack` it may be gzipped."""
    data = read_bytes(path, max_bytes=max_bytes, what=what)
    if unpack and data.startswith(b"\x1f\x8b"):
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(max_bytes + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"the {what} {path} is a damaged gzip file: {error}") from None
        if len(data) > max_bytes:
            raise InputError(f"the {what} {path} unpacks to over the limit of {_size(max_bytes)}")
    for magic, kind in _BINARY_FORMATS.items():
        if data.startswith(magic):
            raise InputError(f"the {what} {path} is {kind}: it must be plain text")
    text = data.decode(encoding_of(data) or "cp1252", errors="replace")
    # A crash leaves runs of zero bytes in a log; other binary data has them scattered.
    text = text.replace("\ufeff", "").strip("\0")
    if sum(map(bool, text[:_SNIFFED_BYTES].split("\0"))) > 4:
        raise InputError(f"the {what} {path} is binary data: it must be plain text")
    # Two carriage returns come from text that passed through two terminals.
    return re.sub(r"\r\r?\n|\r", "\n", text).removesuffix("\x1a")


def read_line_blocks(path: Path, *, max_bytes: int, what: str) -> Iterator[str]:
    """Stream a text file, gzipped or not, in blocks of whole lines that end in "\\n".

    Only the last block, or one cut within a huge line, may end otherwise. Bytes that are not of the
    encoding become U+FFFD. Raise InputError if the file is over `max_bytes`, packed or unpacked.
    """
    try:
        with path.open("rb") as file:
            is_gzip = file.peek().startswith(b"\x1f\x8b")
            data = gzip.GzipFile(fileobj=file) if is_gzip else file
            encoding = detect_encoding(data.peek(_SNIFFED_BYTES))
            if encoding in (None, "ascii"):  # the rest of the file may hold any letter
                encoding = "utf-8"
            text = io.TextIOWrapper(data, encoding, errors="replace")
            while True:
                block = text.read(_BLOCK_CHARACTERS) + text.readline(_BLOCK_CHARACTERS)
                if not block:
                    return
                if max(data.tell(), path.stat().st_size) > max_bytes:
                    raise InputError(f"the {what} {path} is over the limit of {_size(max_bytes)}")
                yield block.replace("\ufeff", "")
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"the {what} {path} is a damaged gzip file: {error}") from None
    except OSError as error:
        raise InputError(f"cannot read the {what} {path}: {error.strerror}") from None


def _size(size_bytes: int) -> str:
    if size_bytes >= 2**30:
        return f"{size_bytes / 2**30:g} GiB"
    if size_bytes >= 2**20:
        return f"{size_bytes / 2**20:g} MiB"
    return f"{size_bytes / 2**10:g} KiB"
