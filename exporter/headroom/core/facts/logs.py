"""Facts about followed logs."""

from dataclasses import dataclass
from typing import Literal

import msgspec

from headroom.core.evidence import Evidence


class SkippedLog(msgspec.Struct, frozen=True):
    """A fact: how much of one followed log came too fast to be read line by line."""

    source: str
    kind: Literal["error", "access"]
    skipped_bytes: int  # Since the log was first followed. It never falls.


@dataclass(frozen=True, slots=True)
class LoggedErrors:
    """A fact: the error lines of one cause in one log."""

    log: str  # What to call it in a sentence. Printable.
    cause: str
    count: int  # Since headroom started.
    latest: tuple[Evidence, ...]  # The last few, oldest first.
