"""Notices a volume reaching zero."""

from collections.abc import Iterator

from headroom.analysis.failures.report import Failure, Usage
from headroom.analysis.failures.trail import RecentSamples
from headroom.analysis.remedies.pools import after_full_volume
from headroom.core.pools import Pool, PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.text import printable
from headroom.core.units import KIB, format_amount

FULL_BYTES = 128 * KIB  # ext4 and XFS refuse writes with a few blocks left.
ROOM_RATIO = 0.01  # Only a volume that has had this much room can fail, so hovering at zero counts once.
SHARED_MEMORY = "/dev/shm"


class VolumeWatch:
    """Reports a failure each time a volume that had room runs out."""

    def __init__(self, trail: RecentSamples) -> None:
        self._recent = trail
        self._had_room: set[PoolId] = set()

    def update(self, snapshot: Snapshot) -> Iterator[Failure]:
        self._had_room &= snapshot.pools.keys() | snapshot.unknown_pools
        for pool in snapshot.pools.values():
            if pool.id.kind != "volume" or pool.is_pod_limit:
                continue
            if _free(pool) > ROOM_RATIO * pool.capacity:
                self._had_room.add(pool.id)
            elif pool.id in self._had_room and _is_full(pool) and (usage := self._recent.usage(pool.id)):
                self._had_room.remove(pool.id)
                yield _report(snapshot, pool, usage)


def _free(pool: Pool) -> int:
    """Writes go on into a reserve."""
    return pool.available if pool.free is None else pool.free


def _is_full(pool: Pool) -> bool:
    slack = min(FULL_BYTES, pool.capacity // 1000) if pool.id.unit == "bytes" else 0
    return _free(pool) <= slack and not pool.read_only and pool.capacity > 0


def _report(snapshot: Snapshot, pool: Pool, usage: Usage) -> Failure:
    name, unit = printable(pool.id.name), pool.id.unit
    evidence = [f"{format_amount(_free(pool), unit)} was left."]
    if writes := snapshot.writes_to(pool.id):
        grown = format_amount(writes.grown, unit)
        by = f", written by {writes.writer}" if writes.writer else ""
        evidence.append(f"{printable(writes.directory)} had just grown by {grown}{by}.")
    what = "space" if unit == "bytes" else "inodes"
    return Failure(
        time=snapshot.time,
        last_time=snapshot.time,
        cause="shm" if pool.is_shared_memory else "enospc",
        certainty="certain",
        basis="volume",
        summary=f"The volume {name} ran out of {what} at {format_amount(pool.capacity, unit)}.",
        evidence=tuple(evidence),
        remedies=tuple(after_full_volume(pool, snapshot)),
        usage=usage,
    )
