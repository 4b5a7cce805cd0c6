"""A server's own threshold and store, from its source to the alert."""

import os
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from headroom.analysis.pools import PoolAnalysis
from headroom.config.thresholds import Thresholds
from headroom.core.pools import HOST_MEMORY, Pool, PoolId
from headroom.core.reserve import ServerReserve, with_reserve
from headroom.core.snapshot import Snapshot
from headroom.core.units import GIB
from headroom.core.workers import Worker
from headroom.sources.server_limits import ServerLimitsSource

HOST = Pool(HOST_MEMORY, 100 * GIB, 0, 100 * GIB)
CGROUP = Pool(PoolId("cgroup", "/ray"), 20 * GIB, 0, 20 * GIB)


def reserve_of(proc, topmost_limit=None):
    (top := proc / "7/root/sys/fs/cgroup").mkdir(parents=True)
    if topmost_limit:
        (top / "memory.max").write_text(topmost_limit)
    raylet = Worker("ray-raylet", "ray-serve", 7, 1, cgroup=CGROUP.id, argv=("raylet",))
    latest = Snapshot(0, {HOST.id: HOST, CGROUP.id: CGROUP}, workers=(raylet,))
    [reserve] = ServerLimitsSource(proc).read(latest).reserves
    return reserve


@pytest.mark.parametrize(
    ("topmost_limit", "pool", "size"),
    [(None, HOST, 5 * GIB), ("max", HOST, 5 * GIB), (str(20 * GIB), CGROUP, GIB)],
    ids=["a service", "a container with no limit", "a container"],
)
def test_the_threshold_is_on_the_pool_that_the_server_reads(tmp_path, topmost_limit, pool, size):
    reserve = reserve_of(tmp_path, topmost_limit)
    assert (reserve.pool, reserve.size) == (pool.id, size)


class WantsToken(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(401)


def test_a_store_behind_a_token_is_a_note_and_no_pool():
    with HTTPServer(("127.0.0.1", 0), WantsToken) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        argv = ("raylet", f"--metrics_export_port={server.server_port}")
        raylet = Worker("ray-raylet", "ray-serve", os.getpid(), 1, argv=argv)
        latest = Snapshot(0, workers=(raylet, Worker("ray-0", "ray-serve", os.getpid(), 1)))
        [store] = ServerLimitsSource(Path("/proc")).read(latest).children
        reading = store.read(latest)
    assert (list(reading.pools), "asks for a token" in reading.notes[0]) == ([], True)


def first_page(pool_at):
    analysis = PoolAnalysis(Thresholds())
    for second in range(1000):
        pool = pool_at(second * GIB // 10)
        analysis.update(snapshot := Snapshot(second, {pool.id: pool}))
        if pages := [found for found in analysis.findings(snapshot) if found.alert.severity == "critical"]:
            return pool, pages[0]
    return None


def test_a_leak_pages_before_a_threshold_far_below_the_capacity(tmp_path):
    reserve = replace(reserve_of(tmp_path), size=40 * GIB)
    pool, page = first_page(
        lambda used: reserve.applied_to(replace(HOST, used=used, available=100 * GIB - used))
    )
    assert pool.used < 60 * GIB
    assert "RAY_memory_usage_threshold" in page.description
    assert "num_replicas" in page.remedies[0]


def test_a_store_that_fills_pages_with_its_own_remedies_alone():
    store = PoolId("server", "store")
    pool, page = first_page(
        lambda used: Pool(store, 50 * GIB, used, 50 * GIB - used, remedies=("Drop some.",))
    )
    assert (pool.available > 0, page.remedies) == (True, ("Drop some.",))


@pytest.mark.parametrize(("size", "available", "eviction"), [(1, 98, "memory.available"), (5, 95, None)])
def test_of_two_reserves_the_larger_counts(size, available, eviction):
    kubelets = replace(with_reserve(HOST, 2 * GIB), eviction="memory.available")
    pool = ServerReserve(HOST.id, size * GIB, "", "").applied_to(kubelets)
    assert (pool.available, pool.free, pool.eviction) == (available * GIB, 100 * GIB, eviction)
