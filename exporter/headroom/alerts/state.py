"""Which alerts are firing. Pure, like analysis: time comes from the snapshot."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field

import msgspec

from headroom.alerts.catalogue.failures import FIRING_SECONDS
from headroom.core.findings import Easing, Finding, has_room_again
from headroom.core.pools import Pool
from headroom.core.snapshot import Snapshot
from headroom.core.units import format_part

_EASINGS: dict[Easing | None, str] = {
    "room_is_back": "the room is back",
    "stopped": "the fill has stopped",
    "slowed": "the fill has slowed",
    None: "this is no longer seen",
}


@dataclass(frozen=True, slots=True)
class Episode:
    """One alert, from firing to resolving. Times are those of snapshots."""

    finding: Finding  # The latest, so that its figures are current.
    start: float
    end: float | None = None
    # What is true now, once the finding's own words no longer are.
    correction: str | None = field(default=None, compare=False)

    @property
    def description(self) -> str:
        return self.correction or self.finding.description


class _TrackedFinding(msgspec.Struct):
    finding: Finding
    first_seen: float
    last_seen: float
    fired_at: float | None = None
    correction: str | None = None
    is_muted: bool = False
    is_restored: bool = False  # Only an earlier run has seen it.


class AlertState:
    """Fires a finding that has lasted `hold_seconds`, and resolves it `linger_seconds` after it ends."""

    def __init__(self) -> None:
        self._tracked: dict[Hashable, _TrackedFinding] = {}

    def restore(self, episodes: Iterable[Episode], now: float) -> None:
        """Carry on with what an earlier run had firing. Each lingers from `now`, unless it is found again."""
        for episode in episodes:
            finding, seen = episode.finding, now
            # Only a volume shows whether a failure's cause has gone, so any other fires for its full time.
            if finding.failed_at is not None and not (finding.pool and finding.pool.kind == "volume"):
                seen = max(now, min(finding.failed_at, now) + FIRING_SECONDS - finding.alert.linger_seconds)
            start = min(episode.start, now)  # The clock may have been set back.
            self._tracked[finding.key] = _TrackedFinding(finding, start, seen, start, is_restored=True)

    def update(
        self,
        snapshot: Snapshot,
        findings: Iterable[Finding],
        is_muted: Callable[[Finding], bool] = lambda _: False,
    ) -> list[Episode]:
        """Take what is true now, and return the episodes that began or ended. Muting ends one."""
        now = snapshot.time
        found: dict[Hashable, Finding] = {finding.key: finding for finding in findings}
        for key, finding in found.items():
            if key in self._tracked or not finding.eased:  # Restored history can recall a fill that is over.
                tracked = self._tracked.setdefault(key, _TrackedFinding(finding, now, now))
                tracked.finding, tracked.last_seen = finding, now
                tracked.correction, tracked.is_restored = None, False
        changes = []
        for key, tracked in list(self._tracked.items()):
            was_told = tracked.fired_at is not None and not tracked.is_muted
            is_over = key not in found and _follow_absence(tracked, snapshot)
            if is_over:
                del self._tracked[key]
            elif tracked.fired_at is None and now - tracked.first_seen >= tracked.finding.alert.hold_seconds:
                tracked.fired_at = now
            if tracked.fired_at is None:
                continue
            # Unmuting is no reason to page for what only lingers.
            is_live = key in found and not tracked.finding.eased
            tracked.is_muted = is_muted(tracked.finding) or (tracked.is_muted and not is_live)
            if was_told and is_over:
                changes.append(Episode(tracked.finding, tracked.fired_at, now, tracked.correction))
            elif was_told and tracked.is_muted:
                muted = f"Muted in headroom's settings. {tracked.correction or tracked.finding.description}"
                changes.append(Episode(tracked.finding, tracked.fired_at, now, muted))
            elif not (was_told or is_over or tracked.is_muted):
                tracked.fired_at = now
                changes.append(Episode(tracked.finding, now))
        return changes

    def firing(self) -> list[Episode]:
        """The alerts that are firing and not muted: critical first, then oldest first."""
        return self._episodes(muted=False)

    def muted(self) -> list[Episode]:
        """The alerts that would be firing if they were not muted."""
        return self._episodes(muted=True)

    def _episodes(self, muted: bool) -> list[Episode]:
        episodes = [
            Episode(tracked.finding, tracked.fired_at, None, tracked.correction)
            for tracked in self._tracked.values()
            if tracked.fired_at is not None and tracked.is_muted == muted
        ]
        return sorted(episodes, key=lambda e: (e.finding.alert.severity != "critical", e.start))


def _follow_absence(tracked: _TrackedFinding, snapshot: Snapshot) -> bool:
    """Bring a finding that is missing from this snapshot up to date, and say whether it is over."""
    finding = tracked.finding
    if tracked.fired_at is None:
        return True
    if _is_unreadable(snapshot, tracked):
        tracked.last_seen = max(tracked.last_seen, snapshot.time)
        if finding.failed_at is None:
            tracked.correction = f"This cannot be read now. When it last could: {finding.description}"
        return False
    pool = snapshot.pools.get(finding.pool) if finding.pool else None
    tracked.correction = _describe_absence(finding, pool, _easing(finding, pool))
    return snapshot.time - tracked.last_seen >= finding.alert.linger_seconds


def _is_unreadable(snapshot: Snapshot, tracked: _TrackedFinding) -> bool:
    """Whether the finding may be missing only because its pool or its source cannot be read."""
    finding = tracked.finding
    if finding.pool in snapshot.unknown_pools:
        return True
    if tracked.is_restored and finding.pool and finding.pool not in snapshot.pools:
        # A source that has been down since the start has not said which pools are its own.
        return finding.failed_at is None and any(map(snapshot.is_down, snapshot.sources))
    return finding.source is not None and snapshot.is_down(finding.source)


def _easing(finding: Finding, pool: Pool | None) -> Easing | None:
    if pool and finding.available is not None and has_room_again(pool, finding.available):
        return "room_is_back"
    return finding.eased


def _describe_absence(finding: Finding, pool: Pool | None, eased: Easing | None) -> str | None:
    """Words for an alert that only lingers. None if the finding's own are still true."""
    if finding.failed_at is not None:
        return None
    if pool is None:
        return f"This is no longer seen. Earlier: {finding.description}"
    room = format_part(pool.available, pool.capacity, pool.id.unit)
    return f"On {pool.id}, {_EASINGS[eased]}: {room} available."
