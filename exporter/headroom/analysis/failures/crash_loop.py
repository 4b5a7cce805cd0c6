"""Keeps a crash loop's alert firing while the kubelet waits ever longer between restarts."""

from collections.abc import Mapping, Sequence

from headroom.analysis.failures.kills import CRASH_LOOP_SECONDS
from headroom.analysis.failures.recovery import FailureKey
from headroom.analysis.failures.report import Failure
from headroom.core.facts.kubernetes import EvictionThresholds, PodEnded
from headroom.core.pods import container_named
from headroom.core.snapshot import Snapshot


class CrashLoopWatch:
    """A worker killed twice in `CRASH_LOOP_SECONDS` loops for that long again, or until its pod ends."""

    def __init__(self) -> None:
        self.looping: frozenset[FailureKey] = frozenset()
        self._ended: set[FailureKey] = set()

    def update(
        self,
        snapshot: Snapshot,
        latest: Mapping[FailureKey, tuple[float, Failure]],
        reports: Sequence[Failure],
    ) -> None:
        """`latest` has the last failure of each cause and pool, with when it was counted."""
        repeats = {
            key
            for key, (time, failure) in latest.items()
            if snapshot.time - time < CRASH_LOOP_SECONDS and any(_repeats(failure, old) for old in reports)
        }
        if not repeats or not snapshot.facts_of(EvictionThresholds):
            self.looping, self._ended = frozenset(), set()
            return
        pods = {fact.pod for fact in snapshot.facts_of(PodEnded)}
        for key in repeats:
            container = container_named(key[1].name) if key[1] else None
            if container and container.pod_name in pods:
                self._ended.add(key)
            elif latest[key][0] == snapshot.time:  # A StatefulSet's next pod has the same name.
                self._ended.discard(key)
        self.looping = frozenset(repeats - self._ended)


def _repeats(new: Failure, old: Failure) -> bool:
    return (
        old.basis == new.basis == "kernel"
        and old.certainty != "possible"
        and old.worker == new.worker is not None
        and 0 < new.time - old.time < CRASH_LOOP_SECONDS
    )
