"""Brief rises in usage that fall back by themselves, and how near the limit they come."""

import msgspec

from headroom.core.units import DAY, HOUR, MINUTE

# A burst is a movement of this share of capacity or, near the limit, one larger than what is left.
BURST_SIZE_RATIO = 0.05
NOISE_RATIO = 0.02  # A movement of less than this share of capacity is never a burst.
RESTARTED_USED_RATIO = 0.1  # With less than this in use, whatever made the bursts has stopped or restarted.
MAX_BURST_SECONDS = 30 * MINUTE  # Anything that stays up for longer is a level that someone chose.
MIN_BURSTS_TO_COMPARE = 2
MIN_BURSTS_TO_EXPECT_MORE = 3  # After this many, a rise is taken for a burst before it has fallen back.
MAX_BURSTS_KEPT = 16
WORST_BURST_KEPT_SECONDS = DAY  # The worst burst counts for one cycle of traffic,
BURST_QUIET_SECONDS = 2 * HOUR  # unless bursts like it have stopped for this long.
SIMILAR_HEIGHT_RATIO = 1 / 3  # Of the worst one's height. Whatever makes lesser bursts is something else.


class Bursts(msgspec.Struct):
    """Follows the rises and falls of one pool, and keeps the latest bursts."""

    recent: list[tuple[float, float]] = []  # When each ended, and the least that it left available.
    worst: tuple[float, float] = (0.0, 0.0)  # The one of them that left least.
    mild: float = 0.0  # What a mild burst leaves: the upper quartile.
    rising: bool = False
    turn: float = 0.0  # The least available while usage is rising, the most while it is not.
    top: float = 0.0  # Where the latest leg of the rise arrived, and when.
    top_at: float = 0.0
    base: float = 0.0  # What was available before the latest rise.
    height: float = 0.0  # Of the worst.
    alike_at: float = 0.0  # When one like the worst last ended.

    def add(self, now: float, available: float, capacity: float) -> float | None:
        """Take a sample. If the pool is used in bursts, return what the worst of them left."""
        size = BURST_SIZE_RATIO * capacity
        if available < size or self.turn < size:
            size = max(NOISE_RATIO * capacity, min(self.turn, available))
        if available < (self.top if self.rising else self.turn) - size:
            self.base = self.base if self.rising else self.turn
            self.rising, self.turn, self.top, self.top_at = True, available, available, now
        elif not self.rising:
            self.turn = max(self.turn, available)
        elif available < self.turn:
            self.turn = available
        elif available > self.turn + size:
            if now - self.top_at <= MAX_BURST_SECONDS:
                self._count(now, self.turn)
            self.rising, self.turn = False, available

        if self.recent and (
            now - self.recent[-1][0] > BURST_QUIET_SECONDS
            or available > (1 - RESTARTED_USED_RATIO) * capacity
        ):
            self.recent = []
        elif self.recent and now - self.alike_at > BURST_QUIET_SECONDS:
            self.recent = [burst for burst in self.recent if burst[0] > self.alike_at]
            self._choose_worst()
            self._choose_mild()
        if len(self.recent) < MIN_BURSTS_TO_COMPARE:
            return None
        under_way = (
            self.rising
            and len(self.recent) >= MIN_BURSTS_TO_EXPECT_MORE
            and now - self.top_at <= MAX_BURST_SECONDS
        )
        return min(self.worst[1], self.turn) if under_way else self.worst[1]

    def _count(self, now: float, left: float) -> None:
        """Record a burst that has just fallen back."""
        self.recent = [
            burst
            for burst in self.recent[1 - MAX_BURSTS_KEPT :]
            if now - burst[0] <= WORST_BURST_KEPT_SECONDS
        ]
        self.recent.append((now, left))
        height = self.base - left
        if len(self.recent) == 1 or now - self.worst[0] > WORST_BURST_KEPT_SECONDS:
            self._choose_worst()
        elif left <= self.worst[1]:
            self.worst, self.height = (now, left), height
        if height >= SIMILAR_HEIGHT_RATIO * self.height:
            self.alike_at = now
        self._choose_mild()

    def _choose_worst(self) -> None:
        self.worst = min(reversed(self.recent), key=lambda burst: burst[1])
        self.height, self.alike_at = self.base - self.worst[1], self.recent[-1][0]

    def _choose_mild(self) -> None:
        self.mild = sorted(low for _, low in self.recent)[len(self.recent) * 3 // 4]
