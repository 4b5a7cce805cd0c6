"""Descriptors and tasks, with real processes that leak them and the kernel's own limits."""

import os
import re
import resource
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from headroom.core.snapshot import Snapshot
from headroom.core.workers import Worker
from headroom.sources.counts import descriptors
from headroom.sources.counts.descriptors import DescriptorsSource
from headroom.sources.counts.tasks import TasksSource
from rigs import leaker
from rigs.daemon import headroom
from rigs.guest import Guest
from rigs.guest_daemon import GuestDaemon

PROC = Path("/proc")
UNUSED_UID = 61_000 + os.getpid() % 1000


class Leaker:
    def __init__(self, spawn, *arguments, limit, hard=None, kind=resource.RLIMIT_NOFILE, **options):
        self.process = spawn(
            *(sys.executable, "-S", leaker.__file__, *arguments),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: resource.setrlimit(kind, (limit, hard or limit)),
            **options,
        )
        self.pid = self.process.pid
        assert self.process.stdout.readline() == "ready\n"

    def go_on(self):
        print(file=self.process.stdin, flush=True)
        assert self.process.stdout.readline()
        return self


def seen(*pids):
    return Snapshot(
        0, workers=tuple(Worker(f"app-{n}", None, pid, 1, pids=(pid,)) for n, pid in enumerate(pids))
    )


def test_each_worker_is_counted_against_its_own_limit(spawn):
    small, large = (Leaker(spawn, "sockets", 40, 1e6, limit=limit).go_on() for limit in (64, 512))
    reading = DescriptorsSource(PROC).read(seen(small.pid, large.pid))
    used = len(os.listdir(f"/proc/{small.pid}/fd"))
    assert used >= 43
    assert [(pool.id.name, pool.capacity, pool.used, pool.available) for pool in reading.pools] == [
        ("app-0", 64, used, 64 - used),
        ("app-1", 512, used, 512 - used),
    ]
    assert [fact.mostly for fact in reading.facts] == ["sockets", None]


def test_a_kernel_that_gives_no_count_has_the_directory_listed(spawn, monkeypatch):
    pid = Leaker(spawn, "sockets", 40, 1e6, limit=64).go_on().pid
    expected = len(os.listdir(f"/proc/{pid}/fd"))
    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", lambda _: os.stat_result((0,) * 10))
        counted = descriptors.count_descriptors(f"/proc/{pid}/fd")
    assert counted == expected


def test_helpers_are_as_full_as_the_fullest_and_an_exit_is_no_error(spawn):
    roomy, full = (Leaker(spawn, "sockets", 40, 1e6, limit=limit).go_on() for limit in (512, 64))
    helpers = Snapshot(0, workers=(Worker("app-children", None, roomy.pid, 1, pids=(roomy.pid, full.pid)),))
    source = DescriptorsSource(PROC)
    assert [pool.capacity for pool in source.read(helpers).pools] == [64]
    full.process.kill()
    full.process.wait()
    assert [pool.capacity for pool in source.read(helpers).pools] == [512]


def test_of_many_workers_only_the_fullest_have_series(spawn):
    roomy, full = (Leaker(spawn, "sockets", 40, 1e6, limit=limit).go_on() for limit in (512, 64))
    pools = DescriptorsSource(PROC).read(seen(*[roomy.pid] * 200, full.pid)).pools
    assert len(pools) == descriptors.MAX_POOLS
    assert pools[0].id.name == "app-200"


def test_roomy_pools_are_read_seldom_and_filling_ones_often(spawn):
    worker, source = Leaker(spawn, "sockets", 200, 1e6, limit=512), DescriptorsSource(PROC)
    source.read(seen(worker.pid))
    calm = source.period
    worker.go_on()
    source.read(seen(worker.pid))
    assert source.period < calm


@pytest.mark.extended
@pytest.mark.parametrize("what", ["threads", "zombies"])
def test_a_users_tasks_are_full_just_when_the_kernel_refuses_one(spawn, what):
    uid = UNUSED_UID + 1000 * (what == "zombies")
    options = {"limit": 50, "kind": resource.RLIMIT_NPROC, "stderr": subprocess.DEVNULL}
    Leaker(spawn, "threads", 9, 1e6, uid, **options).go_on()  # No worker, but the same user's.
    worker = Leaker(spawn, what, 100, 1e6, uid, **options).go_on()
    reading = TasksSource(PROC).read(seen(worker.pid))
    [pool] = (pool for pool in reading.pools if pool.id.name == f"user:{uid}")
    assert (pool.capacity, pool.used, pool.available) == (50, 50, 0)


@pytest.mark.extended
def test_root_is_not_held_to_ulimit_u(spawn):
    worker = Leaker(spawn, "threads", 20, 1e6, limit=5, kind=resource.RLIMIT_NPROC).go_on()
    assert len(os.listdir(f"/proc/{worker.pid}/task")) == 21
    assert not [pool for pool in TasksSource(PROC).read(seen(worker.pid)).pools if "user:" in pool.id.name]


@pytest.mark.extended
def test_a_descriptor_leak_pages_first_and_is_then_reported_once(spawn, serve, tmp_path):
    log = tmp_path / "server.log"
    with log.open("w") as errors:
        worker = Leaker(spawn, "sockets", 1000, 15, limit=500, hard=4096, stderr=errors)
    warming = Leaker(spawn, "sockets", 430, 15, limit=500)  # The same pace, and it stops at 87 %.
    daemon = serve("--pid", worker.pid, "--pid", warming.pid, config={"failures": {"logs": [log]}})
    daemon.wait_for(lambda: len(daemon.samples("headroom_capacity_descriptors")) == 2)
    [name] = (each["name"] for each in daemon.status()["workers"] if each["pid"] == worker.pid)
    print(file=warming.process.stdin, flush=True)
    worker.go_on()

    [failure] = daemon.wait_for(lambda: [f for f in daemon.status()["failures"] if len(f["evidence"]) > 1])
    assert (failure["cause"], failure["worker"], failure["usage"]["limit"]) == ("descriptors", name, 500)
    assert "Most are sockets" in failure["remedies"][0]
    # The log may tell before the next count does.
    daemon.wait_for(
        lambda: daemon.metric("headroom_available_descriptors", kind="descriptors", pool=name) == 0
    )
    assert daemon.metric("headroom_failures_total", cause="descriptors") == 1
    assert not daemon.samples("headroom_capacity_bytes", kind="descriptors")
    assert daemon.ever_fired()[0] == "HeadroomRunningOut"
    assert {alert["labels"]["pool"] for alert in daemon.alerts(kind="descriptors")} == {name}
    table = headroom("status", "--url", daemon.url, env={"COLUMNS": "200"}).stdout
    assert re.search(rf"descriptors +{re.escape(name)} .* 100% +0 +500 ", table), table

    [command] = re.findall(r"`(prlimit [^`]+)`", " ".join(failure["remedies"]))
    subprocess.run(shlex.split(command), check=True)
    daemon.wait_for(lambda: daemon.metric("headroom_capacity_descriptors", pool=name) == 4096)


@pytest.mark.extended
@pytest.mark.parametrize("version", [2, 1])
def test_a_thread_leak_under_a_parents_pids_max(tmp_path, version):
    root = "/sys/fs/cgroup" if version == 2 else "/sys/fs/cgroup/pids"
    enable = f"mkdir {root}; mount -t cgroup -o pids cgroup {root}"
    with Guest(tmp_path, cgroup_version=version) as guest:
        guest.run(f"""set -e
            {f"echo +pids > {root}/cgroup.subtree_control" if version == 2 else enable}
            mkdir -p {root}/app.service/inner
            {f"echo +pids > {root}/app.service/cgroup.subtree_control" if version == 2 else ""}
            echo 300 > {root}/app.service/pids.max
            mkfifo /tmp/go""")
        guest.start(f"""echo $BASHPID > {root}/app.service/inner/cgroup.procs; echo $BASHPID > /tmp/pid
            exec python -S {leaker.__file__} threads 1000 100 <> /tmp/go""")
        daemon = GuestDaemon(
            guest, "serve", "--pid $(cat /tmp/pid)", "until [ -s /tmp/pid ]; do sleep 1; done"
        )
        pool = daemon.wait_for(lambda: daemon.pool("tasks", "/app.service"))
        assert (pool["unit"], pool["capacity"], pool["used"]) == ("tasks", 300, 1)

        guest.run("echo > /tmp/go")
        [failure] = daemon.wait_for(lambda: daemon.status()["failures"])
        assert (failure["cause"], failure["certainty"]) == ("tasks", "certain")
        assert failure["evidence"] == ["The kernel refused to start a thread or process 1 time."]
        assert failure["worker"] == daemon.status()["workers"][0]["name"]
        assert "`systemctl set-property app.service TasksMax=600`" in failure["remedies"][-1]
        assert daemon.metric("headroom_used_tasks", pool="/app.service") == 300
        assert daemon.alerts("critical", "HeadroomRanOut", kind="tasks", pool="/app.service")
        assert daemon.pool("descriptors", failure["worker"])["used"] >= 3
