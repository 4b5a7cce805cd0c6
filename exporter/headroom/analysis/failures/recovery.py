"""Notices that a volume which ran out has room again, so that its alert does not outlast the fix."""

from collections.abc import Mapping, Sequence

from headroom.analysis.failures.report import Failure
from headroom.core.findings import has_room_again
from headroom.core.pools import Cause, PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.units import HOUR, MINUTE, format_amount

RECOVERED_AFTER_SECONDS = MINUTE  # Long enough for a scrape to have seen the failure.
REPEAT_SECONDS = HOUR

FailureKey = tuple[Cause, PoolId | None]


class RecoveryWatch:
    """Follows volumes only: memory that a kill has freed shows nothing to be mended."""

    def __init__(self) -> None:
        self.recovered: frozenset[FailureKey] = frozenset()
        self._room_since: dict[FailureKey, float] = {}

    def update(
        self,
        snapshot: Snapshot,
        latest: Mapping[FailureKey, tuple[float, Failure]],
        reports: Sequence[Failure],
    ) -> None:
        """`latest` has the last failure of each cause and pool, with when it was counted."""
        now = snapshot.time
        self._room_since = {
            key: max(self._room_since.get(key, now), counted_at)
            for key, (counted_at, failure) in latest.items()
            if _has_room(failure, snapshot)
        }
        # Final until the next failure, so that filling the volume again does not revive an old one.
        still = {
            key for key in self.recovered if key in latest and now - latest[key][0] >= RECOVERED_AFTER_SECONDS
        }
        self.recovered = frozenset(still) | {
            key
            for key, since in self._room_since.items()
            if now - since >= RECOVERED_AFTER_SECONDS and not _is_repeat(latest[key][1], reports)
        }

    def remark(self, key: FailureKey, snapshot: Snapshot) -> str:
        """A sentence to append to the failure's description, or nothing while there is no room."""
        _, pool_id = key
        if key not in self._room_since or pool_id is None:
            return ""
        return (
            f" The room is back: {format_amount(snapshot.pools[pool_id].available, pool_id.unit)} available."
        )


def _has_room(failure: Failure, snapshot: Snapshot) -> bool:
    usage = failure.usage
    if not (usage and usage.kind == "volume" and (pool := snapshot.pools.get(usage.id))):
        return False
    return has_room_again(pool, min(sample.available for sample in usage.samples))


def _is_repeat(failure: Failure, reports: Sequence[Failure]) -> bool:
    """A writer that fails, cleans up and tries again has not been mended."""
    return any(
        other.pool == failure.pool and RECOVERED_AFTER_SECONDS < failure.time - other.time < REPEAT_SECONDS
        for other in reports
    )
