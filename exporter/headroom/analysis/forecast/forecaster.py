"""One pool's samples in, its outlook out."""

from operator import attrgetter
from typing import NamedTuple

import msgspec

from headroom.analysis.forecast.bursts import Bursts
from headroom.analysis.forecast.history import History
from headroom.analysis.forecast.outlook import Outlook
from headroom.analysis.forecast.trend import Trend, find_trend
from headroom.config.thresholds import Thresholds
from headroom.core.pools import Pool
from headroom.core.units import MINUTE

VISIBLE = MINUTE  # A peak or a page stays in the figures for this long, so that a scrape sees it.
HYSTERESIS = 2  # An alert ends only once the pool is this many times further from its threshold.
RESIZE_RATIO = 1.01  # Some filesystems' capacity wobbles; more than this is somebody adding to it.
FAST_SECONDS = 2 * MINUTE  # A pool is falling fast if its latest fall would empty it this soon,
FAST_FOR = 15  # and is taken to be for this long, which spans the pause between two shards.
SCALE_TIERS = 2  # Windows this many tiers apart, or fewer, are taken to see the same growth.
RAN_OUT_RATIO = 0.001  # A last allocation fails with a little still free.
NEVER = float("-inf")

_BY_RATE = attrgetter("rate")
_NOTHING_FORESEEN = (None,) * 6


class Forecast(NamedTuple):
    seconds_left: float
    low: float
    high: float
    rate: float
    horizon: float
    trend_seconds: float


class Forecaster(msgspec.Struct):
    """All of its state is in its fields, so that it can be stored as it is."""

    time: float = NEVER  # Of the latest sample.
    available: int = 0
    capacity: int = 0
    largest_capacity: int = 0
    history: History = msgspec.field(default_factory=History)
    bursts: Bursts = msgspec.field(default_factory=Bursts)
    trends: dict[int, Trend] = {}  # By tier.
    page: Forecast | None = None  # The latest urgent forecast, while its incident lasts.
    paged_at: float = NEVER
    paged_with: float = 0.0  # What was left when the page began.
    exhausted_with: int | None = None  # What was last left under the floor, while that is visible.
    exhausted_at: float = NEVER
    near_miss: bool = False
    excused_until: float = NEVER
    fast_until: float = NEVER
    peak: int = 0
    earlier_peak: int = 0
    peak_since: float = NEVER

    def add(self, now: float, pool: Pool, thresholds: Thresholds) -> Outlook:
        """Take a sample that is later than the last."""
        available, capacity = max(pool.available, 0), pool.capacity
        if (self.available - available) * FAST_SECONDS > available * (now - self.time):
            self.fast_until = now + FAST_FOR
        if capacity > self.capacity:
            self._enlarge(capacity, available)
        peak = self._peak(now, pool.used)
        self.time, self.available, self.capacity = now, available, capacity
        for level in range(self.history.add(now, available, pool.used)):
            if trend := find_trend(self.history, level, capacity):
                self.trends[level] = trend

        was_exhausted = self.exhausted_with is not None
        floor = thresholds.floor(pool) * (HYSTERESIS if was_exhausted else 1)
        # A plain float, since it may become the page's horizon, and a `Duration` cannot be stored.
        forecast = self._forecast(float(thresholds.critical_within)) if self.trends else None
        if forecast or self.page:
            forecast = self._one_page(
                forecast, available < floor, was_exhausted or self._near_miss_in(forecast)
            )
        left, low, high, rate, horizon, lasted = forecast or _NOTHING_FORESEEN
        least = self._least_available(floor)
        burst, scatter = self._bursts(pool, floor, thresholds.near_miss_ratio)
        fast = now < self.fast_until
        return Outlook(
            peak, left, low, high, rate, fast, horizon, lasted, least, floor, burst, scatter, self.near_miss
        )

    def outlook(self, pool: Pool, thresholds: Thresholds) -> Outlook:
        """What can be said without a new sample."""
        return Outlook(pool.used, least_available=max(pool.available, 0), floor=thresholds.floor(pool))

    def excuse(self) -> None:
        """Say that the growth so far was meant, so that it never pages."""
        self.excused_until, self.page, self.bursts = self.time, None, Bursts()

    def _enlarge(self, capacity: int, available: int) -> None:
        """Carry trends across a resize, or the low before it would pass for one that was survived."""
        if capacity > self.capacity * RESIZE_RATIO:
            self.bursts = Bursts()
        # Where filesystems share a disk, as on ZFS, capacity also returns when a neighbour is cleaned up.
        if capacity > self.largest_capacity * RESIZE_RATIO and available > self.available:
            self.history.enlarge(min(capacity - self.largest_capacity, available - self.available))
            found = ((level, find_trend(self.history, level, capacity)) for level in self.trends)
            self.trends = {level: trend for level, trend in found if trend}
        self.largest_capacity = max(self.largest_capacity, capacity)

    def _peak(self, now: float, used: int) -> int:
        if now - self.peak_since >= VISIBLE:
            self.earlier_peak = self.peak if now - self.time < VISIBLE else 0
            self.peak, self.peak_since = used, now
        elif used > self.peak:
            self.peak = used
        return max(self.peak, self.earlier_peak)

    def _least_available(self, floor: int) -> int:
        if self.available < floor:
            self.exhausted_with, self.exhausted_at = self.available, self.time
        elif self.time - self.exhausted_at >= VISIBLE:
            self.exhausted_with = None
        return self.available if self.exhausted_with is None else self.exhausted_with

    def _bursts(self, pool: Pool, floor: int, near_miss_ratio: float) -> tuple[float | None, float | None]:
        """The share that the worst burst left, and how much more a mild one does."""
        capacity, self.near_miss = self.capacity, False
        if capacity <= 0 or pool.id.unit != "bytes":
            return None, None
        worst = self.bursts.add(self.time, self.available, capacity)
        if worst is None:
            return None, None
        scatter = self.bursts.mild - worst
        # On a volume, a fall in usage is more often somebody's clean-up than the end of a burst.
        if pool.id.kind != "volume":
            self.near_miss = worst < near_miss_ratio * capacity and worst < max(scatter, floor)
        return worst / capacity, scatter / capacity

    def _forecast(self, critical_within: float) -> Forecast | None:
        now, available = self.time, self.available
        self.trends = {level: trend for level, trend in self.trends.items() if trend.follow(now, available)}
        if not self.trends:
            return None
        trends = self._leading_trends()
        overdue, reach, longest = float("inf"), 0.0, 0.0
        for trend in trends:
            if (late := trend.overdue(now)) < overdue:
                overdue = late
            if trend.seconds > longest:
                longest = trend.seconds
            if trend.reach > reach and trend.began_at >= self.excused_until:
                reach = trend.reach
        if available <= RAN_OUT_RATIO * self.capacity:
            overdue = min(overdue, 0.0)  # It has stalled for want of room.
        middle = trends[len(trends) // 2]
        # Exhaustion is no nearer than the time for which consumption has been overdue.
        left = max(middle.left / middle.rate, overdue)
        low = min(left, middle.left / max(middle.fastest, trends[-1].rate))
        high = max(left, (middle.left + middle.swing) / min(middle.slowest, trends[0].rate))
        horizon = min(reach / middle.rate, critical_within)
        if self.page and overdue < horizon:
            # An open page outlasts a wobble of the rate, and the range keeps the time that it paged for.
            horizon = HYSTERESIS * min(
                reach / middle.rate, max(critical_within, self.paged_with / middle.rate)
            )
            low = min(low, self.page.low)
        return Forecast(left, low, high, middle.rate, horizon, min(longest, now - self.excused_until))

    def _leading_trends(self) -> list[Trend]:
        """Those of one time scale, slowest first, so that a download does not lend its pace to a leak.

        The scale is that of the fastest trend that is within its reach, or else of the largest.
        """
        trends, slack = self.trends, HYSTERESIS if self.page else 1
        if urgent := [(t.rate, level) for level, t in trends.items() if t.is_urgent(self.time, slack)]:
            _, lead = max(urgent)
        else:
            _, lead = max([(t.consumed, level) for level, t in trends.items()])
        return sorted([t for level, t in trends.items() if abs(level - lead) <= SCALE_TIERS], key=_BY_RATE)

    def _near_miss_in(self, forecast: Forecast | None) -> bool:
        """A near miss speaks for the growth that led to it, but not for any that began later."""
        if not (self.near_miss and forecast):
            return False
        return self.time - forecast.trend_seconds <= self.bursts.worst[0]

    def _one_page(self, forecast: Forecast | None, exhausted: bool, paged_for_level: bool) -> Forecast | None:
        """Make one incident one page, from its first sign until the pool has recovered."""
        if self.page is None and paged_for_level and forecast:
            return forecast._replace(horizon=0.0)
        if forecast and forecast.seconds_left < forecast.horizon:
            if self.page is None:
                self.paged_with = forecast.seconds_left * forecast.rate
            self.page, self.paged_at = forecast, self.time
        elif self.page and exhausted:
            self.page, self.paged_at = self.page._replace(seconds_left=0.0, low=0.0, high=0.0), self.time
        elif self.page and self.time - self.paged_at >= VISIBLE:
            self.page, self.bursts = None, Bursts()  # The peak that paged is no burst to page for again.
        return self.page or forecast
