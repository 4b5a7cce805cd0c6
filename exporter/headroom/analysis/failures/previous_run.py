"""Works out from stored samples whether an OOM kill ended headroom's previous run."""

from dataclasses import dataclass

from headroom.analysis.failures.report import Failure, Usage
from headroom.analysis.failures.trail import least_available, tightest, was_tight
from headroom.analysis.remedies.kills import after_kill, limit_phrase
from headroom.core.evidence import Certainty
from headroom.core.facts.memory import OomKills
from headroom.core.pools import HOST_MEMORY, PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.units import format_size


@dataclass(frozen=True, slots=True)
class LastMinute:
    """The recent memory usage and OOM-kill counters that each sample stores for the next run."""

    time: float
    memory: tuple[Usage, ...]
    kills: tuple[tuple[PoolId, int], ...]  # The counters, without the kills that were not yet explained.


@dataclass(frozen=True, slots=True)
class PreviousRun:
    """What the previous run left in the state directory."""

    failures: tuple[Failure, ...] = ()
    last_minute: LastMinute | None = None  # None if it stopped in good order.
    same_boot: bool = False  # The kernel's counters start again at each boot.
    ended: float = 0.0


def explain_end(last: LastMinute, same_boot: bool, snapshot: Snapshot) -> Failure | None:
    """The OOM kill that ended the previous run, or None if nothing points to one."""
    before = dict(last.kills) if same_boot else {}
    rises = {k.pool: k.count - before[k.pool] for k in snapshot.facts_of(OomKills) if k.pool in before}
    if rises.get(HOST_MEMORY) == 0:
        return None  # The kernel has killed nothing since, so a person or a supervisor did it.
    counted = tightest(u for u in last.memory if u.kind == "cgroup" and rises.get(u.id, 0) > 0)
    tight = tightest(filter(was_tight, last.memory))
    usage = counted or tight or tightest(last.memory)
    if not usage or not (tight or HOST_MEMORY in rises):
        return None

    certainty: Certainty
    if counted:
        certainty = "certain" if was_tight(counted) else "likely"
        counter = f"The OOM-kill counter of {usage.id} has risen by {rises[usage.id]} since."
    elif HOST_MEMORY in rises:
        certainty = "likely" if tight else "possible"
        counter = f"The host's OOM-kill counter has risen by {rises[HOST_MEMORY]} since."
    else:
        certainty, counter = "possible", "No OOM-kill counter from then survives to confirm it."
    worker = next(iter(usage.workers), None)
    victims = f"worker {worker} and headroom" if worker else "headroom"
    verb = "may have killed" if certainty == "possible" else "killed"
    left = format_size(least_available(usage))
    return Failure(
        time=last.time,
        last_time=last.time,
        cause="host_oom",
        certainty=certainty,
        basis="kernel",
        summary=f"Out of memory: the kernel {verb} {victims} at {limit_phrase(usage)}.",
        worker=worker,
        evidence=(f"headroom's record ends without a shutdown, with {left} left.", counter),
        remedies=tuple(after_kill(usage)),
        usage=usage,
        previous_run=True,
    )
