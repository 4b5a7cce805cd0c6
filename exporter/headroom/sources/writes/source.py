"""Decides, without any I/O, which volumes are worth searching."""

from pathlib import Path

from headroom.core.pools import Pool, PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.units import DAY, HOUR
from headroom.sources.base import Reading, Source
from headroom.sources.writes.fall import STEP_SHARE, Fall
from headroom.sources.writes.search import VolumeSearch

HORIZON_SECONDS = 7 * DAY
AMPLE_HORIZON_SECONDS = HOUR  # While over half is free, a fall is ordinary work unless it is this quick.
SEARCH_SECONDS = 30.0
REMEMBER_SECONDS = 6 * HOUR  # Longer than a step takes at the slowest fall that is searched.
FULL_SHARE = 0.05  # A volume this full has stopped falling for want of room, and its alert still fires.
MAX_SEARCHES = 8


class WritesSource(Source):
    name = "writes"

    def __init__(self, proc: Path = Path("/proc")) -> None:
        self._proc = proc
        self._marks: dict[PoolId, tuple[float, int]] = {}  # When the present step began, and from what.
        self._falls: dict[PoolId, Fall] = {}
        self._searches: dict[str, VolumeSearch] = {}

    def read(self, latest: Snapshot) -> Reading:
        # What counts a pod's storage says itself where that is growing.
        pools = {
            key: pool
            for key, pool in latest.pools.items()
            if key.kind == "volume" and ("path" in pool.info or not pool.is_pod_limit)
        }
        self._marks = {key: mark for key, mark in self._marks.items() if key in pools}
        self._falls = {
            key: fall.followed_by(latest.time, pool.available)
            if (fall := self._falls.get(key))
            else Fall.starting(latest.time, pool.available)
            for key, pool in pools.items()
        }
        for name, search in list(self._searches.items()):
            if not self._still_matters(search, latest):
                del self._searches[name]
        for pool in pools.values():
            if not (rate := self._rate_of_concern(pool, latest.time)):
                continue
            name = pool.id.name
            if name not in self._searches:
                self._make_room()
                self._searches[name] = VolumeSearch(name, self._proc)
            self._searches[name].wanted_until = latest.time + SEARCH_SECONDS
            self._searches[name].falling = {**self._searches[name].falling, pool.id: rate}
        for search in self._searches.values():
            search.falls = self._falls
        return Reading(children=list(self._searches.values()))

    def _rate_of_concern(self, pool: Pool, now: float) -> float | None:
        """How fast it fell, if it has just completed a step, and soon enough to matter."""
        since, before = self._marks.get(pool.id, (now, 0))
        fall = before - pool.available
        if 0 < fall < before * STEP_SHARE:
            return None
        self._marks[pool.id] = now, pool.available
        horizon = AMPLE_HORIZON_SECONDS if pool.available > pool.capacity / 2 else HORIZON_SECONDS
        rate = fall / (now - since) if now > since else 0
        return rate if pool.available < rate * horizon else None

    def _still_matters(self, search: VolumeSearch, latest: Snapshot) -> bool:
        pools = [latest.pools[key] for key in search.falling if key in latest.pools]
        if not pools:
            return not latest.unknown_pools.isdisjoint(search.falling)
        is_full = any(pool.available < pool.capacity * FULL_SHARE for pool in pools)
        return is_full or latest.time < search.wanted_until + REMEMBER_SECONDS

    def _make_room(self) -> None:
        if len(self._searches) == MAX_SEARCHES:
            del self._searches[min(self._searches, key=lambda name: self._searches[name].wanted_until)]
