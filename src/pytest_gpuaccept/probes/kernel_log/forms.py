"""The prefixes that dmesg, the journal, syslog and /dev/kmsg put before a message."""

import re
from itertools import pairwise

COLOUR = re.compile(r"\x1b\[[0-9;]*m")

_MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec"
_KERNEL_LINE = re.compile(
    r"""^[ \t]{0,200}(?=\S)(?:
        (?:<\d+>)?\[[ ]*\+?\d+\.\d{6}[] <]                   # dmesg
      | \[\w{2,4}\.?[ ]+\w{3,5}\.?[ ]+\d+[ ]+[\d:]{8}[ ]+\d{4}]  # dmesg --ctime
      | \[\w{3}[ ]?\d{1,2}[ ]\d\d:\d\d]                      # dmesg --human
      | \d{4}-\d\d-\d\dT[\d:]{8},\d{6}[+-]                   # dmesg --time-format=iso
      | kern[ ]*:\w+[ ]*:                                    # dmesg --decode
      | \d+,\d+,\d+,[-c+][^;\n]{0,40};                       # /dev/kmsg
      | (?:SUBSYSTEM|DEVICE)=\S+$                            # and its details
      | Linux[ ]version[ ]\d
      | NVRM:
      | kernel:
      | [\w-]{1,40}[ ][0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]:[ ]  # dmesg --notime
      | (?:mce:[ ]|\{\d+\})?\[Hardware[ ]Error]
      | EDAC[ ]
      | nvidia-[a-z]+\d*:[ ](?!command[ ]not)
    )""",
    re.M | re.X,
)
_SYSLOG_LINE = re.compile(
    r"""[ \t]{0,200}(?:/var/log/\S{1,40}?:)?(?:
        (?P<month>\w{3,5})\.?[ ]+(?P<day>\d{1,2})[ ]
      | (?:\w{3}[ ])?(?P<date>\d{4}-\d\d-\d\d)[T ]
    )(?P<time>\d\d:\d\d:\d\d)\S{0,20}[ ](?:[A-Z]{3,4}[ ])?\S{1,255}[ ][^\s:|]{1,99}:(?:[ ]|$)""",
    re.X,
)
_JOURNAL_REMARK = re.compile(r"\s{0,200}-- (?:Boot|Reboot|Logs begin|Journal begins|No entries) ")
_NEW_BOOT = re.compile(
    r"^-- (?:Boot [0-9a-f]+|Reboot) --|(?:^|\] |kernel: |-;)Linux version \d+\.\d+"
)
_UPTIME = re.compile(r"\[ *(\d{1,9})\.\d{6}\]|^\d+,\d+,(\d{0,9}?)\d{1,6},[-c+]")
_DAY_AND_TIME = re.compile(r"(\d{1,2})[ T](\d\d):(\d\d)(?::(\d\d))?")


def is_kernel_log(text: str) -> bool:
    """Whether any line has a kernel message's form. A healthy log need not mention NVIDIA."""
    return " kernel: " in text or bool(_KERNEL_LINE.search(COLOUR.sub("", text)))


def is_log_line(line: str) -> bool:
    """Whether the line is from a log, be it the kernel's or a service's."""
    forms = (_KERNEL_LINE, _SYSLOG_LINE, _JOURNAL_REMARK)
    return " kernel: " in line or "NVRM: " in line or any(form.match(line) for form in forms)


def begins_a_boot(line: str) -> bool:
    return bool(_NEW_BOOT.search(line))


def has_date(line: str) -> bool:
    """Whether the line is from syslog or the journal, which can hold many boots."""
    return bool(_SYSLOG_LINE.match(line))


def uptime_s(line: str) -> int | None:
    match = _UPTIME.search(line)
    if not match:
        return None
    return int(match[1] or match[2] or 0)


def clock_s(line: str) -> int:
    """Return the line's time, in seconds from the boot or the month's start; 0 if it has none."""
    since_boot_s = uptime_s(line)
    if since_boot_s is not None:
        return since_boot_s
    stamp = _DAY_AND_TIME.search(line)
    if stamp is None:
        return 0
    day, hour, minute, second = map(int, stamp.groups("0"))
    return ((day * 24 + hour) * 60 + minute) * 60 + second


def oldest_first(lines: list[str]) -> list[str]:
    """Return the lines oldest first, reversing those of `journalctl --reverse`.

    A single step back in time is taken for a change of the clock, and reverses nothing.
    """
    stamps = [
        (match["date"] or "", _MONTHS.find(match["month"] or ""), int(match["day"] or 0), match[4])
        for match in map(_SYSLOG_LINE.match, lines)
        if match
    ]
    steps_back = [after < before for before, after in pairwise(stamps) if after != before]
    if len(steps_back) > 1 and all(steps_back):
        return lines[::-1]
    return lines
