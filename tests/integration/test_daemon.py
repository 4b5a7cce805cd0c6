import json
import signal
import socket
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from rigs.daemon import headroom
from rigs.model_files import decoder_config, write_decoder
from rigs.prometheus import promtool_check_metrics
from rigs.waiting import free_port

MIB = 2**20


def exchange(daemon, request):
    with socket.create_connection(("127.0.0.1", urlsplit(daemon.url).port), timeout=30) as client:
        client.sendall(request)
        return client.makefile("rb").read()


@pytest.fixture
def full_volume(namespace, tmp_path):
    volume = namespace.tmpfs(tmp_path / "[bold]full", 8 * MIB)
    namespace.path(volume / "file").write_bytes(bytes(8 * MIB))
    return volume


@pytest.mark.extended
def test_needs_no_configuration(serve):
    daemon = serve(isolated=False)
    total = int(Path("/proc/meminfo").read_text().split()[1]) * 1024

    assert daemon.get("/healthz") == (200, "ok\n")
    assert daemon.metric("headroom_capacity_bytes", kind="host") == total
    assert daemon.metric("headroom_capacity_bytes", kind="volume", pool="/") > 0
    assert daemon.metric("headroom_oom_kills_total", kind="host") >= 0
    assert daemon.metric("headroom_source_up", source="neuron") == 1
    promtool_check_metrics(daemon.get("/metrics")[1])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_exits_cleanly_on_a_signal(serve, number):
    daemon = serve()
    daemon.process.send_signal(number)
    assert daemon.process.wait(30) == 0
    assert "Traceback" not in daemon.log


def test_a_port_in_use_is_one_line(serve):
    address = urlsplit(serve().url).netloc
    done = headroom("serve", "--listen", address)
    assert done.returncode == 2
    assert done.stderr.splitlines() == [
        f"headroom: cannot listen on {address}: Address already in use; choose another address with --listen"
    ]


@pytest.mark.parametrize(
    ("request_bytes", "status"),
    [
        (b"GET /nowhere HTTP/1.1\r\n\r\n", b"404"),
        (b"GET /healthz?verbose HTTP/1.0\n\n", b"200"),
        (b"DELETE /metrics HTTP/1.1\r\n\r\n", b"405"),
        (b"\xff\xfe\r\n\r\n", b"400"),
        (b"GET /" + b"a" * (16 * 1024 - 4), b"431"),
    ],
    ids=["unknown path", "bare newlines", "a write", "not HTTP", "too large"],
)
def test_answers_odd_requests(serve, request_bytes, status):
    assert exchange(serve(), request_bytes).split()[1] == status


def test_an_alert_is_logged_as_json_and_exported(serve, namespace, full_volume):
    daemon = serve("--volume", full_volume, "--log-format", "json", namespace=namespace)

    def logged():
        entries = map(json.loads, daemon.log.splitlines())
        return [e for e in entries if e.get("pool") == str(full_volume) and e.get("severity") == "critical"]

    [entry] = daemon.wait_for(logged)
    assert (entry["status"], entry["kind"]) == ("firing", "volume")
    assert daemon.metric("headroom_alert_firing", alert=entry["alert"], pool=full_volume) == 1
    promtool_check_metrics(daemon.get("/metrics")[1])


@pytest.mark.extended
def test_a_denied_permission_blinds_one_source_keeps_its_alert_and_heals(serve, tmp_path):
    cache = tmp_path / "cache"
    cache.mkdir()
    (cache / "file").write_bytes(b"x" * MIB)
    name = f"budget:{cache}"
    # In a user namespace with no mapping, not even root may override a file's mode.
    daemon = serve(config={"volumes": {"budgets": [{"path": cache, "size": MIB}]}}, prefix=["unshare", "-U"])
    daemon.wait_for(lambda: daemon.alerts("critical", pool=name))

    cache.chmod(0)
    [down] = daemon.wait_for(lambda: daemon.alerts(alert="HeadroomSourceDown", source=name))

    assert "Permission denied" in down["description"]
    assert daemon.metric("headroom_available_bytes", pool=name) is None
    assert daemon.metric("headroom_source_up", source="host") == 1
    assert daemon.alerts("critical", pool=name)
    assert "unknown" in headroom("status", "--url", daemon.url).stdout
    cache.chmod(0o700)
    daemon.wait_for(lambda: daemon.metric("headroom_source_up", source=name) == 1)


def test_status_puts_the_tightest_pool_first(serve, namespace, full_volume):
    daemon = serve("--volume", full_volume, "--volume", "/dev/shm", namespace=namespace)
    daemon.wait_for(lambda: daemon.alerts("critical", pool=full_volume))

    table = headroom("status", "--url", daemon.url.removeprefix("http://")).stdout
    document = json.loads(headroom("status", "--url", daemon.url, "--json").stdout)

    assert "100%" in table.splitlines()[1]
    assert "[bold]full" in "".join(table.split())
    assert "CRITICAL Headroom" in table
    assert (document["pools"][0]["pool"], document["pools"][0]["available"]) == (str(full_volume), 0)


def test_status_samples_this_machine_without_a_daemon(namespace, full_volume):
    document = json.loads(headroom("status", "--json", prefix=namespace.prefix).stdout)
    assert {"memory", "/", str(full_volume)} <= {pool["pool"] for pool in document["pools"]}


def test_status_of_a_daemon_that_is_not_there_keeps_the_password_out():
    port = free_port()
    done = headroom("status", "--url", f"http://me:hunter2@127.0.0.1:{port}")
    assert (done.returncode, done.stderr) == (2, f"headroom: http://127.0.0.1:{port}: Connection refused\n")


def test_status_shows_a_models_demand_and_the_request_limit(serve, tmp_path):
    write_decoder(tmp_path / "model", decoder_config(layers=4000, hidden=8192, inner=28672, heads=64))
    daemon = serve("--model", tmp_path / "model", config={"requests": {"limit": "2MiB"}})
    daemon.wait_for(lambda: any(load["demands"] for load in daemon.status()["fit"]["loads"]))

    rows = [" ".join(line.split()) for line in headroom("status", "--url", daemon.url).stdout.splitlines()]

    assert any("host memory" in row and "TiB" in row and row.startswith("model") for row in rows)
    assert "* ? ? ? 2.00 MiB configured" in rows


def test_a_log_that_outruns_the_daemon_is_counted_and_its_error_seen(tmp_path, serve):
    log = tmp_path / "server.log"
    log.touch()
    daemon = serve("--error-log", log)
    skipped = {"source": f"log:{log}", "kind": "error"}
    daemon.wait_for(lambda: daemon.metric("headroom_log_skipped_bytes_total", **skipped) == 0, "the log")

    flood = tmp_path / "flood"
    flood.write_text("INFO request done\n" * 3_000_000 + "RuntimeError: CUDA out of memory.\n")
    flood.replace(log)

    daemon.wait_for(lambda: daemon.metric("headroom_failures_total", cause="gpu_oom"), "the error")
    assert daemon.metric("headroom_log_skipped_bytes_total", **skipped) > 40_000_000
