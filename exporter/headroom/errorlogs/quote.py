"""Reduces an error line to the words that its signature spells out, and the figures taken from it.

The rest of a line may hold keys, cookies or prompts in any form, so nothing is masked: text is quoted only
where a literal of a pattern, or a figure's placeholder, matched it. What a wildcard matched never is.
"""

import functools
import re
from collections.abc import Iterable, Iterator, Sequence

from headroom.errorlogs.signature import compiled

MAX_QUOTE_LENGTH = 400
OMISSION = "..."

# One element of a pattern, with its quantifier. Whatever is not recognised here is treated as a wildcard.
_ELEMENT = re.compile(
    r"""(?P<lookaround>\(\?<?[=!])
    |(?P<opening>\((?:\?(?:P<\w+>|[a-z-]*:))?)
    |(?P<closing>\)(?:[?*+]|\{[\d,]+\})?\??)
    |(?P<figure><[a-z]+>)
    |(?:(?P<literal>\\\W|\[[A-Za-z']{1,8}\]|[^\\\[.~|^$])|\\.|\[\^?(?:\\.|[^\]\\])+\]|.)
     (?P<quantifier>(?:[?*+]|\{[\d,]+\})\??)?""",
    re.VERBOSE,
)
_FEW_REPEATS = re.compile(r"\)(?:\?|\{(?:\d,)?[123]\})?\??")
_PUNCTUATION = re.compile(r"""[\s.,:;=_()\[\]"'/|!-]{0,4}""", re.ASCII)
_QUOTABLE = "quotable"


def quote(text: str, matches: Iterable[tuple[str, re.Match[str]]], start: int = 0) -> str:
    """The quotable parts of `text`, in order, with an ellipsis for each part left out between them.

    `matches` pairs a pattern with its match, made in `text` or in another reading of it. Where that leaves
    the place in doubt, the first from offset `start` on is taken.
    """
    spans = []
    for pattern, match in matches:
        offset = match.start() if text.startswith(match.string) else text.find(match[0], start)
        if offset >= 0 or (offset := text.find(match[0])) >= 0:
            spans += [(offset + first, offset + last) for first, last in _quotable_spans(pattern, match)]
    phrases, end = [""], 0
    for first, last in sorted(spans):
        if _PUNCTUATION.fullmatch(text, end, max(first, end)):
            phrases[-1] += text[end:last]
        else:
            phrases.append(text[first:last])
        end = max(end, last)
    trimmed = (" ".join(phrase.split()).lstrip(" .,:;)").rstrip(" .,:;([") for phrase in phrases)
    quoted = f" {OMISSION} ".join(phrase for phrase in trimmed if any(map(str.isalnum, phrase)))
    return (
        quoted if len(quoted) <= MAX_QUOTE_LENGTH else quoted[: MAX_QUOTE_LENGTH - len(OMISSION)] + OMISSION
    )


def _quotable_spans(pattern: str, match: re.Match[str]) -> Iterator[tuple[int, int]]:
    """Where literals and figures matched, counted from the start of the match."""
    if marked := compiled(_with_quotable_groups(pattern)).match(match.string, match.start(), match.endpos):
        for name, text in marked.groupdict().items():
            if name.startswith(_QUOTABLE) and text and text.strip():
                yield marked.start(name) - match.start(), marked.end(name) - match.start()


@functools.cache
def _with_quotable_groups(pattern: str) -> str:
    """The same pattern, with a named group around each run of literals and figures."""
    elements = list(_ELEMENT.finditer(pattern))
    parts, in_run = [], False
    for number, (element, is_quotable) in enumerate(
        zip(elements, _which_are_quotable(elements), strict=True)
    ):
        if is_quotable != in_run:
            parts.append(f"(?P<{_QUOTABLE}{number}>" if is_quotable else ")")
        parts.append(element[0])
        in_run = is_quotable
    return "".join(parts) + ")" * in_run


def _which_are_quotable(elements: Sequence[re.Match[str]]) -> list[bool]:
    """Literals and figures are, except in a lookaround or a group that repeats enough to spell a secret."""
    quotable: list[bool] = []
    openings: list[int] = []
    for index, element in enumerate(elements):
        quotable.append(
            bool(element["figure"] or (element["literal"] and element["quantifier"] in (None, "?")))
        )
        if element["lookaround"] or element["opening"]:
            openings.append(index)
        elif element["closing"]:
            opening = openings.pop()
            if elements[opening]["lookaround"] or not _FEW_REPEATS.fullmatch(element["closing"]):
                quotable[opening:] = [False] * (index + 1 - opening)
    return quotable
