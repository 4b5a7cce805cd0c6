"""Turns a request's path into a label that many requests share, and that holds no secret."""

import functools
import re

from headroom.traffic.vocabulary import WORDS
from headroom.traffic.words import MAX_NAME_LENGTH, is_name

OTHER = "other"  # Every request without an endpoint of its own.
IDENTIFIER = ":id"
MAX_SEGMENTS = 8
MAX_LENGTH = 120

_ORIGIN = re.compile(r"[a-z]+://[^/]*")
_PATH_END = re.compile(r"[?#;]")
_NAMES_A_SECRET = re.compile(r"(?:key|token|secret|password)s?\Z", re.IGNORECASE)

_is_name = functools.lru_cache(maxsize=512)(is_name)


def endpoint_of(path: str) -> str:
    """Keep the segments that read as names. Any other becomes `:id`, since it may be a secret."""
    if not path.startswith("/"):
        origin = _ORIGIN.match(path)
        if not origin:
            return OTHER
        path = path[origin.end() :]
    segments = [segment for segment in _PATH_END.split(path, 1)[0].split("/") if segment][:MAX_SEGMENTS]
    return ("/" + "/".join(map(_label, segments, ["", *segments])))[:MAX_LENGTH]


def _label(segment: str, previous: str) -> str:
    if segment in WORDS:
        return segment
    # KServe and TensorFlow Serving put the action after a colon: `resnet50:predict`.
    name, _, action = segment.rpartition(":")
    name, suffix = (name, f":{action}") if name and action in WORDS else (segment, "")
    is_hidden = len(name) > MAX_NAME_LENGTH or name.isdecimal() or _NAMES_A_SECRET.search(previous)
    return (IDENTIFIER if is_hidden or not _is_name(name) else name) + suffix
