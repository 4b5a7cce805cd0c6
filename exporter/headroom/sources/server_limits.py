"""The memory limits that servers enforce themselves: thresholds at which they kill, and stores."""

from contextlib import suppress
from pathlib import Path

from headroom.core.pools import HOST_MEMORY, Pool, PoolId
from headroom.core.reserve import ServerReserve
from headroom.core.snapshot import Snapshot
from headroom.core.workers import Worker
from headroom.servers.own_limits import KeptFree, MemoryStore
from headroom.servers.registry import SERVERS
from headroom.sources.base import Reading, Source, SourceError
from headroom.sources.memory.cgroup_files import Cgroup
from headroom.sources.metrics_pages import TIMEOUT_SECONDS, MetricNames, declared_page, find_page
from headroom.sources.server_files import settings_of

_THRESHOLDS = {
    (s.name, s.kill_threshold.role): s.kill_threshold for s in SERVERS.values() if s.kill_threshold
}
_STORES = {(s.name, s.memory_store.while_role): s.memory_store for s in SERVERS.values() if s.memory_store}


class ServerLimitsSource(Source):
    name = "server_limits"
    period = 2.0
    follows_workers = True

    def __init__(self, proc: Path) -> None:
        self._proc = proc
        self._settings: dict[int, tuple[KeptFree | None, int | None]] = {}  # By PID, with its cgroup's limit.

    def read(self, latest: Snapshot) -> Reading:
        reserves, stores, settings = [], {}, {}
        for worker in latest.workers:
            key = worker.server or "", worker.role
            if (store := _STORES.get(key)) and not worker.container:
                stores[store.pool] = StoreSource(self._proc, key[0], store)
            if not (threshold := _THRESHOLDS.get(key)):
                continue
            kept_free, limit = settings[worker.pid] = self._settings.get(worker.pid) or (
                threshold.read(settings_of(self._proc, worker)),
                self._container_limit(worker),
            )
            host = latest.pools.get(HOST_MEMORY)
            is_limited = host and limit is not None and limit < host.capacity
            pool_id = worker.cgroup if is_limited else HOST_MEMORY
            if kept_free and pool_id and (pool := latest.pools.get(pool_id)):
                size = kept_free(pool.capacity)
                reserves.append(ServerReserve(pool.id, size, threshold.explanation, threshold.remedy))
        self._settings = settings
        return Reading(reserves=reserves, children=list(stores.values()))

    def _container_limit(self, worker: Worker) -> int | None:
        """That of the topmost cgroup that it is shown. It never reads a service's, further down."""
        top = f"{self._proc}/{worker.pid}/root/sys/fs/cgroup"
        for cgroup in (Cgroup("/", top, 2), Cgroup("/", f"{top}/memory", 1)):
            with suppress(OSError, ValueError):
                if (limit := cgroup.limit()) is not None:
                    return limit
        return None


class StoreSource(Source):
    period = 5.0
    deadline = TIMEOUT_SECONDS + 5.0

    def __init__(self, proc: Path, server: str, store: MemoryStore) -> None:
        self.name = f"server_limits:{store.pool}"
        self._proc, self._server, self._store = proc, server, store
        self._names = MetricNames(store.metrics)
        self._has_answered = False

    def read(self, latest: Snapshot) -> Reading:
        try:
            used, available = self._measure(latest)
        except SourceError as error:
            if self._has_answered:
                raise
            return Reading(notes=[f"its use is not known yet: {error}"])
        self._has_answered = True
        pool_id = PoolId("server", self._store.pool)
        return Reading(
            pools=[Pool(pool_id, used + available, used, available, remedies=self._store.remedies)]
        )

    def _measure(self, latest: Snapshot) -> tuple[int, int]:
        front = next((w for w in latest.workers if w.server == self._server and declared_page(w)), None)
        page = front and find_page(self._proc, front, latest.workers)
        if not page or not (sizes := self._store.read(page.read(self._names))):
            raise SourceError(f"{SERVERS[self._server].title}'s metrics do not state it")
        return sizes
