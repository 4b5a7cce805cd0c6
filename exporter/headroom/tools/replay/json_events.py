"""Streams JSON as events, with limits on its depth and on the length of a value."""

from collections.abc import Iterator
from typing import Any, Protocol

import ijson

from headroom.core.errors import InputError
from headroom.core.units import KIB, MIB

MAX_DEPTH = 32
MAX_VALUE_BYTES = MIB
KEY_CHARACTERS_IN_PATH = 64

JsonEvent = tuple[str, str, Any]  # Path, event and value, as from `ijson.parse`.


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


class _StallGuard:
    """The parser holds a value whole, so this refuses to feed it much more without an event."""

    def __init__(self, source: Readable) -> None:
        self._source = source
        self.bytes_since_event = 0

    def read(self, size: int) -> bytes:
        if self.bytes_since_event > MAX_VALUE_BYTES:
            raise InputError("a value in the JSON is longer than 1 MiB")
        chunk = self._source.read(size)
        self.bytes_since_event += len(chunk)
        return chunk


def json_events(source: Readable) -> Iterator[JsonEvent]:
    """As `ijson.parse`, which builds every path of a whole buffer before its caller can refuse one."""
    guard = _StallGuard(source)
    path = ""
    parents: list[str] = []
    for event, value in ijson.basic_parse(guard, buf_size=16 * KIB, use_float=True, multiple_values=True):
        guard.bytes_since_event = 0
        if event in ("end_array", "end_map"):
            path = parents.pop()
            yield path, event, value
        elif event == "map_key":
            yield parents[-1], event, value
            path = _join(parents[-1], value[:KEY_CHARACTERS_IN_PATH])
        elif event in ("start_array", "start_map"):
            if len(parents) == MAX_DEPTH:
                raise InputError(f"the JSON is nested more than {MAX_DEPTH} levels deep")
            yield path, event, value
            parents.append(path)
            path = _join(path, "item")
        else:
            yield path, event, value


def _join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name
