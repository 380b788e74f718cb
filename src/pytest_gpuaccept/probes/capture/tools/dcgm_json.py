"""Parses the output of `dcgmi diag --json`, from DCGM 1 to 4."""

import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct, field

from ..refusal import CutOff, Unreadable
from .dcgm import DiagRun

_NAMES = ("DCGM Diagnostic", "DCGM GPU Diagnostic")  # from version 4 on, and before
_DECODER = json.JSONDecoder(strict=False)  # a terminal may have broken a long message
_START = re.compile(
    r'^[ \t]*\{\s*"(?:DCGM |GPU Device|Driver Version|Overall Result|Warning|iterations'
    r"|entity_groups|metadata|version)",
    re.M,
)


class _Result(Struct):
    status: str = ""
    entity_group: str = "GPU"
    entity_id: int | None = None
    gpu_id: int | str | None = None
    gpu_ids: int | str | None = None
    warnings: str | list[str | dict[str, Any] | None] | None = None


class _Test(Struct):
    name: str
    results: list[_Result | None] | None = None
    test_summary: _Result | None = None


class _Category(Struct):
    tests: list[_Test | None] | None = None


class _Body(Struct):
    test_categories: list[_Category | None] | None = None
    runtime_error: str = ""
    version: str = ""


class _Entity(Struct):
    entity_id: int
    device_id: str = ""
    serial_num: str = ""


class _EntityGroup(Struct):
    entity_group: str = ""
    entities: list[_Entity] = []


class _Metadata(Struct):
    version: str = ""
    driver_version: str = field(default="", name="Driver Version Detected")


class _Document(_Metadata):
    metadata: _Metadata | None = None
    entity_groups: list[_EntityGroup] = []
    device_ids: list[str | None] = field(default_factory=list, name="GPU Device IDs")
    serials: dict[int, str] = field(default_factory=dict, name="GPU Device Serials")


def json_diagnoses(text: str) -> Iterator[tuple[list[DiagRun], range]]:
    """Yield (runs, line numbers) for each JSON document of `dcgmi diag` in the text.

    The line numbers are those that the document spans, counted from 0.
    """
    if not any(f'"{name}"' in text for name in _NAMES):
        return
    end = 0
    while True:
        start = _START.search(text, end)
        if not start:
            return
        try:
            document, end = _DECODER.raw_decode(text, text.index("{", start.start()))
            # With --iterations, one document holds them all.
            runs = msgspec.convert(document.get("iterations", [document]), list[dict[str, Any]])
            found = [_diagnosis(run, run[name]) for run in runs for name in _NAMES if name in run]
        except json.JSONDecodeError as error:
            raise CutOff(f"dcgmi diag's JSON is not whole ({error})") from None
        except (msgspec.ValidationError, RecursionError, ValueError) as error:
            raise Unreadable(f"has JSON that is not as dcgmi diag writes it ({error})") from None
        if found:
            yield found, range(text.count("\n", 0, start.start()), text.count("\n", 0, end) + 1)


def _diagnosis(run: dict[str, Any], inner: object) -> DiagRun:
    document = msgspec.convert(run, _Document, strict=False, str_keys=True)
    body, metadata = msgspec.convert(inner, _Body), document.metadata or document
    diagnosis = DiagRun(
        version=metadata.version or body.version,
        driver_version=metadata.driver_version,
        device_ids=list(filter(None, document.device_ids)),
        serials=document.serials,
        error=body.runtime_error,
    )
    for group in document.entity_groups:
        if group.entity_group == "GPU":
            entities = sorted(group.entities, key=lambda entity: entity.entity_id)
            diagnosis.device_ids = [entity.device_id for entity in entities]
            diagnosis.serials = {entity.entity_id: entity.serial_num for entity in entities}
    for category in filter(None, body.test_categories or ()):
        for test in filter(None, category.tests or ()):
            _add_test(diagnosis, test)
    return diagnosis


def _add_test(diagnosis: DiagRun, test: _Test) -> None:
    results = [
        x for x in (*(test.results or ()), test.test_summary) if x and x.entity_group == "GPU"
    ]
    of_test = [diagnosis.add(test.name, gpu, x.status) for x in results for gpu in _gpus(x)]
    told = set()
    for result in results:
        gpus = _gpus(result)
        gpu = gpus[0] if len(gpus) == 1 else None
        for message in _messages(result):
            # The summary repeats every card's messages.
            if result is not test.test_summary or message not in told:
                diagnosis.add_message(of_test, gpu, message)
            told.add(message)


def _gpus(result: _Result) -> list[int | None]:
    """Return the numbers of the result's cards, or [None] if it names none, as with DCGM 3's -1."""
    given = (result.entity_id, result.gpu_id, result.gpu_ids)
    listed = str(next((each for each in given if each is not None), ""))
    return [int(x) for x in re.findall(r"(?<![-\d])\d{1,4}(?!\d)", listed)] or [None]


def _messages(result: _Result) -> Iterator[str]:
    warnings = result.warnings
    if isinstance(warnings, str):
        warnings = [warnings]
    for warning in filter(None, warnings or ()):
        text: object = warning
        if isinstance(warning, dict):
            text = warning.get("warning", warning.get("warnings", ""))
        if str(text).strip():
            yield " ".join(str(text).split())
