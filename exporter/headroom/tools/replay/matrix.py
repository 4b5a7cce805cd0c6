"""Reads the JSON of a Prometheus range query, one value at a time."""

import math
from array import array
from collections.abc import Iterator

import ijson

from headroom.core.errors import InputError
from headroom.core.units import MAX_BYTES
from headroom.tools.replay.json_events import JsonEvent, Readable, json_events
from headroom.tools.replay.names import Role, Stream, unit_of
from headroom.tools.replay.recording import MAX_NAME_LENGTH, Recording, Value
from headroom.tools.replay.times import MAX_EPOCH_SECONDS

MAX_VALUES_BEFORE_LABELS = 1_000_000
MAX_WARNINGS = 20

_NOT_A_MATRIX = "this is not the JSON of a Prometheus range query"


class MatrixReader:
    """Adds replies to a recording. A series that comes back in a later reply continues its stream."""

    def __init__(self, recording: Recording, unit: int | None, role: Role | None = None) -> None:
        self._recording = recording
        self._unit = unit
        self._role = role
        self._streams: dict[frozenset[tuple[str, str]], tuple[int, int]] = {}

    def read(self, source: Readable) -> None:
        try:
            self._recording.add(self._values(json_events(source)))
        except ijson.JSONError as error:
            raise InputError(f"the JSON is broken or cut short: {str(error).splitlines()[0]}") from None
        except (ValueError, TypeError):
            raise InputError(_NOT_A_MATRIX) from None

    def _values(self, events: Iterator[JsonEvent]) -> Iterator[Value]:
        found = False
        for path, event, value in events:
            # promtool prints the list of series alone.
            if event == "start_map" and path in ("data.result.item", "result.item", "item"):
                yield from self._series(events, path)
            elif event == "start_array" and path in ("data.result", "result", ""):
                found = True
            elif path == "error" and event == "string":
                raise InputError(f"Prometheus answered: {value[:300]}")
            elif path == "warnings.item" and event == "string":
                self._note_warning(f"Prometheus warns: {value[:300]}")
            elif path == "data.resultType" and value != "matrix":
                raise InputError("this is one instant, and replay needs a range; use /api/v1/query_range")
        if not found:
            raise InputError(_NOT_A_MATRIX)

    def _note_warning(self, warning: str) -> None:
        notes = self._recording.notes
        if len(notes) < MAX_WARNINGS and warning not in notes:
            notes.append(warning)

    def _series(self, events: Iterator[JsonEvent], root: str) -> Iterator[Value]:
        stream: tuple[int, int] | None = None
        early = array("d")  # Times and values that come before the labels, which Prometheus never writes.
        metric, cell = f"{root}.metric", f"{root}.values.item.item"
        for path, event, value in events:
            if path == cell:
                time, amount = float(value), float(next(events)[2])
                if amount < 0 and math.isfinite(amount):
                    raise InputError(f"the value at {time:.0f} is {amount:g}, and usage cannot be negative")
                if not (0 <= amount <= MAX_BYTES and abs(time) < MAX_EPOCH_SECONDS):
                    continue  # NaN and Inf are gaps.
                if stream:
                    yield stream[0], time, amount * stream[1]
                elif len(early) < 2 * MAX_VALUES_BEFORE_LABELS:
                    early.extend((time, amount))
                else:
                    raise InputError(f'over {MAX_VALUES_BEFORE_LABELS:,} values come before their "metric"')
            elif path == metric and event == "start_map":
                stream = self._stream_of(_read_labels(events, metric))
            elif path == root and event == "end_map":
                break
        if early:
            index, scale = stream or self._stream_of({})
            yield from ((index, early[i], early[i + 1] * scale) for i in range(0, len(early), 2))

    def _stream_of(self, labels: dict[str, str]) -> tuple[int, int]:
        """The index of the stream with these labels, and the size of its unit in bytes."""
        key = frozenset(labels.items())
        if key not in self._streams:
            stream = Stream.named(labels.pop("__name__", ""), dict(sorted(labels.items())))
            unit = unit_of(stream.name, self._unit)
            stream.role = self._role or stream.role
            stream.unit = None if unit is None else min(unit, 1)
            self._streams[key] = self._recording.add_stream(stream), unit or 1
        return self._streams[key]


def _read_labels(events: Iterator[JsonEvent], root: str) -> dict[str, str]:
    labels, length = {}, 0
    for path, event, name in events:
        if path == root and event == "end_map":
            break
        if path == root and event == "map_key":
            labels[name] = str(next(events)[2])
            length += len(name) + len(labels[name])
            if length > MAX_NAME_LENGTH:
                raise InputError(f"a series has more than {MAX_NAME_LENGTH:,} characters of labels")
    return labels
