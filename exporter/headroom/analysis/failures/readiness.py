"""Decides `/readyz`: the server is unready only after repeated failures that are certain."""

from collections import deque
from dataclasses import dataclass

from headroom.analysis.failures.report import Failure
from headroom.config.failures import Readiness

# The other causes are about one request, or about a pod that is already going.
_SERVER_FAULTS = {"gpu_oom", "neuron_oom", "host_oom", "enospc", "shm", "descriptors", "tasks"}


@dataclass(frozen=True, slots=True)
class Verdict:
    """Until when the server is unready, and why. It expires by itself, in case the sampler stalls."""

    unready_until: float = 0.0
    reason: str = ""

    def is_ready(self, now: float) -> bool:
        return now >= self.unready_until


class ReadinessWatch:
    """Marks the server unready for a while when enough failures fall within the window."""

    def __init__(self, settings: Readiness) -> None:
        self.verdict = Verdict()
        self._settings = settings
        self._times: deque[float] = deque(maxlen=settings.failures)

    def count(self, failure: Failure) -> None:
        """Count one occurrence of a failure, and update the verdict."""
        # A full volume, or the kill of a process that is no worker, does not show that the server is failing.
        is_servers = failure.basis == "log" or (failure.basis == "kernel" and failure.worker)
        if failure.certainty != "certain" or failure.cause not in _SERVER_FAULTS or not is_servers:
            return
        settings, now = self._settings, failure.last_time
        self._times.append(now)
        repeated = len(self._times) == settings.failures and now - self._times[0] <= settings.window
        # With no traffic nothing fails, so recovery is only a trial: one more failure ends it.
        on_trial = self.verdict.reason and now - self.verdict.unready_until <= settings.window
        if repeated or on_trial:
            reason = f"repeated failures ({failure.cause}). {failure.summary}"
            self.verdict = Verdict(now + settings.recovery, reason)
