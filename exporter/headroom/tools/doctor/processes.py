"""Whether other processes can be listed and looked into, and their memory limits read."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from headroom.core.check_result import Result, some
from headroom.core.pools import HOST_MEMORY
from headroom.core.units import format_size
from headroom.core.workers import Worker
from headroom.servers.command_line import is_python
from headroom.sources.procfs import read_bytes
from headroom.sources.volumes.mounts import parse_mountinfo
from headroom.tools.doctor.place import shares_host_pids
from headroom.tools.doctor.result import Inspection

_NO_WORKERS = "start the server, or name it with --pid or workers.patterns"


def check_processes(view: Inspection) -> Iterator[Result]:
    proc = view.config.paths.proc
    pids = [int(entry) for entry in os.listdir(proc) if entry.isdigit()]
    if _hides_pids(proc):
        yield view.gap("/proc is mounted with hidepid, so other users' processes are hidden", "hidepid")
    elif _is_alone(view, pids):
        yield view.gap("headroom has a PID namespace of its own, so no server can be seen", "processes")
    else:
        yield Result("ok", f"{len(pids)} can be seen")


def check_workers(view: Inspection) -> Iterator[Result]:
    proc, workers = view.config.paths.proc, view.snapshot.workers
    for error in view.errors("workers"):
        yield view.gap(error, "host_memory")
    for pid in view.config.workers.pids:
        if not (proc / str(pid)).exists():
            yield Result("gap", f"there is no process {pid}", "correct --pid, as numbered in this namespace")
    if known := [worker.name for worker in workers if not worker.unrecognised]:
        yield Result("ok", some(known))
    elif not workers:
        yield Result("absent", "no model server can be seen running", _NO_WORKERS)
    yield from _check_unrecognised(view, sees_a_server=bool(known))

    lost = "variables, own mounts, open files and PSS"
    if closed := [w.name for w in workers if not w.unrecognised and not _can_inspect(proc, w.pid)]:
        yield view.gap(f"the {lost} of {some(closed)} are hidden", "inspect")
    # A pod's first process is not its server's, and says nothing of the server's user.
    elif not workers and view.place != "sidecar" and not _can_inspect(proc, 1):
        gap = view.gap(f"the {lost} of another user's server would be hidden", "inspect")
        yield Result("note", gap.text, gap.fix) if view.place == "shell" else gap


def _check_unrecognised(view: Inspection, sees_a_server: bool) -> Iterator[Result]:
    """A large process that may be the server is a gap. One such as a database beside the server is not."""
    unrecognised = sorted((w for w in view.snapshot.workers if w.unrecognised), key=lambda w: -w.rss)
    servers = [
        w
        for w in unrecognised
        if not sees_a_server or is_python(w.argv) or w.pid in view.snapshot.device_pids
    ]
    if servers:
        yield Result(
            "gap",
            f"{_sizes(servers)}: not a known server, so only its use is watched, and not its settings",
            "name it in workers.patterns; if it serves a model, give --model and requests.limit too",
        )
    if others := [worker for worker in unrecognised if worker not in servers]:
        yield Result("note", f"also watched, for its size: {_sizes(others)}")


def _sizes(workers: list[Worker]) -> str:
    return some([f"{worker.name} ({format_size(worker.rss)})" for worker in workers])


def check_host(view: Inspection) -> Iterator[Result]:
    if pool := view.snapshot.pools.get(HOST_MEMORY):
        yield Result("ok", f"{format_size(pool.capacity)} of memory")
    for error in view.errors("host"):
        yield view.gap(error, "host_memory")


def check_cgroups(view: Inspection) -> Iterator[Result]:
    proc = view.config.paths.proc
    faults = [*view.errors("cgroup"), *view.notes("cgroup")]
    # In a pod, the only way to the server's cgroup is through the server's own mounts.
    closed = view.place == "sidecar" and not all(_can_inspect(proc, w.pid) for w in view.snapshot.workers)
    for fault in faults:
        yield view.gap(fault.partition(";")[0], "inspect" if closed else "cgroups")
    if limits := view.pools("cgroup"):
        yield Result("ok", f"memory limits on {some(limits)}")
    elif not faults:
        yield Result("absent", "no memory limit is set on headroom or on a worker")


def _can_inspect(proc: Path, pid: int) -> bool:
    """The link needs the right to trace; the folder needs that and leave to read another user's files."""
    try:
        os.readlink(proc / str(pid) / "ns/mnt")
        os.listdir(proc / str(pid) / "fd")
    except PermissionError:
        return False
    except OSError:
        pass  # It has exited.
    return True


def _hides_pids(proc: Path) -> bool:
    mounts = parse_mountinfo(read_bytes(proc / "self/mountinfo"))
    if not any(option.startswith("hidepid=") for m in mounts if m.point == str(proc) for option in m.options):
        return False
    try:
        read_bytes(proc / "1/stat")
    except OSError:
        return True
    return False


def _is_alone(view: Inspection, pids: list[int]) -> bool:
    if view.snapshot.workers or view.place in ("shell", "sagemaker") or shares_host_pids(view.config):
        return False
    return not _sees_another_cgroup(view.config.paths.proc, pids)


def _sees_another_cgroup(proc: Path, pids: list[int]) -> bool:
    own = read_bytes(proc / "self/cgroup")
    for pid in pids:
        with suppress(OSError):
            if read_bytes(proc / str(pid) / "cgroup") != own:
                return True
    return False
