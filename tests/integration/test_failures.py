"""The daemon's reports of failures, from real logs and real filesystems."""

import json
import os
import random
import re
import subprocess
import time
from contextlib import suppress

import pytest

from headroom.middleware import PROBE_MARK
from rigs.daemon import HEADROOM, ISOLATED, headroom, http_get
from rigs.prometheus import promtool_check_metrics
from rigs.waiting import free_port, wait_for

CUDA = "RuntimeError: CUDA error: out of memory\n"
QUIET = {"disable": ["host", "cgroup"], "interval": "200ms"}


def append(path, text):
    with open(path, "a") as file:
        file.write(text)


def failures(daemon, cause):
    return daemon.metric("headroom_failures_total", cause=cause)


@pytest.mark.extended
def test_a_followed_log_is_reported_everywhere_and_through_rotation(serve, tmp_path):
    log, message = tmp_path / "server.log", tmp_path / "termination-log"
    log.write_text(CUDA)  # History.
    daemon = serve("--error-log", log, "--termination-log", message, config=QUIET)
    assert [sample.value for sample in daemon.samples("headroom_failures_total")] == [0] * 10

    log.rename(tmp_path / "server.log.1")
    append(log, CUDA * 3)
    daemon.wait_for(lambda: failures(daemon, "gpu_oom") == 1, "the count")
    daemon.wait_for(lambda: message.exists() and CUDA in message.read_text(), "the termination message")
    daemon.wait_for(lambda: "HeadroomRanOut" in daemon.ever_fired(), "the alert")
    assert "ERROR GPU memory ran out." in daemon.log
    assert "FAILURE GPU memory ran out." in headroom("status", "--url", daemon.url).stdout
    assert daemon.get("/readyz")[0] == 200
    promtool_check_metrics(daemon.get("/metrics")[1])

    log.write_text("OSError: [Errno 28] No space left on device\n")
    daemon.wait_for(lambda: failures(daemon, "enospc") == 1, "the line after a truncation")


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_its_own_report_and_probe_are_not_failures(serve, tmp_path, log_format):
    log = tmp_path / "server.log"
    daemon = serve("--error-log", log, "--log-format", log_format, config=QUIET)
    append(log, CUDA)
    daemon.wait_for(lambda: "HeadroomRanOut" in daemon.log, "the alert")
    later = daemon.status()["time"] + 1
    daemon.wait_for(lambda: daemon.status()["time"] > later)
    append(log, f'client intended to send too large body: 9 bytes, request: "POST /?{PROBE_MARK} HTTP/1.1"\n')
    append(log, daemon.log + "OSError: [Errno 28] No space left on device\n")
    daemon.wait_for(lambda: failures(daemon, "enospc"), "the end of the log")
    assert (failures(daemon, "gpu_oom"), failures(daemon, "payload_too_large")) == (1, 0)


def test_the_report_of_a_full_state_disk_survives_a_kill(serve, namespace, tmp_path):
    disk = namespace.tmpfs(tmp_path / "disk", "8m")
    flags = ("--volume", disk, "--state-dir", disk / "state")
    first = serve(*flags, namespace=namespace, config=QUIET)
    fill(namespace.path(disk / "fill"))
    stored = namespace.path(disk / "state" / "failures.bin")
    first.wait_for(lambda: b"ran out of space" in stored.read_bytes(), "the stored report")
    first.process.kill()
    first.process.wait()

    second = serve(*flags, namespace=namespace, config=QUIET)
    [failure] = json.loads(headroom("status", "--url", second.url, "--json").stdout)["failures"]
    assert (failure["cause"], failure["previous_run"]) == ("enospc", True)
    assert failure["usage"]["samples"][0]["available"] > failure["usage"]["samples"][-1]["available"] == 0
    assert f"The volume {disk} ran out of space at 8.00 MiB." in second.log
    assert second.alerts("critical", "HeadroomRanOut", cause="enospc")
    second.stop()

    third = serve(*flags, namespace=namespace, config=QUIET)
    assert (len(third.status()["failures"]), failures(third, "enospc")) == (1, 0)  # Kept, and told once.


def fill(path):
    subprocess.run(["dd", "if=/dev/zero", f"of={path}", "bs=4k"], capture_output=True)


@pytest.mark.parametrize("inodes", [None, 8], ids=["bytes", "inodes"])
def test_a_state_disk_that_starts_full_is_used_once_it_has_room(serve, namespace, tmp_path, inodes):
    disk, log = namespace.tmpfs(tmp_path / "disk", "8m", inodes), tmp_path / "server.log"
    for number in range(inodes or 1):
        fill(namespace.path(disk / f"fill-{number}"))
    flags = ("--state-dir", disk / "state", "--error-log", log)
    first = serve(*flags, namespace=namespace, config=QUIET)
    append(log, CUDA)
    first.wait_for(lambda: failures(first, "gpu_oom") == 1, "the failure")
    assert f"cannot save failure reports to {disk}/state: No space left on device" in first.log

    for file in namespace.path(disk).glob("fill-*"):
        file.unlink()
    first.wait_for(lambda: f"saving failure reports to {disk}/state works again" in first.log)
    assert namespace.path(disk / "state/last-minute.bin").stat().st_blocks * 512 >= 2**19  # Reserved.
    first.process.kill()
    first.process.wait()

    [failure] = serve(*flags, namespace=namespace, config=QUIET).status()["failures"]
    assert (failure["cause"], failure["previous_run"]) == ("gpu_oom", True)


def test_a_full_log_disk_is_alerted_and_the_log_resumes(spawn, namespace, tmp_path):
    disk, address = namespace.tmpfs(tmp_path / "disk", "1m"), f"127.0.0.1:{free_port()}"
    log, server_log = namespace.path(disk / "headroom.log"), tmp_path / "server.log"
    log.write_bytes(b"\n" * os.sysconf("SC_PAGESIZE"))  # So that its next line needs a new page.
    fill(namespace.path(disk / "fill"))
    flags = ("--listen", address, "--volume", disk, "--error-log", server_log)
    with log.open("ab") as file:
        spawn(*namespace.command(*HEADROOM, "serve", *flags), env=os.environ | ISOLATED, stderr=file)

    def metrics():
        with suppress(OSError):
            return http_get(f"http://{address}/metrics")[1]
        return ""

    wait_for(lambda: "headroom_log_blocked 1" in metrics(), "the log to be reported")
    assert f'headroom_available_bytes{{kind="volume",pool="{disk}"}} 0' in metrics()
    append(server_log, "OSError: [Errno 28] No space left on device\n")
    wait_for(lambda: 'alert="HeadroomRanOut"' in metrics(), "the alert")

    namespace.path(disk / "fill").unlink()
    append(server_log, CUDA)
    wait_for(lambda: "ERROR GPU memory ran out." in log.read_text(), "the log to resume")
    wait_for(lambda: "headroom_log_blocked 0" in metrics(), "the log to be reported well")


def test_kills_at_random_moments_spoil_nothing_that_was_saved(serve, tmp_path):
    state, log, chance = tmp_path / "state", tmp_path / "server.log", random.Random(0)
    flags = ("--state-dir", state, "--error-log", log, "--interval", "50ms")  # It saves at every sample.
    for life in range(5):
        daemon = serve(*flags, config=QUIET)
        assert not re.search("starting without|cannot save|Traceback", daemon.log)
        reports = [failure for failure in daemon.status()["failures"] if failure["cause"] == "gpu_oom"]
        assert len(reports) == life
        append(log, f"CUDA out of memory. Tried to allocate {life + 1} MiB\n")
        daemon.wait_for(
            lambda life=life: b"allocate %d MiB" % (life + 1) in (state / "failures.bin").read_bytes()
        )
        append(log, "OSError: [Errno 28] No space left on device\n")
        if life % 2:
            daemon.process.terminate()  # The kill may then land in the saves that an exit makes.
        time.sleep(chance.uniform(0, 0.05))
        daemon.process.kill()
        daemon.process.wait()


def test_a_log_that_cannot_be_read_is_blindness_not_a_failure(serve, tmp_path):
    daemon = serve("--error-log", tmp_path, config=QUIET)
    daemon.wait_for(lambda: daemon.metric("headroom_source_up", source=f"log:{tmp_path}") == 0)
    assert daemon.get("/readyz")[0] == 200
