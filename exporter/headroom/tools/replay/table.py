"""Reads CSV: headroom's own three columns, Grafana's exports, and what spreadsheets make of either."""

import csv
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from headroom.core.errors import InputError
from headroom.core.units import MIB
from headroom.tools.replay import influx
from headroom.tools.replay.amounts import PERCENT, Amounts
from headroom.tools.replay.layout import columns_to_read, find_layout
from headroom.tools.replay.names import Stream, role_of, unit_of, words_of
from headroom.tools.replay.options import ReadOptions
from headroom.tools.replay.recording import MAX_STREAMS, Recording, Value
from headroom.tools.replay.series import list_names
from headroom.tools.replay.times import Times

MAX_LINE_LENGTH = MIB
MAX_FIELD_LENGTH = 1024
LAYOUT_LINES = 100
LAYOUT_CHARACTERS = 4 * MIB
_SUMMARY_ROWS = frozenset({"total", "sum", "average", "mean", "min", "max"})

ReadLines = Callable[[], Iterator[str]]  # From the top, at each call.


class _Column(NamedTuple):
    position: int
    number: int  # Of its stream, in the recording.
    stream: Stream
    unit: int | None  # Of a cell that states none.
    is_limit: bool


def read_table(read_lines: ReadLines, recording: Recording, options: ReadOptions) -> None:
    try:
        table = _Table(read_lines, recording, options)
        # A capacity is nearly always constant, and recording it once saves a third of the reading.
        recording.add(table.values(steady={}))
        if not options.capacity and any(s.role == "capacity" and s.count > 1 for s in recording.streams):
            recording.add(table.values(steady=None))
    except csv.Error as error:
        raise InputError(f"this is not CSV: {error}") from None


def _first_lines(lines: Iterator[str]) -> Iterator[str]:
    """Enough lines to find the layout from."""
    length = 0
    for line in islice(lines, LAYOUT_LINES):
        if (length := length + len(line)) > LAYOUT_CHARACTERS:
            return
        yield line


def _parse_rows(lines: Iterator[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row, with its last line's number. Quotes let a row span lines, so its length is limited too."""
    row_length = 0

    def measured_lines() -> Iterator[str]:
        nonlocal row_length
        for line in lines:
            if (row_length := row_length + len(line)) > MAX_LINE_LENGTH:
                raise InputError(f"line {reader.line_num}: a row is longer than 1 MiB; is a quote left open?")
            yield line

    reader = csv.reader(measured_lines(), delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        row_length = 0
        yield reader.line_num, row


class _Table:
    def __init__(self, read_lines: ReadLines, recording: Recording, options: ReadOptions) -> None:
        self._read_lines = read_lines
        self._recording = recording
        self._options = options
        self._layout = layout = find_layout(list(_first_lines(read_lines())), options)
        if layout.unused:
            recording.notes.append(f"columns left out: {list_names(layout.unused)}; choose with --column")
        self._amounts = Amounts(
            options.decimal_mark,
            layout.delimiter,
            lambda: (row[index].strip() for _, row in self._rows() for index in layout.values),
        )
        self._times = Times(
            words_of(layout.header[layout.times[0]]),
            options,
            lambda: (row[layout.times[0]] for _, row in self._rows()),
            self._amounts.parse_number,
        )
        self._columns: dict[tuple[str, ...], list[_Column]] = {}
        self._fields: set[str] | None = None  # Of a table with a row for each field, those that are read.
        if layout.name is not None and layout.header[layout.name] == influx.FIELD:
            self._fields = self._choose_fields(layout.name)

    def _choose_fields(self, column: int) -> set[str]:
        """Choose among Flux's fields as among the columns that they would be in any other table."""
        seen: dict[str, None] = {}
        for _, row in self._rows():
            seen[row[column].strip()[:MAX_FIELD_LENGTH]] = None
            if len(seen) > MAX_STREAMS:
                raise InputError(f"there are more than {MAX_STREAMS:,} fields; export fewer at a time")
        fields = list(seen)
        if missing := [field for field in self._layout.fields if field not in seen]:
            raise InputError(f"there is no column or field {list_names(missing)}, only {list_names(fields)}")
        options = replace(self._options, columns=self._layout.fields)
        chosen = {fields[index] for index in columns_to_read(list(range(len(fields))), fields, options)}
        chosen.update(self._layout.fields)
        if not chosen:
            raise InputError(f"no field holds usage: {list_names(fields)}; choose one with --column")
        if unused := [field for field in fields if field not in chosen]:
            self._recording.notes.append(f"fields left out: {list_names(unused)}; choose with --column")
        return chosen

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row of data, as wide as the header, with its line number."""
        layout = self._layout
        width, title = len(layout.header), layout.header[layout.times[0]]
        for line, row in islice(_parse_rows(self._read_lines(), layout.delimiter), layout.rows_above, None):
            if not any(row) or row[0].startswith("#"):
                continue
            if len(row) != width:
                if any(cell.strip() for cell in row[width:]):
                    raise InputError(f"line {line} has {len(row)} cells under {width} titles")
                row += [""] * (width - len(row))
            if row[layout.times[0]].strip().lower() in _SUMMARY_ROWS:
                continue
            if title and row[layout.times[0]].strip() == title:
                if [cell.strip() for cell in row[:width]] != layout.header:
                    raise InputError(f"line {line} starts another table; give each its own file")
                continue
            yield line, row

    def values(self, steady: dict[int, str] | None) -> Iterator[Value]:
        """With `steady`, a capacity that repeats its first value is left out. Without, usage is."""
        layout, parse_time = self._layout, self._times.parse
        keys = layout.labels if layout.name is None else [*layout.labels, layout.name]
        first, *second = layout.times
        for line, row in self._rows():
            key = tuple(row[index].strip() for index in keys) if keys else ()
            if self._fields is not None and key[-1] not in self._fields:
                continue
            when = row[first].strip() + (f" {row[second[0]].strip()}" if second else "")
            try:
                time = None
                for index, number, stream, unit, is_limit in self._columns.get(key) or self._add_streams(key):
                    text = row[index].strip()
                    if not is_limit if steady is None else is_limit and steady.get(number) == text:
                        continue
                    if (amount := self._amount(text, stream, unit)) is not None:
                        time = parse_time(when) if time is None else time
                        if is_limit and steady is not None:
                            steady.setdefault(number, text)
                        yield number, time, amount
            except ValueError as error:
                raise InputError(f"line {line}: {error}") from None

    def _add_streams(self, key: tuple[str, ...]) -> list[_Column]:
        layout = self._layout
        labels = {layout.header[index]: value for index, value in zip(layout.labels, key, strict=False)}
        if influx.is_influxql(layout.header) and "name" in labels:
            labels = influx.influxql_labels(labels)
        columns = self._columns[key] = []
        for index, role in layout.values.items():
            title = layout.header[index]
            if layout.name is None:
                stream = Stream.named(title, labels)
            elif len(layout.values) == 1:
                stream = Stream.named(key[-1], labels)
            else:
                stream = Stream.named(title, {**labels, layout.header[layout.name]: key[-1]})
            if stream.name in layout.fields:
                role = "available" if self._options.available else "used"
            elif stream.name in ("value", "gauge", influx.VALUE) and influx.MEASUREMENT in labels:
                stream.name = labels[influx.MEASUREMENT]  # A metric of Prometheus's, kept in InfluxDB.
                stream.labels = {title: cell for title, cell in labels.items() if title != influx.MEASUREMENT}
                stream.role = role_of(stream.name)
            stream.role = role or stream.role
            unit = unit_of(stream.name, self._options.unit)
            if unit == PERCENT and stream.role == "capacity":
                unit = None
            # With --capacity, a lone column named `cache size` is usage.
            is_limit = stream.role == "capacity" and not self._options.capacity
            columns.append(_Column(index, self._recording.add_stream(stream), stream, unit, is_limit))
        return columns

    def _amount(self, text: str, stream: Stream, unit: int | None) -> float | None:
        if len(text) < 19 and text.isdecimal():
            number = float(text)
        elif parsed := self._amounts.parse(text):
            number, unit = parsed[0], unit if parsed[1] is None else parsed[1]
        else:
            return None
        if unit is None:
            return number
        if stream.unit is not None and (stream.unit == PERCENT) != (unit == PERCENT):
            raise ValueError(f"{list_names([stream])} mixes percentages with sizes")
        stream.unit = min(unit, 1)
        return number * (unit or 1)
