"""Finds sustained consumption in a history, and judges how far it can be believed."""

from bisect import bisect_left
from itertools import pairwise
from typing import Annotated

import msgspec

from headroom.analysis.forecast.history import KEPT, History, Tier
from headroom.core.units import DAY, MINUTE

THIRDS = (5, 4, 3)  # Buckets in a third of a window. With tiers doubling, windows grow by about a quarter.
FEWEST_SAMPLES = 9
LONGEST_WINDOW = 30 * DAY
FURTHEST = 10  # Nothing is foreseen beyond this many times what has been seen consumed.

# Shares of a window's consumption, of which steady growth puts 0.33 in each third.
EACH_THIRD = 0.2  # Less is a step or two, not a trend.
LAST_THIRD = 0.28  # Less is levelling off.
EACH_THIRD_OF_TROUGHS = 0.15  # Peaks that rise while troughs do not are luck.
SMOOTH = 0.1  # The most that smooth growth gives back.
IDLE = 0.02  # A bucket with less is a pause.

NEW_GROUND = 0.2  # How far past its earlier low a pool must be, as a share of what is left.
SURVIVED_RATIO = 0.02  # An earlier low below this share of capacity probably ended badly: no comfort.
HABIT_SECONDS = 8 * DAY  # A job that runs nightly, or on weekdays only, has been seen twice in this time.

# A trend pages when what is left is within its reach, which is a share of what it has consumed.
TIGHT_RATIO = 0.15  # Loads that fit often take up to 85 % of a pool, so the long reach starts there,
TIGHT_REACH = 0.8
TIGHT_SAMPLES = 36  # and needs more than one tooth of a fast sawtooth as evidence.
SMOOTH_REACH = 0.2
LAST_MOMENT_REACH = 0.3  # With seconds left, there is no time to wait for more evidence.
LAST_MOMENT_SECONDS = 10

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
        return self.left <= slack * self.reach and self.overdue(now) * self.rate < self.reach


def find_trend(history: History, level: int, capacity: float) -> Trend | None:
    """The trend of longest reach among the windows that end with this tier's newest bucket."""
    tier = history.tiers[level]
    lows = tier.lows
    if (len(lows) - 1) << level < FEWEST_SAMPLES:
        return None
    # Most calls end here: no window can have consumed more than from its highest low to the newest ones.
    newest = min(lows[-THIRDS[0] :])
    if (max(lows[-3 * THIRDS[0] - 1 :]) - newest) * FURTHEST <= newest:
        return None
    best = None
    for third in THIRDS:
        start = max(0, len(lows) - 3 * third - 1)  # Just after start-up, the first third may be short.
        if len(lows) - start < 2 * third + 2:
            continue
        left = min(lows[-third:])
        consumed = lows[start] - left
        if consumed * FURTHEST <= left or not _is_steady(tier, third, left, consumed):
            continue
        survived, new_ground = SURVIVED_RATIO * capacity, left + NEW_GROUND * min(left, consumed)
        if survived < _earlier_low(history, level, start) < new_ground:
            continue
        rises = _earlier_rises(history, tier.ends[start], consumed / 2)
        if len(rises) >= 2 and survived < rises[0] and rises[1] < new_ground:
            continue
        trend = _measure(tier, start, third, (len(lows) - 1 - start) << level, capacity)
        if trend.seconds <= LONGEST_WINDOW and (best is None or trend.reach > best.reach):
            best = trend
    return best


def _is_steady(tier: Tier, third: int, left: float, consumed: float) -> bool:
    """Have the peaks and the troughs of usage both risen through every third?"""
    middle = slice(-2 * third, -third)
    second = min(tier.lows[middle])
    if second - left < LAST_THIRD * consumed:
        return False
    oldest = slice(-3 * third, -2 * third)
    first = min(tier.lows[oldest])
    if min(left + consumed - first, first - second) < EACH_THIRD * consumed:
        return False
    highs = tier.highs
    trough = max(highs[middle])
    return min(max(highs[oldest]) - trough, trough - max(highs[-third:])) >= EACH_THIRD_OF_TROUGHS * consumed


def _earlier_low(history: History, level: int, start: int) -> float:
    """The least available in about ten windows before this one."""
    tier, coarse = history.tiers[level], history.tiers[min(level + 2, len(history.tiers) - 1)]
    before = bisect_left(coarse.ends, tier.ends[start + 1])
    return min(tier.lows[: start + 1] + coarse.lows[max(0, len(coarse.lows) - KEPT) : before])


def _earlier_rises(history: History, before: float, height: float) -> list[float]:
    """What the last week's rises of this height left available, least first."""
    since, origin = before - HABIT_SECONDS, history.tiers[-1].ends[0]
    tier = next(tier for tier in history.tiers if tier.ends[0] <= max(since, origin))
    buckets = zip(tier.ends, tier.lows, tier.highs, strict=True)
    return sorted(low for end, low, high in buckets if since <= end <= before and high - low >= height)


def _measure(tier: Tier, start: int, third: int, samples: int, capacity: float) -> Trend:
    ends, highs = tier.ends[start:], tier.highs[start:]
    lows = tier.lows[start:]
    for index in range(1, len(lows)):
        lows[index] = min(lows[index], lows[index - 1])
    seconds, consumed, left = ends[-1] - ends[0], lows[0] - lows[-1], lows[-1]
    marks = pairwise((0, -2 * third - 1, -third - 1, -1))
    rates = [(lows[a] - lows[b]) / (ends[b] - ends[a]) for a, b in marks]
    rate = rates[2] if rates[0] < rates[1] < rates[2] else consumed / seconds
    swings = [high - low for high, low in zip(highs[1:], lows, strict=False)]
    swing = max(0.0, *swings[:-third])  # What came back only in the last third may be a clean-up.
    steps, pause, advanced_at = _steps(list(ends), list(lows))

    smooth = max(swings) <= SMOOTH * consumed
    whole = len(lows) > 3 * third  # A short first third would hide that growth is slowing.
    reach = min(steps) if smooth and len(steps) >= 3 else 0.0  # The next step may not fit.
    if whole and smooth:
        last_moment = min(LAST_MOMENT_REACH * consumed, LAST_MOMENT_SECONDS * rate)
        reach = max(reach, SMOOTH_REACH * consumed, last_moment)
    if whole and samples >= TIGHT_SAMPLES:
        reach = max(reach, min(TIGHT_REACH * consumed, TIGHT_RATIO * capacity))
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
    idle = IDLE * (lows[0] - lows[-1])
    steps: list[float] = []
    pause, advanced_at = 0.0, ends[0]
    for (before, low_before), (end, low) in pairwise(zip(ends, lows, strict=True)):
        if low_before - low <= idle:
            continue
        if not steps or before > advanced_at:
            steps.append(0.0)
            pause = max(pause, end - advanced_at) if before > advanced_at else pause
        steps[-1] += low_before - low
        advanced_at = end
    return steps, pause, advanced_at
