"""The prefilter: finds the few lines worth a pattern, at the speed of a substring search."""

import functools
import re
from collections.abc import Sequence

from headroom.core.signature import Signature
from headroom.errorlogs.clean import letters
from headroom.errorlogs.signatures import STEMS

MAX_CUE_LENGTH = 64
_NUMBER_ALONE = rb"%b(?<![\w./+-]%b)(?<!\d:%b)(?<!:\d\d,%b)(?![\w/%%-]|[.:]\d)"


class CueIndex:
    """Signatures, in the order in which they are tried, and the means to find their cues."""

    def __init__(self, signatures: Sequence[Signature]) -> None:
        self.signatures = signatures
        self._rows_by_cue: dict[bytes, list[int]] = {}
        for row, signature in enumerate(signatures):
            for cue in signature.cues.encode().split(b","):
                self._rows_by_cue.setdefault(letters(cue) or cue.strip(), []).append(row)
        self._cues_by_stem: dict[bytes, tuple[bytes, ...]] = {}
        self._number_finders: list[re.Pattern[bytes]] = []
        for cue in self._rows_by_cue:
            if cue.isdigit():
                self._number_finders.append(re.compile(_NUMBER_ALONE % ((cue,) * 4)))
            else:
                stem = next((stem for stem in STEMS if stem in cue), cue)
                self._cues_by_stem[stem] = (*self._cues_by_stem.get(stem, ()), cue)

    def word_finders(self, flat: bytes) -> list[re.Pattern[bytes]]:
        """The finders that match in `flat`, a text's letters without its newlines."""
        return [
            finder
            for stem, cues in self._cues_by_stem.items()
            if (at := flat.find(stem)) >= 0 and (finder := _word_finder(stem, cues)).search(flat, at)
        ]

    def number_finders(self, raw: bytes) -> list[re.Pattern[bytes]]:
        """The finders of a status or exit code that stands alone in `raw`: not in a time, address or id."""
        return [finder for finder in self._number_finders if finder.search(raw)]

    def cued(self, lines: Sequence[bytes], index: int, span: range) -> list[Signature]:
        """The signatures with a cue in the line at `index`, which may wrap onto the others of `span`."""
        before = letters(b"".join(lines[span.start : index]))[-MAX_CUE_LENGTH:]
        after = letters(b"".join(lines[index + 1 : span.stop]))[:MAX_CUE_LENGTH]
        text = before + letters(lines[index]) + after + b" " + lines[index]
        rows = {row for cue, rows in self._rows_by_cue.items() if cue in text for row in rows}
        return [self.signatures[row] for row in sorted(rows)]


@functools.cache
def _word_finder(stem: bytes, cues: tuple[bytes, ...]) -> re.Pattern[bytes]:
    """Matches a stem where it is part of a cue. Starting with a literal keeps `re` on its fast path."""
    by_letter_before: dict[bytes, list[bytes]] = {}
    for cue in cues:
        before, _, after = cue.partition(stem)
        test = b"(?<=%b%b)(?=%b)" % (before, stem, after) if before else after
        by_letter_before.setdefault(before[-1:], []).append(test)
    groups = (
        b"(?<=%b%b)(?%b%b)" % (letter, stem, b":" if letter else b"=", b"|".join(tests))
        for letter, tests in by_letter_before.items()
    )
    return re.compile(b"%b(?:%b)" % (stem, b"|".join(groups)))
