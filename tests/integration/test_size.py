"""`headroom size` against a real daemon, a real command and a real Prometheus."""

import json
import os
import re
import subprocess
import sys
import time

import pytest

from headroom.core.units import DAY, GIB, MIB, parse_size
from rigs.daemon import ISOLATED, headroom
from rigs.prometheus import Prometheus

pytestmark = pytest.mark.extended

BURST = "import os, time; kept = b'x' * (300 << 20); time.sleep(5); del kept; print(flush=1); os.read(0, 1)"
HELD_BURST = BURST.replace("time.sleep(5)", "os.read(0, 1)")


def sizes(*args):
    done = headroom("size", "--json", *args)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["pools"]


def of_the_workers(pools):
    """Under a cgroup's limit they are sized by that."""
    return [pool for pool in pools if pool["pool"] == "workers" or pool["kind"] == "cgroup"]


def test_a_daemon_and_its_prometheus_remember_a_burst(serve, prometheus, spawn):
    worker = spawn(sys.executable, "-c", HELD_BURST, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    running = serve("--pid", worker.pid)
    server = prometheus(running)

    def sized():
        return [
            pool for pool in of_the_workers(sizes("--url", running.url)) if pool["peak_bytes"] > 300 * MIB
        ]

    running.wait_for(sized)
    os.write(worker.stdin.fileno(), b"x")
    worker.stdout.readline()
    time.sleep(3)  # For samples after the burst.
    [pool] = sized()
    assert pool["peak_bytes"] <= pool["request_bytes"] < pool["limit_bytes"]
    assert pool["confidence"] == "low"
    assert running.metric("headroom_suggested_limit_bytes", pool=pool["pool"]) > pool["peak_bytes"]
    server.value('headroom_peak_used_bytes{kind="host"} offset 2s')
    [host] = [p for p in sizes("--prometheus", server.url) if p["kind"] == "host"]
    assert host["workload"] == running.url.removeprefix("http://")


def test_run_prints_sizes_only_if_asked():
    def run(*flags):
        command = ["run", "--listen", "127.0.0.1:0", *flags, "--", sys.executable, "-c", BURST]
        return headroom(*command, env=ISOLATED, stdin=subprocess.DEVNULL)

    asked = run("--size")
    assert (asked.returncode, asked.stdout) == (0, "\n")
    assert parse_size(re.search(r"limits: \{memory: (\w+)\}", asked.stderr)[1]) > 1.25 * 300 * MIB
    assert "limits:" not in run().stderr


def fleet_series():
    """Each series' name with labels, and its value by the hour."""
    for pod, peak in (("embed-7d4b9c8f6d-x2k4p", 3), ("embed-5f6c7d8b9c-qw7rt", 4), ("chat-0", 2)):
        target = f'instance="{pod}:9849",namespace="prod",pod="{pod}"'
        pool = f'{target},kind="cgroup",pool="worker-0"'
        yield f"peak_used_bytes{{{pool}}}", lambda hour, peak=peak: peak * GIB
        yield f"capacity_bytes{{{pool}}}", lambda hour: 8 * GIB
        yield f"suggested_max_workers{{{pool}}}", lambda hour, peak=peak: 8 - peak
        yield f'part_bytes{{{pool},part="mapped_files"}}', lambda hour: GIB
        yield f"oom_kills_total{{{pool}}}", lambda hour: int(hour > 30)
        # Every host has run out, but only chat's own limit has too.
        failed = 'last_failure_timestamp_seconds{{{},cause="host_oom"}}'.format
        yield failed(f'{target},kind="host",pool="memory"'), lambda hour: 1
        if pod == "chat-0":
            yield failed(pool), lambda hour: 1
        yield f'peak_used_bytes{{{target},kind="host",pool="memory"}}', lambda hour: 20 * GIB
        yield f'peak_used_bytes{{{target},kind="cgroup",pool="headroom"}}', lambda hour: 40 * MIB
        yield f'peak_used_bytes{{{target},kind="gpu",pool="0"}}', lambda hour: 10 * GIB
        yield f'capacity_bytes{{{target},kind="gpu",pool="0"}}', lambda hour: 80 * GIB
        yield f'peak_used_bytes{{{target},kind="volume",pool="/models"}}', lambda hour: GIB
        yield f'read_only{{{target},kind="volume",pool="/models"}}', lambda hour: 1
        server = "vllm" if pod == "chat-0" else "torchserve"
        yield f'worker_info{{{target},cgroup="worker-0",server="{server}"}}', lambda hour: 1


@pytest.fixture
def fleet(tmp_path):
    start = int(time.time()) - 2 * DAY
    lines = [
        f"headroom_{series} {value(step / 6)} {start + 600 * step}"
        for series, value in fleet_series()
        for step in range(48 * 6)
    ]
    (tmp_path / "samples").write_text("\n".join([*lines, "# EOF\n"]))
    backfill = ["promtool", "tsdb", "create-blocks-from", "openmetrics", "--max-block-duration=54h"]
    subprocess.run([*backfill, tmp_path / "samples", tmp_path / "data"], check=True, capture_output=True)
    server = Prometheus(tmp_path, [])
    yield server.wait_until_ready()
    server.stop()


def test_a_fleet_is_sized_by_workload(fleet):
    pools = {(p["workload"], p["kind"], p["pool"]): p for p in sizes("--prometheus", fleet.url)}
    names = [("cgroup", "worker-0"), ("host", "memory"), ("gpu", "0")]
    assert list(pools) == [(workload, *name) for workload in ("prod/chat", "prod/embed") for name in names]
    embed, chat = (pools[workload, "cgroup", "worker-0"] for workload in ("prod/embed", "prod/chat"))
    assert (embed["instances"], embed["peak_bytes"], embed["request_bytes"]) == (2, 4 * GIB, 5 * GIB)
    assert (embed["confidence"], embed["max_workers"]) == ("medium", 4)
    assert embed["limit_bytes"] < 8 * GIB
    assert embed["observed_seconds"] == pytest.approx(2 * DAY, rel=0.05)
    assert (chat["limit_bytes"], chat["confidence"]) == (10 * GIB, "low")
    assert [pools[workload, "gpu", "0"]["smaller_gpu"] for workload in ("prod/embed", "prod/chat")] == [
        "T4",
        None,
    ]

    text = headroom("size", "--prometheus", fleet.url, "--selector", '{pod=~"embed.*"}').stdout
    assert text.startswith("== prod/embed (2 instances)\n")
    assert "chat" not in text
    # As under a node's daemon, the selector leaves out the host's pool.
    hostless = sizes("--prometheus", fleet.url, "--selector", 'pod=~"embed.*",kind!="host"')
    assert [pool["kind"] for pool in hostless] == ["cgroup", "gpu"]
    nothing = headroom("size", "--prometheus", fleet.url, "--selector", 'namespace="test"')
    assert (nothing.returncode, "no metrics from headroom" in nothing.stderr) == (2, True)
