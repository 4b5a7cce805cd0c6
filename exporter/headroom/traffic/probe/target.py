"""Where a probe is sent, and with which headers."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote, urlsplit

from headroom.core.credentials import basic_authorization
from headroom.core.errors import InputError
from headroom.core.text import url_origin
from headroom.core.units import GIB, KIB, MIB
from headroom.traffic.endpoints import endpoint_of

MAX_HEADER_BYTES = 64 * KIB
DEFAULT_MAX = 256 * MIB  # A server without a limit holds a few copies of the body in memory.
LARGEST_MAX = 64 * GIB
DEFAULT_TIMEOUT = 30

_HEADER = re.compile(r"([\w!#$%&'*+.^`|~-]+)\s*:\s*([\t -~]*)", re.ASCII)
_FRAMING_HEADERS = {"content-length", "transfer-encoding", "connection", "expect"}
_URL_PUNCTUATION = "%/:@!$&'()*+,;=?"


@dataclass(frozen=True, slots=True)
class ProbeTarget:
    """A parsed URL to probe, with the headers to send."""

    url: str  # Without credentials or query, and so safe to show.
    secure: bool
    host: str
    port: int
    path: str
    query: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)  # By lower-case name.


def masked(target: ProbeTarget) -> ProbeTarget:
    """The target as the daemon shows it, in labels and logs, where a token in its path must not appear."""
    endpoint = endpoint_of(target.path)
    if endpoint == (target.path.rstrip("/") or "/"):
        return target
    return replace(target, url=url_origin(target.url) + endpoint)


def parse_target(url: str, header_lines: Iterable[str] = ()) -> ProbeTarget:
    """Parse a URL and header lines. Raise InputError, which never quotes a secret."""
    try:
        parts = urlsplit(url.strip())
        host, port = (parts.hostname or "").encode("idna").decode(), parts.port
    except ValueError:
        raise InputError(f"{url_origin(url)} has an invalid host or port") from None
    if parts.scheme not in ("http", "https") or not re.fullmatch(r"[\w.:%-]+", host):
        raise InputError("the URL to probe must look like http://127.0.0.1:8080/embed")
    authority = (f"[{host}]" if ":" in host else host) + ("" if port is None else f":{port}")
    headers = {"host": authority}
    if authorization := basic_authorization(parts):
        headers["authorization"] = authorization
    headers.update(parse_header(line) for line in header_lines)
    path, query = (quote(part, _URL_PUNCTUATION, errors="surrogateescape") for part in parts[2:4])
    secure = parts.scheme == "https"
    return ProbeTarget(
        url=f"{parts.scheme}://{authority}{path}",
        secure=secure,
        host=host,
        port=(443 if secure else 80) if port is None else port,
        path=path or "/",
        query=query,
        headers=headers,
    )


def expand_headers(given: Iterable[str]) -> list[str]:
    """Replace each `@FILE` by the headers in that file, which keeps secrets off the command line."""
    return [line for item in given for line in (_read_headers(Path(item[1:])) if item[:1] == "@" else [item])]


def _read_headers(path: Path) -> list[str]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_HEADER_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read headers from {path}: {error.strerror}") from None
    except UnicodeError:
        raise InputError(f"cannot read headers from {path}: save it as UTF-8") from None
    if len(text) > MAX_HEADER_BYTES:
        raise InputError(f"{path} holds more than 64 KiB of headers")
    return [line for line in map(str.strip, text.splitlines()) if line and not line.startswith("#")]


def parse_header(line: str) -> tuple[str, str]:
    """Split `Name: value`, with the name in lower case. Raise InputError if it cannot be sent."""
    match = _HEADER.fullmatch(line.strip())
    if not match:
        raise InputError("a header must be one line of ASCII, like 'Authorization: Bearer TOKEN'")
    name = match[1].lower()
    if name in _FRAMING_HEADERS:
        raise InputError(f"the probe sets the {match[1]} header itself")
    return name, match[2]
