"""Decides which pod or node is told of each alert and failure, and in what words."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import NamedTuple

from headroom.alerts.state import Episode
from headroom.analysis.failures.report import Failure
from headroom.analysis.remedies.evictions import explain_limit, general_remedy
from headroom.analysis.report import Report
from headroom.core.facts.kubernetes import KnownPods
from headroom.core.pods import PodName, container_named
from headroom.core.pools import Cause, PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.text import printable
from headroom.core.units import MINUTE, format_amount

MAX_NOTE_BYTES = 1024  # The API refuses more.
MAX_PODS_TOLD = 16  # Of one alert on a pool that they share.
REFRESH_SECONDS = 30 * MINUTE  # An Event lasts an hour by default.
_REASONS: dict[Cause, str] = {"host_oom": "HeadroomOutOfMemory", "evicted": "HeadroomEviction"}


class Regarding(NamedTuple):
    kind: str
    namespace: str  # Empty for a node.
    name: str
    uid: str


@dataclass(frozen=True, slots=True)
class Notice:
    regarding: Regarding
    reason: str
    action: str
    note: str
    subject: Hashable  # Notices that agree on this, their object and their reason are one series.


class Notices:
    """A pod's Events can be read by its namespace's users, so they name no other pod or its files."""

    def __init__(self, node: str) -> None:
        self._node = Regarding("Node", "", node, node)  # The kubelet too gives the name as the UID.
        self._told: dict[Hashable, float] = {}  # When each object last heard of each firing alert.

    def of(self, report: Report) -> list[Notice]:
        """What is new in this report, and the alerts that have fired for long enough to be said again."""
        if not (report.firing or report.failures.news):
            self._told = {}
            return []
        snapshot = report.snapshot
        uids = {pod: uid for fact in snapshot.facts_of(KnownPods) for pod, uid in fact.uids.items()}
        notices = [
            notice
            for failure in report.failures.news
            if not failure.previous_run and (failure.certainty != "possible")
            for notice in self._of_failure(failure, uids, report.wall_offset)
        ]
        told: dict[Hashable, float] = {}
        for episode in report.firing:
            finding = episode.finding
            if not finding.pool or finding.failed_at is not None:
                continue  # About headroom itself, or a failure that has its report.
            for regarding in self._concerned(finding.pool, snapshot, uids):
                key = regarding, finding.key, episode.start
                last = self._told.get(key)
                is_due = last is None or snapshot.time - last >= REFRESH_SECONDS
                if is_due and not episode.correction:
                    last = snapshot.time
                    note = self._alert_note(episode, finding.pool, regarding, report)
                    notices.append(Notice(regarding, finding.alert.name, "Warn", note, key))
                if last is not None:
                    told[key] = last
        self._told = told
        return notices

    def _concerned(self, pool_id: PoolId, snapshot: Snapshot, uids: Mapping[PodName, str]) -> list[Regarding]:
        if own := _pod_named(pool_id.name):
            return [Regarding("Pod", *own, uids[own])] if own in uids else []
        pool, holders = snapshot.pools.get(pool_id), snapshot.shares.get(pool_id, {})
        pods = {
            worker.container.pod_name
            for worker in snapshot.workers
            if worker.container and (worker.name in holders or (pool and pool.eviction))
        }
        return [self._node, *(Regarding("Pod", *pod, uids[pod]) for pod in sorted(pods & uids.keys()))][
            : MAX_PODS_TOLD + 1
        ]

    def _alert_note(self, episode: Episode, pool_id: PoolId, regarding: Regarding, report: Report) -> str:
        finding, when = episode.finding, _at(report.snapshot.time + report.wall_offset)
        if regarding == self._node or _pod_named(pool_id.name):
            return _note(when, finding.description, *finding.advice)
        figures = ""
        if pool := report.snapshot.pools.get(pool_id):
            left = format_amount(pool.available, pool_id.unit)
            figures = f"The node's {pool_id} has {left} left.{explain_limit(pool)}"
        return _note(when, finding.alert.summary, figures, self._see_node())

    def _of_failure(
        self, failure: Failure, uids: Mapping[PodName, str], wall_offset: float
    ) -> Iterator[Notice]:
        reason, pool = _REASONS.get(failure.cause, "HeadroomRanOut"), failure.pool
        owner = _pod_named(pool.name) if pool else None
        pod = _pod_named(f"{failure.pod}:") if failure.pod else owner or _pod_named(failure.worker or "")
        is_shared = pool is not None and owner is None
        opening = (
            _at(failure.last_time + wall_offset),
            failure.summary,
            f"The diagnosis is {failure.certainty}.",
        )
        whole = _note(*opening, *failure.remedies, *failure.evidence)
        subject = failure.summary, failure.certainty
        if pod and pod in uids:
            advice = general_remedy(_signal_of(pool)) if pool and failure.cause == "evicted" else ""
            note = _note(*opening, advice, self._see_node()) if is_shared else whole
            yield Notice(Regarding("Pod", *pod, uids[pod]), reason, "Report", note, subject)
        if is_shared or pod not in uids:
            yield Notice(self._node, reason, "Report", whole, subject)

    def _see_node(self) -> str:
        return f"`kubectl describe node {self._node.name}` has the rest."


def _signal_of(pool: PoolId) -> str:
    return "nodefs.available" if pool.kind == "volume" else "memory.available"


def _pod_named(name: str) -> PodName | None:
    container = container_named(name)
    return container.pod_name if container else None


def _at(wall_time: float) -> str:
    """A note cannot be changed, so it says when its figures were true."""
    return f"At {datetime.fromtimestamp(wall_time, timezone.utc):%H:%M:%S} UTC:"


def _note(*sentences: str) -> str:
    """As many whole sentences as fit, since half a command is worse than none."""
    parts = [printable(sentence) for sentence in sentences if sentence]
    while len(parts) > 2 and len(" ".join(parts).encode()) > MAX_NOTE_BYTES:
        parts.pop()
    return " ".join(parts).encode()[:MAX_NOTE_BYTES].decode(errors="ignore")
