"""One request, from whichever fields a log has for it."""

import re

from headroom.core.units import KIB

TOO_LARGE = 413
# nginx refuses on Content-Length before it reads the body, and `$request_length` then covers the headers and
# what arrived with them: at most 32 KiB and, for HTTP/2, 64 KiB by default.
UNREAD_BODY_BYTES = 128 * KIB
MAX_DIGITS = 15

# Log pipelines turn integers into floats (1500.0, 1.5e+06) or group them (1,500), and a header that was sent
# twice is logged as "1500, 1500". A rounded size such as 1.5KB is left out: limits are judged to the byte.
_SPELLED_NUMBER = re.compile(
    r"\+?(?P<number>(?:\d{1,3}(?:[,_]\d{3}){1,4}|\d{1,15})(?:\.\d{0,20})?(?:e\+?\d{1,2})?)"
    r"(?: ?(?:b|bytes?)|, ?(?P=number))?",
    re.IGNORECASE,
)

# Method (empty if not logged), path, status, size, and whether that size is the whole request rather than
# the part read before a rejection. A plain tuple, since a named one would cost a fifth of the throughput.
Record = tuple[str, str, int, int, bool]


class NoRequestSizeError(Exception):
    """A line tells of a request but not of its size. The message says what to add."""


def make_record(
    method: str, path: str, status: str, declared: str = "", on_wire: str = "", received: str = ""
) -> Record | None:
    """Build a record from log fields, or return None if the status or the size is unusable.

    The size is the first available of `declared` (Content-Length), `received` (Envoy's count) and `on_wire`
    (headers and body).
    """
    code = _whole_number(status)
    if code is None or code > 999:
        return None
    if declared and (size := _whole_number(declared)) is not None:
        return method, path, code, size, True
    if received and (size := _whole_number(received)) is not None:
        return method, path, code, size, code != TOO_LARGE
    if on_wire and (size := _whole_number(on_wire)) is not None:
        return method, path, code, size, code != TOO_LARGE or size >= UNREAD_BODY_BYTES
    # No Content-Length was sent: there is no body, or a chunked one whose size this log cannot tell.
    return (method, path, code, 0, False) if declared == "-" else None


def _whole_number(text: str) -> int | None:
    if text.isdecimal():
        return int(text) if len(text) <= MAX_DIGITS else None
    if text == "-" or not (match := _SPELLED_NUMBER.fullmatch(text.strip())):
        return None
    number = float(match["number"].replace(",", ""))
    return int(number) if number.is_integer() and number < 10**MAX_DIGITS else None
