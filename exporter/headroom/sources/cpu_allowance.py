"""Limits work to a share of one core, with an allowance for bursts."""

import threading
import time


class CpuAllowance:
    """A token bucket of CPU seconds, which several threads may share."""

    def __init__(self, share: float, burst_seconds: float) -> None:
        self._share, self._burst_seconds = share, burst_seconds
        self._paid_off_at = 0.0  # When the bucket will be full again.
        self._lock = threading.Lock()

    def spend(self, cpu_seconds: float) -> None:
        with self._lock:
            self._paid_off_at = max(self._paid_off_at, time.monotonic()) + cpu_seconds / self._share

    def wait_seconds(self) -> float:
        """How long until there is more to spend; zero if there is now."""
        return max(0.0, self._paid_off_at - self._burst_seconds / self._share - time.monotonic())
