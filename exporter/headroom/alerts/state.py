"""Which alerts are firing. Pure, like analysis: time comes from the snapshot."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from headroom.core.findings import Finding
from headroom.core.snapshot import Snapshot


@dataclass(frozen=True, slots=True)
class Episode:
    """One alert, from firing to resolving. Times are those of snapshots."""

    finding: Finding  # The latest, so that its figures are current.
    start: float
    end: float | None = None


@dataclass(slots=True)
class _TrackedFinding:
    finding: Finding
    first_seen: float
    last_seen: float
    fired_at: float | None = None


class AlertState:
    """Fires a finding that has lasted `hold_seconds`, and resolves it `linger_seconds` after it ends."""

    def __init__(self) -> None:
        self._tracked: dict[Hashable, _TrackedFinding] = {}

    def update(self, snapshot: Snapshot, findings: Iterable[Finding]) -> list[Episode]:
        """Take what is true now, and return the episodes that began or ended."""
        now = snapshot.time
        found = {finding.key: finding for finding in findings}
        changes = []
        for key, finding in found.items():
            tracked = self._tracked.setdefault(key, _TrackedFinding(finding, now, now))
            tracked.finding, tracked.last_seen = finding, now
            if tracked.fired_at is None and now - tracked.first_seen >= finding.alert.hold_seconds:
                tracked.fired_at = now
                changes.append(Episode(finding, now))
        for gone in [key for key in self._tracked if key not in found]:
            tracked = self._tracked[gone]
            if tracked.fired_at is None:
                del self._tracked[gone]
            elif _is_unreadable(snapshot, tracked.finding):
                tracked.last_seen = now
            elif now - tracked.last_seen >= tracked.finding.alert.linger_seconds:
                del self._tracked[gone]
                changes.append(Episode(tracked.finding, tracked.fired_at, now))
        return changes

    def firing(self) -> list[Episode]:
        """The alerts that are firing: critical first, then oldest first."""
        episodes = [Episode(t.finding, t.fired_at) for t in self._tracked.values() if t.fired_at is not None]
        return sorted(episodes, key=lambda e: (e.finding.alert.severity != "critical", e.start))


def _is_unreadable(snapshot: Snapshot, finding: Finding) -> bool:
    """Whether the finding may be missing only because its pool or its source cannot be read."""
    if finding.pool in snapshot.unknown_pools:
        return True
    return finding.source is not None and snapshot.is_down(finding.source)
