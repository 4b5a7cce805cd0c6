"""Time that never steps, for snapshots."""

import time

STEP_SECONDS = 1.0


class Clock:
    """Starts at the wall clock, then counts elapsed time, suspensions included."""

    def __init__(self) -> None:
        self._origin = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
        self.wall_offset = 0.0  # Add to a snapshot's time for the wall clock's.
        self.steps = 0

    def now(self) -> float:
        return self._origin + time.clock_gettime(time.CLOCK_BOOTTIME)

    def follow_wall_clock(self) -> float | None:
        """Update `wall_offset`, and return the size of the step if the wall clock has made one."""
        before, wall, after = self.now(), time.time(), self.now()
        step = wall - before - self.wall_offset
        # Being descheduled between the readings would look like a step.
        if abs(step) < STEP_SECONDS or after - before > STEP_SECONDS / 2:
            return None
        self.wall_offset += step
        self.steps += 1
        return step
