"""Takes off what terminals, log drivers and exports put around a message."""

import re
import string
from collections.abc import Sequence

from headroom.core.text import printable

MAX_EXCERPT = 600
MIN_WRAP_WIDTH = 38
PREFIX_BYTES = 8

# The escape character as JSON (quoted once or twice), Python, syslog, `cat -v` and a clipboard spell it.
_ESCAPES = (
    *(rb"\\u001b", rb"\u001b", rb"\u001B", rb"\x1b", rb"\033", b"#033", b"^["),
    *("\ufffd".encode(), "\u241b".encode()),
)
_COLOUR = re.compile(rb"\x1b\[[0-9;?]{0,24}[A-Za-z]")
_ORPHANED_COLOUR = re.compile(rb"\[[0-9;]{1,24}m")
_QUOTED = re.compile(r"""\\{1,8}(?:u00([2-7][0-9a-fA-F])|([nrt])|(["'/]))""")
_DOUBLED_QUOTE = re.compile(r'(?<=\w)""|""(?=\w)')
_BLANKS = re.compile(r"[ \t\xa0\u2502\u2503]{2,}|[\t\xa0\u2502\u2503]")
_NEW_RECORD = re.compile(
    rb"""[\[{]|<\d|\s{0,8}(?:File\ "|at\ [\w.$]{1,200}\()
    |\W{0,2}(?:\d{4}[-/]\d\d[-/]|\d\d:\d\d:\d\d|\d{13},|\d+\.\d+\.\d+\.\d+|[IWEF]\d{4}\ |time=|level=
    |[A-Z][a-z]{2}\ [ \d]\d\ \d|(?:TRACE|DEBUG|INFO|WARN|WARNING|ERROR|FATAL|CRITICAL|Traceback)\b
    |(?:[\w.]{1,60}\.)?[A-Z]\w{0,40}(?:Error|Exception):)""",
    re.VERBOSE,
)
_SECRET = re.compile(
    r"""(?:(?P<name>(?:token|secret|passw(?:or)?d|pwd|key|credentials?|sig(?:nature)?
            |auth(?:orization)?|cookie)["']?\ ?[=:]\ ?["']?(?:(?:bearer|basic|token)\ )?
        |--[\w-]{0,30}(?:token|secret|password|key)\ |\bbearer\ )[^\s"',&]+
    |(?P<scheme>://)[^\s/]{1,400}(?=@)
    |(?P<query>\?)[\w.%-]{1,64}=[^\s"']*
    |\b(?:hf_|sk-|gh[pousr]_|github_pat_|glpat-|xox[abp]-|nvapi-|eyJ|(?-i:A[KS]IA))[\w.-]{16,})""",
    re.IGNORECASE | re.VERBOSE,
)
_LOWER = bytes.maketrans(string.ascii_uppercase.encode(), string.ascii_lowercase.encode())
_NOT_LETTERS = bytes(byte for byte in range(256) if chr(byte) not in string.ascii_letters + "\n")


def without_colours(raw: bytes) -> bytes:
    if b"[" not in raw:
        return raw
    for escape in _ESCAPES:
        if escape[:1] in raw:
            raw = raw.replace(escape + b"[", b"\x1b[")
    # Pasting often drops the escape character and leaves the rest.
    orphaned = b"\x1b" not in raw and b"[0m" in raw
    return (_ORPHANED_COLOUR if orphaned else _COLOUR).sub(b"", raw)


def letters(raw: bytes) -> bytes:
    """Lower-case letters and newlines alone, so that `OUT_OF_MEMORY` and `out of memory` are one."""
    return raw.translate(_LOWER, _NOT_LETTERS)


def shape(line: bytes) -> bytes:
    """What stays the same when a message repeats with another time, size or hexadecimal id."""
    return line.translate(None, b"0123456789abcdefABCDEF .")


def plain(raw: bytes) -> str:
    """Decode, undo the quoting of JSON, CSV and `repr`, and leave one space between words."""
    text = raw.decode("utf-8-sig", errors="replace")
    if "\\" in text:
        text = _QUOTED.sub(_unquote, text)
    if '""' in text:
        text = _DOUBLED_QUOTE.sub('"', text)
    return _BLANKS.sub(" ", text).strip()


def _unquote(match: re.Match[str]) -> str:
    code, blank, literal = match.groups()
    return chr(int(code, 16)) if code else literal or (" " if blank == "t" else "\n")


def wraps_onto(line: bytes, following: bytes) -> bool:
    """Whether a terminal, or `fold`, may have broken one message between these two lines."""
    first_word = b"".join(following.split(None, 1)[:1])
    if not first_word or _NEW_RECORD.match(following):
        return False
    # Lines that start alike carry a prefix, such as a container's name, and wrapping repeats none.
    prefix = line[:PREFIX_BYTES]
    if following.startswith(prefix) and not prefix.startswith(b" "):
        return False
    return len(line) + 1 + len(first_word) >= max(MIN_WRAP_WIDTH, len(following))


def unwrapped(lines: Sequence[bytes], index: int) -> range:
    """The lines that may make one message with the line at `index`."""
    first = last = index
    while first > 0 and wraps_onto(lines[first - 1], lines[first]):
        first -= 1
    while last + 1 < len(lines) and wraps_onto(lines[last], lines[last + 1]):
        last += 1
    return range(first, last + 1)


def excerpt(text: str, around: int = 0) -> str:
    """The part of a line near offset `around`, as `headroom explain` prints it.

    Common forms of secret are masked, since people paste that output into tickets. Others remain, so
    anything that is stored or sent uses `quote.quote` instead.
    """
    # Masking comes before cutting, which could part a secret from its name.
    masked = _SECRET.sub(lambda m: (m["name"] or m["scheme"] or m["query"] or "") + "***", text)
    around -= max(0, len(text) - len(masked))
    start = 0 if len(masked) <= MAX_EXCERPT else max(0, around - MAX_EXCERPT // 4)
    shown = ("..." if start else "") + printable(masked[start : start + MAX_EXCERPT + 1].replace("\n", " "))
    return shown if len(shown) <= MAX_EXCERPT else shown[: MAX_EXCERPT - 3] + "..."
