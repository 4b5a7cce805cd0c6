"""Notices descriptors or tasks running out."""

from collections.abc import Iterator

from headroom.analysis.failures.report import Failure, Usage
from headroom.analysis.failures.trail import RecentSamples
from headroom.analysis.remedies.counts import CULPRIT_SHARE, count_remedies, use_of
from headroom.core.facts.counts import DescriptorUse, TaskUse
from headroom.core.pools import COUNTED_KINDS, Pool, PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.text import printable
from headroom.core.units import MINUTE

ROOM_RATIO = 0.05  # Only a pool that has had this much room can fail, so hovering at the limit counts once.
REPEAT_SECONDS = MINUTE  # A program that retries is refused at every sample.


class CountWatch:
    """Reports a failure when the kernel has refused a fork, or a pool that keeps no such count is full."""

    def __init__(self, trail: RecentSamples) -> None:
        self._recent = trail
        self._had_room: set[PoolId] = set()
        self._refusals: dict[PoolId, tuple[int, float]] = {}  # How many were last reported, and when.

    def update(self, snapshot: Snapshot) -> Iterator[Failure]:
        refusals = {}
        for use in snapshot.facts:
            if not isinstance(use, DescriptorUse | TaskUse) or not (pool := snapshot.pools.get(use.pool)):
                continue
            new = 0
            if isinstance(use, TaskUse) and use.refusals is not None:
                told, told_at = self._refusals.get(pool.id, (use.refusals, -REPEAT_SECONDS))
                if use.refusals > told and snapshot.time - told_at >= REPEAT_SECONDS:
                    new, told, told_at = use.refusals - told, use.refusals, snapshot.time
                refusals[pool.id] = min(told, use.refusals), told_at
                has_failed = new > 0
            else:
                has_failed = self._has_just_filled(pool)
            if has_failed and (usage := self._recent.usage(pool.id)):
                yield _report(snapshot, pool, usage, new)
        self._refusals = refusals
        self._had_room &= snapshot.pools.keys()

    def _has_just_filled(self, pool: Pool) -> bool:
        if pool.available > ROOM_RATIO * pool.capacity:
            self._had_room.add(pool.id)
        elif pool.available == 0 and pool.id in self._had_room:
            self._had_room.remove(pool.id)
            return True
        return False


def worker_of(pool: Pool, snapshot: Snapshot) -> str | None:
    """The worker that holds a counted pool, or much of it."""
    use = use_of(pool, snapshot)
    if isinstance(use, TaskUse):
        return use.worker if use.worker_tasks >= CULPRIT_SHARE * pool.used else None
    return next((worker.name for worker in snapshot.workers if use and use.pid in worker.pids), None)


def _report(snapshot: Snapshot, pool: Pool, usage: Usage, refusals: int) -> Failure:
    [cause] = (kind for kind in COUNTED_KINDS if kind == pool.id.kind)
    if refusals:
        evidence = f"The kernel refused to start a thread or process {refusals:,} time{'s' * (refusals > 1)}."
    else:
        evidence = f"{pool.used:,} were in use, so the next would be refused."
    return Failure(
        time=snapshot.time,
        last_time=snapshot.time,
        cause=cause,
        certainty="certain" if refusals else "likely",
        basis="count",
        summary=f"{printable(pool.id.name)} ran out of {cause} at its limit of {pool.capacity:,}.",
        worker=worker_of(pool, snapshot),
        evidence=(evidence,),
        remedies=count_remedies(pool, snapshot),
        usage=usage,
    )
