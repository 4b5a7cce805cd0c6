"""Usage that rises in steps and keeps each one: shards, workers, or a caching allocator's reservations."""

import msgspec

from headroom.core.units import MINUTE

MIN_STEPS = 3  # Two are how a server starts: its weights, then its cache.
MIN_STEP_RATIO = 0.01  # Of capacity.
NOISE_RATIO = 0.002  # Of capacity. A smaller advance does not keep a step going.
MIN_PAUSE_SECONDS = 1.5
MIN_PAUSE_RATIO = 0.1  # Of how long the step took.
MIN_WAIT_SECONDS = 30 * MINUTE  # Another step is expected for this long,
WAIT_FACTOR = 2  # or for this many times the wait for the last one.

# A device starts empty, so this share in use at first sight was a step: a model was loaded.
LOADED_RATIO = 0.1
# A caching allocator steps when a request is larger than any before, so its next step is no copy of the last.
DEVICE_STEP_FACTOR = 2
MAX_DEVICE_STEP_RATIO = 0.2  # Of capacity. A larger one is a model being loaded, which does not recur.


class Staircase(msgspec.Struct):
    """Counts the steps since usage last fell back. Amounts are in the pool's unit."""

    left: float | None = None  # What was available after the latest advance,
    advanced_at: float = 0.0  # and when that was.
    rise: float = 0.0  # What the step under way has taken; 0 during a pause.
    rise_began_at: float = 0.0
    count: int = 0  # Of finished steps.
    sizes: list[float] = []  # Of the latest of them.
    stepped_at: float = 0.0  # When the last of them ended.
    expires_at: float = 0.0

    def add(self, now: float, available: float, capacity: float, is_device: bool) -> float | None:
        """Take a sample. If usage is a staircase, return the size that its next step is likely to have."""
        if self.left is None:
            self.left = available
            if is_device and capacity - available >= LOADED_RATIO * capacity:
                self.rise, self.advanced_at = capacity - available, now
                self._finish_step()
                self.rise = 0.0
        least_step, taken = MIN_STEP_RATIO * capacity, self.left - available
        if taken > NOISE_RATIO * capacity:
            if not self.rise:
                self.rise_began_at = now
            self.left, self.advanced_at, self.rise = available, now, self.rise + taken
        elif -taken > least_step and (not self.sizes or -taken > self.sizes[-1] / 2):
            self.left, self.rise, self.count, self.sizes = available, 0.0, 0, []
        elif self.rise:
            self._pause(now, least_step)
        elif self.count and now >= self.expires_at:
            self.count, self.sizes = 0, []

        under_way = self.rise >= least_step
        if self.count + under_way < MIN_STEPS:
            return None
        sizes = [*self.sizes, self.rise] if under_way else self.sizes
        typical = sorted(sizes[-MIN_STEPS:])[MIN_STEPS // 2]
        if is_device:
            return min(DEVICE_STEP_FACTOR * max(typical, sizes[-1]), MAX_DEVICE_STEP_RATIO * capacity)
        return typical

    def _pause(self, now: float, least_step: float) -> None:
        """End the rise under way, once it has stood still for long enough."""
        took = self.advanced_at - self.rise_began_at
        if now - self.advanced_at < max(MIN_PAUSE_SECONDS, MIN_PAUSE_RATIO * took):
            return
        if self.rise >= least_step:
            self._finish_step()
        self.rise = 0.0

    def _finish_step(self) -> None:
        waited = self.advanced_at - self.stepped_at if self.count else 0.0
        self.expires_at = self.advanced_at + max(MIN_WAIT_SECONDS, WAIT_FACTOR * waited)
        self.count, self.stepped_at = self.count + 1, self.advanced_at
        self.sizes = [*self.sizes[1 - MIN_STEPS :], self.rise]
