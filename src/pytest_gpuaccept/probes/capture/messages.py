"""Finds nvidia-smi's error messages, which come in place of its output or in the middle of it."""

import re
from dataclasses import dataclass

from pytest_gpuaccept.probes.nvml.library import Problem
from pytest_gpuaccept.probes.pci import pci_address
from pytest_gpuaccept.record.host import Driver

ADDRESS = r"[0-9A-Fa-f]{4,8}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.[0-7]"
_NO_HANDLE = re.compile(
    r"Unable +to +determine +the +device +handle +for +"
    rf"(?:GPU|gpu) *(?:\d{{1,3}}: *)?({ADDRESS})?(.*)"
)
_CORRUPT_INFOROM = re.compile(rf"WARNING: +infoROM +is +corrupted +at +gpu +({ADDRESS})")
_DRIVER_FAILURE = re.compile(
    r"(?:Failed +to +initialize +NVML|NVIDIA-SMI +(?:has +failed|couldn.t)|No +devices +were).*"
)
_ANSWER = re.compile(r"NVSMI +LOG|<nvidia_smi_log|\| *NVIDIA-SMI +\d")
_PROBLEMS: dict[str, Problem] = {
    "version mismatch": "mismatch",
    "communicate with": "not-loaded",
    "not loaded": "not-loaded",
    "t find": "no-library",
    "permissions": "denied",
    "blocked by": "denied",
}
_LONGEST_MESSAGE = 300


@dataclass(frozen=True)
class Messages:
    """The errors that nvidia-smi printed: a failed driver, lost cards and corrupt InfoROMs."""

    failed_driver: Driver | None
    lost: tuple[tuple[str | None, str], ...]  # each card's address, and nvidia-smi's reason
    corrupt_inforoms: tuple[str | None, ...]
    passed: str = ""  # a failure after which nvidia-smi did answer

    def __bool__(self) -> bool:
        return bool(self.failed_driver or self.lost or self.corrupt_inforoms)


def is_message(line: str) -> bool:
    forms = (_DRIVER_FAILURE, _NO_HANDLE, _CORRUPT_INFOROM)
    return line.startswith("NVML library version") or any(form.search(line) for form in forms)


def split_messages(text: str) -> tuple[Messages, str]:
    """Parse nvidia-smi's error messages in the text.

    Return them, and the text without the messages about lost cards and corrupt InfoROMs.
    """
    last_answer = max((match.start() for match in _ANSWER.finditer(text)), default=0)
    failure = _DRIVER_FAILURE.search(text, last_answer)
    passed = _DRIVER_FAILURE.search(text, 0, last_answer)
    lost = {(pci_address(address), _tidy(why)) for address, why in _NO_HANDLE.findall(text)}
    failed_driver = _failed_driver(_tidy(failure[0])) if failure else None
    earlier_failure = _tidy(passed[0]) if passed else ""
    messages = Messages(
        failed_driver=failed_driver,
        lost=tuple(sorted(lost, key=str)),
        corrupt_inforoms=tuple(map(pci_address, dict.fromkeys(_CORRUPT_INFOROM.findall(text)))),
        passed=earlier_failure,
    )
    return messages, _CORRUPT_INFOROM.sub("", _NO_HANDLE.sub("", text))


def _failed_driver(message: str) -> Driver:
    problems = (problem for words, problem in _PROBLEMS.items() if words in message.lower())
    return Driver(problem=next(problems, "unknown"), detail=message)


def _tidy(words: str) -> str:
    return " ".join(words[:_LONGEST_MESSAGE].split()).lstrip(": ")
