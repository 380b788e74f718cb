"""Sorting a file's lines into nvidia-smi's output, logs, and what is not understood."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count, groupby, islice
from typing import Literal

from pytest_gpuaccept.probes.kernel_log import COLOUR, is_log_line

from .inventory import ReportedCards
from .messages import is_message
from .smi_table import begins_a_table, fits_a_table, is_table_trim
from .smi_text import begins_a_dump

_PROMPT = re.compile(
    r"(?:\(\S+\) )?(?:(?:\[[^]]+\]|\S{1,60}[@:]\S{0,120}?|~\S*?|\w+-[\d.]+)? ?[$#%\u276f]"
    r"|(?:PS )?[A-Z]:\\[^>]*>)(?: ?(?P<command>.*))"
)
_LOG_COMMAND = re.compile(r"\b(?:dmesg|journalctl)\b|/var/log/(?:kern|messages|syslog|dmesg)")
_EARLIER_BOOT = re.compile(r"journalctl\b[^|]*(?: -[a-z]*b| --boot)[ =]?-[1-9]")
_REBOOT = re.compile(r"(?:sudo )?(?:systemctl )?(?:reboot|shutdown -r)\b")
_XML_BEGINS = ("<?xml", "<!DOCTYPE nvidia_smi_log", "<nvidia_smi_log")
_FIELD_OR_HEADING = re.compile(r"[^:]{1,100} :(?: .*)?|[A-Za-z][\w ./()&-]{0,60}")
_ALIGNED_FIELD = re.compile(r"[^:]{1,100}  :(?: .*)?")
_LONGEST_LINE = 500
_BLANK = " \f\v\xff\xfe"  # with the mark that PowerShell leaves where it appends to a file
_PASSAGES_NAMED = 6


@dataclass
class Log:
    """Consecutive lines of one log, and which boot they are from.

    An "archive", such as kern.log, may end before the present boot.
    """

    lines: list[str] = field(default_factory=list)
    origin: Literal["unknown", "this-boot", "earlier-boot", "archive"] = "unknown"


@dataclass
class FileParts:
    """A file's lines, sorted into commands' output and logs."""

    output: list[str] = field(default_factory=list)  # all that is not from a log
    logs: list[Log] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)  # on what was not read
    inventory: ReportedCards = field(default_factory=ReportedCards)  # only a bug report has one


def split_session(text: str, numbers: Iterable[int] | None = None) -> FileParts:
    """Sort the lines of a saved terminal session into commands' output and logs.

    Prompts are optional. Lines that are not understood are named in a remark, by their number.
    `numbers` gives each line's number in its file, if other lines were taken out of `text`.
    """
    session = _Session()
    raws = zip(numbers or count(1), COLOUR.sub("", text).split("\n"), strict=False)
    lines = ((number, raw, raw[:_LONGEST_LINE].expandtabs(4).strip(_BLANK)) for number, raw in raws)
    filled = (each for each in lines if each[2])
    runs = groupby(filled, lambda each: session.take(*each[1:]))
    passages = (_passage(run) for understood, run in runs if not understood)
    named = ", ".join(islice(passages, _PASSAGES_NAMED))
    if named:
        others = sum(1 for _ in passages)
        if others:
            named += f" and {others} more passages"
        session.parts.remarks.append(f"Not understood, so not judged: {named}.")
    return session.parts


def _passage(lines: Iterator[tuple[int, str, str]]) -> str:
    first, _, opening = next(lines)
    last = max((number for number, _, _ in lines), default=first)
    where = f"lines {first}-{last}" if last > first else f"line {last}"
    return f'{where} ("{" ".join(opening.split())[:50]}")'


class _Session:
    def __init__(self) -> None:
        self.parts = FileParts(logs=[Log()])
        self._within: Literal["xml", "dump", "table", "log", None] = None
        self._saw_a_dump = False
        self._before_reboot: list[Log] = []

    def take(self, raw: str, line: str) -> bool:
        """Store a line as a command's output or in a log. Return whether it is recognised.

        `raw` is the line as it was saved, which is stored. `line` is its trimmed copy, for
        matching.
        """
        if self._within != "xml" and is_log_line(line):
            return self._take_log_line(raw)
        understood = self._is_output(raw, line)
        if not understood and self._within == "log":
            return self._take_log_line(raw)
        if not understood:  # it may be a kernel message in a form that only the log's reader knows
            self.parts.logs[-1].lines.append(raw)
        self.parts.output.append(raw)
        return understood

    def _take_log_line(self, raw: str) -> bool:
        while self._before_reboot:
            self._before_reboot.pop().origin = "earlier-boot"
        self.parts.logs[-1].lines.append(raw)
        return True

    def _is_output(self, raw: str, line: str) -> bool:
        if self._within == "xml" or any(mark in line for mark in _XML_BEGINS):
            ends = "</nvidia_smi_log>" in raw or (is_message(line) and "<" not in line)
            self._within = None if ends else "xml"
        elif begins_a_dump(line) or (self._saw_a_dump and _ALIGNED_FIELD.fullmatch(line)):
            self._within, self._saw_a_dump = "dump", True
        elif begins_a_table(line):
            self._within = "table"
        elif is_message(line) or is_table_trim(line) or line.startswith("```"):
            pass
        else:
            return self._is_prompt_or_continuation(raw, line)
        return True

    def _is_prompt_or_continuation(self, raw: str, line: str) -> bool:
        prompt = _PROMPT.fullmatch(line)
        if prompt:
            self._begin(prompt["command"])
            return True
        if self._goes_on(raw, line):
            return True
        if self._within != "log":
            self._within = None
        return False

    def _goes_on(self, raw: str, line: str) -> bool:
        if self._within == "dump":
            return raw.startswith((" " * 8, "\t\t")) or bool(_FIELD_OR_HEADING.fullmatch(line))
        return self._within == "table" and fits_a_table(line)

    def _begin(self, command: str) -> None:
        """Note a command typed at a prompt. `reboot`, or one like `dmesg`, starts a new Log."""
        logs, self._within = self.parts.logs, None
        if _REBOOT.match(command):
            self._before_reboot = logs.copy()
            logs.append(Log())
        elif _LOG_COMMAND.search(command):
            log = Log()
            if _EARLIER_BOOT.search(command):
                log.origin = "earlier-boot"
            logs.append(log)
            if re.search(r" (?:-t|--notime|-o ?cat)\b", command):  # its lines will have no prefix
                self._within = "log"
