"""Under each fault the running daemon keeps sampling, says what is wrong, and recovers."""

import fcntl
import os
import resource
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from rigs import fuse
from rigs.daemon import HEADROOM, ISOLATED, http_get
from rigs.waiting import free_port, wait_for

MIB = 2**20


def keeps_sampling(daemon):
    for _ in range(3):
        last = daemon.metric("headroom_last_sample_timestamp_seconds")
        daemon.wait_for(lambda last=last: daemon.metric("headroom_last_sample_timestamp_seconds") > last)
    return daemon.get("/healthz")[0] == 200


def threads(daemon):
    return len(os.listdir(f"/proc/{daemon.process.pid}/task"))


@pytest.fixture
def fuse_mount(namespace, spawn, tmp_path):
    point = tmp_path / "remote"
    point.mkdir()
    server = spawn(*namespace.command(sys.executable, fuse.__file__, point), stdout=subprocess.PIPE)
    assert server.stdout.readline() == b"mounted\n"
    return point, server


def test_a_hung_mount_blinds_only_itself_and_heals(serve, namespace, fuse_mount):
    point, server = fuse_mount
    daemon = serve("--volume", point, "--volume", "/dev/shm", "--interval", "100ms", namespace=namespace)
    daemon.wait_for(lambda: daemon.metric("headroom_capacity_bytes", pool=point) == fuse.CAPACITY)
    threads_before = threads(daemon)

    server.send_signal(signal.SIGSTOP)
    daemon.wait_for(lambda: daemon.metric("headroom_source_up", source=f"volume:{point}") == 0)

    assert keeps_sampling(daemon)
    assert f"source volume:{point} is down: no answer within 5 s" in daemon.log
    assert daemon.metric("headroom_capacity_bytes", pool=point) is None
    assert daemon.metric("headroom_source_up", source="volume:/dev/shm") == 1
    # Fifty samples have passed. A few threads, such as a second for HTTP, start only when first needed.
    daemon.wait_for(lambda: threads(daemon) <= threads_before + 3, "no thread for each sample")
    server.send_signal(signal.SIGCONT)
    daemon.wait_for(lambda: daemon.metric("headroom_capacity_bytes", pool=point) == fuse.CAPACITY)


def test_starts_and_exits_beside_a_hung_mount(serve, namespace, fuse_mount):
    point, server = fuse_mount
    server.send_signal(signal.SIGSTOP)

    daemon = serve(namespace=namespace, env={"HEADROOM_VOLUMES_DISCOVER": "true"})

    daemon.wait_for(lambda: daemon.metric("headroom_source_up", source=f"volume:{point}") == 0)
    assert daemon.metric("headroom_capacity_bytes", pool="/") > 0
    assert daemon.stop() == 0


@pytest.mark.parametrize("step", ["+3600", "-3600"])
def test_a_clock_step_is_reported_and_changes_no_forecast(serve, namespace, tmp_path, step):
    volume = namespace.tmpfs(tmp_path / "volume", 64 * MIB)
    offset = tmp_path / "offset"
    offset.write_text("+0\n")
    env = {
        "LD_PRELOAD": str(next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))),
        "FAKETIME_TIMESTAMP_FILE": str(offset),
        "FAKETIME_NO_CACHE": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
    }
    daemon = serve("--volume", volume, namespace=namespace, env=env)

    (tmp_path / "next").write_text(f"{step}\n")
    (tmp_path / "next").replace(offset)
    daemon.wait_for(lambda: daemon.metric("headroom_clock_steps_total") == 1)

    assert f"the wall clock stepped by {step} s" in daemon.log
    assert keeps_sampling(daemon)
    assert daemon.status()["time"] - time.time() == pytest.approx(int(step), abs=60)
    assert daemon.alerts(pool=volume) == []
    namespace.path(volume / "file").write_bytes(bytes(64 * MIB))
    daemon.wait_for(lambda: daemon.alerts("critical", pool=volume))


def test_a_scrape_answers_among_500_idle_and_slow_connections(serve):
    daemon = serve()
    address = ("127.0.0.1", urlsplit(daemon.url).port)
    with ExitStack() as stack:
        for number in range(500):
            client = stack.enter_context(socket.create_connection(address))
            with suppress(OSError):
                client.sendall(b"GET /metrics HT" * (number % 2))

        assert keeps_sampling(daemon)
        assert daemon.metric("process_open_fds") < 200
        daemon.wait_for(lambda: daemon.metric("process_open_fds") < 50, "the connections to time out")


def test_running_out_of_descriptors_is_reported_and_heals(serve):
    daemon = serve()
    limits = resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE)

    resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    with socket.create_connection(("127.0.0.1", urlsplit(daemon.url).port)):
        daemon.wait_for(lambda: "source host is down: /proc/meminfo: Too many open files" in daemon.log)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE, limits)

    daemon.wait_for(lambda: all(sample.value == 1 for sample in daemon.samples("headroom_source_up")))
    assert keeps_sampling(daemon)


def test_a_minute_stopped_raises_nothing(serve, namespace, tmp_path):
    volume = namespace.tmpfs(tmp_path / "volume", 64 * MIB)
    daemon = serve("--volume", volume, namespace=namespace, config={"disable": ["host", "cgroup"]})
    assert keeps_sampling(daemon)

    daemon.process.send_signal(signal.SIGSTOP)
    namespace.path(volume / "file").write_bytes(bytes(40 * MIB))
    time.sleep(60)
    daemon.process.send_signal(signal.SIGCONT)

    assert keeps_sampling(daemon)
    assert daemon.metric("headroom_used_bytes", pool=volume) == 40 * MIB
    assert "headroom was held up: the last sample is" in daemon.log
    assert (daemon.ever_fired(), daemon.metric("headroom_clock_steps_total")) == ([], 0)


def blocked_pipe(stack):
    reader, writer = os.pipe()
    stack.callback(os.close, reader)
    stack.callback(os.close, writer)
    os.write(writer, bytes(fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)))
    return {"stderr": writer}


def broken_pipe(stack):
    reader, writer = os.pipe()
    os.close(reader)
    stack.callback(os.close, writer)
    return {"stderr": writer}


def full_disk(stack):
    return {"stderr": stack.enter_context(open("/dev/full", "wb"))}


def closed(stack):
    return {"preexec_fn": lambda: os.close(2)}


@pytest.mark.parametrize("standard_error", [blocked_pipe, broken_pipe, full_disk, closed])
def test_alerts_and_exits_whatever_became_of_standard_error(spawn, namespace, tmp_path, standard_error):
    volume = namespace.tmpfs(tmp_path / "volume", MIB)
    address = f"127.0.0.1:{free_port()}"

    def metrics():
        with suppress(OSError):
            return http_get(f"http://{address}/metrics")[1]
        return ""

    with ExitStack() as stack:
        command = namespace.command(*HEADROOM, "serve", "--listen", address, "--volume", volume)
        daemon = spawn(*command, env=os.environ | ISOLATED, **standard_error(stack))
        wait_for(metrics, "a first scrape")
        namespace.path(volume / "file").write_bytes(bytes(MIB))

        wait_for(lambda: f'pool="{volume}",severity="critical"' in metrics(), "the alert")
        wait_for(lambda: "headroom_log_blocked 1" in metrics(), "the log to be reported")
        daemon.terminate()
        assert daemon.wait(30) == 0


def test_a_link_into_a_hung_mount_is_not_followed_into_it(serve, namespace, fuse_mount, tmp_path):
    point, server = fuse_mount
    (tmp_path / "link").symlink_to(f"../{tmp_path.name}/remote/models")
    server.send_signal(signal.SIGSTOP)

    daemon = serve("--volume", tmp_path / "link/a", "--volume", "/dev/shm", namespace=namespace)

    daemon.wait_for(lambda: daemon.metric("headroom_source_up", source=f"volume:{point}") == 0)
    assert daemon.metric("headroom_capacity_bytes", pool="/dev/shm") > 0
