"""Runs every analysis over each snapshot."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from headroom.alerts.catalogue.sources import SOURCE_DOWN
from headroom.alerts.muting import Muting
from headroom.analysis.allocation_retries import retried_allocations
from headroom.analysis.fit.tracker import FitAnalysis, FitView
from headroom.analysis.forecast import Outlook
from headroom.analysis.growth.diagnosis import Growth
from headroom.analysis.growth.tracker import GrowthAnalysis
from headroom.analysis.pools import PoolAnalysis
from headroom.analysis.requests import RequestAnalysis, RequestsView
from headroom.analysis.sizing.advice import PoolSize
from headroom.analysis.sizing.tracker import SizingAnalysis
from headroom.config.schema import Config
from headroom.core.findings import Finding
from headroom.core.pools import PoolId
from headroom.core.snapshot import Snapshot

KEEP_NEED_SECONDS = 10.0  # A killed worker takes its demand with it before the kill is explained.
KEEP_SHORTAGE_SECONDS = 60.0


@dataclass(frozen=True, slots=True)
class Assessment:
    outlooks: Mapping[PoolId, Outlook]
    findings: tuple[Finding, ...]
    requests: RequestsView
    fit: FitView
    will_fit: frozenset[PoolId]  # Filling on purpose, so that a trend says nothing.
    needs: Mapping[PoolId, int]  # The most that each pool would hold if the loads under way finished.
    sizes: tuple[PoolSize, ...] = ()
    # The pools that a load lately did not fit, each with the changes that would make it.
    shortages: Mapping[PoolId, tuple[str, ...]] = field(default_factory=dict)
    growth: Mapping[PoolId, Growth] = field(default_factory=dict)  # Why each memory pool that has grown did.
    recent_growth: Mapping[PoolId, Growth] = field(default_factory=dict)  # Also of a worker that just died.


class Analysis:
    def __init__(self, config: Config) -> None:
        self._config = config
        self.pools = PoolAnalysis(config.thresholds, Muting(config.mute))
        self._fit = FitAnalysis(config.model)
        self._needs: dict[PoolId, tuple[float, int]] = {}
        self._shortages: dict[PoolId, tuple[float, tuple[str, ...]]] = {}
        self._requests = RequestAnalysis(config.requests)
        self._sizing = SizingAnalysis()
        self._growth = GrowthAnalysis()

    def reconfigure(self, config: Config) -> None:
        """Take new settings, and keep all that has been learnt under the others."""
        old, self._config = self._config, config
        if (config.thresholds, config.mute) != (old.thresholds, old.mute):
            history, self.pools = self.pools.dump(), PoolAnalysis(config.thresholds, Muting(config.mute))
            self.pools.restore(history)
        if config.model != old.model:
            self._fit = FitAnalysis(config.model)
        if config.requests != old.requests:
            self._requests = RequestAnalysis(config.requests)

    def assess(self, snapshot: Snapshot) -> Assessment:
        outlooks = dict(self.pools.update(snapshot))
        requests, request_findings = self._requests.update(snapshot)
        fit, fit_findings, will_fit = self._fit.update(snapshot)
        growth = self._growth.update(snapshot, fit, self.pools.history)
        # Workers that leak from their first request never level off, and so seem to be loading for ever.
        will_fit -= {pool for pool, why in growth.items() if why.rules_out_a_load}
        pool_findings = self.pools.findings(snapshot, will_fit=will_fit, growth=growth)
        findings = (
            *fit_findings,
            *pool_findings,
            *request_findings,
            *retried_allocations(snapshot),
            *_sources_down(snapshot),
        )
        needs, sizes = self._recent_needs(snapshot, fit), self._sizing.update(snapshot, self.pools.history)
        shortages = self._recent_shortages(snapshot, fit_findings)
        return Assessment(
            outlooks,
            findings,
            requests,
            fit,
            will_fit,
            needs,
            sizes,
            shortages,
            growth,
            self._growth.recent(),
        )

    def size_now(self, snapshot: Snapshot) -> tuple[PoolSize, ...]:
        """Follows `assess`, whose sizes may be minutes old."""
        return self._sizing.refresh(snapshot, self.pools.history)

    def _recent_shortages(self, snapshot: Snapshot, findings: list[Finding]) -> dict[PoolId, tuple[str, ...]]:
        now = snapshot.time
        kept = {
            pool: entry for pool, entry in self._shortages.items() if now - entry[0] < KEEP_SHORTAGE_SECONDS
        }
        self._shortages = kept | {f.pool: (now, f.remedies) for f in findings if f.pool}
        return {pool: remedies for pool, (_, remedies) in self._shortages.items()}

    def _recent_needs(self, snapshot: Snapshot, fit: FitView) -> dict[PoolId, int]:
        for pool, demand in fit.worst_demands().items():
            if demand.high_bytes and pool in snapshot.pools:
                self._needs[pool] = snapshot.time, snapshot.pools[pool].used + demand.high_bytes
        self._needs = {
            pool: need for pool, need in self._needs.items() if snapshot.time - need[0] < KEEP_NEED_SECONDS
        }
        return {pool: size for pool, (_, size) in self._needs.items()}


def _sources_down(snapshot: Snapshot) -> Iterator[Finding]:
    for name, health in snapshot.sources.items():
        if health.error:
            yield Finding(
                SOURCE_DOWN, f"Source {name} is down: {health.error.rstrip('.')}.", labels=(("source", name),)
            )
