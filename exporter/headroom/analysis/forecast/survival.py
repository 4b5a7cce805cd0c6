"""What a pool has come through: the lows in its history that it came back from without running out."""

from collections.abc import Iterator
from heapq import nsmallest

import msgspec

from headroom.analysis.forecast.history import UsageHistory
from headroom.core.units import DAY, HOUR, MINUTE

REMEMBERED_SECONDS = 8 * DAY  # A job that runs nightly, or on weekdays only, is seen twice in this time.
NEW_GROUND_RATIO = 0.2  # How far past a survived low a pool must be to be news, of what is left.
# A low is recent for this many times as long as the rise, so an hour's growth is compared with yesterday.
RECENT_WINDOWS = 24
ERRATIC_NEW_GROUND_RATIO = 0.5  # The same for single peaks, which scatter more than a trend does.
REBOUND_RATIO = 0.03  # Of capacity. Unless this much came back, a low was only a wobble on the way down.
SETTLED_SECONDS = HOUR  # A more recent low may be part of what is happening now.
REFRESH_SECONDS = 10 * MINUTE

NEVER = float("-inf")


class Survival(msgspec.Struct):
    """Reads a pool's history back to the last time that it ran out. Amounts are what was available."""

    ran_out_at: float = NEVER
    paged_at: float = NEVER  # The latest sample at which a trend was paging.
    ran_out_under: float = 0.0  # A low under this probably ended in a failure.
    lowest_two: list[float] = []  # What `lowest` last found,
    lowest_at: float = NEVER  # and when.

    def forget(self, now: float) -> None:
        """The pool has run out, so nothing up to now is evidence of safety."""
        self.ran_out_at, self.lowest_two = now, []

    def is_familiar(
        self, history: UsageHistory, began_at: float, seconds: float, left: float, consumed: float
    ) -> bool:
        """Had the pool come back from about this low, before the rise that has now left `left`?

        Twice in eight days is a habit. Once is enough only if it was lately, as with the previous tooth of
        a sawtooth, and if it raised no page: after a page, somebody may have come to the rescue.
        """
        near = left + NEW_GROUND_RATIO * min(left, consumed)
        if not history.was_under(near, began_at):  # As on every new record, and much quicker to tell.
            return False
        lately = max(began_at - RECENT_WINDOWS * seconds, self.paged_at)
        for since, times in ((lately, 1), (began_at - REMEMBERED_SECONDS, 2)):
            for low in self._lows(history, since, began_at, consumed / 2):
                times -= low < near
                if not times:
                    return True
        return False

    def lowest(self, history: UsageHistory, now: float, capacity: float) -> list[float]:
        """The two lowest levels that the pool has come back from, lowest first, leaving out the last hour."""
        if now - self.lowest_at >= REFRESH_SECONDS:
            lows = self._lows(
                history, now - REMEMBERED_SECONDS, now - SETTLED_SECONDS, REBOUND_RATIO * capacity
            )
            self.lowest_two, self.lowest_at = nsmallest(2, lows), now
        return self.lowest_two

    def _lows(self, history: UsageHistory, since: float, before: float, rebound: float) -> Iterator[float]:
        """The bottom of each dip that both fell and came back by `rebound` in this time, newest first."""
        later_high, bottom = NEVER, None
        since = max(self.ran_out_at, since)
        for low, high in history.newest_first(since, before):
            if low < self.ran_out_under:
                return
            if bottom is None:
                if high > later_high:
                    later_high = high
                if later_high - low >= rebound:
                    bottom = low
            elif high - bottom >= rebound:  # Not the bucket that held the rebound, so this is the fall.
                yield min(bottom, low)
                later_high, bottom = high, None
            elif low < bottom:
                bottom = low
        if bottom is not None and since < history.tiers[-1].ends[0]:
            yield bottom  # The fall came before the first sample.
