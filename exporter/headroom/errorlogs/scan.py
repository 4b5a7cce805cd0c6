"""Streams a log past the signatures, in constant memory and bounded time a byte."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate

from headroom.core.evidence import Evidence
from headroom.core.signature import Signature
from headroom.errorlogs import clean
from headroom.errorlogs.cues import MAX_CUE_LENGTH
from headroom.errorlogs.lines import Window
from headroom.errorlogs.match import examine
from headroom.errorlogs.ration import Novelty, Ration
from headroom.errorlogs.table import table_with

BLOCK_BYTES = 64 * 1024
LINES_BEFORE, LINES_AFTER = 4, 16
NEIGHBOUR_BYTES = 2048
MAX_HITS_A_BLOCK = 400
MAX_SHAPES, MAX_PHRASES = 256, 2048
SHORT_LINE_BYTES = 1024
PHRASE_REACH = 10


class Scanner:
    """Finds evidence in one stream of bytes, by the general signatures and those that it is given.

    It answers as soon as a line ends. A `patient` one, for a finished log, waits for the lines that
    follow, which may hold the figures, so that its answers do not depend on how the stream is cut.
    """

    def __init__(self, server_signatures: tuple[Signature, ...], *, patient: bool = False) -> None:
        self._table = table_with(server_signatures)
        self.sampled = False  # In a flood of suspect lines, some were passed over.
        self._lines_held = LINES_AFTER if patient else 0
        self._ration = Ration(live=not patient)
        self._window = Window()
        self._lines = self._window.lines
        self._judged = 0  # How many of `_lines` are kept only as context.
        self._verdicts: dict[int, Evidence | None] = {}
        self._phrases: set[int] = set()

    @property
    def lines_read(self) -> int:
        return self._window.number(len(self._lines)) - 1

    def feed(self, chunk: bytes) -> list[Evidence]:
        found = []
        for start in range(0, len(chunk), BLOCK_BYTES):
            block = chunk[start : start + BLOCK_BYTES]
            self._ration.earn(len(block))
            self._window.extend(block)
            found += self._scan(self._lines_held)
        return found

    def flush(self) -> list[Evidence]:
        """Judge what is left at the end of the stream."""
        self._window.finish()
        return self._scan(0)

    def _scan(self, lines_held: int) -> list[Evidence]:
        due = range(self._judged, len(self._lines) - lines_held)
        if not due:
            return []
        suspects = dict(self._suspects(due))
        found = [self._judge(index, suspects[index]) for index in sorted(suspects)]
        self._judged = min(due.stop, LINES_BEFORE)
        self._window.drop(due.stop - self._judged)
        return [evidence for evidence in found if evidence]

    def _suspects(self, due: range) -> Iterator[tuple[int, bytes]]:
        """Each line with a cue, and the phrase around that cue."""
        raw = b"\n".join(self._lines)
        lettered = clean.letters(raw)
        flat = lettered.replace(b"\n", b"")
        words, numbers = self._table.word_finders(flat), self._table.number_finders(raw)
        most = MAX_HITS_A_BLOCK // max(1, len(words) + len(numbers))
        if words:
            ends = list(accumulate(map(len, lettered.split(b"\n"))))
            for finder in words:
                for index, match in self._hits(finder, flat, ends, due, most):
                    yield index, flat[max(0, match.start() - PHRASE_REACH) : match.end() + PHRASE_REACH // 2]
        if numbers:
            ends = list(accumulate(len(line) + 1 for line in self._lines))
            for finder in numbers:
                for index, match in self._hits(finder, raw, ends, due, most):
                    yield index, raw[max(0, match.start() - PHRASE_REACH // 2) : match.end()]

    def _hits(
        self, finder: re.Pattern[bytes], text: bytes, ends: list[int], due: range, most: int
    ) -> Iterator[tuple[int, re.Match[bytes]]]:
        """The first match to end in each line. `ends` holds each line's end in `text`."""
        position = max(0, ends[due.start - 1] - MAX_CUE_LENGTH) if due.start else 0
        for _ in range(most):
            match = finder.search(text, position)
            if not match or (index := bisect_right(ends, match.end() - 1)) >= due.stop:
                return
            if index >= due.start:
                yield index, match
            position = ends[index] if index >= due.start else match.end()
        self.sampled = True

    def _judge(self, index: int, phrase: bytes) -> Evidence | None:
        line = self._lines[index]
        shape = hash((clean.shape(line), phrase))
        if shape in self._verdicts:
            if not self._ration.allows("repeat"):
                return self._verdicts[shape]
        elif not self._ration.allows(self._novelty(index, phrase)):
            self.sampled = True
            return None
        if len(self._verdicts) >= MAX_SHAPES:
            self._verdicts.clear()
        if len(self._phrases) >= MAX_PHRASES:
            self._phrases.clear()
        self._phrases.add(hash(phrase))
        with self._ration.spending():
            before = _within(self._lines[max(0, index - LINES_BEFORE) : index][::-1], -1)[::-1]
            after = _within(self._lines[index + 1 : index + 1 + LINES_AFTER], 1)
            self._verdicts[shape] = examine(
                self._table, [*before, line, *after], len(before), self._window.number(index)
            )
        return self._verdicts[shape]

    def _novelty(self, index: int, phrase: bytes) -> Novelty:
        if hash(phrase) in self._phrases:
            return "new shape"
        size = sum(map(len, self._lines[max(0, index - 1) : index + 1]))
        return "new phrase" if size > SHORT_LINE_BYTES else "new short phrase"


def _within(lines: list[bytes], direction: int) -> list[bytes]:
    """The nearest `NEIGHBOUR_BYTES` of the lines on one side."""
    kept, room = [], NEIGHBOUR_BYTES
    for line in lines:
        kept.append(line[:room] if direction > 0 else line[-room:])
        room -= len(line)
        if room <= 0:
            break
    return kept
