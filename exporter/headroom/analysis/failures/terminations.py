"""Holds Kubernetes' `OOMKilled` against the kernel's counters, so that each kill is named and counts once."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from headroom.analysis.failures.kills import SETTLE_SECONDS, SLOW_DEATH_SECONDS
from headroom.analysis.failures.report import Failure
from headroom.analysis.failures.trail import RecentSamples, was_tight
from headroom.analysis.remedies.kills import after_kill, limit_phrase
from headroom.core.facts.kubernetes import ContainerKilled
from headroom.core.pods import PodContainer, container_named
from headroom.core.pools import PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.units import HOUR, format_size

WAIT_SECONDS = SLOW_DEATH_SECONDS + SETTLE_SECONDS  # For the counters' own verdict.
SAME_KILL_SECONDS = 15.0  # A large process takes seconds to exit, and the kubelet's times are whole seconds.
MAX_KILLS = 32
_PROOF = "Kubernetes says that container {} was OOMKilled."


class TerminationWatch:
    def __init__(self, trail: RecentSamples) -> None:
        self._recent = trail
        self._seen: set[ContainerKilled] = set()
        self._waiting: list[tuple[float, ContainerKilled]] = []
        self._unmatched: list[Failure] = []  # What the counters showed. The API may say so much later.

    def update(
        self, snapshot: Snapshot, kills: Sequence[Failure], final: bool
    ) -> Iterator[tuple[Failure | None, Failure]]:
        """Yield each report, after the one of `kills`, now or earlier, that it corrects."""
        now, facts = snapshot.time, set(snapshot.facts_of(ContainerKilled))
        if kills:
            self._unmatched = [f for f in (*self._unmatched, *kills) if now - f.time < HOUR][-MAX_KILLS:]
        self._waiting += [(now, fact) for fact in sorted(facts - self._seen, key=lambda fact: fact.time)]
        self._seen = facts
        while self._waiting and (final or now - self._waiting[0][0] >= WAIT_SECONDS):
            fact = self._waiting.pop(0)[1]
            known = self._take_match(fact)
            if not known or known.certainty == "possible" or not _container_of(known):
                yield known, self._report(fact, known)
            elif known.certainty != "certain":
                evidence = (*known.evidence, _PROOF.format(fact.container))
                yield known, replace(known, certainty="certain", evidence=evidence)

    def _take_match(self, fact: ContainerKilled) -> Failure | None:
        """The kill of that container at that time or, failing that, one whose victim was not seen."""
        near = [f for f in self._unmatched if abs(f.time - fact.time) <= SAME_KILL_SECONDS]
        match = min(
            (f for f in near if _container_of(f) in (fact.container, None)),
            key=lambda f: (_container_of(f) is None, abs(f.time - fact.time)),
            default=None,
        )
        if match:
            self._unmatched.remove(match)
        return match

    def _report(self, fact: ContainerKilled, known: Failure | None) -> Failure:
        name = str(fact.container)
        usage = self._recent.usage(PoolId("cgroup", name))
        remedies: tuple[str, ...]
        if known and known.usage and known.certainty != "possible" and was_tight(known.usage):
            usage, remedies, where = known.usage, known.remedies, f" at {limit_phrase(known.usage)}"
        elif usage and was_tight(usage):
            remedies, where = tuple(after_kill(usage)), f" at its memory limit of {format_size(usage.limit)}"
        elif fact.limit:
            where = f", whose limit is {format_size(fact.limit)}"
            remedies = ("Raise the memory limit. It filled between two samples, unless the node ran out.",)
        else:
            where = ", which has no limit of its own"
            remedies = ("Set its memory request to what it uses, or run fewer pods on this node.",)
        return Failure(
            time=known.time if known else fact.time,
            last_time=known.time if known else fact.time,
            cause="host_oom",
            certainty="certain",
            basis="kernel",
            summary=f"Out of memory: the kernel killed container {name}{where}.",
            worker=known.worker if known and known.worker else name,
            evidence=(_PROOF.format(name), *(known.evidence[:1] if known else ())),
            remedies=remedies,
            usage=usage,
            pod=str(fact.container.pod_name),
        )


def _container_of(failure: Failure) -> PodContainer | None:
    return container_named(failure.worker or (failure.pool.name if failure.pool else ""))
