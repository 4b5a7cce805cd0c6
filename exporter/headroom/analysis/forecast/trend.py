"""Finds sustained consumption in a history, and judges how far it can be believed."""

from itertools import pairwise
from typing import Annotated

import msgspec

from headroom.analysis.forecast.history import Tier, UsageHistory
from headroom.analysis.forecast.survival import Survival
from headroom.core.units import DAY, MINUTE

# Buckets in a third of a window. With tiers doubling, windows grow by about a quarter.
BUCKETS_PER_THIRD = (5, 4, 3)
MIN_WINDOW_SAMPLES = 9
MAX_WINDOW_SECONDS = 30 * DAY
MAX_EXTRAPOLATION_FACTOR = 10  # Nothing is foreseen beyond this many times what has been seen consumed.

# Shares of a window's consumption, of which steady growth puts 0.33 in each third.
MIN_THIRD_RATIO = 0.2  # Less is a step or two, not a trend.
MIN_LAST_THIRD_RATIO = 0.28  # Less is levelling off.
MIN_TROUGH_RISE_RATIO = 0.15  # Peaks that rise while troughs do not are luck.
MAX_SMOOTH_SWING_RATIO = 0.1  # The most that smooth growth gives back.
MAX_PAUSE_RATIO = 0.02  # A bucket with less is a pause.

# A trend pages when what is left is within its reach, which is a share of what it has consumed.
SMOOTH_REACH_RATIO = 0.2
LONG_REACH_RATIO = 2 / 3
LONG_REACH_MIN_SAMPLES = 36  # More than one tooth of a fast sawtooth.
LAST_MOMENT_REACH_RATIO = 0.3  # With seconds left, there is no time to wait for more evidence.
LAST_MOMENT_SECONDS = 10
# Shares of capacity. Loads that fit often take up to 85 % of a pool, so the last two reaches stop there.
MAX_REACH_RATIO = 0.15
MAX_STEP_REACH_RATIO = 0.2  # A copy that pauses between shards may give no later chance to page.

_WIDEST_WINDOW_BUCKETS = 3 * BUCKETS_PER_THIRD[0] + 1
_Rate = Annotated[float, msgspec.Meta(gt=0)]  # A divisor. Checked when a saved history is read.


class Trend(msgspec.Struct):
    """Consumption that has lasted through one window. Amounts are in the pool's unit."""

    began_at: float
    seconds: float
    consumed: float
    rate: _Rate
    slowest: _Rate  # Of the rates in the three thirds.
    fastest: _Rate
    reach: float  # With no more than this left, exhaustion is credible.
    swing: float  # The most that was given back on the way, as by a garbage collection.
    pause: float  # The longest that consumption stood still on the way.
    left_at_first: float
    left: float  # What is available at the peaks of usage.
    advanced_at: float  # When `left` last shrank.
    expires_at: float

    def follow(self, now: float, available: float) -> bool:
        """Take a sample, and say whether the trend still stands."""
        if available < self.left:
            self.left, self.advanced_at = available, now
        elif available - self.swing > self.left:  # More came back than ever did on the way.
            self.left = available - self.swing
        return now < self.expires_at and self.left - self.left_at_first < self.consumed / 3

    def overdue(self, now: float) -> float:
        """How much longer consumption has stood still than it ever did on the way."""
        return now - self.advanced_at - self.pause

    def is_urgent(self, now: float, slack: float) -> bool:
        """Is what is left within `slack` times the reach, with consumption still going on?"""
        return self.left <= slack * self.reach and self.overdue(now) * self.rate < self.reach


class LevelStretch(msgspec.Struct):
    """The latest samples that lie too close together to hold a trend. Spares a level pool the search."""

    least: float = 0.0
    most: float = 0.0
    samples: int = 0

    def add(self, available: float) -> int:
        """Take a sample, and return how many of the finest tiers have all their windows in the stretch."""
        if not self.least <= available <= self.most:
            self.least, self.most = min(self.least, available), max(self.most, available)
            if (self.most - self.least) * MAX_EXTRAPOLATION_FACTOR > self.least:
                self.least, self.most, self.samples = available, available, 0
        self.samples += 1
        return (self.samples // _WIDEST_WINDOW_BUCKETS).bit_length()


def find_trend(
    history: UsageHistory, level: int, capacity: float, survival: Survival | None = None
) -> Trend | None:
    """The trend of longest reach among the windows that end with this tier's newest bucket.

    Growth to a level that the pool has come back from before is no trend.
    """
    tier = history.tiers[level]
    lows = tier.lows
    if (len(lows) - 1) << level < MIN_WINDOW_SAMPLES:
        return None
    # No window can have consumed more than from its highest low to the newest ones.
    newest = min(lows[-BUCKETS_PER_THIRD[0] :])
    if (max(lows[-_WIDEST_WINDOW_BUCKETS:]) - newest) * MAX_EXTRAPOLATION_FACTOR <= newest:
        return None
    best = None
    for third in BUCKETS_PER_THIRD:
        start = max(0, len(lows) - 3 * third - 1)  # Just after start-up, the first third may be short.
        if len(lows) - start < 2 * third + 2:
            continue
        left = min(lows[-third:])
        consumed = lows[start] - left
        if consumed * MAX_EXTRAPOLATION_FACTOR <= left or not _is_steady(tier, third, left, consumed):
            continue
        began_at, seconds = tier.ends[start], tier.ends[-1] - tier.ends[start]
        if seconds > MAX_WINDOW_SECONDS:
            continue
        if (survival or Survival()).is_familiar(history, began_at, seconds, left, consumed):
            continue
        trend = _measure(tier, start, third, (len(lows) - 1 - start) << level, capacity)
        if best is None or trend.reach > best.reach:
            best = trend
    return best


def _is_steady(tier: Tier, third: int, left: float, consumed: float) -> bool:
    """Have the peaks and the troughs of usage both risen through every third?"""
    middle = slice(-2 * third, -third)
    second = min(tier.lows[middle])
    if second - left < MIN_LAST_THIRD_RATIO * consumed:
        return False
    oldest = slice(-3 * third, -2 * third)
    first = min(tier.lows[oldest])
    if min(left + consumed - first, first - second) < MIN_THIRD_RATIO * consumed:
        return False
    highs = tier.highs
    trough = max(highs[middle])
    return min(max(highs[oldest]) - trough, trough - max(highs[-third:])) >= MIN_TROUGH_RISE_RATIO * consumed


def _measure(tier: Tier, start: int, third: int, samples: int, capacity: float) -> Trend:
    """The pace and the reach of a window that has been found steady."""
    ends, highs = tier.ends[start:], tier.highs[start:]
    lows = tier.lows[start:]
    for index in range(1, len(lows)):
        if lows[index - 1] < lows[index]:
            lows[index] = lows[index - 1]
    seconds, consumed, left = ends[-1] - ends[0], lows[0] - lows[-1], lows[-1]
    marks = pairwise((0, -2 * third - 1, -third - 1, -1))
    rates = [(lows[a] - lows[b]) / (ends[b] - ends[a]) for a, b in marks]
    rate = rates[2] if rates[0] < rates[1] < rates[2] else consumed / seconds
    swings = [high - low for high, low in zip(highs[1:], lows, strict=False)]
    swing = max(0.0, *swings[:-third])  # What came back only in the last third may be a clean-up.
    steps, pause, advanced_at = _steps(list(ends), list(lows))

    smooth = max(swings) <= MAX_SMOOTH_SWING_RATIO * consumed
    whole = len(lows) > 3 * third  # A short first third would hide that growth is slowing.
    reach = min(*steps, MAX_STEP_REACH_RATIO * capacity) if smooth and len(steps) >= 3 else 0.0
    if whole and smooth:
        last_moment = min(LAST_MOMENT_REACH_RATIO * consumed, LAST_MOMENT_SECONDS * rate)
        reach = max(reach, SMOOTH_REACH_RATIO * consumed, min(last_moment, MAX_REACH_RATIO * capacity))
    if whole and samples >= LONG_REACH_MIN_SAMPLES:
        reach = max(reach, min(LONG_REACH_RATIO * consumed, MAX_REACH_RATIO * capacity))
    return Trend(
        began_at=ends[0],
        seconds=seconds,
        consumed=consumed,
        rate=rate,
        slowest=min(rates),
        fastest=max(rates),
        reach=reach,
        swing=swing,
        pause=pause,
        left_at_first=left,
        left=left,
        advanced_at=advanced_at,
        expires_at=ends[-1] + max(MINUTE, seconds / 2),
    )


def _steps(ends: list[float], lows: list[float]) -> tuple[list[float], float, float]:
    """What each run between pauses consumed, the longest pause, and when the last run ended."""
    idle = MAX_PAUSE_RATIO * (lows[0] - lows[-1])
    steps: list[float] = []
    pause, advanced_at = 0.0, ends[0]
    for (before, low_before), (end, low) in pairwise(zip(ends, lows, strict=True)):
        if low_before - low <= idle:
            continue
        if not steps or before > advanced_at:
            pause = max(pause, end - advanced_at) if steps else 0.0
            steps.append(0.0)
        steps[-1] += low_before - low
        advanced_at = end
    return steps, pause, advanced_at
