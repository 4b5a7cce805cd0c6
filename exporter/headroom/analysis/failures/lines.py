"""Turns new error lines into failures, and finds the pool and worker that each is about."""

import math
from collections.abc import Iterator, Mapping

from headroom.analysis.failures.counts import worker_of
from headroom.analysis.failures.failure_log import LOG_DELAY_SECONDS
from headroom.analysis.failures.gpu_faults import weigh_gpu_faults
from headroom.analysis.failures.report import CAUSE_NAMES, Failure, Usage, logged_evidence
from headroom.analysis.failures.trail import RecentSamples, least_available, tightest, was_tight
from headroom.analysis.failures.volumes import SHARED_MEMORY
from headroom.analysis.remedies.counts import count_remedies
from headroom.analysis.remedies.logged_errors import remedies
from headroom.core.evidence import Evidence
from headroom.core.facts.accelerators import UnifiedMemory
from headroom.core.facts.logs import LoggedErrors
from headroom.core.pools import COUNTED_KINDS, HOST_MEMORY, Cause, Kind, PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.text import printable
from headroom.core.units import format_amount, format_size
from headroom.errorlogs.diagnosis import root_cause

Shortages = Mapping[PoolId, tuple[str, ...]]

_KINDS: dict[Cause, tuple[Kind, ...]] = {"host_oom": ("host", "cgroup"), "enospc": ("volume",)}
# These are printed before anything has run out.
_WARNINGS = {"hub-space-warning": "A download is larger than the space that is left"}


class LineWatch:
    """Reports a failure for each log and cause that has new error lines."""

    def __init__(self, trail: RecentSamples) -> None:
        self._trail = trail
        self._seen: dict[tuple[str, str], int] = {}
        self._refused_at: dict[str, float] = {}  # When each log last told of memory that was refused.

    def update(self, snapshot: Snapshot, shortages: Shortages | None = None) -> Iterator[Failure]:
        """`shortages` are the remedies for each pool that a load lately did not fit."""
        for errors in sorted(snapshot.facts_of(LoggedErrors), key=lambda errors: errors.cause == "kv_cache"):
            new = errors.count - self._seen.get((errors.log, errors.cause), 0)
            self._seen[errors.log, errors.cause] = errors.count
            if new > 0 and (evidence := root_cause(errors.latest[-new:])):
                if self._is_echo(errors.log, evidence, snapshot.time):
                    continue
                failure = self._report(snapshot, errors.log, evidence, shortages or {})
                yield weigh_gpu_faults(failure, evidence, snapshot, self._trail.usages("gpu"))

    def _is_echo(self, log: str, evidence: Evidence, now: float) -> bool:
        """A KV cache that fails just after memory was refused is what that memory was for."""
        if evidence.cause in ("host_oom", "gpu_oom"):
            self._refused_at[log] = now
        return (
            evidence.cause == "kv_cache" and now - self._refused_at.get(log, -math.inf) <= LOG_DELAY_SECONDS
        )

    def _too_small(self, evidence: Evidence, shortages: Shortages) -> Usage | None:
        """A request that is refused whole leaves its pool with room, so only its size shows the pool."""
        usages = self._trail.usages(*_KINDS.get(evidence.cause, ()))
        requested = evidence.fields.get("requested_bytes", 0) if evidence.cause == "host_oom" else 0
        foreseen = tightest([usage for usage in usages if usage.id in shortages])
        return foreseen or tightest([usage for usage in usages if least_available(usage) < requested])

    def _report(self, snapshot: Snapshot, log: str, evidence: Evidence, shortages: Shortages) -> Failure:
        usage = self._pool_for(evidence.cause) or self._too_small(evidence, shortages)
        if usage is None and evidence.cause == "gpu_oom" and snapshot.facts_of(UnifiedMemory):
            usage = self._trail.usage(HOST_MEMORY)
        named = (w.name for w in snapshot.workers if evidence.fields.get("pid") in w.pids)
        worker = next(named, None)
        summary, proof = (
            _WARNINGS.get(evidence.signature) or CAUSE_NAMES[evidence.cause],
            [logged_evidence(log, evidence.quote)],
        )
        if usage:
            summary += f" on {printable(str(usage.id))} ({format_amount(usage.limit, usage.unit)})"
            proof.append(f"That pool had {format_amount(least_available(usage), usage.unit)} left.")
            worker = worker or next(iter(usage.workers), None)
        advice = (usage and shortages.get(usage.id)) or remedies(evidence)
        if usage and usage.kind in COUNTED_KINDS and (pool := snapshot.pools.get(usage.id)):
            worker, advice = worker or worker_of(pool, snapshot), count_remedies(pool, snapshot)
        if (requested := evidence.fields.get("requested_bytes")) and evidence.signature not in _WARNINGS:
            summary += f": a request for {format_size(requested)} failed"
        return Failure(
            time=snapshot.time,
            last_time=snapshot.time,
            cause=evidence.cause,
            certainty=evidence.certainty,
            basis="log",
            summary=summary + ".",
            worker=worker,
            evidence=tuple(proof),
            remedies=advice,
            usage=usage,
        )

    def _pool_for(self, cause: Cause) -> Usage | None:
        match cause:
            case "gpu_oom" | "kv_cache" | "neuron_oom":
                # A line's device number is the process's own, which CUDA_VISIBLE_DEVICES renumbers.
                devices = self._trail.usages("neuron" if cause == "neuron_oom" else "gpu")
                return tightest([usage for usage in devices if usage.workers] or devices)
            case "host_oom":
                return tightest(filter(was_tight, self._trail.usages("host", "cgroup")))
            case "enospc":
                # A volume that has always been full, such as an image, is not being written to.
                changing = (u for u in self._trail.usages("volume") if len({s.used for s in u.samples}) > 1)
                return tightest(filter(was_tight, changing))
            case "descriptors" | "tasks":
                return tightest(filter(was_tight, self._trail.usages(cause)))
            case "shm":
                return next((u for u in self._trail.usages("volume") if u.pool == SHARED_MEMORY), None)
        return None
