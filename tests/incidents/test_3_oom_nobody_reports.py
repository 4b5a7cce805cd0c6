"""Incident 3, the host half: real OOM kills, by a real kernel, under each version of cgroups."""

import re

import pytest

from headroom.core.units import MIB
from rigs.agreement import Recording
from rigs.guest import Guest
from rigs.guest_daemon import GuestCgroup, GuestDaemon, hog

pytestmark = [pytest.mark.extended, pytest.mark.timeout(600)]

STATE = "--state-dir /scratch/state"

# Lets the hog start, and returns after the kernel's next kill. A host with no memory left can go on evicting
# and rereading code for minutes, so the kernel is then told to choose its victim now.
AWAIT_KILL = """
import ctypes, os, re, time
meminfo, vmstat = (os.open(f"/proc/{name}", os.O_RDONLY) for name in ("meminfo", "vmstat"))
sysrq = os.open("/proc/sysrq-trigger", os.O_WRONLY)
def figure(file, name):
    return int(re.search(name + rb":? +(\\d+)", os.pread(file, 16384, 0))[1])
kills, deadline = figure(vmstat, b"oom_kill"), time.monotonic() + 150
ctypes.CDLL(None).mlockall(1)  # MCL_CURRENT
open("/tmp/starve", "w").close()
while figure(vmstat, b"oom_kill") == kills:
    if figure(meminfo, b"MemAvailable") < figure(meminfo, b"MemTotal") / 10:
        deadline = min(deadline, time.monotonic() + 10)
    if time.monotonic() > deadline:
        os.write(sysrq, b"f")
        break
    time.sleep(0.5)
"""


@pytest.fixture(
    scope="module",
    params=[pytest.param(v, id=f"v{v}", marks=pytest.mark.xdist_group(f"guest-v{v}")) for v in (2, 1)],
)
def guest(request, tmp_path_factory):
    with Guest(tmp_path_factory.mktemp("guest"), cgroup_version=request.param, memory_mib=768) as booted:
        yield booted


@pytest.fixture(scope="module")
def killed_container(guest):
    """A `headroom run` that died with its server, and left its state."""
    container = GuestCgroup(guest, "/container", 192 * MIB)
    if guest.cgroup_version == 2:
        guest.run(f"echo 1 > {container.directory}/memory.oom.group")
    server = hog(guest, "server.py", 400, seconds=16, after="/tmp/grow")
    # Version 1 kills one process. The rest go when the runtime sees that the first has gone.
    script = f"{server}; kill -9 $(cat {container.directory}/cgroup.procs | grep -vx $$)"
    (guest.exchange / "entrypoint").write_text(script)
    first = GuestDaemon(guest, "run", f"{STATE} -- bash /exchange/entrypoint", setup=container.join)
    guest.run("touch /tmp/grow")
    assert guest.wait(first.job).returncode == 137
    return first


@pytest.fixture(scope="module")
def sidecar(guest, killed_container):
    """The next daemon to use that state. It is under no limit, and each `worker-*` process is a worker."""
    (guest.exchange / "sidecar.yaml").write_text(
        "workers: {discover: false, patterns: [{name: server, command_line: '^python -S /exchange/worker-'}]}"
    )
    return GuestDaemon(guest, "serve", f"{STATE} --config /exchange/sidecar.yaml")


@pytest.fixture(scope="module")
def recording(sidecar):
    def is_the_killed_containers_forecast(labels):
        return labels.get("pool") == "/container" and labels["alertname"] != "HeadroomRanOut"

    return Recording(sidecar, interval=5, carried_over=is_the_killed_containers_forecast)


def start_worker(guest, sidecar, cgroup, *args, **options):
    """Returns its PID, once the sidecar has it as a worker in that cgroup."""
    name = "worker" + cgroup.path.replace("/", "-")
    pid = int(guest.run(f"({cgroup.join}; exec {hog(guest, name, *args, **options)}) &> /dev/null & echo $!"))
    sidecar.wait_for(lambda: any(w["pid"] == pid for w in sidecar.status()["workers"]), "the worker")
    return pid


def new_failures(sidecar):
    return [failure for failure in sidecar.status()["failures"] if not failure["previous_run"]]


def let_pass(sidecar, seconds):
    until = sidecar.status()["time"] + seconds
    sidecar.wait_for(lambda: sidecar.status()["time"] > until, "more samples")


def test_a_launchers_child_is_killed_while_loading(guest):
    pod = GuestCgroup(guest, "/pod", 320 * MIB)
    shard = hog(guest, "text-generation-server", 360, seconds=20, after="/tmp/load")  # Killed after 15 s.
    launcher = guest.exchange / "text-generation-launcher"
    launcher.write_text(
        f"#!/bin/bash\nRANK=0 {shard} serve &\nwait $! 2> /dev/null\n"
        "echo 'Shard 0 failed to start:' >&2\nexit 1\n"
    )
    launcher.chmod(0o755)
    daemon = GuestDaemon(
        guest,
        "run",
        "--termination-log /exchange/last-words -- /exchange/text-generation-launcher",
        setup=pod.join,
    )
    recording = Recording(daemon, interval=2)
    guest.run("touch /tmp/load")
    result = guest.wait(daemon.job)

    assert result.returncode == 1
    assert re.search(r"Memory cgroup out of memory: Killed process \d+ \(python\)", guest.run("dmesg"))
    warning = re.search(r"HeadroomRunningOut firing: cgroup /pod", result.stderr)
    assert warning, result.stderr
    assert warning.start() < result.stderr.index("Shard 0 failed to start:\n")
    assert "HeadroomRunningOut" in recording.check(guest.folder)
    for report in (result.stderr[warning.end() :], (guest.exchange / "last-words").read_text()):
        assert "the kernel killed worker tgi-shard-0 at the 320 MiB memory limit of cgroup /pod" in report
        assert "host_oom (certain)" in report
        assert "Raise the memory limit. " in report
        used = [int(mib) for mib in re.findall(r"s=(\d+)", report)]
        assert len(used) >= 10
        assert min(used) < 200 < 280 < max(used) <= 320


@pytest.mark.usefixtures("recording")  # It begins here.
def test_a_container_killed_whole_is_reported_at_the_next_start(guest, sidecar, killed_container):
    [failure] = [failure for failure in sidecar.status()["failures"] if failure["previous_run"]]
    # The version 1 daemon may get its page out before the runtime has ended it.
    has_paged = "HeadroomRanOut firing: Out of memory" in killed_container.log
    assert not has_paged or guest.cgroup_version == 1
    # Under version 1 the daemon may have counted the kill before the runtime ended it.
    assert failure["certainty"] in (("likely",) if guest.cgroup_version == 2 else ("likely", "certain"))
    assert failure["worker"] == "server.py-0"
    assert (failure["usage"]["pool"], failure["usage"]["limit"]) == ("/container", 192 * MIB)
    sidecar.wait_for(lambda: sidecar.alerts("critical", "HeadroomRanOut", pool="/container"), "the page", 60)
    if not has_paged:  # A page that has gone out is not sent again.
        assert "HeadroomRanOut firing: Before headroom last started: Out of memory" in sidecar.log


def test_page_cache_at_the_limit_raises_nothing_but_tmpfs_counts(guest, sidecar):
    cgroup = GuestCgroup(guest, "/cache", 96 * MIB)
    pid = start_worker(guest, sidecar, cgroup, 16)
    guest.run(f"{cgroup.join}; dd if=/dev/zero of=/scratch/weights bs=1M count=140 conv=fsync")
    let_pass(sidecar, 3)

    charged = "memory.current" if guest.cgroup_version == 2 else "memory.usage_in_bytes"
    assert int(guest.run(f"cat {cgroup.directory}/{charged}")) > 90 * MIB
    pool = sidecar.pool("cgroup", "/cache")
    assert pool["capacity"] == 96 * MIB
    assert 16 * MIB < pool["used"] < 36 * MIB
    assert pool["available"] > 60 * MIB
    assert not [line for line in sidecar.log.splitlines() if "firing" in line and "/cache" in line]
    assert new_failures(sidecar) == []
    if guest.cgroup_version == 2:
        assert sidecar.metric("headroom_memory_waiting_seconds_total", pool="/cache") > 0

    guest.run(f"{cgroup.join}; dd if=/dev/zero of=/dev/shm/tensors bs=1M count=40")
    sidecar.wait_for(lambda: sidecar.pool("cgroup", "/cache")["used"] > pool["used"] + 38 * MIB, "tmpfs")
    guest.run(f"kill {pid}; rm /dev/shm/tensors /scratch/weights")


def test_a_load_that_fits_raises_nothing(guest, sidecar):
    pid = start_worker(guest, sidecar, GuestCgroup(guest, "/roomy", 400 * MIB), 160, seconds=8)
    sidecar.wait_for(lambda: (sidecar.pool("cgroup", "/roomy") or {}).get("used", 0) > 160 * MIB, "the load")
    let_pass(sidecar, 2)
    assert not [line for line in sidecar.log.splitlines() if "firing" in line and "/roomy" in line]
    guest.run(f"kill {pid}")


def test_kill_9_by_hand_beside_a_neighbours_oom_is_not_a_failure(guest, sidecar):
    pid = start_worker(guest, sidecar, GuestCgroup(guest, "/mine", 128 * MIB), 16)
    neighbour = GuestCgroup(guest, "/neighbour", 24 * MIB)
    kills = sidecar.metric("headroom_oom_kills_total", kind="host")
    guest.run(f"({neighbour.join}; {hog(guest, 'stranger', 100)}); kill -9 {pid}")
    let_pass(sidecar, 5)
    assert sidecar.metric("headroom_oom_kills_total", kind="host") > kills
    assert sidecar.metric("headroom_oom_kills_total", pool="/mine") == 0
    assert new_failures(sidecar) == []


def test_the_tightest_ancestor_is_the_limit(guest, sidecar):
    GuestCgroup(guest, "/outer", 96 * MIB)
    start_worker(guest, sidecar, GuestCgroup(guest, "/outer/inner", 512 * MIB), 200, 6, after="/tmp/inner")
    pool = sidecar.wait_for(lambda: sidecar.pool("cgroup", "/outer/inner"), "the pool")
    assert pool["capacity"] == 96 * MIB
    guest.run("touch /tmp/inner")

    [failure] = sidecar.wait_for(lambda: new_failures(sidecar), "the report")
    assert (failure["certainty"], failure["worker"]) == ("certain", "server-0")
    assert (failure["usage"]["pool"], failure["usage"]["limit"]) == ("/outer/inner", 96 * MIB)
    assert sidecar.metric("headroom_oom_kills_total", pool="/outer/inner") == 1
    assert sidecar.metric("headroom_failures_total", cause="host_oom") == 2  # With the container's.


def test_the_rules_agreed_with_the_sidecar(guest, recording):
    """Before the host is starved, when scrapes would be lost and would add to the thrashing."""
    assert "HeadroomRanOut" in recording.check(guest.folder)


def test_the_whole_host_runs_out(guest, sidecar):
    def reports():
        return [failure for failure in new_failures(sidecar) if failure["usage"]["kind"] == "host"]

    start_worker(guest, sidecar, GuestCgroup(guest, "/unlimited"), 1024, 12, after="/tmp/starve")
    (guest.exchange / "await-kill").write_text(AWAIT_KILL)
    guest.run("python -S /exchange/await-kill")

    sidecar.wait_for(lambda: re.search(r"killed worker \S+ at the host's", sidecar.log), "the report")
    [failure] = sidecar.wait_for(reports, "the report in the API")
    assert (failure["certainty"], failure["worker"]) == ("likely", "server-0")
    usage = failure["usage"]
    assert min(sample["available"] for sample in usage["samples"]) < usage["limit"] / 4  # It kept sampling.
    assert sidecar.alerts("critical", "HeadroomRanOut", kind="host")
    sidecar.wait_for(lambda: all(s.value for s in sidecar.samples("headroom_source_up")), "every source")
    let_pass(sidecar, 2)
    assert sidecar.metric("headroom_available_bytes", kind="host") > usage["limit"] / 2
    assert sidecar.get("/healthz")[0] == 200
