"""Decodes users' text, and makes it safe to show.

Text is UTF-8, or UTF-16 if it starts with that byte-order mark, as files from PowerShell and Excel do. The
mark is dropped, and a byte that cannot be decoded becomes U+FFFD.
"""

from collections.abc import Iterable, Iterator
from typing import cast
from urllib.parse import urlsplit

import webencodings


def decode_text(data: bytes) -> str:
    """Decode a whole file, or its start."""
    return cast(str, webencodings.decode(data, webencodings.UTF8)[0])


def decode_chunks(chunks: Iterable[bytes]) -> Iterator[str]:
    """Decode a stream, which may be cut anywhere."""
    return cast(Iterator[str], webencodings.iter_decode(chunks, webencodings.UTF8)[0])


def printable(text: str) -> str:
    """Escape control characters and undecodable bytes, which could forge a log line or break a scrape."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def nearest_name(written: str, names: Iterable[str]) -> str | None:
    """The name that a misspelling probably stands for."""
    import difflib  # The daemon needs it only for a mistake.

    return next(iter(difflib.get_close_matches(written, list(names), n=1)), None)


def url_origin(url: str) -> str:
    """The scheme, host and port alone: credentials, path and query may each hold a secret."""
    try:
        parts = urlsplit(url)
        # An unescaped slash or # in a password ends the host early, and leaves its start in the host's place.
        if not parts.hostname or parts.port == 0 or "@" in parts.path + parts.query + parts.fragment:
            return "the URL"
    except ValueError:
        return "the URL"
    return printable(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}")
