"""Turns new error lines into failures, and finds the pool and worker that each is about."""

from collections.abc import Iterator

from headroom.analysis.failures.counts import worker_of
from headroom.analysis.failures.gpu_faults import weigh_gpu_faults
from headroom.analysis.failures.report import CAUSE_NAMES, Failure, Usage, logged_evidence
from headroom.analysis.failures.trail import RecentSamples, least_available, tightest, was_tight
from headroom.analysis.failures.volumes import SHARED_MEMORY
from headroom.analysis.remedies.counts import count_remedies
from headroom.analysis.remedies.logged_errors import remedies
from headroom.core.evidence import Evidence
from headroom.core.facts.accelerators import UnifiedMemory
from headroom.core.facts.logs import LoggedErrors
from headroom.core.pools import COUNTED_KINDS, HOST_MEMORY, Cause
from headroom.core.snapshot import Snapshot
from headroom.core.text import printable
from headroom.core.units import format_amount, format_size
from headroom.errorlogs.diagnosis import root_cause


class LineWatch:
    """Reports a failure for each log and cause that has new error lines."""

    def __init__(self, trail: RecentSamples) -> None:
        self._trail = trail
        self._seen: dict[tuple[str, str], int] = {}

    def update(self, snapshot: Snapshot) -> Iterator[Failure]:
        for errors in snapshot.facts_of(LoggedErrors):
            new = errors.count - self._seen.get((errors.log, errors.cause), 0)
            self._seen[errors.log, errors.cause] = errors.count
            if new > 0 and (evidence := root_cause(errors.latest[-new:])):
                failure = self._report(snapshot, errors.log, evidence)
                yield weigh_gpu_faults(failure, evidence, snapshot, self._trail.usages("gpu"))

    def _report(self, snapshot: Snapshot, log: str, evidence: Evidence) -> Failure:
        usage = self._pool_for(evidence.cause)
        if usage is None and evidence.cause == "gpu_oom" and snapshot.facts_of(UnifiedMemory):
            usage = self._trail.usage(HOST_MEMORY)
        named = (w.name for w in snapshot.workers if evidence.fields.get("pid") in w.pids)
        worker = next(named, None)
        summary, proof = CAUSE_NAMES[evidence.cause], [logged_evidence(log, evidence.quote)]
        if usage:
            summary += f" on {printable(str(usage.id))} ({format_amount(usage.limit, usage.unit)})"
            proof.append(f"That pool had {format_amount(least_available(usage), usage.unit)} left.")
            worker = worker or next(iter(usage.workers), None)
        advice = remedies(evidence)
        if usage and usage.kind in COUNTED_KINDS and (pool := snapshot.pools.get(usage.id)):
            worker, advice = worker or worker_of(pool, snapshot), count_remedies(pool, snapshot)
        if requested := evidence.fields.get("requested_bytes"):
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
