"""The search for the directory being written, on real filesystems."""

import os
import re
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from headroom.core.facts.volumes import DirectoryWrites, MountTable
from headroom.core.pools import Pool, PoolId
from headroom.core.snapshot import Snapshot
from headroom.core.units import GIB, MIB
from headroom.sources.writes import WritesSource, growth, search
from headroom.sources.writes.growth import Suspects
from headroom.sources.writes.hints import MAX_WATCHES, Hints
from headroom.sources.writes.tree import MAX_STATS, Tree
from rigs.descriptors import inotify_watches
from rigs.waiting import wait_for

PRELUDE = """
import itertools, os, sys, tempfile, time
os.makedirs(sys.argv[1], exist_ok=True)
os.chdir(sys.argv[1])
chunk = bytes(int(sys.argv[2]))
for n in itertools.count():
    time.sleep(0.02)
"""
WRITERS = {
    "one open file": "file = open('shard', 'wb') if n == 0 else file; file.write(chunk)",
    "a deleted file": "file = tempfile.TemporaryFile(dir='.') if n == 0 else file; file.write(chunk)",
    "appends that close the file": "open('log', 'ab').write(chunk)",
    "many files": "open(str(n), 'wb').write(chunk)",
    "a tree": "os.makedirs(f'{n % 5}-{n}/x'); open(f'{n % 5}-{n}/x/y', 'wb').write(chunk)",
}
EMPTY_FILES = "[open(f'{n}-{k}', 'w').close() for k in range(10)]"


@pytest.fixture
def write(namespace):
    """Start a writer of about 50 chunks a second."""
    started = []

    def start(directory, statement=WRITERS["one open file"], chunk=64 * 1024):
        argv = namespace.command(sys.executable, "-c", f"{PRELUDE}    {statement}", directory, chunk)
        started.append(subprocess.Popen(argv, stderr=subprocess.DEVNULL))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


class Watcher:
    """Drives the source as the sampler does, over a volume in another mount namespace."""

    def __init__(self, namespace, point, foreign=()):
        self.source = WritesSource()
        self.children = []
        self._point, self._path = str(point), str(namespace.path(point))
        pools = {"/": None, self._point: PoolId("volume", self._point), **dict.fromkeys(map(str, foreign))}
        self._table = MountTable(frozenset({int(namespace.path("").parts[2])}), pools)

    def snapshot(self):
        stats = os.statvfs(self._path)
        counts = {
            "bytes": (stats.f_blocks * stats.f_frsize, stats.f_bavail * stats.f_frsize),
            "inodes": (stats.f_files, stats.f_favail),
        }
        pools = [
            Pool(PoolId("volume", self._point, unit), total, total - free, free, info={"path": self._path})
            for unit, (total, free) in counts.items()
        ]
        return Snapshot(time.time(), {pool.id: pool for pool in pools}, facts=(self._table,))

    def named(self, unit="bytes"):
        latest = self.snapshot()
        self.children = self.source.read(latest).children
        facts = [fact for child in self.children for fact in child.read(latest).facts]
        assert all(isinstance(fact, DirectoryWrites) for fact in facts)
        return next((fact.directory for fact in facts if fact.pool.unit == unit), None)

    def wait_to_name(self, directory, unit="bytes"):
        wait_for(lambda: self.named(unit) == str(directory), directory, 30, lambda: str(self.named(unit)))


@pytest.fixture
def volume(namespace, tmp_path):
    return namespace.tmpfs(tmp_path / "volume", "128m", inodes=20_000)


@pytest.fixture
def watcher(namespace, volume):
    made = Watcher(namespace, volume)
    yield made
    for child in made.children:
        child.close()


@pytest.mark.parametrize("statement", WRITERS.values(), ids=WRITERS)
def test_names_a_deep_new_directory(watcher, volume, write, statement):
    write(volume / ".sagemaker/mms/models", statement)

    watcher.wait_to_name(volume / ".sagemaker/mms/models")


def test_names_a_directory_too_large_to_measure(watcher, namespace, volume, write):
    namespace.path(volume / "spool").mkdir()
    for number in range(MAX_STATS + 500):
        namespace.path(volume / f"spool/old-{number}").write_bytes(bytes(4096))
    write(volume / "spool", "[open(f'{n}-{k}', 'wb').write(chunk) for k in range(8)]", chunk=4096)

    watcher.wait_to_name(volume / "spool")


def test_a_file_event_finds_a_writer_that_the_walk_has_passed(watcher, namespace, volume, write, monkeypatch):
    monkeypatch.setattr(search, "RECENT_SECONDS", 0)
    monkeypatch.setattr(search, "PASS_SECONDS", 600)
    namespace.path(volume / "quiet").mkdir()
    watcher.named()
    namespace.path(volume / "burst").write_bytes(bytes(2 * MIB))
    wait_for(lambda: watcher.named() or inotify_watches(), "the watches")
    write(volume / "quiet", WRITERS["appends that close the file"])

    watcher.wait_to_name(volume / "quiet")
    wait_for(lambda: watcher.named() and not inotify_watches(), "the watches to end")


def test_names_the_directory_that_takes_inodes(watcher, volume, write):
    write(volume / "cache/locks", EMPTY_FILES)

    watcher.wait_to_name(volume / "cache/locks", "inodes")


def test_a_small_log_is_not_blamed_even_after_the_writer_stops(watcher, volume, write):
    write(volume / "log", chunk=200)
    large = write(volume / "models")
    watcher.wait_to_name(volume / "models")
    large.kill()

    for _ in range(15):
        time.sleep(0.1)
        assert watcher.named() == str(volume / "models")


def test_a_small_log_is_not_blamed_for_a_burst_that_is_over(watcher, namespace, volume, write):
    write(volume / "log", chunk=2000)
    watcher.named()
    namespace.path(volume / "burst").write_bytes(bytes(64 * MIB))

    for _ in range(15):
        time.sleep(0.1)
        assert watcher.named() is None
    assert watcher.children


def test_follows_the_fall_to_another_writer(watcher, volume, write):
    first = write(volume / "a/first")
    watcher.wait_to_name(volume / "a/first")
    first.kill()
    write(volume / "b/second")

    watcher.wait_to_name(volume / "b/second")


def test_never_enters_another_filesystem(namespace, volume, write):
    inner = namespace.tmpfs(volume / "inner", "256m")
    namespace.run("ln", "-s", inner, volume / "link")
    watcher = Watcher(namespace, volume, foreign=[inner])
    write(inner / "faster", chunk=128 * 1024)
    write(volume / "ours")

    watcher.wait_to_name(volume / "ours")
    tree = Tree(str(volume), watcher.snapshot(), Path("/proc"))
    assert {tree.shown(directory) for directory, _ in tree.walk()} == {str(volume), str(volume / "ours")}


def test_file_events_give_a_hint_and_leave_no_watch(tmp_path):
    folders = [tmp_path / str(number) for number in range(10)]
    for folder in folders:
        (folder / "below").mkdir(parents=True)
    hints = Hints(map(str, folders))
    assert inotify_watches() == MAX_WATCHES

    for number in range(100):
        (folders[1] / str(number)).touch()
    wait_for(lambda: inotify_watches() == MAX_WATCHES - 1)
    assert wait_for(lambda: hints.changed) == [str(folders[1])]
    hints.close()
    wait_for(lambda: inotify_watches() == 0)


def test_suspects_remember_a_bounded_number_of_subdirectories(tmp_path, monkeypatch):
    monkeypatch.setattr(growth, "MAX_CHILDREN", 250)
    tree, suspects = Tree(f"budget:{tmp_path}", Snapshot(0), Path("/proc")), Suspects()
    for wide in range(6):
        for below in range(100):
            (tmp_path / f"{wide}/{below}").mkdir(parents=True)
        suspects.add_directory(tree, str(tmp_path / str(wide)))
    assert 200 <= sum(len(seen.children) for seen in suspects._directories.values()) <= 250


FALLS = {  # GiB left of 1,000, GiB lost a second, and whether that is worth a search.
    "level": (10, 0, False),
    "being emptied": (10, -0.1, False),
    "ample room, and a day to go": (900, 0.01, False),
    "ample room, and minutes to go": (900, 1, True),
    "tight, and a day to go": (90, 0.001, True),
    "tight, and a year to go": (30, 0.000001, False),
}


@pytest.mark.parametrize(("left", "rate", "searched"), FALLS.values(), ids=FALLS)
def test_searches_only_a_fall_that_matters(left, rate, searched):
    source, pool_id, threads = WritesSource(), PoolId("volume", "/nowhere"), threading.active_count()
    step = 0.002 * left / abs(rate or 1)
    for number in range(20):
        available = int((left - rate * step * number) * GIB)
        pool = Pool(pool_id, 1000 * GIB, 1000 * GIB - available, available)
        reading = source.read(Snapshot(step * number, {pool_id: pool}))

    assert [child.name for child in reading.children] == ["writes:/nowhere"] * searched
    assert threading.active_count() <= threads


def test_the_critical_alert_names_the_directory(serve, namespace, volume, write):
    daemon = serve("--volume", volume, namespace=namespace)
    write(volume / "my models/flan t5", chunk=MIB // 8)

    def descriptions():
        return " ".join(alert["description"] for alert in daemon.alerts("critical", pool=volume))

    daemon.wait_for(lambda: str(volume / "my models/flan t5") in descriptions(), "the directory in the alert")


SECRET_WRITER = """
import os, sys, time
os.makedirs(sys.argv[1])
for shard in range(99):
    with open(f"{sys.argv[1]}/{shard}", "wb", buffering=0) as file:
        for _ in range(int(sys.argv[2])):
            file.write(bytes(2**20))
            time.sleep(0.06)
"""


@pytest.mark.parametrize("shard_mib", [200, 30])
def test_a_report_gives_the_whole_growth_and_the_writer(serve, namespace, tmp_path, spawn, shard_mib):
    volume = namespace.tmpfs(tmp_path / "volume", "100m")
    (tmp_path / "fetcher").symlink_to(sys.executable)
    daemon = serve("--volume", volume, namespace=namespace)
    daemon.wait_for(lambda: daemon.metric("headroom_capacity_bytes", kind="volume"))
    command = tmp_path / "fetcher", "-c", SECRET_WRITER, volume / "models", shard_mib, "--token=hunter2"
    writer = spawn(*namespace.command(*command))

    [failure] = daemon.wait_for(lambda: daemon.status()["failures"], "the report")

    evidence = " ".join(failure["evidence"])
    assert float(re.search(r"models had just grown by ([\d.]+) MiB", evidence)[1]) > 85
    assert f"written by fetcher (PID {writer.pid})" in evidence
    assert "hunter2" not in daemon.get("/api/v1/status")[1] + daemon.log


def test_an_old_file_that_grows_is_credited_only_with_its_growth(watcher, namespace, volume, write):
    namespace.path(volume / "logs").mkdir()
    namespace.path(volume / "logs/log").write_bytes(bytes(64 * MIB))
    watcher.named()
    write(volume / "logs", WRITERS["appends that close the file"])

    watcher.wait_to_name(volume / "logs")

    latest = watcher.snapshot()
    [fact] = watcher.children[0].read(latest).facts
    assert fact.grown <= namespace.path(volume / "logs/log").stat().st_size - 64 * MIB


def test_a_directory_keeps_its_name_after_its_container_has_ended():
    tree = Tree("/", Snapshot(0), Path("/host/proc"))
    paths = ("/host/proc/7/root/cache", "/host/proc/7/root", "/host/proc/7/rootless", "/cache")

    assert list(map(tree.shown, paths)) == ["/cache", "/", "/host/proc/7/rootless", "/cache"]
