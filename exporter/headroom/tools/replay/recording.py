"""One input's values, held on disk so that any length, in any order, takes the same memory."""

import sqlite3
from collections.abc import Iterable, Iterator
from typing import Literal

from headroom.core.errors import InputError
from headroom.tools.replay.names import Stream

MAX_STREAMS = 2000
MAX_VALUES = 100_000_000
MAX_NAME_LENGTH = 32_768  # Of one series, with its labels.
MAX_TOTAL_NAME_LENGTH = 8_000_000

Value = tuple[int, float, float]  # The stream's index, time, amount.


class Recording:
    """The streams of one input, their values, and notes for the user on how it was read."""

    def __init__(self) -> None:
        self.streams: list[Stream] = []
        self.notes: list[str] = []
        self._total_name_length = 0
        # A database without a name lives in a 2 MB cache, and spills to a file that is already unlinked.
        self._database = sqlite3.connect("")
        self._database.executescript(
            "PRAGMA journal_mode = OFF;"
            "CREATE TABLE samples (stream INTEGER, time REAL, amount REAL,"
            " PRIMARY KEY (stream, time, amount)) WITHOUT ROWID"
        )

    def add_stream(self, stream: Stream) -> int:
        """Return the stream's index."""
        if len(self.streams) == MAX_STREAMS:
            raise InputError(f"there are more than {MAX_STREAMS:,} series; replay fewer at a time")
        self._total_name_length += (length := len(str(stream)))
        if length > MAX_NAME_LENGTH:
            raise InputError(f"a series has more than {MAX_NAME_LENGTH:,} characters of name and labels")
        if self._total_name_length > MAX_TOTAL_NAME_LENGTH:
            raise InputError(f"the series have more than {MAX_TOTAL_NAME_LENGTH:,} characters of labels")
        self.streams.append(stream)
        return len(self.streams) - 1

    def add(self, values: Iterable[Value]) -> None:
        try:
            self._database.executemany(
                "INSERT OR IGNORE INTO samples VALUES (?, ?, ?)", self._counted(values)
            )
        except sqlite3.OperationalError as error:
            raise InputError(f"cannot sort it on disk: {error}; set TMPDIR to a disk with room") from None

    def _counted(self, values: Iterable[Value]) -> Iterator[Value]:
        streams = self.streams
        for count, value in enumerate(values, self._database.total_changes):
            if count == MAX_VALUES:
                raise InputError(f"there are more than {MAX_VALUES:,} values; replay a shorter span")
            streams[value[0]].count += 1
            yield value

    def read(self, stream: Stream, pick: Literal["min", "max"]) -> Iterator[tuple[float, float]]:
        """(time, amount), in order. `pick` chooses among the amounts of one time."""
        query = f"SELECT time, {pick}(amount) FROM samples WHERE stream = ? GROUP BY time ORDER BY time"
        return self._database.execute(query, (self.streams.index(stream),))

    def extent(self, stream: Stream) -> tuple[float, float, int, float]:
        """The first and last times, how many different times there are, and the greatest amount."""
        query = (
            "SELECT min(time), max(time), count(*), max(most)"
            " FROM (SELECT time, max(amount) AS most FROM samples WHERE stream = ? GROUP BY time)"
        )
        first, last, times, most = self._database.execute(query, (self.streams.index(stream),)).fetchone()
        return first, last, times, most

    def close(self) -> None:
        self._database.close()
