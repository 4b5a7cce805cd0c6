"""Threads and processes, against each limit that the workers are under."""

import time
from dataclasses import replace
from pathlib import Path

from headroom.core.facts.counts import TaskUse
from headroom.core.pools import Pool, PoolId
from headroom.core.snapshot import Snapshot
from headroom.sources.base import Reading, Source
from headroom.sources.counts import pace
from headroom.sources.counts.task_cgroups import TaskCgroups
from headroom.sources.counts.task_users import TaskUsers, count_threads

MAX_POOLS = 16


class TasksSource(Source):
    name = "tasks"
    period = pace.CALM_PERIOD_SECONDS
    follows_workers = True

    def __init__(self, proc: Path) -> None:
        self._proc = proc
        self._limits = TaskCgroups(proc), TaskUsers(proc)
        self._pools: dict[PoolId, Pool] = {}

    def read(self, latest: Snapshot) -> Reading:
        now = time.monotonic()
        found = {each[0].id: each for limits in self._limits for each in limits.read(latest.workers, now)}
        pools = pace.fullest((pool for pool, _, _ in found.values()), self._pools, MAX_POOLS)
        self.period, self._pools = pace.period_for(pools, self._pools), pools
        facts = [self._with_largest_worker(*found[pool], latest) for pool in pools]
        return Reading(pools=list(pools.values()), facts=facts)

    def _with_largest_worker(self, pool: Pool, use: TaskUse, names: set[str], latest: Snapshot) -> TaskUse:
        if not pace.is_filling(pool):
            return use
        counts = (
            (sum(count_threads(self._proc, pid) for pid in worker.pids or (worker.pid,)), worker.name)
            for worker in latest.workers
            if worker.name in names
        )
        tasks, name = max(counts, default=(0, None))
        return replace(use, worker=name, worker_tasks=tasks) if tasks else use
