"""Every pool's outlook, and the alerts that follow from it."""

from collections.abc import Callable, Collection, Mapping
from functools import lru_cache

from headroom.alerts.catalogue import pools as catalogue
from headroom.alerts.muting import Muting
from headroom.analysis import pool_advice
from headroom.analysis.consumers import Consumer, Consumers
from headroom.analysis.forecast import Forecaster, Outlook, storage, wording
from headroom.analysis.growth.diagnosis import Growth
from headroom.analysis.remedies import evictions
from headroom.analysis.remedies.pools import remedies as remedies_for
from headroom.config.thresholds import Thresholds
from headroom.core.facts.memory import OomKills
from headroom.core.findings import Alert, Easing, Finding
from headroom.core.pools import Pool, PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.units import HOUR, MINUTE

# A pool that is back sooner, such as a restarted service's cgroup, keeps its history.
FORGET_AFTER_SECONDS = HOUR
# A reading further behind the history than this means that the clock was set back.
LATE_READING_SECONDS = MINUTE
# Wording costs more than forecasting, so a finding is reworded only every few samples unless time is short.
REWORD_EVERY_SAMPLES = 4
URGENT_SECONDS = 5 * MINUTE
MAX_CACHED_POOLS = 4096

Describe = Callable[[Pool, Outlook], str]
Condition = tuple[Alert, Describe]


def conditions(outlook: Outlook, thresholds: Thresholds, muted: Collection[str] = ()) -> list[Condition]:
    """The alerts that hold, each with its wording. At most one is critical and not named in `muted`."""
    holding: list[Condition] = []
    burst = outlook.burst_available_ratio
    if outlook.running_out:
        held = outlook.page_held_seconds is not None
        holding.append((catalogue.RUNNING_OUT, wording.describe_end if held else pool_advice.describe_trend))
    if not holding or catalogue.RUNNING_OUT.name in muted:
        if outlook.least_available is not None and outlook.least_available < outlook.floor:
            holding.append((catalogue.NEARLY_EXHAUSTED, wording.describe_floor))
        elif outlook.near_miss:
            holding.append((catalogue.NEARLY_EXHAUSTED, pool_advice.describe_bursts))
    if outlook.is_slow_fill(thresholds.warning_within):
        holding.append((catalogue.FILLING_UP, pool_advice.describe_trend))
    elif outlook.slow_fill_ended:
        holding.append((catalogue.FILLING_UP, wording.describe_end))
    if burst is not None and burst < thresholds.peak_ratio:
        holding.append((catalogue.PEAKS_NEAR_LIMIT, pool_advice.describe_bursts))
    if outlook.next_step is not None:
        holding.append((catalogue.NEXT_STEP_WILL_NOT_FIT, wording.describe_staircase))
    elif outlook.staircase_ended:
        holding.append((catalogue.NEXT_STEP_WILL_NOT_FIT, wording.describe_end))
    return holding


def _easing(describe: Describe, pool: Pool, outlook: Outlook) -> Easing | None:
    """Why a condition only keeps its alert open, if its cause has gone."""
    if describe is wording.describe_floor:
        return "room_is_back" if pool.available >= outlook.floor else None
    if describe is not wording.describe_end:
        return None
    return "room_is_back" if outlook.room_is_back else "stopped" if outlook.stopped else "slowed"


def _without_alerts(outlook: Outlook) -> Outlook:
    """Time left alone. The rules compare the other figures, so they stay quiet too."""
    return Outlook(
        outlook.peak_used,
        outlook.seconds_left,
        outlook.seconds_left_low,
        outlook.seconds_left_high,
        outlook.rate,
    )


def _remedies(
    pool: Pool, consumer: Consumer | None, snapshot: Snapshot, why: Growth | None
) -> tuple[str, ...]:
    if why and (why.remedies or why.cause == "load"):
        return *why.remedies, *_remedies(pool, None, snapshot, None)
    if pool.eviction:
        for_growth = remedies_for(pool, consumer, snapshot)[:1] if consumer and consumer.worker else ()
        directory = consumer.directory if consumer else None
        return (*for_growth, *evictions.eviction_remedies(pool, directory, snapshot))
    usual = () if pool.id.kind == "server" else remedies_for(pool, consumer, snapshot)
    usual = (*pool.remedies, *usual)
    return (evictions.left_behind_remedy(pool.left_behind), *usual) if pool.left_behind else usual


class PoolAnalysis:
    def __init__(self, thresholds: Thresholds, muting: Muting | None = None) -> None:
        self._thresholds_of = lru_cache(MAX_CACHED_POOLS)(thresholds.for_pool)
        self._muted_of = lru_cache(MAX_CACHED_POOLS)((muting or Muting()).alerts_of)
        self._forecasters: dict[PoolId, Forecaster] = {}
        self._outlooks: dict[PoolId, Outlook] = {}
        self._gone_since: dict[PoolId, float] = {}
        self._consumers = Consumers()
        self._worded: dict[tuple[PoolId, str, Describe], Finding] = {}
        self._kills: dict[PoolId, int] = {}
        self._calls = 0

    def update(self, snapshot: Snapshot) -> Mapping[PoolId, Outlook]:
        """Take the snapshot's new readings, and return the outlook of each pool in it."""
        outlooks = {}
        for pool_id, pool in snapshot.pools.items():
            now = snapshot.read_at.get(pool_id, snapshot.time)
            forecaster = self._forecasters.get(pool_id)
            if forecaster is None or now < forecaster.time - LATE_READING_SECONDS:
                forecaster = self._forecasters[pool_id] = Forecaster()
            if now > forecaster.time:
                level_pages = catalogue.NEARLY_EXHAUSTED.name not in self._muted_of(pool_id)
                outlook = forecaster.add(now, pool, self._thresholds_of(pool_id), level_pages)
            else:
                outlook = self._outlooks.get(pool_id) or forecaster.outlook(
                    pool, self._thresholds_of(pool_id)
                )
            if pool.alerted_by:
                outlook = _without_alerts(outlook)
            outlooks[pool_id] = Outlook(outlook.peak_used) if pool.read_only else outlook
        self._outlooks = outlooks
        if self._gone_since or len(self._forecasters) > len(outlooks):
            self._forget_the_gone(snapshot)
        if snapshot.facts:
            self._note_kills(snapshot)
        self._consumers.update(snapshot)
        return outlooks

    def findings(
        self,
        snapshot: Snapshot,
        *,
        will_fit: Collection[PoolId] = (),
        growth: Mapping[PoolId, Growth] | None = None,
    ) -> list[Finding]:
        """Follows `update`. Growth while a pool is in `will_fit` never counts against it, even later."""
        worded = {}
        self._calls += 1
        for pool_id, outlook in self._outlooks.items():
            if pool_id in will_fit:
                self._forecasters[pool_id].excuse()
                outlook = outlook.excused()
            for alert, describe in conditions(outlook, self._thresholds_of(pool_id), self._muted_of(pool_id)):
                key = pool_id, alert.name, describe
                finding = self._worded.get(key)
                is_urgent = 0 < (outlook.seconds_left or 0) < URGENT_SECONDS
                pool = snapshot.pools[pool_id]
                eased = _easing(describe, pool, outlook)
                is_due = is_urgent or self._calls % REWORD_EVERY_SAMPLES == 0
                if finding is None or is_due or eased != finding.eased:
                    consumer = self._consumers.of(pool_id, outlook, snapshot)
                    description = describe(pool, outlook)
                    if not eased:
                        description += evictions.explain_limit(pool)
                        description += pool.explanation and f" {pool.explanation}"
                    why = growth.get(pool_id) if growth and not eased else None
                    if consumer and not eased and not (why and why.remedies):  # That names the worker too.
                        description += f" {consumer.sentence}"
                    if why:
                        description += f" {why.summary} {why.evidence}"
                    remedies = _remedies(pool, consumer, snapshot, why)
                    finding = Finding(
                        alert, description, remedies, pool_id, eased=eased, available=pool.available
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

    def _note_kills(self, snapshot: Snapshot) -> None:
        """A kill frees memory, which must not pass for the pool having come back by itself."""
        kills = {fact.pool: fact.count for fact in snapshot.facts_of(OomKills)}
        for pool, count in kills.items():
            if count > self._kills.get(pool, count) and (forecaster := self._forecasters.get(pool)):
                forecaster.survival.forget(forecaster.time)
        self._kills = kills

    def _forget_the_gone(self, snapshot: Snapshot) -> None:
        gone = self._forecasters.keys() - snapshot.pools.keys() - snapshot.unknown_pools
        self._gone_since = {pool: self._gone_since.get(pool, snapshot.time) for pool in gone}
        for pool, since in self._gone_since.items():
            if snapshot.time - since >= FORGET_AFTER_SECONDS:
                del self._forecasters[pool]
