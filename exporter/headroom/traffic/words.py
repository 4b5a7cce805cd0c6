"""Tells a name that a person chose, such as `bert-base-uncased`, from a random token.

It compares two description lengths, in bits: the text as words, abbreviations and small numbers, and as
random characters of its alphabet. The text is a name if the first is shorter ("cheaper"). Few random strings
compress under any fixed code, so this needs no list of token formats.
"""

import functools
import math
import re
import string
from collections import Counter
from itertools import pairwise

from headroom.traffic.vocabulary import WORDS

MAX_NAME_LENGTH = 80
MAX_NUMBER_DIGITS = 5
MIN_COMPOUND_LETTERS = 3
MIN_WORD_LETTERS = 4  # Shorter words turn up in random text.

KNOWN_WORD_BITS = 8.0
ABBREVIATION_BITS_PER_LETTER = 5.7
DIGIT_BITS = 4.0
SEPARATOR_BITS = 2.0
SEPARATOR_CHANGE_BITS = 5.0  # People keep to `-` or to `_`; base64url mixes them.
UNSEPARATED_BITS = 2.0  # For a piece that follows another directly, as in `resnet50` or `MiniLM`.
CAPITALS_BITS = 3.0

# A name must be this much cheaper than random text. Short ones give too little evidence, and get credit.
BREAK_EVEN_LENGTH = 12
SAVING_BITS_PER_CHARACTER = 1.25
MAX_REQUIRED_SAVING_BITS = 12.0
# No stretch of a name may be this much dearer than random text.
MAX_EXCESS_BITS = 12.0

_NAME = re.compile(rf"[A-Za-z0-9._:-]{{1,{MAX_NAME_LENGTH}}}")
_SEPARATED = re.compile(r"[A-Za-z0-9]+|.")
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+|.")
_DATE = re.compile(r"20[0-9]{2}(?:0[1-9]|1[0-2])[0-3][0-9]")
_HEXADECIMAL = re.compile(
    r"(?<![a-z0-9])(?=[0-9]{0,80}[a-f])(?=[a-f]{0,80}[0-9])[0-9a-f]{7,}(?![a-z0-9])", re.I
)
_MIXED_CASE_BASE64 = re.compile(r"(?=.*[a-z])(?=.*[A-Z])[A-Za-z0-9_-]{20,}")
_WORD_EDGE = " "


def is_name(text: str) -> bool:
    """Whether `text` reads as words, abbreviations and small numbers."""
    if not _NAME.fullmatch(text) or _HEXADECIMAL.search(text):
        return False
    # Known words must not pay for a token beside them, as in `webhook-secret-TOKEN`.
    parts = _SEPARATED.findall(text)
    unknown = [index for index, part in enumerate(parts) if part.isalnum() and part.lower() not in WORDS]
    if not unknown:
        return True
    # Pricing lets one such token in 100,000 through, and a busy route sees that many in a minute.
    if _MIXED_CASE_BASE64.fullmatch(text) and not any(map(_is_long_word, _PIECE.findall(text))):
        return False
    suspects = {"".join(parts[unknown[0] : unknown[-1] + 1]), *(parts[index] for index in unknown)}
    return _is_cheaper_as_words(text) and all(
        _is_cheaper_as_words(suspect) for suspect in suspects - {text} if len(suspect) >= BREAK_EVEN_LENGTH
    )


def _is_long_word(piece: str) -> bool:
    return len(piece) >= MIN_WORD_LETTERS and piece.lower() in WORDS


def _is_cheaper_as_words(text: str) -> bool:
    random_bits = _bits_per_random_character(text)
    changes = sum(first != second for first, second in pairwise(re.findall("[-_]", text)))
    saving, excess = -SEPARATOR_CHANGE_BITS * changes, 0.0
    follows_piece = False
    for piece in _PIECE.findall(text):
        is_separator = not piece.isalnum()
        bits = SEPARATOR_BITS if is_separator else _piece_bits(piece) + UNSEPARATED_BITS * follows_piece
        follows_piece = not is_separator
        saved = len(piece) * random_bits - bits
        saving += saved
        excess = max(0.0, excess - saved)
        if excess > MAX_EXCESS_BITS:
            return False
    return saving >= min(
        MAX_REQUIRED_SAVING_BITS, (len(text) - BREAK_EVEN_LENGTH) * SAVING_BITS_PER_CHARACTER
    )


def _bits_per_random_character(text: str) -> float:
    """For the smallest alphabet of letters, with or without capitals and digits, that could give `text`."""
    letters = 26 if text.islower() or text.isupper() else 52
    return math.log2(letters + 10 * any(map(str.isdigit, text)))


def _piece_bits(piece: str) -> float:
    if piece.isdigit():
        if len(piece) <= MAX_NUMBER_DIGITS:
            return 1 + DIGIT_BITS * len(piece)
        return 3 * DIGIT_BITS if _DATE.fullmatch(piece) else math.inf
    word = piece.lower()
    bits = _word_bits(word)
    # Two words run together, as in `healthcheck`.
    for cut in range(MIN_COMPOUND_LETTERS, len(word) - MIN_COMPOUND_LETTERS + 1):
        if word[:cut] in WORDS or word[cut:] in WORDS:
            bits = min(bits, _word_bits(word[:cut]) + _word_bits(word[cut:]))
    return bits + CAPITALS_BITS * (word != piece)


def _word_bits(word: str) -> float:
    """The price of a known word, of its spelling, or of an abbreviation, whichever is least."""
    spelled = sum(map(_letter_pair_bits().__getitem__, pairwise(f"{_WORD_EDGE}{word}{_WORD_EDGE}")))
    abbreviated = 1 + ABBREVIATION_BITS_PER_LETTER * len(word)
    return min(spelled, abbreviated, KNOWN_WORD_BITS if word in WORDS else math.inf)


@functools.cache
def _letter_pair_bits() -> dict[tuple[str, str], float]:
    """How surprising each letter is after each other, going by the vocabulary."""
    letters = string.ascii_lowercase + _WORD_EDGE
    counts = Counter(pair for word in WORDS for pair in pairwise(f"{_WORD_EDGE}{word}{_WORD_EDGE}"))
    smoothed = {(first, second): counts[first, second] + 0.2 for first in letters for second in letters}
    totals = {first: sum(smoothed[first, second] for second in letters) for first in letters}
    return {pair: math.log2(totals[pair[0]] / count) for pair, count in smoothed.items()}
