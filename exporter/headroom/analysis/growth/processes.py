"""Follows the processes that report their memory, and explains a pool once they have taken much of it."""

from array import array
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from headroom.analysis.growth.diagnosis import Growth, GrowthDiagnosis
from headroom.analysis.growth.episode import MIN_SECONDS, find_episode
from headroom.analysis.growth.explanation import Grower, explain, overtaken
from headroom.analysis.growth.patterns import diagnose
from headroom.analysis.growth.series import MemorySeries, Point
from headroom.analysis.growth.tracker import History
from headroom.core.facts.requests import EndpointTraffic
from headroom.core.facts.worker_memory import WorkerMemory
from headroom.core.pools import HOST_MEMORY, Pool, PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.units import MIB, MINUTE

MAX_SERIES = 64
LEAST_GROWTH_BYTES = 8 * MIB  # Of one process.
LEAST_GROWTH_RATIO = 0.1  # Of all of a pool's processes, to what is still available.
FRESH_HEAP_SECONDS = 1.5
FORGET_SECONDS = 10 * MINUTE
EXPLAIN_SECONDS = 5.0
SLOW_EXPLAIN_RATIO = 0.02  # A process is diagnosed again once its episode is this much longer,
JUMP_RATIO = 0.05  # or it has moved by this share of its growth.
STANDS_RATIO = 0.15
LATER_RATIO = 0.1  # Of the processes' growth: well above what they can gain while they count as level.


@dataclass(slots=True)
class _Followed:
    """One process's use of the host, or of one device."""

    on_device: bool
    series: MemorySeries = field(default_factory=MemorySeries)
    endpoints: dict[str, None] = field(default_factory=dict)  # In the order of the points' counts.
    diagnosis: GrowthDiagnosis | None = None
    diagnosed: Point | None = None
    shown: GrowthDiagnosis | None = None  # The last that passed its tests.

    def diagnose(self, least_bytes: float) -> GrowthDiagnosis | None:
        now, then, last = self.series.latest, self.diagnosed, self.diagnosis
        is_recent = then and last and now.time - then.time < SLOW_EXPLAIN_RATIO * (now.time - last.since)
        has_jumped = then and last and abs(now.held - then.held) > JUMP_RATIO * last.grown
        if now is not then and (has_jumped or not is_recent):
            episode = find_episode(self.series.points(), least_bytes)
            found = diagnose(episode, list(self.endpoints), self.on_device) if episode else None
            self.diagnosis, self.diagnosed = found and self._steadied(found), now
        return self.diagnosis

    def _steadied(self, found: GrowthDiagnosis) -> GrowthDiagnosis:
        """Noise fails a test now and then. So what was shown stands until memory has moved on."""
        shown = self.shown
        if shown and abs(found.grown - shown.grown) <= STANDS_RATIO * shown.grown:
            if found.pattern == "unclear":
                return replace(shown, top_at=found.top_at)
            if found.pattern == shown.pattern and shown.endpoint and not found.endpoint:
                return replace(found, endpoint=shown.endpoint)
        self.shown = None if found.pattern == "unclear" else found
        return found


class ProcessGrowth:
    def __init__(self) -> None:
        self._followed: dict[tuple[tuple[int, int, int], int | None], _Followed] = {}
        self._explained: dict[PoolId, Growth] = {}
        self._explained_at = float("-inf")

    def update(
        self, snapshot: Snapshot, facts: list[WorkerMemory], history: History
    ) -> Mapping[PoolId, Growth]:
        for fact in facts:
            self._record(fact, snapshot)
        if not 0 <= snapshot.time - self._explained_at < EXPLAIN_SECONDS:
            self._explained_at, self._explained = snapshot.time, dict(self._explain(snapshot, facts, history))
            self._followed = {
                key: followed
                for key, followed in self._followed.items()
                if 0 <= snapshot.time - followed.series.latest.time < FORGET_SECONDS
            }
        return self._explained

    def _record(self, fact: WorkerMemory, snapshot: Snapshot) -> None:
        # The heap is read seldom, and means something only beside the other figures of the same moment.
        has_host_point = fact.heap is None or fact.heap.age_seconds <= FRESH_HEAP_SECONDS
        if has_host_point and (followed := self._due(fact, None, snapshot)):
            point = _point(followed, fact, snapshot)._replace(
                held=fact.anonymous,
                free=fact.heap.free if fact.heap else None,
                in_malloc=fact.heap.used if fact.heap else 0,
                address_space=fact.address_space,
            )
            followed.series.add(point)
        for device in fact.devices:
            if followed := self._due(fact, device.index, snapshot):
                point = _point(followed, fact, snapshot)._replace(
                    held=device.reserved,
                    free=device.reserved - device.allocated,
                    split=device.inactive_split,
                    peak=device.recent_peak_allocated,
                )
                followed.series.add(point)

    def _due(self, fact: WorkerMemory, device: int | None, snapshot: Snapshot) -> _Followed | None:
        key = fact.process, device
        if key not in self._followed:
            if len(self._followed) >= MAX_SERIES and not self._forget_an_ended_process(snapshot):
                return None
            self._followed[key] = _Followed(on_device=device is not None)
        return self._followed[key] if self._followed[key].series.is_due(snapshot.time) else None

    def _forget_an_ended_process(self, snapshot: Snapshot) -> bool:
        running = {fact.process for fact in snapshot.facts_of(WorkerMemory)}
        ended = next((key for key in self._followed if key[0] not in running), None)
        return bool(ended and self._followed.pop(ended))

    def _explain(
        self, snapshot: Snapshot, facts: list[WorkerMemory], history: History
    ) -> Iterator[tuple[PoolId, Growth]]:
        workers = {worker.name: worker for worker in snapshot.workers}
        by_pool: dict[PoolId, list[tuple[WorkerMemory, _Followed]]] = {}
        for fact in facts:
            cgroup = workers[fact.worker].cgroup if fact.worker in workers else None
            host = [(HOST_MEMORY, None), (cgroup, None)] if fact.pid else []
            for pool_id, device in (*host, *((device.pool, device.index) for device in fact.devices)):
                if pool_id in snapshot.pools and pool_id and (fact.process, device) in self._followed:
                    by_pool.setdefault(pool_id, []).append((fact, self._followed[fact.process, device]))
        for pool_id, members in by_pool.items():
            pool = snapshot.pools[pool_id]
            if not _has_taken_much(pool, sum(f.series.latest.held - f.series.lowest for _, f in members)):
                continue
            least = max(LEAST_GROWTH_BYTES, LEAST_GROWTH_RATIO * pool.available / len(members))
            growers = [
                Grower(fact.worker, workers[fact.worker].server if fact.worker in workers else None, found)
                for fact, followed in members
                if followed.series.latest.held - followed.series.lowest >= least
                if (found := followed.diagnose(least))
            ]
            if growers and _has_taken_much(pool, sum(grower.diagnosis.grown for grower in growers)):
                yield pool_id, _explain_pool(pool, growers, len(members), history, snapshot.time)


def _explain_pool(pool: Pool, growers: list[Grower], processes: int, history: History, now: float) -> Growth:
    largest = max(growers, key=lambda grower: grower.diagnosis.grown)
    levels = history(pool.id, largest.diagnosis.since)

    def pool_growth(since: float) -> int:
        return pool.used - next((used for time, used in levels if time >= since), pool.used)

    # A cache that filled yesterday is not what is taking the rest of the room today.
    top_at = max(grower.diagnosis.top_at for grower in growers)
    later, grown = pool_growth(top_at), sum(grower.diagnosis.grown for grower in growers)
    is_level = now - top_at >= MIN_SECONDS
    if is_level and later > LATER_RATIO * grown and _has_taken_much(pool, later):
        return overtaken(largest, later)
    growth = explain(pool, pool_growth(largest.diagnosis.since), growers, processes)
    is_kept_by_requests = bool(growth.remedies and largest.diagnosis.bytes_per_request)
    return replace(growth, rules_out_a_load=is_kept_by_requests and not is_level)


def _has_taken_much(pool: Pool, grown: float) -> bool:
    return grown >= max(LEAST_GROWTH_BYTES, LEAST_GROWTH_RATIO * pool.available)


def _point(followed: _Followed, fact: WorkerMemory, snapshot: Snapshot) -> Point:
    """A point with the traffic so far, and no memory yet."""
    counts = {each.endpoint: each.requests for each in fact.endpoints}
    followed.endpoints |= dict.fromkeys(counts)
    traffic = snapshot.facts_of(EndpointTraffic)
    return Point(
        snapshot.time,
        held=0,
        free=None,
        in_flight=fact.in_flight,
        requests=array("q", (min(counts.get(name, 0), 2**62) for name in followed.endpoints)),
        body_bytes=sum(each.total_bytes for each in traffic),
        bodies=sum(sum(each.bucket_counts) for each in traffic),
    )
