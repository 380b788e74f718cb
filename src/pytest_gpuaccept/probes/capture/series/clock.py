"""A log's timestamps, as nvidia-smi writes them or as a spreadsheet saves them."""

import re
from datetime import date

from .cells import BadCell, Memo

_HOUR_S, _DAY_S = 3600, 86_400
_YEAR_FIRST = re.compile(r"\s*(\d{4})[-/.]?(\d\d?)[-/.]?(\d\d?)(?!\d)")
_TIME_OF_DAY = re.compile(
    r"(?<![\d:])(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d{1,9})?))?(?![\d:.,])\s*(?:([ap])\.?m)?", re.I
)
_MINUTES_AND_SECONDS = re.compile(r"\s*(\d\d):(\d\d[.,]\d+)\s*")  # Excel's way with fractions
_SPREADSHEET_DAYS = (30_000, 80_000)  # since 1900
_UNIX_SECONDS = (1e9, 4e9)


class Clock:
    """Converts a log's timestamps to seconds, assuming that all have the first one's format.

    A date is used only if it begins with its year, since 01/02 is ambiguous. Without a date, the
    seconds wrap around after each `period_s`.
    """

    def __init__(self, first: str) -> None:
        self._minutes: Memo[str, float] = Memo(lambda x: _seconds_of(f"{x}:00"), most=100)
        time = _TIME_OF_DAY.search(first)
        self.has_seconds = not time or bool(time[3])
        self._ends_in_seconds = bool(time and time[3] and not first[time.end(3) :].strip())
        self.period_s = 0
        if _MINUTES_AND_SECONDS.fullmatch(first):
            self.period_s = _HOUR_S
        elif time and not _YEAR_FIRST.match(first):
            self.period_s = _DAY_S

    def seconds(self, cell: str) -> float:
        if self._ends_in_seconds:
            minute, _, seconds = cell.rpartition(":")
            try:
                if 0 <= (value := float(seconds)) < 61:
                    return self._minutes[minute] + value
            except ValueError:
                pass
        return _seconds_of(cell)


def _seconds_of(cell: str) -> float:
    short = _MINUTES_AND_SECONDS.fullmatch(cell)
    if short:
        return int(short[1]) * 60 + float(short[2].replace(",", "."))
    try:
        time = _TIME_OF_DAY.search(cell)
        if time:
            return _days(cell) * _DAY_S + _since_midnight_s(time)
        number = float(cell.replace(",", "."))
        if _SPREADSHEET_DAYS[0] < number < _SPREADSHEET_DAYS[1]:
            return number * _DAY_S
        if _UNIX_SECONDS[0] < number < _UNIX_SECONDS[1]:
            return number
    except ValueError:
        pass
    raise BadCell(f'timestamp is "{cell.strip()[:40]}"')


def _days(cell: str) -> int:
    day = _YEAR_FIRST.match(cell)
    if not day:
        return 0
    return date(*map(int, day.groups())).toordinal()


def _since_midnight_s(time: re.Match[str]) -> float:
    hours = int(time[1])
    if time[4]:
        is_afternoon = time[4].lower() == "p"
        hours %= 12
        if is_afternoon:
            hours += 12
    return hours * _HOUR_S + int(time[2]) * 60 + float((time[3] or "0").replace(",", "."))
