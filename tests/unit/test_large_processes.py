"""Real processes, in a /proc that lists only them, on a host of a stated size."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest

from headroom.config.workers import Workers
from headroom.core.pools import HOST_MEMORY, Pool
from headroom.core.snapshot import Snapshot, SourceHealth
from headroom.core.units import DAY, GIB, MIB
from headroom.sources.workers import large, processes, programs
from headroom.sources.workers.names import WorkerRegistry
from headroom.sources.workers.processes import Process
from headroom.sources.workers.source import WorkersSource

HOLDER = """
import sys
held = []
while line := sys.stdin.readline():
    held.append(b"x" * (int(line) << 20))
    print(flush=True)
"""
OWN_PID = 2**22


class Host:
    def __init__(self, folder, spawn):
        self.folder, self.proc, self._spawn = folder, folder / "proc", spawn
        self.proc.mkdir()
        (self.proc / "self").symlink_to(str(OWN_PID))
        (self.proc / str(OWN_PID)).mkdir()
        (self.proc / str(OWN_PID) / "mountinfo").write_text("")
        (self.proc / "loadavg").symlink_to("/proc/loadavg")

    def start(self, script, mib, cgroup="/"):
        (self.folder / script).write_text(HOLDER)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        process = self._spawn(sys.executable, "-S", self.folder / script, "--token", "hunter2", **pipes)
        self.grow(process, mib)
        (folder := self.proc / str(process.pid)).mkdir()
        for name in ("stat", "statm", "cmdline"):
            (folder / name).symlink_to(f"/proc/{process.pid}/{name}")
        (folder / "cgroup").write_text(f"0::{cgroup}\n")
        return process

    def grow(self, process, mib):
        process.stdin.write(b"%d\n" % mib)
        process.stdout.readline()

    def source(self, **settings):
        return WorkersSource(self.proc, Workers(**settings))


@pytest.fixture
def host(tmp_path, spawn):
    return Host(tmp_path, spawn)


def snapshot(capacity, used=0):
    pool = Pool(HOST_MEMORY, capacity, used, capacity - used)
    return Snapshot(0, {HOST_MEMORY: pool}, sources={"host": SourceHealth(None, 0)})


def names(source, latest):
    return [worker.name for worker in source.read(latest).workers]


def test_a_tenth_of_the_host_makes_a_worker_from_the_first_sample(host):
    (host.proc / "meminfo").write_text("MemTotal: 900000 kB\nMemAvailable: 600000 kB\n")
    main, _ = host.start("main.py", 100), host.start("cron.py", 60)

    [worker] = host.source().read(Snapshot(0)).workers

    assert (worker.name, worker.pid, worker.server, worker.unrecognised) == (
        "main.py-0",
        main.pid,
        None,
        True,
    )
    assert names(host.source(discover=False), Snapshot(0)) == []


def test_a_tenth_of_a_limit_that_is_no_pool_yet_makes_a_worker(host):
    (cgroup := host.folder / "cgroups/app").mkdir(parents=True)
    (cgroup / "memory.max").write_text(f"{512 * MIB}\n")
    keys = ("active_anon", "inactive_anon", "unevictable", "active_file", "inactive_file")
    (cgroup / "memory.stat").write_text("".join(f"{key} 0\n" for key in keys))
    mount = f"30 20 0:26 / {cgroup.parent} rw - cgroup2 cgroup2 rw\n"
    (host.proc / str(OWN_PID) / "mountinfo").write_text(mount)
    host.start("limited.py", 60, "/app")
    host.start("free.py", 60)

    assert names(host.source(), snapshot(64 * GIB)) == ["limited.py-0"]


def test_a_process_on_an_accelerator_is_a_worker_however_small(host):
    process, source, latest = host.start("train.py", 0), host.source(), snapshot(64 * GIB)
    assert names(source, latest) == []
    assert names(source, replace(latest, device_pids=frozenset([process.pid, 3]))) == ["train.py-0"]


def test_an_old_process_that_drives_a_fall_is_found_at_once_and_kept(host, monkeypatch):
    monkeypatch.setattr(processes, "MIN_RECHECK_SECONDS", DAY)
    monkeypatch.setattr(large, "SWEEP_SECONDS", DAY)
    monkeypatch.setattr(large, "URGENT_SWEEP_CPU_SHARE", 1e9)
    leak, _ = host.start("logger.py", 0), host.start("level.py", 60)
    source = host.source()
    assert names(source, snapshot(64 * GIB, 63 * GIB)) == []

    host.grow(leak, 60)

    assert names(source, snapshot(64 * GIB, 63 * GIB)) == []  # Nothing is read while the pool is level.
    assert names(source, snapshot(64 * GIB, 63 * GIB + 60 * MIB)) == ["logger.py-0"]
    reloaded = host.source(limit=9)
    reloaded.inherit(source)
    assert names(reloaded, snapshot(64 * GIB)) == ["logger.py-0"]
    leak.kill()
    leak.wait()
    assert names(reloaded, snapshot(64 * GIB)) == []


def test_only_the_largest_are_listed(host, monkeypatch):
    monkeypatch.setattr(large, "MAX_LARGE", 2)
    for script, mib in (("b.py", 70), ("c.py", 50), ("a.py", 90)):
        host.start(script, mib)
    assert sorted(names(host.source(), snapshot(400 * MIB))) == ["a.py-0", "b.py-0"]


def members(*rows, large):
    table = {pid: Process(pid, parent, 0, os.path.basename(argv[0])[:15], argv) for pid, parent, argv in rows}
    registry = WorkerRegistry(Workers(), lambda pid, name: None)
    found = registry.update(table, OWN_PID, large={(pid, 0) for pid in large})
    return {member.name: [member.process.pid, *member.helpers] for member in found}


def test_a_large_helper_is_named_but_a_fork_and_headrooms_own_are_not():
    uvicorn = ("python", "-m", "uvicorn", "app:app")
    rows = [(10, 1, uvicorn), (11, 10, uvicorn), (12, 10, ("ffmpeg",)), (13, 12, ("sh",))]
    rows += [(OWN_PID, 1, ("headroom",)), (20, OWN_PID, ("python", "reader.py"))]
    assert members(*rows, large=(10, 11, 12, 20)) == {"uvicorn-0": [10, 11, 13], "ffmpeg-0": [12]}


SPAWN = ("python", "-c", "from multiprocessing.spawn import spawn_main; spawn_main()")


@pytest.mark.parametrize(
    ("argv", "name"),
    [
        (("/venv/bin/python3.12", "-u", "/srv/main.py", "--key", "SECRET"), "main.py-0"),
        (("python", "-m", "app.serve"), "app.serve-0"),
        (("python", "-c", "key = 'SECRET'"), "python-0"),
        (("python", "-u", "-", "SECRET"), "python-0"),
        (("node", "/usr/bin/next", "--key", "SECRET.js"), "node-0"),
        (("java", "-cp", "lib/guava.jar", "Main", "SECRET.jar"), "java-0"),
        (("node", "-r", "dotenv/config", "app.js"), "app.js-0"),
        (("deno", "run", "--allow-net", "main.ts"), "main.ts-0"),
        (SPAWN, "pool.py-0"),
        (("java", "-Dkey=SECRET.jar", "-jar", "/opt/ranker.jar"), "ranker.jar-0"),
        (("node", "--max-old-space-size=8192", "dist/server.js"), "server.js-0"),
        (("/opt/my app/tensorflow_model_server",), "tensorflow_mode-0"),
        (("celery key=SECRET",), "celery-0"),
        (("postgres: SECRET db",), "postgres-0"),
        (("ray::Trainer.step",), "ray-Trainer-0"),
        (("/bin/\udcff\n{}",), "process-0"),
    ],
)
def test_it_is_named_by_its_script_or_program(argv, name):
    assert members((5, 1, ("python", "pool.py")), (10, 5, argv), large=[10]) == {name: [10]}


def test_the_end_of_an_address_in_a_title_is_no_programs_name():
    process = Process(10, 1, 0, "sync https://ho", ("sync https://hooks.example/T0/SECRET",))
    assert programs.program_name(process, {}) == "sync"


def test_a_name_that_is_long_unused_makes_room(monkeypatch):
    vocabulary = programs.Vocabulary()
    assert all(vocabulary.admit(f"job{number}") for number in range(programs.MAX_PROGRAM_NAMES))
    assert (vocabulary.admit("new"), vocabulary.admit("job0")) == (None, "job0")
    monkeypatch.setattr(programs, "FORGET_AFTER_SECONDS", 0)
    assert vocabulary.admit("new") == "new"
