"""On a GPU that its server fills on purpose, what runs out is the KV cache inside."""

from headroom.alerts.catalogue.fit import KV_CACHE_FULL, KV_CACHE_PREEMPTING, PREEMPTION_WINDOW_SECONDS
from headroom.core.facts.models import KV_CACHE_SOURCE, KvCache
from headroom.core.findings import Finding
from headroom.core.snapshot import Snapshot


class KvCacheAnalysis:
    """Alerts when the KV cache is full, or has lately made the server preempt requests."""

    def __init__(self, full_ratio: float) -> None:
        self._full_ratio = full_ratio
        self._preemptions: int | None = None
        self._preempted_at = -float("inf")

    def update(self, snapshot: Snapshot) -> tuple[KvCache | None, list[Finding]]:
        cache = next(iter(snapshot.facts_of(KvCache)), None)
        if cache is None:
            return None, []
        # A count that falls is a restarted server's, and all of it is new.
        if cache.preemptions and self._preemptions not in (None, cache.preemptions):
            self._preempted_at = snapshot.time
        self._preemptions = cache.preemptions
        findings, level = [], f"The KV cache is {cache.used_ratio:.0%} full"
        if cache.used_ratio >= self._full_ratio:
            findings.append(Finding(KV_CACHE_FULL, f"{level}.", source=KV_CACHE_SOURCE))
        if snapshot.time - self._preempted_at < PREEMPTION_WINDOW_SECONDS:
            description = (
                f"{level}, and the server has preempted {cache.preemptions} requests since it started."
            )
            findings.append(Finding(KV_CACHE_PREEMPTING, description, source=KV_CACHE_SOURCE))
        return cache, findings
