"""Reports evictions: a pool past the kubelet's limit, and then the end of a pod."""

from collections.abc import Iterator

import msgspec

from headroom.analysis.failures.report import Failure
from headroom.analysis.failures.trail import RecentSamples
from headroom.analysis.remedies.evictions import describe_limit, eviction_remedies, general_remedy
from headroom.core.evidence import Certainty
from headroom.core.facts.kubernetes import KnownPods, PodEnded, PodLimits
from headroom.core.pods import PodName
from headroom.core.pools import Pool, PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.text import printable
from headroom.core.units import HOUR, MINUTE, format_amount

# The kubelet acts on figures that are up to a minute old, and then gives a pod its grace period.
ACTS_WITHIN_SECONDS = 1.5 * MINUTE
NODE_ACTS_WITHIN_SECONDS = 15.0  # It reads the node's own figures afresh every ten seconds.
# Logs count too, unseen. By default a container keeps up to five files of 10 MiB.
UNSEEN_LOG_BYTES = 50 * 2**20
ROOM_RATIO = 0.01  # A breach goes on until this much is free, so that hovering at the limit counts once.
_SHORT_OF = {"nodefs.available": "the node's disk space", "nodefs.inodesFree": "the node's inodes"}


class _Breach(msgspec.Struct):
    began: float
    last_seen: float
    pool: Pool  # As it was then.
    directory: str | None = None
    is_over: bool = False

    def may_have_ended_a_pod_at(self, time: float) -> bool:
        delay = ACTS_WITHIN_SECONDS if self.pool.is_pod_limit else NODE_ACTS_WITHIN_SECONDS
        # A pod that is evicted at once may have been seen last just before the breach was.
        return self.began - NODE_ACTS_WITHIN_SECONDS / 3 <= time <= self.last_seen + delay


class EvictionWatch:
    """A pod over its own limit will be evicted. A node past its threshold may evict any pod, or none."""

    def __init__(self, trail: RecentSamples) -> None:
        self._recent = trail
        self._breaches: dict[PoolId, _Breach] = {}
        self._reported: set[PodEnded] = set()
        self._guessed: dict[PodName, float] = {}  # When each pod ended that was explained without the API.

    def update(self, snapshot: Snapshot, final: bool) -> Iterator[Failure]:
        """`final` says that headroom is being stopped, as it is when its own pod is evicted."""
        now = snapshot.time
        watched = [pool for pool in snapshot.pools.values() if pool.eviction]
        if not (watched or self._breaches or snapshot.facts_of(PodEnded)):
            return
        in_pod = any(fact.pod is None for fact in snapshot.facts_of(PodLimits))
        for pool in watched:
            if (breach := self._follow(pool, snapshot)) and not final:
                yield from self._announce(breach, snapshot, in_pod)
        self._breaches = {k: b for k, b in self._breaches.items() if now - b.last_seen < ACTS_WITHIN_SECONDS}
        ended = set(snapshot.facts_of(PodEnded))
        for fact in sorted(ended - self._reported, key=lambda fact: fact.pod):
            if not self._is_told_otherwise(fact, ended, snapshot):
                yield from self._explain_other_pod(fact, snapshot)
        self._reported = ended
        if final:
            yield from self._explain_own_end(watched, snapshot, in_pod)

    def _is_told_otherwise(self, fact: PodEnded, ended: set[PodEnded], snapshot: Snapshot) -> bool:
        """A pod's cgroup and the API each tell of its end. The API's word counts, unless it comes late."""
        if fact.reason:
            guessed_at = self._guessed.pop(fact.pod, None)
            return guessed_at is not None and abs(fact.time - guessed_at) < ACTS_WITHIN_SECONDS
        will_tell = any(known.is_current and fact.pod in known.uids for known in snapshot.facts_of(KnownPods))
        return will_tell or any(other.reason and other.pod == fact.pod for other in ended)

    def _follow(self, pool: Pool, snapshot: Snapshot) -> _Breach | None:
        """Return the pool's breach, if it has just begun."""
        now, known = snapshot.time, self._breaches.get(pool.id)
        if not _is_past_limit(pool):
            if known and pool.available > ROOM_RATIO * pool.capacity:
                known.is_over = True
            return None
        is_new = known is None or known.is_over
        breach = self._breaches[pool.id] = _Breach(now, now, pool) if is_new or not known else known
        breach.last_seen, breach.pool = now, pool
        if writes := snapshot.writes_to(pool.id):
            breach.directory = writes.directory
        return breach if is_new else None

    def _announce(self, breach: _Breach, snapshot: Snapshot, in_pod: bool) -> Iterator[Failure]:
        """Report now, since the kubelet gives an evicted pod only a second or two."""
        pool = breach.pool
        if pool.is_pod_limit:
            summary = f"{_name(pool)} is over {describe_limit(pool)}, so the kubelet will evict the pod."
            yield self._report(breach, "likely", summary, snapshot)
        elif in_pod and pool.id.kind == "volume":
            summary = f"{_name(pool)} is past {describe_limit(pool)}, so this pod may be evicted."
            yield self._report(breach, "possible", summary, snapshot)

    def _explain_own_end(self, watched: list[Pool], snapshot: Snapshot, in_pod: bool) -> Iterator[Failure]:
        breaches = [
            b
            for b in self._breaches.values()
            if not b.pool.container and b.may_have_ended_a_pod_at(snapshot.time)
        ]
        if breach := _first_acted_on([b for b in breaches if in_pod or b.pool.is_pod_limit]):
            pool = breach.pool
            certainty: Certainty = "certain" if pool.is_pod_limit and not breach.is_over else "likely"
            summary = f"The pod was evicted: {_why(pool)}."
            yield self._report(breach, certainty, summary, snapshot, "The pod was then told to stop.")
            return
        for pool in watched:
            is_near = pool.available < min(UNSEEN_LOG_BYTES, pool.capacity / 2)
            if pool.eviction == "ephemeral-storage" and is_near and not pool.container:
                summary = (
                    f"The pod may have been evicted: its logs may have put it over {describe_limit(pool)}."
                )
                yield self._report(_Breach(snapshot.time, snapshot.time, pool), "possible", summary, snapshot)

    def _explain_other_pod(self, fact: PodEnded, snapshot: Snapshot) -> Iterator[Failure]:
        if fact.reason == "other":
            return

        def concerns(pool: Pool) -> bool:
            is_own = not pool.is_pod_limit or bool(pool.container and pool.container.pod_name == fact.pod)
            return is_own and _resource(fact.signal) in ("", _resource(pool.eviction))

        timely = (each for each in self._breaches.values() if each.may_have_ended_a_pod_at(fact.time))
        breach = _first_acted_on([each for each in timely if concerns(each.pool)])
        certainty: Certainty = "certain" if fact.reason == "evicted" else "likely"
        if breach:
            if not fact.reason:
                self._guessed = {pod: at for pod, at in self._guessed.items() if fact.time - at < HOUR}
                self._guessed[fact.pod] = fact.time
            summary = f"Pod {fact.pod} was evicted: {_why(breach.pool)}."
            proof = "Kubernetes says that it was evicted." if fact.reason else "The pod ended meanwhile."
            time = None if breach.pool.is_pod_limit else snapshot.time  # A node's breach may end many pods.
            yield self._report(breach, certainty, summary, snapshot, proof, time, str(fact.pod))
        elif fact.reason == "evicted":
            short_of = _SHORT_OF.get(fact.signal or "", fact.signal)
            said = f"The kubelet says: {fact.message}" if fact.message else "Kubernetes says so."
            yield Failure(
                time=snapshot.time,
                last_time=snapshot.time,
                cause="evicted",
                certainty="certain",
                basis="kubelet",
                summary=f"Pod {fact.pod} was evicted" + (f", for {short_of}." if short_of else "."),
                evidence=(
                    said,
                    "No pool that headroom sees was past its limit.",
                ),
                remedies=(general_remedy(fact.signal),),
                pod=str(fact.pod),
            )

    def _report(
        self,
        breach: _Breach,
        certainty: Certainty,
        summary: str,
        snapshot: Snapshot,
        proof: str | None = None,
        time: float | None = None,
        pod: str | None = None,
    ) -> Failure:
        pool, unit = breach.pool, breach.pool.id.unit
        if pool.is_pod_limit:
            evidence = [f"It held {format_amount(pool.used, unit)}."]
        else:
            evidence = [f"{format_amount(pool.free or 0, unit)} was free."]
        if breach.directory:
            evidence.append(f"{printable(breach.directory)} was being written.")
        return Failure(
            time=time or breach.began,
            last_time=snapshot.time,
            cause="evicted",
            certainty=certainty,
            basis="kubelet",
            summary=summary,
            evidence=(*evidence, *filter(None, [proof])),
            remedies=eviction_remedies(pool, breach.directory, snapshot),
            usage=self._recent.usage(pool.id),
            pod=pod or (str(pool.container.pod_name) if pool.container else None),
        )


def _is_past_limit(pool: Pool) -> bool:
    if pool.is_pod_limit:
        return pool.used > pool.capacity
    return pool.free is not None and pool.free < (pool.reserve or 0)


def _first_acted_on(breaches: list[_Breach]) -> _Breach | None:
    """The kubelet checks sizeLimits, then ephemeral-storage, then the node's memory, then its disks."""

    def order(breach: _Breach) -> tuple[bool, ...]:
        signal = breach.pool.eviction
        return (
            breach.is_over,
            signal != "sizeLimit",
            signal != "ephemeral-storage",
            signal != "memory.available",
            breach.pool.alerted_by == "another_pool",  # The pool that has paged keeps the incident.
        )

    return min(breaches, key=order, default=None)


def _resource(signal: str | None) -> str:
    """One disk may be both nodefs and imagefs, so the two are not told apart."""
    return (signal or "").replace("imagefs", "nodefs")


def _name(pool: Pool) -> str:
    return printable(str(pool.id))


def _why(pool: Pool) -> str:
    return f"{_name(pool)} was {'over' if pool.is_pod_limit else 'past'} {describe_limit(pool)}"
