"""Puts the general signatures and the model servers' own into one table."""

import functools
from collections.abc import Sequence
from dataclasses import replace

from headroom.core.signature import Signature
from headroom.errorlogs.cues import CueIndex
from headroom.errorlogs.signatures import GENERAL_SIGNATURES


@functools.cache
def table_with(server_signatures: tuple[Signature, ...]) -> CueIndex:
    """Every signature, by priority."""
    by_name: dict[str, list[Signature]] = {}
    for row in sorted(GENERAL_SIGNATURES + server_signatures, key=lambda row: row.priority):
        by_name.setdefault(row.name, []).append(row)
    return CueIndex(tuple(map(_merged, by_name.values())))


def _merged(rows: Sequence[Signature]) -> Signature:
    """One row for an event that several servers word differently. The first gives the other columns."""
    *others, last = rows
    if not others:
        return last
    return replace(
        rows[0],
        program=f"{', '.join(row.program for row in others)} or {last.program}",
        cues=", ".join(row.cues for row in rows),
        pattern="|".join(row.pattern for row in rows),
    )
