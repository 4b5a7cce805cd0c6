"""A pod's cgroups, as its sidecar and as the DaemonSet see them."""

import os
import shutil

import pytest

from headroom.config.node import Node
from headroom.core.clock import Clock
from headroom.core.facts.kubernetes import PodEnded, PodMemory, WatchedBySidecar
from headroom.core.facts.memory import OomKills
from headroom.core.pods import PodContainer
from headroom.core.pools import PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.units import MIB
from headroom.core.workers import Worker
from headroom.sources.base import Reading, Source
from headroom.sources.kubernetes.pod_memory import POD_MEMORY, PodMemorySource
from headroom.sources.memory.cgroup import CgroupSource, LimitedCgroup
from headroom.sources.memory.cgroup_files import Cgroup
from headroom.sources.memory.cgroups import CgroupsSource
from headroom.sources.memory.node import NodeSource
from headroom.sources.sampler import Sampler

SERVER = PodContainer("ml", "chat-0", "server")
SIDECAR = SERVER._replace(container="headroom")
WATCHED = WatchedBySidecar(frozenset({SERVER}), frozenset({SIDECAR}))
SERVER_POOL = PoolId("cgroup", str(SERVER))


def write(folder, **files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name.replace("_", ".")).write_text(f"{text}\n")


def cgroup(folder, limit_mib, used_mib, shared_mib=0, kills=0, **files):
    zero = "".join(f"{key} 0\n" for key in ("active_anon", "unevictable", "inactive_file", "active_file"))
    stat = f"{zero}inactive_anon {used_mib * MIB}\nshmem {shared_mib * MIB}"
    limit = limit_mib * MIB if limit_mib else "max"
    write(folder, memory_max=limit, memory_stat=stat, memory_events=f"oom_kill {kills}", **files)


class Workers(Source):
    name = "workers"

    def __init__(self, *workers):
        self.workers = workers

    def read(self, latest):
        return Reading(workers=self.workers)


@pytest.fixture
def sampling():
    samplers = []

    def start(*sources):
        samplers.append(sampler := Sampler(sources, Clock()))
        return lambda: [sampler.sample(patience=30, everything=True) for _ in range(4)][-1]

    yield start
    for sampler in samplers:
        sampler.close()


@pytest.fixture
def in_pod(tmp_path, sampling, monkeypatch):
    """A sidecar of 128 MiB beside a server of 200, with 196 MiB in the server's /dev/shm."""

    def start(server_shared_mib, server_limit_mib=200, stated=None, shm_mib=328):
        mounts = "{id} 1 0:26 {root} /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n"
        shm = "41 1 0:50 / /dev/shm rw - tmpfs tmpfs rw\n"
        write(
            tmp_path / "7", cgroup="0::/../a.scope", mountinfo=mounts.format(id=40, root="/../a.scope") + shm
        )
        write(tmp_path / "5", cgroup="0::/", mountinfo=mounts.format(id=30, root="/"))
        write(tmp_path / "self", cgroup="", mountinfo="30 1 0:1 / / rw - ext4 a rw")
        for process in ("7", "self"):
            (tmp_path / process / "ns").mkdir()
            (tmp_path / process / "ns/mnt").symlink_to(f"mnt:[{process}]")
        cgroup(tmp_path / "7/root/sys/fs/cgroup", server_limit_mib, 4 + server_shared_mib, server_shared_mib)
        cgroup(tmp_path / "5/root/sys/fs/cgroup", 128, 30)
        monkeypatch.setattr(
            os,
            "statvfs",
            lambda path: os.statvfs_result((0, MIB, shm_mib, *[shm_mib - 196] * 2, 0, 0, 0, 0, 0)),
        )
        worker = Workers(Worker("vllm", "vllm", 7, 1, pids=(7,)))
        return sampling(
            worker, CgroupsSource(tmp_path, in_pod=True), PodMemorySource(tmp_path, stated)
        )().pools

    return start


def test_files_that_an_earlier_container_left_take_room_from_this_one(in_pod):
    pools = in_pod(server_shared_mib=0)

    server = pools[PoolId("cgroup", "vllm")]
    assert (pools[POD_MEMORY].capacity, pools[POD_MEMORY].used) == (328 * MIB, 230 * MIB)
    assert (server.available, server.left_behind) == (98 * MIB, 196 * MIB)


def test_the_pods_limit_still_holds_while_it_cannot_be_read(tmp_path):
    """A pod at its limit slows its sidecar's reads, just before the kill that they would explain."""
    cgroup(tmp_path, 200, 100)
    found = LimitedCgroup([Cgroup("/", str(tmp_path), 2)], in_own_pod=True)
    source = CgroupSource(SERVER_POOL, found)
    source.read(Snapshot(0, facts=(PodMemory(POD_MEMORY, {SERVER_POOL: 150 * MIB}, 140 * MIB),)))

    [held] = source.read(Snapshot(1, unknown_pools=frozenset({POD_MEMORY}))).pools
    [gone] = source.read(Snapshot(2)).pools

    assert (held.available, held.left_behind) == (50 * MIB, 140 * MIB)
    assert (gone.available, gone.left_behind) == (100 * MIB, 0)


def test_the_nodes_own_shared_memory_is_not_the_pods(in_pod):
    assert in_pod(server_shared_mib=0, shm_mib=8192)[POD_MEMORY].used == 34 * MIB


def test_a_containers_own_files_count_once(in_pod):
    pools = in_pod(server_shared_mib=196)

    assert pools[POD_MEMORY].used == 230 * MIB
    assert pools[PoolId("cgroup", "vllm")].left_behind == 0


@pytest.mark.parametrize(("stated", "expected"), [(None, None), (512 * MIB, 512 * MIB)])
def test_a_pod_with_an_unlimited_container_has_only_the_limit_that_is_stated(in_pod, stated, expected):
    pool = in_pod(0, server_limit_mib=None, stated=stated).get(POD_MEMORY)

    assert (pool and pool.capacity) == expected


@pytest.fixture
def node(tmp_path, sampling):
    pod = tmp_path / "cg/kubepods/pod1"
    write(tmp_path / "cg", cgroup_controllers="memory")
    cgroup(pod.parent, 10_000, 500)
    cgroup(pod, 328, 230, shared_mib=196)
    (tmp_path / "links").mkdir()
    for name, identifier, limit, used in (("server", "a" * 64, 200, 4), ("headroom", "b" * 64, 128, 30)):
        cgroup(pod / identifier, limit, used, memory_oom_group=1, cgroup_procs=os.getpid())
        (tmp_path / f"links/chat-0_ml_{name}-{identifier}.log").touch()
    workers = Workers(Worker(f"{SERVER}/vllm", "vllm", os.getpid(), 1))
    source = NodeSource(Node(cgroup_dir=tmp_path / "cg", sidecar="headroom"), tmp_path / "links")
    return pod, sampling(workers, source)


def test_the_daemonset_sees_what_was_left_in_a_pod(node):
    _, sample = node

    pools = sample().pools

    assert (pools[SERVER_POOL].available, pools[SERVER_POOL].left_behind) == (98 * MIB, 196 * MIB)
    assert pools[PoolId("cgroup", "ml/chat-0:memory")].container == SERVER._replace(container="")


def test_a_killed_containers_count_is_taken_from_its_pod_and_the_pod_has_not_ended(node):
    pod, sample = node
    sample()

    shutil.rmtree(pod / ("a" * 64))
    cgroup(pod, 328, 30, kills=2)

    snapshot = sample()
    assert OomKills(SERVER_POOL, 2, whole_containers=True) in snapshot.facts
    assert snapshot.facts_of(PodEnded) == []

    shutil.rmtree(pod)

    assert [fact.pod for fact in sample().facts_of(PodEnded)] == [SERVER.pod_name]


def test_a_container_is_read_even_if_its_pod_has_no_counter(node):
    pod, sample = node
    (pod / "memory.events").unlink()

    snapshot = sample()

    assert SERVER_POOL in snapshot.pools
    assert OomKills(SERVER_POOL, 0, whole_containers=True) in snapshot.facts


def test_a_removed_containers_count_is_unknown_if_its_pod_has_no_counter(node):
    """As in version 1. A count that seemed to stand still would rule out the kill that removed it."""
    pod, sample = node
    (pod / "memory.events").unlink()
    sample()

    shutil.rmtree(pod / ("a" * 64))

    assert SERVER_POOL not in [fact.pool for fact in sample().facts_of(OomKills)]


def test_a_server_is_left_to_its_sidecar_only_while_that_runs(node):
    pod, sample = node
    assert sample().facts_of(WatchedBySidecar) == [WATCHED]

    write(pod / ("b" * 64), cgroup_procs="")

    assert sample().facts_of(WatchedBySidecar) == [WatchedBySidecar(frozenset())]


def test_a_pod_that_ends_stays_its_sidecars_for_a_while(node, monkeypatch):
    """Or the DaemonSet would page again for an eviction, which stops the sidecar before the API tells."""
    pod, sample = node
    sample()

    shutil.rmtree(pod)

    assert sample().facts_of(WatchedBySidecar) == [WATCHED]
    monkeypatch.setattr("headroom.sources.memory.node.KEEP_WATCHED_SECONDS", 0)
    assert sample().facts_of(WatchedBySidecar) == [WatchedBySidecar(frozenset())]


def test_a_sidecar_that_is_listed_for_its_size_is_not_a_server_that_it_watches(node, sampling, tmp_path):
    source = NodeSource(Node(cgroup_dir=tmp_path / "cg", sidecar="headroom"), tmp_path / "links")
    sample = sampling(Workers(Worker(f"{SIDECAR}/watch.py-0", None, os.getpid(), 1)), source)

    assert sample().facts_of(WatchedBySidecar) == [WatchedBySidecar(frozenset())]
