"""Splits nvidia-bug-report.log into the sections that tell of the cards' health."""

import re

from .parts import FileParts, Log, split_session

_START = "Start of NVIDIA bug report log file"
_END = "End of NVIDIA bug report log file"
_RULE = re.compile(r"^[ \t]{0,20}_{20,200}[ \t]{0,20}$", re.M)
_SCAN = "Scanning kernel log files"
_SCANNED_LOG = re.compile(r"^[ \t]{0,20}(journalctl -b -?\d+|/\S+):[ \t]{0,20}$", re.M)
_NVIDIA_SMI = re.compile(r"^[ \t]{0,20}((?:/[\w./-]+/)?nvidia-smi\b[^:|\n]*)$", re.M)
_WHOLE_QUERY = re.compile(r"\S+(?: (?:--query|-q|-a|-x|--xml-format))*")
# The readers of these find their output wherever it stands.
_READ_ELSEWHERE = re.compile(r"\bibstat\b|\bnvlink (?:-s|--status)\b")
_TITLES_NAMED = 8


def is_bug_report(text: str) -> bool:
    return _START in text or (_SCAN in text and bool(_RULE.search(text)))


def split_bug_report(text: str) -> FileParts:
    """Extract the logs, nvidia-smi output and lists of cards from a bug report.

    Other sections may quote old failures, so they are only named in a remark, and not judged.
    """
    parts, unread = FileParts(), []
    before, *sections = _RULE.split(text)
    report, ended, after = "\0".join(sections).partition(_END)
    for section in filter(str.strip, report.split("\0")):
        title, _, body = section.strip().partition("\n")
        title = title.strip()
        if title.startswith(_SCAN):
            parts.logs += _scanned_logs(body)
        elif title == "dmesg:":
            parts.logs.append(Log(body.split("\n"), "this-boot"))
        elif _NVIDIA_SMI.fullmatch(title) or "NVSMI LOG" in body:
            unread += _take_queries(section, parts)
        elif parts.inventory.read(title, body):
            continue
        elif not title.startswith((_START, "Skipping")):
            unread.append(title.strip("*: ")[:40])
    unread = [title for title in unread if not _READ_ELSEWHERE.search(title)]
    if unread:
        named = ", ".join(unread[:_TITLES_NAMED])
        if len(unread) > _TITLES_NAMED:
            named += ", ..."
        parts.remarks.append(f"Not read, so not judged: {len(unread)} of its sections ({named}).")
    if not ended:
        parts.remarks.append("The report stops before its end, as it does when a card hangs it.")
    for around in (before, after.removeprefix(".").replace("\0", "")):
        rest = split_session(around)
        parts.output += rest.output
        parts.logs += rest.logs
        parts.remarks += (f"Outside the report: {remark}" for remark in rest.remarks)
    return parts


def _scanned_logs(body: str) -> list[Log]:
    """Split a bug report's section of kernel log excerpts into one Log for each source.

    The sources are files in /var/log, and then the journal of three boots, newest first.
    """
    untitled, *rest = _SCANNED_LOG.split(body)
    logs = [Log(untitled.split("\n"), "archive")]
    for title, lines in zip(rest[::2], rest[1::2], strict=True):
        log = Log(lines.split("\n"), "archive")
        logs.append(log)
        if title.startswith("journalctl"):
            log.origin = "this-boot" if title.endswith(("-0", " 0")) else "earlier-boot"
    return logs


def _take_queries(section: str, parts: FileParts) -> list[str]:
    """Add the output of `nvidia-smi -q` in a bug report's section to `parts`.

    Return the section's other nvidia-smi commands, whose output is not read.
    """
    untitled, *rest = _NVIDIA_SMI.split(section)
    parts.output += untitled.split("\n")
    others = []
    for command, output in zip(rest[::2], rest[1::2], strict=True):
        if _WHOLE_QUERY.fullmatch(command.strip()):
            parts.output += output.split("\n")
        else:
            others.append(command.strip().rpartition("/")[2][:40])
    return others
