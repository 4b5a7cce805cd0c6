"""Decides whether a kill that the kernel counted was one of the server's processes, and which."""

import signal
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from headroom.analysis.failures.report import Failure, Usage
from headroom.analysis.failures.trail import RecentSamples, last_moments, least_available, tightest, was_tight
from headroom.analysis.remedies.evictions import left_behind_remedy
from headroom.analysis.remedies.kills import AFTER_POSSIBLE_KILL, after_kill, limit_phrase
from headroom.core.evidence import Certainty
from headroom.core.facts.command import WrappedCommand
from headroom.core.facts.memory import OomKills
from headroom.core.pools import ALL_PODS, HOST_MEMORY, PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.units import MIB, MINUTE, format_size
from headroom.core.workers import Worker

SETTLE_SECONDS = 2.0  # A counter rises before its victim has finished dying.
SLOW_DEATH_SECONDS = 6.0  # How long a kill waits for a victim, if none has shown.
# How long a kill waits for its exit, or an exit for its kill, while the other's source is down.
SOURCE_DOWN_WAIT_SECONDS = 30.0
OTHERS_USE_BYTES = 256 * MIB  # A cgroup with more than this held by others is not the server's alone.
DIRTY_SHARE = 0.1  # Of the limit: enough unwritten page cache to have had a part in a kill.
# The kubelet waits up to five minutes before a restart, and the load may then take ten.
CRASH_LOOP_SECONDS = 15 * MINUTE


@dataclass(frozen=True, slots=True)
class _ExitedProcess:
    """A process of a worker that was there in one snapshot, and gone in the next."""

    time: float
    worker: Worker
    pid: int
    size: int  # What it held, as far as can be told.


class KillWatch:
    """Matches rises in the kernel's OOM-kill counters with the workers that vanished at the time."""

    def __init__(self, trail: RecentSamples) -> None:
        self.explained: dict[PoolId, int] = {}  # Each counter, less the kills that await a verdict.
        self._recent = trail
        self._counts: dict[PoolId, int] = {}
        self._noticed_at: float | None = None
        self._inferred: set[PoolId] = set()  # Counters that were first read after they may have risen.
        self._exits: list[_ExitedProcess] = []
        self._workers: tuple[Worker, ...] = ()  # As last seen.
        self._is_first = True
        self._host_counter_was_unknown = False  # At the last sample.
        self._command: WrappedCommand | None = None
        self._killed_as_one: set[PoolId] = set()
        self._last_kills: dict[str, tuple[float, Usage]] = {}  # By worker, while another would be a loop.

    def update(self, snapshot: Snapshot, needs: Mapping[PoolId, int], final: bool) -> list[Failure]:
        """Return a failure for each new OOM kill, once its victim has had time to exit."""
        self._command = next(iter(snapshot.facts_of(WrappedCommand)), self._command)
        self._read_counters(snapshot)
        self._record_exits(snapshot)
        self._is_first = False
        risen = {pool: rise for pool, n in self._counts.items() if (rise := n - self.explained[pool]) > 0}
        if not risen:
            self._noticed_at = None
            return []
        if self._noticed_at is None:
            self._noticed_at = snapshot.time
        if snapshot.time - self._noticed_at < self._seconds_to_wait(snapshot, risen) and not final:
            return []
        failures = list(self._attribute_kills(self._noticed_at, risen, needs))
        self._last_kills = {
            k: v for k, v in self._last_kills.items() if snapshot.time - v[0] < CRASH_LOOP_SECONDS
        }
        self._last_kills |= {
            f.worker: (f.time, f.usage)
            for f in failures
            if f.worker and f.usage and f.certainty != "possible"
        }
        self.explained, self._noticed_at = dict(self._counts), None
        self._inferred.clear()
        self._exits.clear()
        return failures

    def _seconds_to_wait(self, snapshot: Snapshot, risen: Mapping[PoolId, int]) -> float:
        host = self._recent.usage(HOST_MEMORY)
        victim_due = any(pool.kind == "cgroup" for pool in risen) or (host and was_tight(host))
        if self._exits or not victim_due:
            return SETTLE_SECONDS
        # Reading a process can block on its memory map for as long as the kernel struggles.
        return SOURCE_DOWN_WAIT_SECONDS if snapshot.is_down("workers") else SLOW_DEATH_SECONDS

    def _read_counters(self, snapshot: Snapshot) -> None:
        facts = snapshot.facts_of(OomKills)
        counts = {fact.pool: fact.count for fact in facts}
        early = 0
        if self._is_first and self._command and self._command.host_kills_at_start is not None:
            early = max(0, counts.get(HOST_MEMORY, 0) - self._command.host_kills_at_start)
        for pool, count in counts.items():
            if pool not in self.explained:
                self.explained[pool] = max(0, count - early)
                if early:
                    self._inferred.add(pool)
            elif count < self.explained[pool]:
                self.explained[pool] = 0  # A new cgroup under the old name.
        # A missing counter keeps its place while its source is down, or its kill is being judged.
        for pool in self._counts.keys() - counts.keys():
            if pool in snapshot.unknown_pools or self._counts[pool] > self.explained[pool]:
                counts[pool] = self._counts[pool]
            else:
                del self.explained[pool]
        self._counts = counts
        self._killed_as_one = self._killed_as_one & counts.keys() | {
            f.pool for f in facts if f.whole_containers
        }

    def _record_exits(self, snapshot: Snapshot) -> None:
        if self._noticed_at is None:
            keep_seconds = SOURCE_DOWN_WAIT_SECONDS if self._host_counter_was_unknown else SETTLE_SECONDS
            self._exits = [d for d in self._exits if snapshot.time - d.time <= keep_seconds]
        self._host_counter_was_unknown = HOST_MEMORY in snapshot.unknown_pools
        if snapshot.is_down("workers"):
            return
        # A dying worker may be seen once more after its cgroup has become unreadable.
        before, cgroups = self._workers, {worker.pid: worker.cgroup for worker in self._workers}
        self._workers = tuple(
            replace(worker, cgroup=cgroups[worker.pid])
            if not worker.cgroup and cgroups.get(worker.pid)
            else worker
            for worker in snapshot.workers
        )
        alive = {pid: worker for worker in snapshot.workers for pid in worker.pids or (worker.pid,)}
        for worker in before:
            pids = worker.pids or (worker.pid,)
            if gone := [pid for pid in pids if pid not in alive]:
                held = self._recent.peaks(HOST_MEMORY).get(worker.name, worker.rss)
                kept = next((alive[pid].rss for pid in pids if pid in alive), 0)
                self._exits.append(_ExitedProcess(snapshot.time, worker, gone[0], max(0, held - kept)))

    def _attribute_kills(
        self, time: float, risen: dict[PoolId, int], needs: Mapping[PoolId, int]
    ) -> Iterator[Failure]:
        """Match each counter's rise to the worker that was killed and the pool that ran out."""
        # The kernel picks the largest; the others went because it did.
        suspects = sorted(filter(self._may_be_victim, self._exits), key=lambda d: -d.size)
        unclaimed = risen.get(HOST_MEMORY, sum(risen.values()))
        cgroups = [usage for pool in risen if pool.kind == "cgroup" and (usage := self._recent.usage(pool))]
        # A kill also counts in every cgroup above its own, so those with a victim claim theirs first.
        cgroups.sort(key=lambda usage: (all(d.worker.cgroup != usage.id for d in suspects), usage.limit))
        host = self._recent.usage(HOST_MEMORY)
        # A worker whose cgroup's counter stood still was not killed for memory, whatever the host's says.
        uncounted = next((d for d in suspects if d.worker.cgroup not in self._counts), None)
        claimed_as_one = False
        for usage in cgroups:
            if unclaimed <= 0:
                return
            kills = risen[usage.id]
            victim = next((d for d in suspects if d.worker.cgroup == usage.id), None)
            if usage.id == ALL_PODS and not victim and (uncounted or claimed_as_one) and not was_tight(usage):
                continue  # It only repeats a container's kill, whose own counter may have stopped short.
            unclaimed -= kills
            claimed_as_one |= usage.id in self._killed_as_one
            counter = f"The OOM-kill counter of {usage.id} rose by {kills}."
            # A cgroup also counts the kills that a shortage on the whole host causes in it.
            host_ran_out = host and was_tight(host) and least_available(host) < least_available(usage)
            short = host if host and host_ran_out else usage
            count = 1 if usage.id in self._killed_as_one else kills
            yield self._report(time, short, victim, self._certainty(usage, victim), count, counter, needs)
        if unclaimed > 0 and (victim := uncounted) and host:
            own = self._recent.usage(victim.worker.cgroup) if victim.worker.cgroup else None
            tight = tightest(usage for usage in (own, host) if usage and was_tight(usage))
            counter = f"The host's OOM-kill counter, which covers all of its processes, rose by {unclaimed}."
            then, earlier = self._last_kills.get(victim.worker.name, (-CRASH_LOOP_SECONDS, None))
            if not tight and earlier and time - then < CRASH_LOOP_SECONDS:
                # In a crash loop, a container may start and be killed between two samples of its cgroup.
                tight = own or earlier
                counter += " The same worker was killed for memory shortly before."
            yield self._report(
                time, tight or host, victim, "likely" if tight else "possible", 1, counter, needs
            )

    def _may_be_victim(self, exited: _ExitedProcess) -> bool:
        command = self._command
        return not (
            command and command.pid == exited.pid and command.returncode not in (None, -signal.SIGKILL)
        )

    def _certainty(self, usage: Usage, victim: _ExitedProcess | None) -> Certainty:
        others_use = min(s.used for s in last_moments(usage)) - usage.shared - sum(usage.workers.values())
        if others_use > OTHERS_USE_BYTES and not was_tight(usage):
            # Such as the cgroup of all of a node's pods, in which each neighbour's kill counts.
            return "likely" if victim and victim.size > least_available(usage) / 2 else "possible"
        return "likely" if usage.id in self._inferred else "certain"

    def _report(
        self,
        time: float,
        usage: Usage,
        victim: _ExitedProcess | None,
        certainty: Certainty,
        kills: int,
        counter: str,
        needs: Mapping[PoolId, int],
    ) -> Failure:
        evidence = [counter]
        if victim:
            who = f"worker {victim.worker.name}"
            evidence.append(
                f"Process {victim.pid} of {who} vanished then, holding {format_size(victim.size)}."
            )
        else:
            who = "a process"
            evidence.append("No watched worker vanished: the process was short-lived, or is not a worker.")
        if self._command and self._command.returncode is not None:
            evidence.append(f"The command {describe_exit(self._command.returncode)}.")
        if certainty == "possible":
            summary = f"The kernel may have killed {who} of this server for memory."
            remedies = [AFTER_POSSIBLE_KILL]
        else:
            summary = f"Out of memory: the kernel killed {who} at {limit_phrase(usage)}."
            remedies = list(after_kill(usage, needs.get(usage.id), victim.worker.server if victim else None))
            if usage.left_behind:
                summary = f"Out of memory: the kernel killed {who} at its pod's memory limit."
                evidence.append(
                    f"Earlier containers left {format_size(usage.left_behind)} in the pod's memory-backed "
                    f"volumes, so this one could not reach its own limit of {format_size(usage.limit)}."
                )
                remedies.insert(0, left_behind_remedy(usage.left_behind))
            if usage.dirty > DIRTY_SHARE * usage.limit:
                evidence.append(f"{format_size(usage.dirty)} of page cache was waiting to be written out.")
                remedies.append("Or use a faster disk, or fsync as you go: dirty pages cannot be reclaimed.")
        return Failure(
            time=time,
            last_time=time,
            count=kills,
            cause="host_oom",
            certainty=certainty,
            basis="kernel",
            summary=summary,
            worker=victim.worker.name if victim else None,
            evidence=tuple(evidence),
            remedies=tuple(remedies),
            usage=usage,
        )


def describe_exit(returncode: int) -> str:
    """A `subprocess` return code in words, to follow "the command"."""
    return f"exited with status {returncode}" if returncode >= 0 else f"was ended by signal {-returncode}"
