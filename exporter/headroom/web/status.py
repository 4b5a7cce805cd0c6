"""The document behind `/api/v1/status` and `headroom status`."""

import math
import socket

import msgspec

from headroom import __version__
from headroom.alerts.catalogue.pools import ALERTS as POOL_ALERTS
from headroom.alerts.state import Episode
from headroom.analysis.failures.report import Failure
from headroom.analysis.fit.tracker import FitView
from headroom.analysis.forecast import Outlook
from headroom.analysis.report import Report
from headroom.analysis.requests import RequestsView
from headroom.analysis.sizing.advice import PoolSize
from headroom.core.facts.accelerators import UnifiedMemory
from headroom.core.findings import Easing
from headroom.core.pools import HOST_MEMORY, Pool, PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.text import printable
from headroom.core.workers import Worker

# Until both have passed, a trend may not have shown, and a source may not have given its first answer.
WARM_UP_SECONDS = 6.0
WARM_UP_SAMPLES = 8

_USAGE_ALERTS = frozenset(alert.name for alert in POOL_ALERTS)


class PoolStatus(msgspec.Struct, frozen=True, kw_only=True):
    """Amounts are in `unit`. All are null while the pool's source is down."""

    kind: str
    pool: str
    unit: str
    capacity: int | None = None
    used: int | None = None
    available: int | None = None
    peak_used: int | None = None
    seconds_left: float | None = None
    seconds_left_low: float | None = None
    seconds_left_high: float | None = None
    read_only: bool = False
    parts: dict[str, int] = {}
    info: dict[str, str] = {}
    workers: dict[str, int] = {}
    full_percent: int | None = None  # For a volume, as `df` gives it.
    reserved: int | None = None  # Of a volume's capacity, what is neither used nor available.
    next_step: int | None = None  # What the next step of a staircase would take, if it would not fit.
    eased: Easing | None = None  # Why an alert that is still open has lost its cause.
    loading_what_fits: bool = False  # It is being filled on purpose, so its trend raises no alert.

    @property
    def free_share(self) -> float | None:
        if self.capacity is None or self.available is None:
            return None
        return self.available / self.capacity if self.capacity else 0.0


class WorkerStatus(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    server: str | None
    pid: int
    rss_bytes: int
    pss_bytes: int | None
    cgroup: str | None
    devices: dict[str, int]  # Bytes held of each GPU or Neuron pool.


class AlertStatus(msgspec.Struct, frozen=True, kw_only=True):
    alert: str
    severity: str
    labels: dict[str, str]
    start: float
    summary: str
    description: str
    remedies: tuple[str, ...]
    muted: bool = False


class SourceStatus(msgspec.Struct, frozen=True, kw_only=True):
    source: str
    up: bool
    error: str | None
    notes: tuple[str, ...]


class Status(msgspec.Struct, frozen=True, kw_only=True):
    version: str
    host: str
    time: float
    pools: list[PoolStatus]  # Tightest first.
    workers: list[WorkerStatus]
    alerts: list[AlertStatus]
    failures: list[Failure] = []  # Newest first.
    ready: bool = True
    sources: list[SourceStatus]
    requests: RequestsView
    fit: FitView
    watched_seconds: float | None = None  # Since headroom started.
    warming_up: bool = False  # It is too early for the lack of an alert to mean anything.
    muted_alerts: list[
        AlertStatus
    ] = []  # They would be in `alerts`, and be sent, but for the `mute` setting.
    sizes: list[PoolSize] | None = None  # What to set. Only an older daemon has none.


def encode_status(status: Status) -> bytes:
    # msgspec refuses subclasses, and settings carry Size and Duration into the views.
    return msgspec.json.encode(status, enc_hook=lambda n: int(n) if isinstance(n, int) else float(n))


def build_status(report: Report) -> Status:
    snapshot = report.snapshot
    pools = [_pool(pool, report) for pool in snapshot.pools.values()]
    pools += [PoolStatus(kind=p.kind, pool=p.name, unit=p.unit) for p in sorted(snapshot.unknown_pools)]
    paging = {e.finding.pool for e in report.firing if e.finding.alert.severity == "critical"}
    watched = None if report.started_at is None else snapshot.time - report.started_at
    return Status(
        version=__version__,
        host=printable(socket.gethostname()),
        time=snapshot.time + report.wall_offset,
        pools=sorted(pools, key=lambda pool: _tightness(pool, paging)),
        failures=[failure.on_wall_clock(report.wall_offset) for failure in report.failures.reports],
        ready=report.failures.readiness.is_ready(snapshot.time),
        workers=[_worker(worker, snapshot) for worker in snapshot.workers],
        alerts=[_alert(episode, report.wall_offset) for episode in report.firing],
        muted_alerts=[_alert(episode, report.wall_offset, muted=True) for episode in report.muted],
        watched_seconds=watched,
        warming_up=watched is not None and (watched < WARM_UP_SECONDS or report.samples < WARM_UP_SAMPLES),
        sizes=list(report.assessment.sizes),
        fit=report.assessment.fit,
        requests=report.assessment.requests,
        sources=[
            SourceStatus(source=name, up=health.error is None, error=health.error, notes=health.notes)
            for name, health in snapshot.sources.items()
        ],
    )


def _tightness(pool: PoolStatus, paging: set[PoolId | None]) -> tuple[bool, bool, bool, float, int, float]:
    """Paging, then unknown, then the soonest to run out, then the least room; read-only pools last."""
    is_paging = any(other == (pool.kind, pool.pool, pool.unit) for other in paging)
    soon = pool.seconds_left if pool.seconds_left is not None else math.inf
    fullness = -(pool.full_percent or 0), pool.free_share or 0.0
    return not is_paging, pool.free_share is not None, pool.read_only, soon, *fullness


def _pool(pool: Pool, report: Report) -> PoolStatus:
    outlook = report.assessment.outlooks.get(pool.id)
    return PoolStatus(
        kind=pool.id.kind,
        pool=pool.id.name,
        unit=pool.id.unit,
        capacity=pool.capacity,
        used=pool.used,
        available=pool.available,
        peak_used=outlook.peak_used if outlook else None,
        seconds_left=outlook.seconds_left if outlook else None,
        seconds_left_low=outlook.seconds_left_low if outlook else None,
        seconds_left_high=outlook.seconds_left_high if outlook else None,
        read_only=pool.read_only,
        parts=dict(pool.parts),
        info={key: printable(value) for key, value in pool.info.items()},
        workers=dict(report.snapshot.shares.get(pool.id, {})),
        full_percent=pool.full_percent,
        reserved=max(0, pool.capacity - pool.used - pool.available) if pool.id.kind == "volume" else None,
        next_step=outlook.next_step if outlook else None,
        eased=_easing(pool, outlook, report) if outlook else None,
        loading_what_fits=pool.id in report.assessment.will_fit,
    )


def _easing(pool: Pool, outlook: Outlook, report: Report) -> Easing | None:
    """Why the pool's alerts have lost their cause, while they stay open for a scrape to see."""
    if pool.available < outlook.floor:
        return None
    if outlook.room_is_back or (
        outlook.least_available is not None and outlook.least_available < outlook.floor
    ):
        return "room_is_back"
    if outlook.stopped:
        return "stopped"
    is_firing = any(
        e.finding.pool == pool.id and e.finding.alert.name in _USAGE_ALERTS for e in report.firing
    )
    still_holds = any(finding.pool == pool.id for finding in report.assessment.findings)
    return "slowed" if outlook.page_held_seconds is not None or (is_firing and not still_holds) else None


def _worker(worker: Worker, snapshot: Snapshot) -> WorkerStatus:
    beyond_rss = snapshot.shares.get(HOST_MEMORY, {}).get(worker.name, 0) - worker.rss
    is_unified = beyond_rss > 0 and snapshot.facts_of(UnifiedMemory)
    return WorkerStatus(
        name=worker.name,
        server=worker.server,
        pid=worker.pid,
        rss_bytes=worker.rss,
        pss_bytes=worker.pss,
        cgroup=worker.cgroup.name if worker.cgroup else None,
        devices={
            str(pool): shares[worker.name]
            for pool, shares in snapshot.shares.items()
            if pool not in (HOST_MEMORY, worker.cgroup) and worker.name in shares
        }
        | ({"integrated GPU": beyond_rss} if is_unified else {}),
    )


def _alert(episode: Episode, wall_offset: float, muted: bool = False) -> AlertStatus:
    finding = episode.finding
    return AlertStatus(
        alert=finding.alert.name,
        severity=finding.alert.severity,
        labels=finding.case_labels,
        start=episode.start + wall_offset,
        summary=finding.alert.summary,
        description=printable(episode.description),
        remedies=tuple(map(printable, finding.advice)),
        muted=muted,
    )
