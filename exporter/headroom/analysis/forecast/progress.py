"""Tells, from one sample to the next, whether a fill is still going on. Trends are too coarse for that."""

import msgspec

from headroom.analysis.forecast.trend import Trend

MIN_STOP_SECONDS = 5
STOP_PAUSE_FACTOR = 2  # A fill has stopped once it is still for this many times its longest pause.
MIN_PACE_RATIO = 0.1  # Of the fill's rate. Anything slower is some other writer.


class FillProgress(msgspec.Struct):
    """When a fill last advanced, and the longest that it has paused and then gone on."""

    left: float  # What was available at the latest advance.
    advanced_at: float
    longest_pause: float = 0.0
    paused_at: float = 0.0  # When a pause of about that length last began.

    def has_stopped(self, now: float, available: float, trend: Trend, known_pause: float) -> bool:
        """Take a sample. `known_pause` is the longest that the fill's trends saw on the way."""
        if self.paused_at < trend.began_at:
            self.longest_pause = 0.0  # It was some earlier writer's.
        still = now - self.advanced_at
        if self.left - available > MIN_PACE_RATIO * trend.rate * still:
            if still * STOP_PAUSE_FACTOR >= self.longest_pause and self.advanced_at >= trend.began_at:
                self.longest_pause, self.paused_at = max(self.longest_pause, still), self.advanced_at
            self.left, self.advanced_at = available, now
            return False
        if available - trend.swing > self.left:  # After a clean-up, the fill goes on from there.
            self.left = available - trend.swing
        return still > MIN_STOP_SECONDS and still > STOP_PAUSE_FACTOR * max(self.longest_pause, known_pause)
