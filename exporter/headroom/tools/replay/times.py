"""A column of times, however they are spelled, as seconds."""

import re
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta, timezone, tzinfo
from functools import lru_cache

from dateutil import parser

from headroom.tools.replay.options import DateOrder, ReadOptions

MAX_TEXT_LENGTH = 99
MAX_EPOCH_SECONDS = 1e11  # Epoch seconds reach this in the year 5138, and milliseconds passed it in 1973.

_MINUTES = re.compile(r"(?<![\d:])\d\d?:([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))?")
_NUMERIC_DATE = re.compile(r"(?<![\d:.])(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?![\d:])")
_COMPACT_DATE = re.compile(r"(?:19|20)\d\d[01]\d[0-3]\d[0-2]\d[0-5]\d(?:[0-5]\d)?")
_ROUNDED = re.compile(r"\d[.,]?\d{0,5}E\+(?:09|1\d)")
# dateutil reads "GMT+2" as POSIX does, two hours behind; browsers and people mean two hours ahead.
_ZONE_NOISE = re.compile(r"(?:GMT|UTC)(?=[+-]\d)|\(.*\)$|(?<=[+-]\d{4}) [A-Z]+$")
_HEADER_UNITS = {
    spelling: seconds
    for spellings, seconds in (("ms millis milliseconds", 0.001), ("min minutes", 60), ("hours", 3600))
    for spelling in spellings.split()
}


class Times:
    """Parses one column of times. `survey` yields them all, to find the date order if one is ambiguous."""

    def __init__(
        self,
        header_words: Iterable[str],
        options: ReadOptions,
        survey: Callable[[], Iterable[str]],
        parse_number: Callable[[str], float],
    ) -> None:
        words = set(header_words)
        self._unit = next((_HEADER_UNITS[word] for word in words if word in _HEADER_UNITS), None)
        self._days_only = bool(words & {"date", "day"})
        self._order = options.date_order
        self._zone = options.timezone
        self._survey = survey
        self._parse_number = parse_number
        self._parse_hour = lru_cache(maxsize=1024)(self._parse_date)

    def parse(self, text: str) -> float:
        """Return seconds. Raise ValueError with the cause and what to change."""
        if len(text) == 10 and text.isdecimal():  # Epoch seconds, by far the commonest.
            return float(text)
        if ":" in text and len(text) <= MAX_TEXT_LENGTH and (clock := _MINUTES.search(text)):
            # dateutil takes 50 µs a date, so it reads each hour once.
            hour = self._parse_hour(f"{text[: clock.start(1)]}00:00{text[clock.end() :]}")
            if isinstance(hour, str):
                raise ValueError(f"{text!r} {hour}")
            return hour + 60 * int(clock[1]) + float((clock[2] or "0").replace(",", "."))
        number = self._as_number(text)
        if number is None:
            date = self._parse_hour(text) if len(text) <= MAX_TEXT_LENGTH else "is not a time"
            if isinstance(date, str):
                raise ValueError(f"{text[:MAX_TEXT_LENGTH]!r} {date}")
            return date
        if not -MAX_EPOCH_SECONDS < number < MAX_EPOCH_SECONDS**2:
            raise ValueError(f"{text[:MAX_TEXT_LENGTH]!r} is not a time")
        if self._unit and number < MAX_EPOCH_SECONDS:
            return number * self._unit
        while number >= MAX_EPOCH_SECONDS:
            number /= 1000
        return number

    def _as_number(self, text: str) -> float | None:
        if (len(text) in (12, 14) and _COMPACT_DATE.fullmatch(text)) or (self._days_only and len(text) == 8):
            return None
        if "E" in text and _ROUNDED.fullmatch(text):
            raise ValueError(f"a spreadsheet has rounded the time to {text}; use the file as it was exported")
        if _NUMERIC_DATE.fullmatch(text):
            return None
        try:
            return self._parse_number(text)
        except ArithmeticError as error:
            raise ValueError(str(error)) from None
        except ValueError:
            return None

    def _parse_date(self, text: str) -> float | str:
        """Epoch seconds, or a message that says what is wrong."""
        try:
            text = _NUMERIC_DATE.sub(self._to_iso, _ZONE_NOISE.sub("", text), count=1)
            first, second = (
                parser.parse(text, default=default, tzinfos=self._find_zone)
                for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
            )
            if first != second:
                return "lacks part of its date; write it like 2025-01-31 23:59:00"
            if not 1900 <= first.year <= 5000:
                raise ValueError(text)
            return first.replace(tzinfo=first.tzinfo or self._zone or timezone.utc).timestamp()
        except LookupError as error:
            return str(error)
        except (ValueError, OverflowError):
            return "is not a time; write epoch seconds, or a date like 2025-01-31 23:59:00"

    def _find_zone(self, name: str | None, offset: int | None) -> tzinfo | None:
        if offset is not None:
            return timezone(timedelta(seconds=offset))
        if name and not self._zone:
            raise LookupError(f"has the zone {name}, which several places share; add --timezone Area/City")
        return self._zone

    def _to_iso(self, date: re.Match[str]) -> str:
        if self._order is None:
            dates = filter(None, map(_NUMERIC_DATE.search, self._survey()))
            self._order = next(filter(None, map(_order_shown_by, dates)), None)
        if self._order is None:
            raise LookupError("could be read in two ways; add --date-order dmy, mdy or ymd")
        parts = dict(zip(self._order, map(int, date.group(1, 3, 4)), strict=True))
        year = parts["y"] + 2000 if parts["y"] < 100 else parts["y"]
        return datetime(year, parts["m"], parts["d"]).date().isoformat()


def _order_shown_by(date: re.Match[str]) -> DateOrder | None:
    first, mark, second, third = date.groups()
    if int(second) > 12:
        return "mdy"
    if len(third) == 2 and mark != ".":
        return None  # 25/03/14 is written year first in some places, and day first in others.
    return "dmy" if int(first) > 12 or mark == "." else None
