"""What is foreseen for one pool."""

import msgspec

from headroom.alerts.catalogue.pools import SHORT_FILL_SECONDS, SLOW_FILL_REACH, SLOW_FILL_SECONDS


class Outlook(msgspec.Struct, frozen=True):  # A frozen dataclass takes ten times as long to make.
    """Every figure that a pool's alerts compare. Amounts are in the pool's unit."""

    peak_used: int  # The most used in the last minute or two.
    seconds_left: float | None = None  # None when no exhaustion is foreseen.
    seconds_left_low: float | None = None
    seconds_left_high: float | None = None
    rate: float | None = None  # Units a second.
    falling_fast: bool = False  # Worth sampling faster.
    horizon: float | None = None  # With less time left than this, exhaustion is close and credible.
    trend_seconds: float | None = None  # How long the consumption has been seen to last.
    least_available: int | None = None  # As available, but a dip under the floor is held for a minute.
    floor: int = 0  # With less available than this, the pool is as good as exhausted.
    burst_available_ratio: float | None = None  # The share that the worst of its habitual bursts left.
    burst_scatter_ratio: float | None = None  # How much more a mild burst leaves.
    near_miss: bool = False  # The worst burst left little, and less than bursts differ by.
    next_step: int | None = None  # What the next step of a staircase would take, if it would not fit.
    page_held_seconds: float | None = None  # How long a page has stayed open since its fill was last urgent.
    stopped: bool = False  # The fill has stood still for longer than it did on the way.
    room_is_back: bool = False  # Much of what the fill took has been freed.
    # True at the one sample after a warning last held, so that it lingers with words that stay true.
    slow_fill_ended: bool = False
    staircase_ended: bool = False

    @property
    def running_out(self) -> bool:
        """Is exhaustion close and credible, or was it so lately that a scrape may not have seen it?"""
        if self.page_held_seconds is not None:
            return True
        return self.seconds_left is not None and self.horizon is not None and self.seconds_left < self.horizon

    def is_slow_fill(self, within: float) -> bool:
        """Has growth lasted long enough to be believed as far as exhaustion, which is `within` seconds?"""
        left, lasted = self.seconds_left, self.trend_seconds
        if left is None or lasted is None or left >= within:
            return False
        if lasted >= SLOW_FILL_SECONDS:
            return left < SLOW_FILL_REACH * lasted
        return lasted >= SHORT_FILL_SECONDS and left < lasted

    def excused(self) -> "Outlook":
        """For a pool that is being filled on purpose: only its level can still raise an alert."""
        return msgspec.structs.replace(
            self,
            horizon=None,
            trend_seconds=None,
            burst_available_ratio=None,
            burst_scatter_ratio=None,
            near_miss=False,
            next_step=None,
            page_held_seconds=None,
            slow_fill_ended=False,
            staircase_ended=False,
        )
