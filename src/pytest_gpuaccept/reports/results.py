"""Reads and writes result.json."""

import json
from pathlib import Path

import msgspec

from pytest_gpuaccept.input_text import detect_encoding, read_text
from pytest_gpuaccept.record.entries import FORMAT
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.record.journal import JOURNAL_NAME
from pytest_gpuaccept.record.result import RESULT_NAME, Result

MAX_RESULT_BYTES = 16 << 20


class _Format(msgspec.Struct):
    format: int


def result_json(result: Result) -> str:
    return msgspec.json.format(msgspec.json.encode(result), indent=1).decode() + "\n"


def read_result(path: Path) -> Result:
    """Read a result.json, or the one in a run's folder."""
    if path.is_dir():
        path /= RESULT_NAME
    # Beside its journal it is the run's own file, in one of JSON's encodings. Alone it is a user's.
    is_in_run = (path.parent / JOURNAL_NAME).exists()
    encoding_of = json.detect_encoding if is_in_run else detect_encoding
    text = read_text(path, max_bytes=MAX_RESULT_BYTES, what="result", encoding_of=encoding_of)
    try:
        found = msgspec.json.decode(text, type=_Format).format
        if found > FORMAT:
            raise InputError(f"{path} has format {found}: upgrade pytest-gpuaccept to read it.")
        return msgspec.json.decode(text, type=Result)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path} is not a run's result: {error}.") from None
