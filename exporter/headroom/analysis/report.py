"""What the daemon publishes after each sample, and all that outputs may read."""

from dataclasses import dataclass, field

from headroom.alerts.state import Episode
from headroom.analysis.assessment import Assessment
from headroom.analysis.failures.analysis import FailureView
from headroom.core.delivery import DeliveryCounts
from headroom.core.snapshot import Snapshot


@dataclass(frozen=True, slots=True)
class Report:
    """One sample with its forecasts, firing alerts and failures, and the daemon's own health."""

    snapshot: Snapshot
    assessment: Assessment
    firing: tuple[Episode, ...]
    failures: FailureView = field(default_factory=FailureView)
    wall_offset: float = 0.0  # Add to a snapshot's or an episode's time for the wall clock's.
    deliveries: tuple[DeliveryCounts, ...] = ()
    clock_steps: int = 0
    log_drops: int = 0
    log_blocked: bool = False
    reload_failed: bool = False
    started_at: float | None = None  # The time of the daemon's first snapshot.
    samples: int = 0  # Taken since then, this one included.
    muted: tuple[Episode, ...] = ()  # What would be firing but for the `mute` setting.
    pushed_host: str | None = None  # The `host` label of the alerts that are pushed to Alertmanager.
