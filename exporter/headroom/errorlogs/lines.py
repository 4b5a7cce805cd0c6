"""Cuts a stream of bytes into lines of bounded length, and remembers their numbers."""

from bisect import bisect_right

from headroom.errorlogs.clean import without_colours

MAX_LINE_BYTES = 4096  # A longer line is cut into pieces, like one that a terminal wrapped.


class Window:
    """The latest lines of a stream, without colours. A line ends at `\\n`, `\\r` or both."""

    def __init__(self) -> None:
        self.lines: list[bytes] = []
        self._first_number = 1
        self._continuations: list[int] = []  # Indexes of the pieces that do not start a line.
        self._unfinished = b""
        self._after_return = False

    def number(self, index: int) -> int:
        return self._first_number + index - bisect_right(self._continuations, index)

    def extend(self, block: bytes) -> None:
        text = self._unfinished + (block.removeprefix(b"\n") if self._after_return else block)
        self._after_return = block.endswith(b"\r")
        end = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        lines = without_colours(text[:end]).splitlines()
        if _may_hold_a_long_line(text):
            for line in lines:
                self._append_in_pieces(line)
        else:
            self.lines += lines
        cut = end + max(0, len(text) - end - 1) // MAX_LINE_BYTES * MAX_LINE_BYTES
        if cut > end:
            self._append_in_pieces(without_colours(text[end:cut]))
            self._continuations.append(len(self.lines))
        self._unfinished = text[cut:]

    def finish(self) -> None:
        if self._unfinished:
            self.extend(b"\n")

    def drop(self, count: int) -> None:
        """Forget the oldest lines."""
        self._first_number = self.number(count)
        self._continuations = [index - count for index in self._continuations if index > count]
        del self.lines[:count]

    def _append_in_pieces(self, line: bytes) -> None:
        self.lines.append(line[:MAX_LINE_BYTES])
        for start in range(MAX_LINE_BYTES, len(line), MAX_LINE_BYTES):
            self._continuations.append(len(self.lines))
            self.lines.append(line[start : start + MAX_LINE_BYTES])


def _may_hold_a_long_line(text: bytes) -> bool:
    step = MAX_LINE_BYTES // 2
    return any(text.find(b"\n", start, start + step) < 0 for start in range(0, len(text) - step, step))
