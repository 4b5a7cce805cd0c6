"""Judges one line, with its neighbours, against the table of signatures."""

import re
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from headroom.core.evidence import Evidence
from headroom.core.log_phrases import EXCEPTION_NAME
from headroom.core.signature import Signature
from headroom.errorlogs import clean
from headroom.errorlogs.advice import advice_in
from headroom.errorlogs.cues import CueIndex
from headroom.errorlogs.figures import figure_matches, is_fragmentation, read_figures
from headroom.errorlogs.mentions import is_mention, is_recovery
from headroom.errorlogs.quote import quote
from headroom.errorlogs.signature import compiled

MAX_MATCHES_A_LINE = 4
MAX_MATCH_LENGTH = 400
MAX_MESSAGE_REACH = 1000
# A retry does not undo a full disk or a refused request.
_RECOVERABLE = ("gpu_oom", "neuron_oom", "host_oom", "kv_cache")


class _View(NamedTuple):
    """One way to read the text around a line, and where in it that line is."""

    text: str
    start: int
    end: int


def examine(table: CueIndex, lines: Sequence[bytes], index: int, line_number: int) -> Evidence | None:
    """What the line at `index` proves. The others serve to mend wrapping and to supply figures."""
    span = clean.unwrapped(lines, index)
    views = _views(lines, index, span)
    for signature in table.cued(lines, index, span):
        reports = _reports(signature, views)
        if not reports or (signature.after and not _follows(signature, lines[: index + 1])):
            continue
        match = reports[0]
        start, message = _message(match)
        texts = [message[match.start() - start :], *(_message(report)[1] for report in reports)]
        if signature.more_lines:
            texts.append(_with_following(signature, match, lines[index + 1 :]))
        texts = list(dict.fromkeys(texts))
        fields = read_figures(signature, match, texts)
        return Evidence(
            cause=signature.cause,
            fields=fields,
            line=clean.excerpt(message, match.start() - start),
            certainty=signature.certainty,
            fragmentation=is_fragmentation(fields),
            signature=signature.name,
            program=signature.program,
            recovered=signature.recovered
            or (signature.cause in _RECOVERABLE and any(is_recovery(_message(each)[1]) for each in reports)),
            line_number=line_number,
            quote=_quote(signature, match, texts, lines[index + 1 :]),
            advice=advice_in(_with_following(signature, match, lines[index + 1 :])),
        )
    return None


def _follows(signature: Signature, lines: Sequence[bytes]) -> bool:
    return any(compiled(signature.after).search(clean.plain(line[:MAX_MESSAGE_REACH])) for line in lines)


def _views(lines: Sequence[bytes], index: int, span: range) -> list[_View]:
    """Mended as if broken inside a word, then between words, and last as written."""
    line = clean.plain(lines[index])
    views = []
    if len(span) > 1:
        *widths, last_width = (len(lines[i]) for i in span)
        inside_words = len(set(widths)) == 1 and last_width <= widths[0]
        for joint in (b"", b" ") if inside_words else (b" ", b""):
            start = len(clean.plain(joint.join(lines[span.start : index])))
            text = clean.plain(joint.join(lines[span.start : span.stop]))
            views.append(_View(text, start, start + len(line) + 1))
    return [*views, _View(line, 0, len(line))]


def _reports(signature: Signature, views: Sequence[_View]) -> list[re.Match[str]]:
    """The signature's match in each view, unless one of them shows the line to be harmless."""
    reports = []
    for text, start, end in views:
        found = compiled(signature.pattern).finditer(
            text, max(0, start - MAX_MATCH_LENGTH), end + MAX_MATCH_LENGTH
        )
        touching = [match for match in found if match.start() < end and match.end() > start]
        matches = [
            match
            for match in touching[:MAX_MATCHES_A_LINE]
            if not signature.given or compiled(signature.given).search(_message(match)[1])
        ]
        report = next((match for match in matches if not _is_harmless(signature, match)), None)
        if matches and report is None:
            return []
        reports += [report] if report else []
    return reports


def _quote(
    signature: Signature, match: re.Match[str], texts: Sequence[str], following: Sequence[bytes]
) -> str:
    """Quote what each of the signature's patterns matched in the message."""
    start, message = _message(match)
    offset = match.start() - start
    found = [match, *islice(match.re.finditer(message, match.end() - start), MAX_MATCHES_A_LINE)]
    matches = [(signature.pattern, each) for each in found] + list(figure_matches(signature, match, texts))
    for pattern in filter(None, (signature.given, signature.details)):
        if words := compiled(pattern).search(message):
            matches.append((pattern, words))
    if exception := compiled(EXCEPTION_NAME).search(message, 0, offset):
        matches.append((EXCEPTION_NAME, exception))
    if signature.more_lines:
        message += _with_following(signature, match, following)[len(message) - offset :]
    return quote(message, matches, offset)


def _with_following(signature: Signature, match: re.Match[str], following: Sequence[bytes]) -> str:
    """The text from the match on, through the signature's further lines."""
    rest = match.string[match.start() : match.end() + 2 * MAX_MESSAGE_REACH].split("\n")
    lines = [*rest, *map(clean.plain, following[: signature.more_lines])]
    return "\n".join(lines[: 1 + signature.more_lines])


def _is_harmless(signature: Signature, match: re.Match[str]) -> bool:
    ruled_out = signature.unless and compiled(signature.unless).search(_message(match)[1])
    return bool(ruled_out) or is_mention(match)


def _message(match: re.Match[str]) -> tuple[int, str]:
    """The match's own line and its offset: a JSON record may hold a whole traceback."""
    text = match.string
    start = max(text.rfind("\n", 0, match.start()) + 1, match.start() - MAX_MESSAGE_REACH)
    rest = text[match.end() : match.end() + MAX_MESSAGE_REACH].partition("\n")[0]
    return start, text[start : match.end()] + rest
