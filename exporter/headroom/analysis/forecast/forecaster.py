"""One pool's samples in, its outlook out."""

from operator import attrgetter
from typing import NamedTuple

import msgspec

from headroom.alerts.catalogue.pools import SHORT_FILL_SECONDS
from headroom.analysis.forecast.bursts import Bursts
from headroom.analysis.forecast.history import UsageHistory
from headroom.analysis.forecast.outlook import Outlook
from headroom.analysis.forecast.progress import FillProgress
from headroom.analysis.forecast.staircase import Staircase
from headroom.analysis.forecast.survival import ERRATIC_NEW_GROUND_RATIO, NEVER, NEW_GROUND_RATIO, Survival
from headroom.analysis.forecast.trend import LevelStretch, Trend, find_trend
from headroom.config.thresholds import DEVICE_KINDS, Thresholds
from headroom.core.pools import COUNTED_KINDS, Pool
from headroom.core.units import MINUTE

SCRAPE_HOLD_SECONDS = MINUTE  # A peak or a page stays in the figures for this long, so that a scrape sees it.
HYSTERESIS_FACTOR = 2  # An alert ends only once the pool is this many times further from its threshold.
RESIZE_FACTOR = 1.01  # Some filesystems' capacity wobbles; more than this is somebody adding to it.
FAST_FALL_SECONDS = 2 * MINUTE  # A pool is falling fast if its latest fall would empty it this soon,
FAST_FALL_HOLD_SECONDS = 15  # and is taken to be for this long, which spans the pause between two shards.
SAME_SCALE_TIERS = 2  # Windows this many tiers apart, or fewer, are taken to see the same growth.
SAME_PACE_FACTOR = 2
UNSEEN_END_SAMPLES = 2  # A paged fill this near its end may have failed, and been undone, between samples.

# Shares of capacity.
RAN_OUT_RATIO = 0.001  # A last allocation fails with a little still free.
PROBABLY_RAN_OUT_RATIO = 0.01  # A low under this is not counted as survived.
LEAP_RATIO = 0.1  # Memory that passes its record by this much in one sample took one large allocation.
COUNTED_REACH_RATIO = 0.1  # Pools of connections or threads are often sized close to their limit.
ROOM_BACK_RATIO = 0.02  # The least that must be freed for the room to be back.

_BY_RATE = attrgetter("rate")
_NOTHING_FORESEEN = (None,) * 6


class Forecast(NamedTuple):
    """When the leading trends reach exhaustion. `Outlook` describes the fields."""

    seconds_left: float
    low: float
    high: float
    rate: float
    horizon: float
    trend_seconds: float


class Forecaster(msgspec.Struct):
    """Forecasts one pool. All of its state is in its fields, so that it can be stored as it is.

    They are stored by name: a new one needs a default, and none may change its name or meaning.
    """

    time: float = NEVER  # Of the latest sample.
    available: int = 0
    capacity: int = 0
    largest_capacity: int = 0
    history: UsageHistory = msgspec.field(default_factory=UsageHistory)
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
    survival: Survival = msgspec.field(default_factory=Survival)
    staircase: Staircase = msgspec.field(default_factory=Staircase)
    level_stretch: LevelStretch = msgspec.field(default_factory=LevelStretch)
    progress: FillProgress | None = None  # While there are trends.
    stopped: bool = False
    leapt_at: float = NEVER
    alerted_with: int | None = None  # The least available while a fill or a staircase has been alerting.
    warned_of_slow_fill: bool = False  # At the latest sample.
    warned_of_staircase: bool = False

    def __post_init__(self) -> None:
        if self.survival.paged_at == NEVER:  # As in a file saved before survival was kept.
            self.survival.paged_at = self.paged_at

    def add(self, now: float, pool: Pool, thresholds: Thresholds, level_pages: bool = True) -> Outlook:
        """Take a sample later than the last. Without `level_pages`, only a trend opens a page."""
        interval, peak = now - self.time, self._peak(now, pool.used)
        floor = thresholds.floor(pool)
        self._record(now, pool, floor)
        next_step = self._next_step(pool)
        if next_step or self.available < floor or self.exhausted_with is not None:
            floor = self._floor(floor, thresholds, next_step)

        # A plain float, since it may become the page's horizon, and a `Duration` cannot be stored.
        forecast = self._forecast(float(thresholds.critical_within), pool) if self.trends else None
        held = None
        if forecast or self.page:
            paged_for_level = self.exhausted_with is not None or self._near_miss_in(forecast)
            exhausted = self.available < floor
            forecast = self._one_page(forecast, level_pages and exhausted, level_pages and paged_for_level)
            if self.page and self.survival.paged_at < now:
                held = now - self.survival.paged_at
            elif self.page and self.page.seconds_left < UNSEEN_END_SAMPLES * interval:
                self.survival.forget(now)
        left, low, high, rate, horizon, lasted = forecast or _NOTHING_FORESEEN
        least = self._least_available(floor)
        burst, scatter = self._bursts(pool, floor, thresholds)
        outlook = Outlook(
            peak,
            left,
            low,
            high,
            rate,
            now < self.fast_until,
            horizon,
            lasted,
            least,
            floor,
            burst,
            scatter,
            self.near_miss,
            next_step,
            held,
        )
        if self.page or next_step or self.alerted_with is not None or (lasted or 0) >= SHORT_FILL_SECONDS:
            return self._with_endings(outlook, thresholds)
        return outlook

    def outlook(self, pool: Pool, thresholds: Thresholds) -> Outlook:
        """What can be said without a new sample."""
        return Outlook(pool.used, least_available=max(pool.available, 0), floor=thresholds.floor(pool))

    def excuse(self) -> None:
        """Say that the growth so far was meant, so that it never raises an alert."""
        self.excused_until, self.page, self.bursts, self.staircase = self.time, None, Bursts(), Staircase()
        self.warned_of_slow_fill = self.warned_of_staircase = False

    def _record(self, now: float, pool: Pool, floor: int) -> None:
        """Add the sample to the history, and look for trends in the tiers that it completes a bucket of."""
        available, capacity = max(pool.available, 0), pool.capacity
        fall = self.available - available
        # Counts jump with every burst of requests, and their sources set their own pace.
        if fall * FAST_FALL_SECONDS > available * (now - self.time) and pool.id.kind not in COUNTED_KINDS:
            self.fast_until = now + FAST_FALL_HOLD_SECONDS
        if fall > LEAP_RATIO * capacity and pool.id.kind != "volume":
            record = min((min(tier.lows) for tier in self.history.tiers), default=0)
            if record - available > LEAP_RATIO * capacity:
                self.leapt_at = now
        if capacity > self.capacity:
            self._enlarge(capacity, available)
        if capacity != self.capacity or not self.survival.ran_out_under:
            self.survival.ran_out_under = min(PROBABLY_RAN_OUT_RATIO * capacity, floor)
        self.time, self.available, self.capacity = now, available, capacity
        if available < self.survival.ran_out_under:
            self.survival.forget(now)
        for level in range(self.level_stretch.add(available), self.history.add(now, available, pool.used)):
            if trend := find_trend(self.history, level, capacity, self.survival):
                self.trends[level] = trend

    def _enlarge(self, capacity: int, available: int) -> None:
        """Carry trends across a resize, or the low before it would pass for one that was survived."""
        if capacity > self.capacity * RESIZE_FACTOR:
            self.bursts, self.staircase = Bursts(), Staircase()
        # Where filesystems share a disk, as on ZFS, capacity also returns when a neighbour is cleaned up.
        if capacity > self.largest_capacity * RESIZE_FACTOR and available > self.available:
            self.history.enlarge(min(capacity - self.largest_capacity, available - self.available))
            found = (
                (level, find_trend(self.history, level, capacity, self.survival)) for level in self.trends
            )
            self.trends = {level: trend for level, trend in found if trend}
        self.largest_capacity = max(self.largest_capacity, capacity)

    def _peak(self, now: float, used: int) -> int:
        """The most used in the last one to two minutes."""
        if now - self.peak_since >= SCRAPE_HOLD_SECONDS:
            self.earlier_peak = self.peak if now - self.time < SCRAPE_HOLD_SECONDS else 0
            self.peak, self.peak_since = used, now
        elif used > self.peak:
            self.peak = used
        return self.peak if self.peak > self.earlier_peak else self.earlier_peak

    def _least_available(self, floor: int) -> int:
        """What is available, with a dip under the floor held for a scrape to see."""
        if self.available < floor:
            self.exhausted_with, self.exhausted_at = self.available, self.time
        elif self.time - self.exhausted_at >= SCRAPE_HOLD_SECONDS:
            self.exhausted_with = None
        return self.available if self.exhausted_with is None else self.exhausted_with

    def _is_news(self, left: float, margin_ratio: float) -> bool:
        """Is this less, by a margin, than any low that the pool has come back from?"""
        lows = self.survival.lowest(self.history, self.time, self.capacity)
        return not lows or left < (1 - margin_ratio) * lows[0]

    def _next_step(self, pool: Pool) -> int | None:
        """The size of a staircase's next step, if it would not fit."""
        if pool.id.unit != "bytes" or self.capacity <= 0:
            return None
        step = self.staircase.add(self.time, self.available, self.capacity, pool.id.kind in DEVICE_KINDS)
        if step is None or step <= self.available or not self._is_news(self.available, NEW_GROUND_RATIO):
            return None
        return max(int(step), 1)

    def _floor(self, floor: int, thresholds: Thresholds, next_step: int | None) -> int:
        """The level that pages without a trend, given how the pool has behaved."""
        if next_step:  # A device that is still climbing was not filled on purpose, so it gets no allowance.
            floor = max(floor, int(thresholds.exhausted_ratio * self.capacity))
        if self.exhausted_with is not None:
            return floor * HYSTERESIS_FACTOR
        if self.available < floor:
            lows = self.survival.lowest(self.history, self.time, self.capacity)
            if len(lows) == 2:  # Once may be luck, which is enough to spare a warning but not a page.
                return min(floor, int((1 - ERRATIC_NEW_GROUND_RATIO) * lows[1]))
        return floor

    def _bursts(self, pool: Pool, floor: int, thresholds: Thresholds) -> tuple[float | None, float | None]:
        """The share that the worst burst left, and how much more a mild one does. None if it is no news."""
        capacity, self.near_miss = self.capacity, False
        if capacity <= 0 or pool.id.unit != "bytes":
            return None, None
        worst = self.bursts.add(self.time, self.available, capacity)
        if worst is None:
            return None, None
        scatter = self.bursts.mild - worst
        # On a volume, a fall in usage is more often somebody's clean-up than the end of a burst.
        if pool.id.kind != "volume":
            self.near_miss = worst < thresholds.near_miss_ratio * capacity and worst < max(scatter, floor)
        would_warn = worst < thresholds.peak_ratio * capacity and not self.near_miss
        if would_warn and not self._is_news(worst, ERRATIC_NEW_GROUND_RATIO):
            return None, None
        return worst / capacity, scatter / capacity

    def _forecast(self, critical_within: float, pool: Pool) -> Forecast | None:
        """Bring the trends up to date, and combine those that lead."""
        now, available = self.time, self.available
        for level in [level for level, trend in self.trends.items() if not trend.follow(now, available)]:
            del self.trends[level]
        if not self.trends:
            self.progress, self.stopped = None, False
            return None
        trends = self._leading_trends()
        overdue, reach, longest, pause = float("inf"), 0.0, 0.0, 0.0
        for trend in trends:
            if (late := trend.overdue(now)) < overdue:
                overdue = late
            if trend.seconds > longest:
                longest = trend.seconds
            if trend.pause > pause:
                pause = trend.pause
            if trend.reach > reach and trend.began_at >= max(self.excused_until, self.leapt_at):
                reach = trend.reach
        reach = min(reach, COUNTED_REACH_RATIO * self.capacity) if pool.id.kind in COUNTED_KINDS else reach
        middle = trends[len(trends) // 2]
        for trend in self.trends.values():  # A longer window at much the same pace sees the same growth.
            if trend.seconds > longest and trend.rate * SAME_PACE_FACTOR > middle.rate:
                longest = trend.seconds
        self.progress = self.progress or FillProgress(available, now)
        self.stopped = self.progress.has_stopped(now, available, middle, pause)
        if available <= RAN_OUT_RATIO * self.capacity:
            overdue, self.stopped = min(overdue, 0.0), False  # It has stalled for want of room.
        # Exhaustion is no nearer than the time for which consumption has been overdue.
        left = max(middle.left / middle.rate, overdue)
        low = min(left, middle.left / max(middle.fastest, trends[-1].rate))
        high = max(left, (middle.left + middle.swing) / min(middle.slowest, trends[0].rate))
        horizon = min(reach / middle.rate, critical_within)
        if self.page and overdue < horizon:
            # An open page outlasts a wobble of the rate, and the range keeps the time that it paged for.
            horizon = HYSTERESIS_FACTOR * min(
                reach / middle.rate, max(critical_within, self.paged_with / middle.rate)
            )
            low = min(low, self.page.low)
        return Forecast(left, low, high, middle.rate, horizon, min(longest, now - self.excused_until))

    def _leading_trends(self) -> list[Trend]:
        """Those of one time scale, slowest first, so that a download does not lend its pace to a leak.

        The scale is that of the fastest trend that is within its reach, or else of the largest.
        """
        trends, slack = self.trends, HYSTERESIS_FACTOR if self.page else 1
        if urgent := [(t.rate, level) for level, t in trends.items() if t.is_urgent(self.time, slack)]:
            _, lead = max(urgent)
        else:
            _, lead = max([(t.consumed, level) for level, t in trends.items()])
        return sorted(
            [t for level, t in trends.items() if abs(level - lead) <= SAME_SCALE_TIERS], key=_BY_RATE
        )

    def _near_miss_in(self, forecast: Forecast | None) -> bool:
        """A near miss speaks for the growth that led to it, but not for any that began later."""
        if not (self.near_miss and forecast):
            return False
        return self.time - forecast.trend_seconds <= self.bursts.worst[0]

    def _one_page(self, forecast: Forecast | None, exhausted: bool, paged_for_level: bool) -> Forecast | None:
        """Make one incident one page, from its first sign until the pool has recovered.

        Returns the forecast to show, which is None for a fill that has stopped.
        """
        shown = None if self.stopped else forecast
        if self.page is None and (paged_for_level or self.stopped):
            return shown._replace(horizon=0.0) if shown else None
        if forecast and forecast.seconds_left < forecast.horizon:
            if self.page is None:
                self.paged_with = forecast.seconds_left * forecast.rate
            self.page, self.paged_at = forecast, self.time
            if shown:
                self.survival.paged_at = self.time
        elif self.page and self.available <= RAN_OUT_RATIO * self.capacity:
            shown = self.page = self.page._replace(seconds_left=0.0, low=0.0, high=0.0)
            self.paged_at = self.survival.paged_at = self.time
        elif self.page and exhausted:
            self.paged_at = self.time
        elif self.page and self.time - self.paged_at >= SCRAPE_HOLD_SECONDS:
            self.page, self.bursts = None, Bursts()  # The peak that paged is no burst to page for again.
        return shown

    def _with_endings(self, outlook: Outlook, thresholds: Thresholds) -> Outlook:
        """Add which warnings have just ended, and why an alert that is still open has lost its cause."""
        slow_fill, staircase = outlook.is_slow_fill(thresholds.warning_within), outlook.next_step is not None
        slow_fill_ended = self.warned_of_slow_fill and not slow_fill
        staircase_ended = self.warned_of_staircase and not staircase
        self.warned_of_slow_fill, self.warned_of_staircase = slow_fill, staircase
        least = self.available if self.alerted_with is None else min(self.alerted_with, self.available)
        self.alerted_with = least if slow_fill or staircase or self.page else None
        if not (slow_fill_ended or staircase_ended or outlook.page_held_seconds is not None):
            return outlook
        return msgspec.structs.replace(
            outlook,
            stopped=outlook.seconds_left is None,
            room_is_back=self.available - least > max(ROOM_BACK_RATIO * self.capacity, least / 2),
            slow_fill_ended=slow_fill_ended,
            staircase_ended=staircase_ended,
        )
