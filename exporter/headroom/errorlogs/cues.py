"""The prefilter: finds the few lines worth a pattern, at the speed of a substring search."""

import functools
import re
from collections.abc import Sequence

from headroom.errorlogs.clean import letters
from headroom.errorlogs.signature import Signature
from headroom.errorlogs.signatures import SIGNATURES, STEMS

MAX_CUE_LENGTH = 64


@functools.cache
def _rows_by_cue() -> dict[bytes, list[int]]:
    rows: dict[bytes, list[int]] = {}
    for row, signature in enumerate(SIGNATURES):
        for cue in signature.cues.encode().split(b","):
            rows.setdefault(letters(cue) or cue.strip(), []).append(row)
    return rows


@functools.cache
def _cues_by_stem() -> dict[bytes, list[bytes]]:
    cues: dict[bytes, list[bytes]] = {}
    for cue in _rows_by_cue():
        if not cue.isdigit():
            cues.setdefault(next((stem for stem in STEMS if stem in cue), cue), []).append(cue)
    return cues


@functools.cache
def _word_finder(stem: bytes) -> re.Pattern[bytes]:
    """Matches a stem where it is part of a cue. Starting with a literal keeps `re` on its fast path."""
    by_letter_before: dict[bytes, list[bytes]] = {}
    for cue in _cues_by_stem()[stem]:
        before, _, after = cue.partition(stem)
        test = b"(?<=%b%b)(?=%b)" % (before, stem, after) if before else after
        by_letter_before.setdefault(before[-1:], []).append(test)
    groups = (
        b"(?<=%b%b)(?%b%b)" % (letter, stem, b":" if letter else b"=", b"|".join(tests))
        for letter, tests in by_letter_before.items()
    )
    return re.compile(b"%b(?:%b)" % (stem, b"|".join(groups)))


def word_finders(flat: bytes) -> list[re.Pattern[bytes]]:
    """The finders that match in `flat`, a text's letters without its newlines."""
    starts = ((stem, flat.find(stem)) for stem in _cues_by_stem())
    return [_word_finder(stem) for stem, at in starts if at >= 0 and _word_finder(stem).search(flat, at)]


@functools.cache
def _number_finders() -> list[re.Pattern[bytes]]:
    alone = rb"%b(?<![\w./+-]%b)(?<!\d:%b)(?<!:\d\d,%b)(?![\w/%%-]|[.:]\d)"
    return [re.compile(alone % ((cue,) * 4)) for cue in _rows_by_cue() if cue.isdigit()]


def number_finders(raw: bytes) -> list[re.Pattern[bytes]]:
    """The finders of a status or exit code that stands alone in `raw`: not in a time, address or id."""
    return [finder for finder in _number_finders() if finder.search(raw)]


def cued(lines: Sequence[bytes], index: int, span: range) -> list[Signature]:
    """The signatures with a cue in the line at `index`, which may wrap onto the others of `span`."""
    before = letters(b"".join(lines[span.start : index]))[-MAX_CUE_LENGTH:]
    after = letters(b"".join(lines[index + 1 : span.stop]))[:MAX_CUE_LENGTH]
    text = before + letters(lines[index]) + after + b" " + lines[index]
    rows = {row for cue, rows in _rows_by_cue().items() if cue in text for row in rows}
    return [SIGNATURES[row] for row in sorted(rows)]
