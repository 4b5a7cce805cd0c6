"""Every pool's outlook, and the alerts that follow from it."""

from collections.abc import Callable, Collection, Mapping

from headroom.alerts.catalogue import pools as catalogue
from headroom.analysis import pool_advice
from headroom.analysis.consumers import Consumers
from headroom.analysis.forecast import Forecaster, Outlook, storage
from headroom.config.thresholds import Thresholds
from headroom.core.findings import Alert, Finding
from headroom.core.pools import Pool, PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.units import HOUR, MINUTE

FORGET_AFTER = HOUR  # A pool that is back sooner, such as a restarted service's cgroup, keeps its history.
LATE_READING = MINUTE  # A reading further behind the history than this means that the clock was set back.
# Wording costs more than forecasting, so a finding is reworded only every few samples unless time is short.
REWORD_EVERY = 4
URGENT_SECONDS = 5 * MINUTE

Condition = tuple[Alert, Callable[[Pool, Outlook], str]]


def conditions(outlook: Outlook, thresholds: Thresholds) -> list[Condition]:
    """The alerts that hold, each with its wording. At most one is critical."""
    holding: list[Condition] = []
    left, lasted, burst = outlook.seconds_left, outlook.trend_seconds, outlook.burst_available_ratio
    if outlook.running_out:
        holding.append((catalogue.RUNNING_OUT, pool_advice.describe_trend))
    elif outlook.least_available is not None and outlook.least_available < outlook.floor:
        holding.append((catalogue.NEARLY_EXHAUSTED, pool_advice.describe_level))
    elif outlook.near_miss:
        holding.append((catalogue.NEARLY_EXHAUSTED, pool_advice.describe_bursts))
    if (
        left is not None
        and lasted is not None
        and lasted >= catalogue.SLOW_FILL_SECONDS
        and left < min(thresholds.warning_within, catalogue.SLOW_FILL_REACH * lasted)
    ):
        holding.append((catalogue.FILLING_UP, pool_advice.describe_trend))
    if burst is not None and burst < thresholds.peak_ratio:
        holding.append((catalogue.PEAKS_NEAR_LIMIT, pool_advice.describe_bursts))
    return holding


class PoolAnalysis:
    def __init__(self, thresholds: Thresholds) -> None:
        self._thresholds = thresholds
        self._forecasters: dict[PoolId, Forecaster] = {}
        self._outlooks: dict[PoolId, Outlook] = {}
        self._gone_since: dict[PoolId, float] = {}
        self._consumers = Consumers()
        self._worded: dict[tuple[PoolId, str], Finding] = {}
        self._calls = 0

    def update(self, snapshot: Snapshot) -> Mapping[PoolId, Outlook]:
        """Take the snapshot's new readings, and return the outlook of each pool in it."""
        outlooks = {}
        for pool_id, pool in snapshot.pools.items():
            now = snapshot.read_at.get(pool_id, snapshot.time)
            forecaster = self._forecasters.get(pool_id)
            if forecaster is None or now < forecaster.time - LATE_READING:
                forecaster = self._forecasters[pool_id] = Forecaster()
            if now > forecaster.time:
                outlook = forecaster.add(now, pool, self._thresholds)
            else:
                outlook = self._outlooks.get(pool_id) or forecaster.outlook(pool, self._thresholds)
            outlooks[pool_id] = Outlook(outlook.peak_used) if pool.read_only else outlook
        self._outlooks = outlooks
        if self._gone_since or len(self._forecasters) > len(outlooks):
            self._forget_the_gone(snapshot)
        self._consumers.update(snapshot)
        return outlooks

    def findings(self, snapshot: Snapshot, *, will_fit: Collection[PoolId] = ()) -> list[Finding]:
        """Follows `update`. Growth while a pool is in `will_fit` never counts against it, even later."""
        worded = {}
        self._calls += 1
        for pool_id, outlook in self._outlooks.items():
            if pool_id in will_fit:
                self._forecasters[pool_id].excuse()
                outlook = outlook.excused()
            for alert, describe in conditions(outlook, self._thresholds):
                key = pool_id, alert.name
                finding = self._worded.get(key)
                is_urgent = 0 < (outlook.seconds_left or 0) < URGENT_SECONDS
                if finding is None or is_urgent or self._calls % REWORD_EVERY == 0:
                    pool, consumer = snapshot.pools[pool_id], self._consumers.of(pool_id, outlook, snapshot)
                    description = describe(pool, outlook) + (f" {consumer.sentence}" if consumer else "")
                    finding = Finding(
                        alert, description, pool_advice.remedies(pool, consumer, snapshot), pool_id
                    )
                worded[key] = finding
        self._worded = worded
        return list(worded.values())

    def history(self, pool: PoolId, since: float = float("-inf")) -> list[tuple[float, int]]:
        """(time, used), oldest first, at the best resolution held."""
        forecaster = self._forecasters.get(pool)
        return forecaster.history.used(since) if forecaster else []

    def dump(self) -> bytes:
        return storage.encode(self._forecasters)

    def restore(self, data: bytes) -> None:
        """Raise ValueError, and change nothing, if `data` is not what `dump` wrote."""
        self._forecasters = storage.decode(data)
        self._outlooks, self._gone_since = {}, {}

    def _forget_the_gone(self, snapshot: Snapshot) -> None:
        gone = self._forecasters.keys() - snapshot.pools.keys() - snapshot.unknown_pools
        self._gone_since = {pool: self._gone_since.get(pool, snapshot.time) for pool in gone}
        for pool, since in self._gone_since.items():
            if snapshot.time - since >= FORGET_AFTER:
                del self._forecasters[pool]
