"""Sizes and durations, as people write and read them."""

import argparse
import re
from collections.abc import Callable
from decimal import Decimal
from typing import TypeVar

KIB, MIB, GIB, TIB = 2**10, 2**20, 2**30, 2**40
MINUTE, HOUR, DAY = 60, 3600, 86400
MAX_BYTES = 2**63
MAX_SECONDS = 3650 * DAY
MAX_TEXT_LENGTH = 64

_NUMBER = r"(?:\d+\.?\d*|\.\d+)"
_SIZE = re.compile(rf"({_NUMBER}(?:e\+?\d\d?)?)\s*(?:([kmgtp])(i?))?(?:b|bytes?)?", re.IGNORECASE)
_DURATION_PART = re.compile(rf"({_NUMBER})\s*([a-z]+)\s*")
_SECONDS_PER_UNIT = {
    spelling: seconds
    for spellings, seconds in (
        ("ms msec millisecond milliseconds", 0.001),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", MINUTE),
        ("h hr hrs hour hours", HOUR),
        ("d day days", DAY),
        ("w week weeks", 7 * DAY),
    )
    for spelling in spellings.split()
}

T = TypeVar("T")


class Size(int):
    """Bytes. In a config section it accepts whatever `parse_size` does."""


class Duration(float):
    """Seconds. In a config section it accepts whatever `parse_duration` does."""


def parse_size(text: str) -> Size:
    """Read `14.58GiB`, `1Gi`, `200MB` or plain bytes. As in Kubernetes, `G` is 10^9 and `Gi` is 2^30."""
    match = len(text) <= MAX_TEXT_LENGTH and _SIZE.fullmatch(text.strip())
    if not match:
        hint = "without a comma, " if "," in text else ""
        raise ValueError(
            f"{text[:MAX_TEXT_LENGTH]!r} is not a size; write it {hint}like 14.58GiB, 200MB or 1048576"
        )
    number, prefix, binary = match.groups()
    power = "kmgtp".index(prefix.lower()) + 1 if prefix else 0
    size = Size(Decimal(number) * (1024 if binary else 1000) ** power)
    if size > MAX_BYTES:
        raise ValueError(f"{text!r} is above the largest size, 8 EiB")
    return size


def parse_duration(text: str) -> Duration:
    """Read `250ms`, `15s`, `1h30m` or plain seconds."""
    spelled = text.strip().lower() if len(text) <= MAX_TEXT_LENGTH else ""
    if re.fullmatch(_NUMBER, spelled):
        spelled += "s"
    parts = _DURATION_PART.findall(spelled)
    if not parts or _DURATION_PART.sub("", spelled) or any(u not in _SECONDS_PER_UNIT for _, u in parts):
        raise ValueError(f"{text[:MAX_TEXT_LENGTH]!r} is not a duration; write it like 250ms, 15s or 1h")
    seconds = sum(float(number) * _SECONDS_PER_UNIT[unit] for number, unit in parts)
    if seconds > MAX_SECONDS:
        raise ValueError(f"{text!r} is above the longest duration, 3650d")
    return Duration(seconds)


def flag_type(parse: Callable[[str], T]) -> Callable[[str], T]:
    """Adapt a parser for argparse, which would otherwise drop its message."""

    def convert(text: str) -> T:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert


def format_size(size: float) -> str:
    unit = "B"
    for larger in ("KiB", "MiB", "GiB", "TiB", "PiB", "EiB"):
        if abs(size) < 1023.5:
            break
        size, unit = size / 1024, larger
    decimals = 0 if unit == "B" or abs(size) >= 99.95 else 1 if abs(size) >= 9.995 else 2
    return f"{size:.{decimals}f} {unit}"


def format_amount(amount: float, unit: str) -> str:
    """An amount of a pool, whose unit is bytes or something counted."""
    return format_size(amount) if unit == "bytes" else f"{amount:,.0f} {unit}"


def format_part(part: float, whole: float, unit: str) -> str:
    """Such as `512 MiB of 2.00 GiB`, or `19 of 200 descriptors`."""
    return f"{format_size(part) if unit == 'bytes' else f'{part:,.0f}'} of {format_amount(whole, unit)}"


def format_duration(seconds: float) -> str:
    for name, length in (("days", DAY), ("h", HOUR), ("min", MINUTE)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {name}"
    return f"{seconds:.0f} s" if seconds >= 1 else f"{seconds:.1f} s"
