import pytest

from headroom.analysis.failures.analysis import FailureAnalysis
from headroom.analysis.fit.machine import machine_of
from headroom.config.requests import RequestsConfig
from headroom.config.schema import Config
from headroom.config.workers import Workers
from headroom.core.pods import PodContainer
from headroom.core.pools import Pool, PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.units import GIB, MIB
from headroom.core.workers import Worker
from headroom.sources.requests.limits import ConfiguredLimits
from headroom.sources.workers.names import WorkerRegistry
from headroom.sources.workers.processes import Process

CONTAINER = PodContainer("ns", "pod", "c")


def volume(name, capacity, available, **fields):
    return Pool(PoolId("volume", name), capacity, capacity - available, available, **fields)


def report_of_filling(name, *others, **fields):
    analysis = FailureAnalysis(Config().failures.readiness)
    for time, available in enumerate((60 * MIB, 0)):
        pools = (volume(name, 64 * MIB, available, **fields), *others)
        view, _ = analysis.update(Snapshot(time, {pool.id: pool for pool in pools}))
    return view.reports[0]


@pytest.mark.parametrize("name", ["/dev/shm", "vllm-server:/dev/shm", "ns/pod/c:/dev/shm"])
def test_anyones_dev_shm_is_shared_memory(name):
    report = report_of_filling(name)
    assert (report.cause, "--shm-size" in report.remedies[0]) == ("shm", True)


def test_a_given_field_counts_whatever_the_name_says():
    assert report_of_filling("scratch", mount_point="/dev/shm").cause == "shm"
    assert report_of_filling("/dev/shm", mount_point="/data").cause == "enospc"


def test_only_a_disk_is_offered_as_the_place_to_write():
    disk = volume("/disk", GIB, GIB, info={"fstype": "ext4"})
    others = [
        volume("budget:/cache", 9 * GIB, 9 * GIB),
        volume("w:/dev/shm", 8 * GIB, 8 * GIB, info={"fstype": "tmpfs"}),
    ]
    assert report_of_filling("/data", disk, *others).remedies[1:] == (
        "Or write to /disk, which has 1.00 GiB available.",
    )
    snapshot = Snapshot(0, {pool.id: pool for pool in (disk, *others)})
    assert [room.pool for room in machine_of(snapshot, None, None, neuron=False).volumes] == [disk.id]


POOLS = {
    "a mount with a colon": (PoolId("volume", "/mnt/a:b"), ("/mnt/a:b", None, None, ())),
    "a container's mount": (PoolId("volume", "ns/pod/c:/data"), ("/data", None, CONTAINER, ())),
    "a budget": (PoolId("volume", "budget:/a/b/c"), (None, "/a/b/c", None, ())),
    "a container's cgroup": (PoolId("cgroup", "ns/pod/c"), (None, None, CONTAINER, ())),
    "a MIG instance": (PoolId("gpu", "10/mig3"), (None, None, None, (10, 3))),
}


@pytest.mark.parametrize(("pool_id", "expected"), POOLS.values(), ids=POOLS)
def test_a_pool_built_from_its_name_alone_has_its_fields(pool_id, expected):
    pool = Pool(pool_id, 1, 0, 1)
    assert (pool.mount_point, pool.budget_directory, pool.container, pool.device_numbers) == expected


WORKERS = {
    "tgi-router.2": ("tgi-router", None, None, None),
    "ns/pod/c/tgi-shard-1": ("tgi-shard", "1", CONTAINER, None),
    "tei-0-children": ("tei", "0", None, "tei-0"),
}


@pytest.mark.parametrize(("name", "expected"), WORKERS.items())
def test_a_worker_built_from_its_name_alone_has_its_fields(name, expected):
    worker = Worker(name, None, 1, 1)
    assert (worker.role, worker.slot, worker.container, worker.helpers_of) == expected


def test_a_router_that_overlapped_its_predecessor_gives_the_limit(tmp_path):
    def router(pid, limit):
        (tmp_path / str(pid)).mkdir()
        (tmp_path / str(pid) / "environ").touch()
        return Process(pid, 1, pid, "router", ("text-generation-router", "--payload-limit", str(limit)))

    old, new = router(10, 50_000_000), router(20, 1_000_000)
    roster, source = (
        WorkerRegistry(Workers(), lambda *_: None),
        ConfiguredLimits(RequestsConfig(), tmp_path, list),
    )
    for running in ([old], [old, new], [new], [new]):
        workers = tuple(
            Worker(m.name, m.role.server, m.process.pid, 1, argv=m.process.argv, role=m.role.name)
            for m in roster.update({process.pid: process for process in running}, own_pid=999)
        )
        limits = source.read(Snapshot(0, workers=workers)).facts
    assert (workers[0].name, [limit.size for limit in limits]) == ("tgi-router.2", [1_000_000])
