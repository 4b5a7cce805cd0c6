"""Numbers and sizes, as Grafana and spreadsheets write them."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache

from headroom.core.units import MAX_BYTES, MAX_TEXT_LENGTH, parse_size

PERCENT = 0  # In place of a unit's size in bytes.

_MISSING = frozenset(",no data,-,–,nan,null,none,undefined,na,n/a,#n/a,inf,+inf,∞".split(","))  # noqa: SIM905
_SHORT_UNITS = {"mil": 10**6, "bil": 10**9, "tri": 10**12}  # Grafana's default unit, "short".
_GROUPING = str.maketrans("", "", " '\u2019\u00a0\u202f")
_AMOUNT = re.compile(r"([-+]?[\d.,][\d.,'\u2019\s]*(?:[eE][-+]?\d+)?)\s*([A-Za-z]*|%)")
_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_WELL_FORMED = {
    mark: re.compile(
        rf"[-+]?(?:\d*|[1-9]\d{{0,2}}(?:[{group}]\d{{2,3}})*[{group}]\d{{3}})(?:[{mark}]\d*)?(?:[eE].+)?"
    )
    for mark, group in (".,", ",.")
}


class AmbiguousNumberError(ArithmeticError):
    """A number that can be read in two ways. Not a ValueError, which means that it is no number at all."""


def parse_unit(text: str) -> int:
    """Bytes in one `MiB`, `GB` or `Bil`, or PERCENT."""
    if text.lower() in ("%", "percent", "pct"):
        return PERCENT
    if not re.fullmatch(r"[kmgtp]i?b?|b|bytes?|mil|bil|tri", text, re.IGNORECASE):
        raise ValueError(f"{text[:MAX_TEXT_LENGTH]!r} is not a unit; write it like MiB, GB or %")
    return _SHORT_UNITS.get(text.lower()) or parse_size(f"1{text}")


def is_missing(text: str) -> bool:
    return text.lower() in _MISSING


def looks_like_amount(text: str) -> bool:
    return len(text) <= MAX_TEXT_LENGTH and _AMOUNT.fullmatch(text) is not None


class Amounts:
    """Parses one table's numbers. `survey` yields them all, to find the decimal mark if one is like 1,234."""

    def __init__(self, decimal_mark: str | None, delimiter: str, survey: Callable[[], Iterable[str]]) -> None:
        self._mark = decimal_mark
        self._point_is_decimal = decimal_mark == "." or (decimal_mark is None and delimiter == ",")
        self._survey = survey
        self._units: dict[str, int] = {}
        self.parse = lru_cache(maxsize=4096)(self._parse)  # Formatted values are rounded, and so repeat.

    def _parse(self, text: str) -> tuple[float, int | None] | None:
        """The number and the unit that it states, or None for a gap."""
        if is_missing(text):
            return None
        match = _AMOUNT.fullmatch(text) if len(text) <= MAX_TEXT_LENGTH else None
        try:
            if match is None:
                raise ValueError
            digits, suffix = match.groups()
            if suffix and suffix not in self._units:
                self._units[suffix] = parse_unit(suffix)
            number, unit = self.parse_number(digits), self._units.get(suffix)
        except AmbiguousNumberError as error:
            raise ValueError(str(error)) from None
        except ValueError:
            raise ValueError(f"{text[:MAX_TEXT_LENGTH]!r} is not a size, like 1048576 or 14.58 GiB") from None
        if not 0 <= number * (unit or 1) <= MAX_BYTES:
            raise ValueError(f"{text!r} is not between 0 and 8 EiB")
        return number, unit

    def parse_number(self, text: str) -> float:
        if text.isdigit() or (self._point_is_decimal and text.replace(".", "", 1).isdigit()):
            return float(text)
        digits = text.translate(_GROUPING)
        mark = self._mark or _mark_shown_by(digits) or self._settle_mark(digits)
        if not _WELL_FORMED[mark].fullmatch(digits):
            raise ValueError(text)
        return float(digits.replace("." if mark == "," else ",", "").replace(",", "."))

    def _settle_mark(self, digits: str) -> str:
        if not _EITHER_WAY.fullmatch(digits) or ("." in digits and self._point_is_decimal):
            return "."
        cells = (cell for cell in self._survey() if len(cell) <= MAX_TEXT_LENGTH)
        numbers = (match[1].translate(_GROUPING) for match in map(_AMOUNT.fullmatch, cells) if match)
        self._mark = next(filter(None, map(_mark_shown_by, numbers)), None)
        if self._mark is None:
            raise AmbiguousNumberError(
                f"{digits!r} could be read in two ways; add --decimal-mark . or --decimal-mark ,"
            )
        return self._mark


def _mark_shown_by(digits: str) -> str | None:
    """The decimal mark, if only one makes sense of this number."""
    fitting = [mark for mark, form in _WELL_FORMED.items() if form.fullmatch(digits)]
    return fitting[0] if len(fitting) == 1 else None
