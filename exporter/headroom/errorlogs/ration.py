"""Bounds the CPU spent on patterns, which cost a thousand times what the prefilter does.

Without it, a flood of errors would take the CPU from the server that prints them. As the allowance runs
down it goes to the lines most likely to be news, so that a flood of one message does not hide another.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

Novelty = Literal["repeat", "new shape", "new phrase", "new short phrase"]

MAX_SECONDS = 1.5
SECONDS_A_BYTE = 5e-9
LIVE_SHARE = 0.02
_RESERVES: dict[Novelty, float] = {"repeat": 1.1, "new shape": 0.5, "new phrase": 0.2, "new short phrase": 0}


class Ration:
    """The CPU time left for matching patterns. It grows with each byte read."""

    def __init__(self, *, live: bool) -> None:
        """A `live` stream also gains CPU time as the clock runs, since it may print little but errors."""
        self._seconds = MAX_SECONDS
        self._share = LIVE_SHARE if live else 0
        self._earned_at = time.monotonic()

    def earn(self, bytes_read: int) -> None:
        now = time.monotonic()
        earned = bytes_read * SECONDS_A_BYTE + (now - self._earned_at) * self._share
        self._seconds, self._earned_at = min(MAX_SECONDS, self._seconds + earned), now

    def allows(self, novelty: Novelty) -> bool:
        return self._seconds > _RESERVES[novelty]

    @contextmanager
    def spending(self) -> Iterator[None]:
        started = time.thread_time()
        yield
        self._seconds -= time.thread_time() - started
