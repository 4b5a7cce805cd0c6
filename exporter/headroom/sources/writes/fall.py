"""Where a pool's present fall began, which is before anything searches for its cause."""

from dataclasses import dataclass, replace

from headroom.core.units import MINUTE

STEP_SHARE = 0.01  # A volume is judged each time that it loses this share of what it had left.
PAUSE_SECONDS = 10 * MINUTE  # A longer pause ends a fall, if it is also twice as long as the fall was.


@dataclass(frozen=True, slots=True)
class Fall:
    """A pool's fall, from its top to its latest step down. Times are those of snapshots."""

    began: float
    top: int
    stepped_at: float
    lowest: int

    @classmethod
    def starting(cls, now: float, available: int) -> "Fall":
        return cls(now, available, now, available)

    def followed_by(self, now: float, available: int) -> "Fall":
        """This fall, or a new one if half of it has been given back or it had long paused."""
        if available >= (self.top + self.lowest) / 2:
            return Fall.starting(now, available)
        if available >= self.lowest * (1 - STEP_SHARE):
            return self
        if now - self.stepped_at > max(PAUSE_SECONDS, 2 * (self.stepped_at - self.began)):
            return Fall(self.stepped_at, self.lowest, now, available)
        return replace(self, stepped_at=now, lowest=available)
