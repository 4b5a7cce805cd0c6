"""What receivers have been told, in the form that outlives a reload or a restart."""

import msgspec

from headroom.core.findings import Finding


class Announcement(msgspec.Struct, frozen=True):
    """An alert that is open at the receivers. Times are those of snapshots."""

    finding: Finding
    start: float
    end: float | None  # Set if it is over, and waits for the rest of its incident.
    identity: dict[str, str]  # The labels that it began with, which it must keep in order to resolve.
    told: frozenset[str]  # The fingerprints of the receivers that have accepted it.
