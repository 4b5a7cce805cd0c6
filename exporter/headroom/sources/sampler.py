"""Reads every source, so that a hung one delays no other, and joins the readings into one snapshot."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace

from headroom.config.schema import Config
from headroom.core.clock import Clock
from headroom.core.errors import InputError
from headroom.core.facts.memory import Membership
from headroom.core.pools import HOST_MEMORY, PoolId
from headroom.core.snapshot import Snapshot, SourceHealth
from headroom.core.text import printable
from headroom.core.workers import Worker
from headroom.sources.base import Reading, Source, SourceError
from headroom.sources.discover import pool_sources
from headroom.sources.kubernetes.pools import apply_kubelet_limits
from headroom.sources.runners import ReadThreadPool

PATIENCE_SECONDS = 0.25  # A slower read is picked up by a later sample.
MAX_ROUNDS = 4  # Workers, then what follows them, then the sources found by those.
RETRY_SECONDS = 5.0

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class _Result:
    reading: Reading = field(default_factory=Reading)  # The last good one.
    error: str | None = None
    time: float = 0.0
    seconds: float = 0.0


@dataclass(slots=True, eq=False)
class _ScheduledSource:
    """A source with its last result, the state of its current read, and its child sources."""

    source: Source
    result: _Result | None = None
    started: float = -float("inf")
    busy: bool = False
    children: dict[str, "_ScheduledSource"] = field(default_factory=dict)

    def is_due(self, now: float) -> bool:
        period = self.source.period
        if self.result and self.result.error and self.result.seconds < PATIENCE_SECONDS:
            period = min(period, RETRY_SECONDS)
        # The margin keeps a period equal to the interval from skipping every other sample.
        return not self.busy and now - self.started >= period * 0.95

    def walk(self) -> Iterator["_ScheduledSource"]:
        yield self
        for child in self.children.values():
            yield from child.walk()


class Sampler:
    """Reads each source when it is due, and reports one that fails or hangs as down."""

    def __init__(self, sources: Iterable[Source], clock: Clock) -> None:
        self._roots = [_ScheduledSource(source) for source in sources]
        self._clock = clock
        self._runners = ReadThreadPool()
        self._latest = Snapshot(clock.now())

    def sample(self, patience: float = PATIENCE_SECONDS, everything: bool = False) -> Snapshot:
        """Read the sources that are due or, with `everything`, all that are not still being read."""
        now = self._clock.now()
        due = [
            scheduled
            for scheduled in self._all_scheduled()
            if scheduled.is_due(now) or (everything and not scheduled.busy)
        ]
        for _ in range(MAX_ROUNDS):
            self._runners.run([self._start(scheduled) for scheduled in due], patience)
            before = self._latest
            found = [
                child for scheduled in list(self._all_scheduled()) for child in _update_children(scheduled)
            ]
            self._latest = _assemble(list(self._all_scheduled()), self._clock.now())
            due = found
            if [w.pid for w in before.workers] != [w.pid for w in self._latest.workers]:
                due += [
                    s
                    for s in self._all_scheduled()
                    if s.source.follows_workers and not s.busy and s not in found
                ]
            if not due:
                break
        return self._latest

    def replace(self, sources: Iterable[Source]) -> None:
        """Switch to these sources. One that is already being sampled keeps its state."""
        all_scheduled = {id(scheduled.source): scheduled for scheduled in self._roots}
        self._roots = [all_scheduled.pop(id(source), _ScheduledSource(source)) for source in sources]
        by_name = {scheduled.source.name: scheduled.source for scheduled in self._roots}
        for scheduled in all_scheduled.values():
            if successor := by_name.get(scheduled.source.name):
                successor.inherit(scheduled.source)
            _close(scheduled)

    def close(self) -> None:
        self._runners.close()
        for scheduled in self._roots:
            _close(scheduled)

    def _all_scheduled(self) -> Iterator[_ScheduledSource]:
        return (scheduled for root in self._roots for scheduled in root.walk())

    def _start(self, scheduled: _ScheduledSource) -> Callable[[], None]:
        scheduled.busy, scheduled.started = True, self._clock.now()
        latest = self._latest

        def read() -> None:
            began = self._clock.now()
            try:
                reading, error = scheduled.source.read(latest), None
            except Exception as cause:
                reading, error = scheduled.result.reading if scheduled.result else Reading(), _describe(cause)
                log.debug("source %s failed", scheduled.source.name, exc_info=True)
            ended = self._clock.now()
            scheduled.result, scheduled.busy = _Result(reading, error, ended, ended - began), False

        return read


def _update_children(scheduled: _ScheduledSource) -> list[_ScheduledSource]:
    """Match a source's children to its last reading, and return the new ones."""
    listed = {child.name: child for child in scheduled.result.reading.children} if scheduled.result else {}
    if listed.keys() == scheduled.children.keys():
        return []
    for name in scheduled.children.keys() - listed.keys():
        _close(scheduled.children.pop(name))
    new = {name: _ScheduledSource(child) for name, child in listed.items() if name not in scheduled.children}
    scheduled.children |= new
    return list(new.values())


def _close(root: _ScheduledSource) -> None:
    for scheduled in reversed(list(root.walk())):
        try:
            scheduled.source.close()
        except Exception as error:
            log.warning("source %s did not close: %s", scheduled.source.name, _describe(error))


def _describe(error: Exception) -> str:
    """The error as the status route shows it, to anyone who can reach the port.

    An unexpected exception gives only its type, since its message may quote users' text. The debug log has
    the rest.
    """
    if isinstance(error, SourceError | InputError):
        return printable(str(error))
    if isinstance(error, OSError) and error.strerror:
        return printable(f"{error.filename}: {error.strerror}" if error.filename else error.strerror)
    return type(error).__name__


def _health(scheduled: _ScheduledSource, result: _Result | None, now: float) -> SourceHealth | None:
    """None while a source's first read is within its deadline."""
    waited = now - scheduled.started
    if scheduled.busy and waited > scheduled.source.deadline:
        return SourceHealth(f"no answer within {scheduled.source.deadline:g} s", waited)
    if result is None:
        return None
    return SourceHealth(result.error, result.seconds, tuple(map(printable, result.reading.notes)))


def _assemble(all_scheduled: list[_ScheduledSource], now: float) -> Snapshot:
    sources, current = {}, []
    unknown: set[PoolId] = set()
    for scheduled in all_scheduled:
        result = scheduled.result
        if health := _health(scheduled, result, now):
            sources[scheduled.source.name] = health
        if health and result and health.error:
            unknown.update((pool.id for pool in result.reading.pools), result.reading.unknown_pools)
        elif result:
            current.append(result)
            unknown.update(result.reading.unknown_pools)

    readings = [result.reading for result in current]
    facts = tuple(fact for reading in readings for fact in reading.facts)
    cgroups = next((fact.pools for fact in facts if isinstance(fact, Membership)), {})
    workers = tuple(
        replace(worker, cgroup=cgroups[worker.pid]) if worker.pid in cgroups else worker
        for reading in readings
        for worker in reading.workers
    )
    pools = {pool.id: pool for reading in readings for pool in reading.pools}
    apply_kubelet_limits(pools, facts)
    device_pids: set[int] = set()
    for reading in readings:
        if reading.holdings or reading.unsized_pids:
            device_pids.update((holding.pid for holding in reading.holdings), reading.unsized_pids)
        for reserve in reading.reserves:
            if reserve.pool in pools:
                pools[reserve.pool] = reserve.applied_to(pools[reserve.pool])
    return Snapshot(
        time=now,
        pools=pools,
        read_at={pool.id: result.time for result in current for pool in result.reading.pools},
        unknown_pools=frozenset(unknown),
        workers=workers,
        shares=_shares(workers, readings),
        sources=sources,
        facts=facts,
        device_pids=frozenset(device_pids),
    )


def _shares(workers: tuple[Worker, ...], readings: list[Reading]) -> dict[PoolId, dict[str, int]]:
    """How much of each pool each worker holds."""
    shares: defaultdict[PoolId, dict[str, int]] = defaultdict(dict)
    for worker in workers:
        shares[HOST_MEMORY][worker.name] = worker.rss
        if worker.cgroup:
            shares[worker.cgroup][worker.name] = worker.rss
    owners = {pid: worker.name for worker in workers for pid in worker.pids}
    for holding in (holding for reading in readings for holding in reading.holdings):
        if owner := owners.get(holding.pid):
            shares[holding.pool][owner] = shares[holding.pool].get(owner, 0) + holding.size
    return dict(shares)


def sample_once(config: Config) -> Snapshot:
    """Take one snapshot, for commands that need no more. Waits for slow sources until they count as down."""
    sampler = Sampler(pool_sources(config), Clock())
    try:
        if config.pod.daemonset_url:  # The thresholds that it answers with apply from the next sample.
            sampler.sample(patience=Source.deadline + 0.1)
        return sampler.sample(patience=Source.deadline + 0.1, everything=True)
    finally:
        sampler.close()
