"""Layouts that are awkward to boot. The incident tests read a real kernel's files."""

import pytest

from headroom.core.clock import Clock
from headroom.core.facts.memory import OomKills
from headroom.core.pools import PoolId
from headroom.core.workers import Worker
from headroom.sources.base import Reading, Source
from headroom.sources.memory.cgroup_files import Cgroup
from headroom.sources.memory.cgroups import CgroupsSource
from headroom.sources.memory.host import HostSource
from headroom.sources.sampler import Sampler

V2 = "30 1 0:26 {root} {point} rw - cgroup2 cgroup2 rw\n"
V1 = "31 1 0:27 {root} {point} rw - cgroup cgroup rw,memory\n"


class OneWorker(Source):
    name = "workers"

    def read(self, latest):
        return Reading(workers=[Worker("vllm-0", "vllm", 7, 1, pids=(7,))])


def write(folder, **files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name.replace("memory_", "memory.")).write_text(f"{text}\n")


def v2(folder, limit, anon, cache=0, kills=0):
    stat = f"inactive_anon {anon}\nactive_anon 0\nunevictable 0\ninactive_file {cache}\nactive_file 0"
    write(folder, memory_max=limit, memory_stat=stat, memory_events=f"oom 9\noom_kill {kills}")


def sample(proc, worker_cgroup, own_cgroup, own_mounts):
    write(proc, meminfo="MemTotal: 1000 kB\nMemAvailable: 900 kB")
    write(proc / "self", cgroup=own_cgroup, mountinfo=own_mounts)
    write(proc / "7", cgroup=worker_cgroup)
    sampler = Sampler([HostSource(proc), OneWorker(), CgroupsSource(proc)], Clock())
    try:
        sampler.sample(patience=30)
        return sampler.sample(patience=30, everything=True)
    finally:
        sampler.close()


def figures(snapshot):
    return {
        p.id.name: (p.capacity, p.used, p.available) for p in snapshot.pools.values() if p.id.kind == "cgroup"
    }


def test_room_is_that_of_the_tightest_ancestor_and_cache_is_not_counted(tmp_path):
    v2(tmp_path / "cg/pod", 1000, anon=900)
    v2(tmp_path / "cg/pod/server", 800, anon=300, cache=500, kills=2)
    v2(tmp_path / "cg/pod/server/leaf", "max", anon=300)

    snapshot = sample(
        tmp_path / "proc", "0::/pod/server/leaf", "0::/", V2.format(root="/", point=tmp_path / "cg")
    )

    assert figures(snapshot) == {"/pod/server": (800, 300, 100)}
    assert snapshot.workers[0].cgroup == PoolId("cgroup", "/pod/server")
    assert snapshot.facts_of(OomKills) == [OomKills(PoolId("cgroup", "/pod/server"), 2)]


def test_a_sidecar_reads_its_neighbour_through_the_neighbours_mounts(tmp_path):
    proc = tmp_path / "proc"
    v2(tmp_path / "cg", 64, anon=30)
    v2(proc / "7/root/sys/fs/cgroup", 800, anon=300)
    write(proc / "7", mountinfo=V2.format(root="/../abc.scope", point="/sys/fs/cgroup"))

    snapshot = sample(proc, "0::/../abc.scope", "0::/", V2.format(root="/", point=tmp_path / "cg"))

    assert figures(snapshot) == {"/": (64, 30, 34), "vllm-0": (800, 300, 500)}


def test_version_1_tells_of_a_limit_above_the_container(tmp_path):
    keys = ("inactive_anon", "unevictable", "active_file", "inactive_file")
    stat = "hierarchical_memory_limit 500\ntotal_active_anon 200\n" + "".join(f"total_{k} 0\n" for k in keys)
    write(
        tmp_path / "cg", memory_limit_in_bytes=2**63 - 4096, memory_stat=stat, memory_oom_control="oom_kill 0"
    )
    member = "4:memory:/docker/abc\n0::/docker/abc"

    snapshot = sample(tmp_path / "proc", member, member, V1.format(root="/docker/abc", point=tmp_path / "cg"))

    assert figures(snapshot) == {"/docker/abc": (500, 200, 300)}


def test_a_limit_above_the_machines_memory_is_no_limit(tmp_path):
    v2(tmp_path / "cg/big", 2_000_000, anon=5)
    assert (
        figures(sample(tmp_path / "proc", "0::/big", "0::/", V2.format(root="/", point=tmp_path / "cg")))
        == {}
    )


def test_a_cgroup_out_of_sight_is_said_to_be_unknown(tmp_path):
    write(tmp_path / "proc/7", mountinfo="")
    v2(tmp_path / "cg", "max", anon=1)

    snapshot = sample(tmp_path / "proc", "0::/../other", "0::/", V2.format(root="/", point=tmp_path / "cg"))

    assert snapshot.sources["cgroup"].notes == (
        "the cgroup of vllm-0 is not mounted here, so its limit is unknown",
    )


def test_zfs_cache_counts_as_available(tmp_path):
    write(tmp_path, meminfo="MemTotal: 1000 kB\nMemAvailable: 100 kB")
    write(tmp_path / "spl/kstat/zfs", arcstats="name type data\nc_min 4 1024\nsize 4 513024")

    [pool] = HostSource(tmp_path).read(None).pools

    assert (pool.used, pool.available) == (400 * 1024, 600 * 1024)


def test_a_containers_pool_is_named_after_its_worker_not_its_id(tmp_path):
    path = f"/system.slice/docker-{'a' * 64}.scope"
    v2(tmp_path / f"cg{path}", 800, anon=300)

    snapshot = sample(tmp_path / "proc", f"0::{path}", "0::/", V2.format(root="/", point=tmp_path / "cg"))

    assert figures(snapshot) == {"vllm-0": (800, 300, 500)}


def test_what_a_driver_allocates_counts_and_dirty_pages_are_shown(tmp_path):
    """CUDA's managed memory is in `kernel`, and under none of the keys that break it down."""
    v2(tmp_path / "cg/pod", 900, anon=100, cache=300)
    with (tmp_path / "cg/pod/memory.stat").open("a") as stat:
        stat.write(
            "kernel_stack 5\nkernel 450\nslab_reclaimable 50\nsock 7\nfile_dirty 200\nfile_writeback 30\n"
        )
        stat.write("file_mapped 120\n")

    snapshot = sample(tmp_path / "proc", "0::/pod", "0::/", V2.format(root="/", point=tmp_path / "cg"))

    assert figures(snapshot) == {"/pod": (900, 507, 393)}
    assert snapshot.pools[PoolId("cgroup", "/pod")].parts["dirty"] == 230
    assert snapshot.pools[PoolId("cgroup", "/pod")].parts["mapped_files"] == 120


@pytest.mark.parametrize(
    ("version", "prefix", "key"), [(2, "", "file_mapped"), (1, "total_", "total_mapped_file")]
)
@pytest.mark.parametrize(("stated", "mapped"), [(450, 300), (100, 0), (9000, 500)])
def test_mapped_files_leave_out_what_is_already_used(tmp_path, version, prefix, key, stated, mapped):
    counters = {"active_anon": 200, "inactive_anon": 0, "shmem": 100, "unevictable": 50}
    counters |= {"active_file": 400, "inactive_file": 100}
    lines = [f"{prefix}{name} {size}\n" for name, size in counters.items()]
    (tmp_path / "memory.stat").write_text("".join([*lines, f"{key} {stated}\n"]))

    assert Cgroup("/", str(tmp_path), version).usage().mapped == mapped
