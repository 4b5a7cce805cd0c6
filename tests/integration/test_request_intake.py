"""Request sizes from real servers to the real daemon's metrics."""

import json
import socket
import sys
from pathlib import Path

import pytest

from headroom.analysis.requests import RequestAnalysis
from headroom.config.requests import RequestsConfig
from headroom.core.pools import HOST_MEMORY, Pool
from headroom.core.snapshot import Snapshot
from headroom.core.units import MIB
from headroom.core.workers import Worker
from headroom.sources.base import SourceError
from headroom.sources.requests import inputs as request_inputs
from headroom.sources.requests import probe as request_probe
from headroom.sources.requests.source import RequestsSource
from headroom.traffic.intake import RequestIntake
from headroom.traffic.probe.exchange import Answer
from headroom.traffic.totals import TrafficTotals
from rigs import nginx
from rigs.servers import Server, aiohttp_server, free_datagram_port
from rigs.torchserve import torchserve
from rigs.waiting import free_port, wait_for

FAST = ("--interval", "200ms")
INGRESS_FORMAT = """log_format ingress
    '$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent '
    '"$http_referer" "$http_user_agent" $request_length $request_time [ml-tei-80] [] $upstream_addr';"""
LINE = json.dumps({"method": "POST", "path": "/embed", "status": 200, "request_length": 5000}) + "\n"


def count(daemon):
    return daemon.metric("headroom_request_size_bytes_count", endpoint="/embed")


def wait_until_up(daemon, source):
    daemon.wait_for(lambda: daemon.metric("headroom_source_up", source=source) == 1, source)


@pytest.mark.extended
def test_counts_match_exactly_under_wrk_across_a_rotation(tmp_path, serve):
    # The rate is held down so that the test is cheap; benchmarks/request_sizes.py runs it flat out.
    pace = "limit_req_zone $server_port zone=pace:1m rate=1000r/s;"
    settings = """access_log access.log headroom;
        location /embed { limit_req zone=pace burst=99; try_files /none @ok; }
        location @ok { return 200; }"""
    with nginx.answering(tmp_path / "nginx", settings, pace, workers=2) as server:
        daemon = serve(*FAST, "--access-log", server.access_log)
        wait_until_up(daemon, f"access_log:{server.access_log}")
        wrk = nginx.start_wrk(f"{server.url}/embed", tmp_path / "post.lua", seconds=3, body_bytes=3000)
        wait_for(lambda: server.access_log.stat().st_size, "the first requests")
        server.rotate()
        completed = nginx.wrk_completed(wrk)
        server.finish()
    logged = [path.read_bytes().count(b"\n") for path in server.folder.glob("access.log*")]
    assert (len(logged), min(logged) > 0) == (2, True)
    assert 0 <= sum(logged) - completed <= 4  # wrk does not count what is in flight when it stops.
    daemon.wait_for(lambda: (count(daemon) or 0) >= sum(logged), "every line")
    assert count(daemon) == sum(logged)
    assert daemon.metric("headroom_request_size_bytes_sum", endpoint="/embed") == 3000 * sum(logged)


@pytest.mark.extended
def test_a_413_that_nginx_never_read_gives_no_false_limit(tmp_path, serve):
    with nginx.answering(tmp_path / "nginx", "access_log access.log ingress;", INGRESS_FORMAT) as server:
        daemon = serve(*FAST, "--access-log", server.access_log)
        wait_until_up(daemon, f"access_log:{server.access_log}")
        assert [server.post("/embed?key=s3cret", size) for size in (20, 2 * MIB)] == [200, 413]
        daemon.wait_for(lambda: count(daemon) == 2, "both lines")  # nginx logs after it has answered.
    [alert] = daemon.wait_for(lambda: daemon.alerts(alert="HeadroomRequestsRejected"), "the alert")
    assert "the limit is not known" in alert["description"]
    assert daemon.samples("headroom_request_limit_bytes") == []
    assert "s3cret" not in daemon.get("/metrics")[1] + daemon.get("/api/v1/status")[1]


@pytest.mark.extended
def test_a_combined_log_gets_advice_and_following_it_works(tmp_path, serve):
    with nginx.answering(tmp_path / "nginx", "access_log access.log combined;") as server:
        server.post("/embed", 5000)
        wait_for(server.access_log.read_text, "the line")
    daemon = serve(*FAST, "--access-log", server.access_log)
    advice = " request_length=$request_length content_length=$content_length"
    daemon.wait_for(lambda: advice in daemon.log, "the advice")
    assert count(daemon) is None

    sized = f"""log_format sized '$remote_addr [$time_local] "$request" $status $body_bytes_sent{advice}';"""
    with nginx.answering(tmp_path / "nginx", "access_log access.log sized;", sized) as server:
        server.post("/embed", 5000)
        daemon.wait_for(lambda: daemon.metric("headroom_request_size_bytes_sum", endpoint="/embed") == 5000)
    wait_until_up(daemon, f"access_log:{server.access_log}")


PYTHON_SERVERS = {
    "uvicorn": "uvicorn --factory rigs.web_apps:asgi --workers 2 --lifespan off --port {port}",
    "gunicorn": "gunicorn rigs.web_apps:wsgi() --workers 2 --preload --bind 127.0.0.1:{port}",
}


@pytest.mark.parametrize("command", PYTHON_SERVERS.values(), ids=PYTHON_SERVERS)
def test_middleware_reports_from_every_worker_and_outlives_the_daemon(tmp_path, serve, command):
    env = {"HEADROOM_REQUESTS_LISTEN": f"127.0.0.1:{free_datagram_port()}"}
    daemon = serve(*FAST, env=env)
    wait_until_up(daemon, "request_datagrams")
    port = free_port()
    env |= {"PYTHONPATH": str(Path(__file__).parents[1]), "HOME": str(tmp_path)}
    with Server(
        tmp_path / "app", [sys.executable, "-m", *command.format(port=port).split()], port, env
    ) as server:
        sent = 0

        def both_workers_have_served():
            nonlocal sent
            for chunked in (False, True):
                assert server.post("/embed", 300_000, chunked) == 200
            sent += 2
            return len(list(server.folder.glob("worker-*"))) == 2

        wait_for(both_workers_have_served, "both workers")
        daemon.wait_for(lambda: count(daemon) == sent, "every request")
        assert daemon.metric("headroom_request_size_bytes_sum", endpoint="/embed") == 300_000 * sent
        daemon.stop()
        assert server.post("/embed", 300_000) == 200


@pytest.mark.extended
def test_the_daemon_probes_once_each_time_the_server_comes_up(tmp_path, serve):
    def probed():
        return daemon.metric("headroom_request_limit_bytes", endpoint="/embed", basis="probed")

    first = aiohttp_server(tmp_path / "app", 50_000)
    with first:
        daemon = serve(*FAST, config={"requests": {"probe_urls": [f"{first.url}/embed"]}})
        daemon.wait_for(lambda: probed() == 50_000, "the first probe")
        requests = (first.folder / "requests").read_text()
        started = daemon.status()["time"]
        daemon.wait_for(lambda: daemon.status()["time"] > started + request_probe.PROBED_CHECK_SECONDS + 1)
        assert (first.folder / "requests").read_text() == requests
    daemon.wait_for(lambda: "waiting to probe" in daemon.get("/api/v1/status")[1], "the outage")
    with aiohttp_server(tmp_path / "app", 70_000, port=first.port):
        daemon.wait_for(lambda: probed() == 70_000, "the second probe")


@pytest.mark.extended
def test_the_daemons_probe_raises_no_alert_from_a_log_that_cannot_show_it(tmp_path, serve):
    bare = "log_format bare '$request_method $uri $status $request_length';"
    settings = "client_max_body_size 777777; access_log access.log bare;"
    with nginx.answering(tmp_path / "nginx", settings, bare) as server:
        requests = {"probe_urls": [f"{server.url}/embed"], "log_format": bare}
        daemon = serve(*FAST, "--access-log", server.access_log, config={"requests": requests})
        daemon.wait_for(lambda: daemon.metric("headroom_request_limit_bytes", basis="probed") == 777_777)
        server.post("/last", 20)
        daemon.wait_for(lambda: daemon.metric("headroom_request_size_bytes_count", endpoint="/last"))
        assert not daemon.metric("headroom_request_rejections_total", endpoint="/embed")
        assert server.post("/embed", MIB) == 413
        daemon.wait_for(lambda: daemon.metric("headroom_request_rejections_total", endpoint="/embed") == 1)


@pytest.mark.extended
def test_a_request_from_before_a_restart_does_not_disprove_a_lower_limit(tmp_path, serve):
    log = tmp_path / "access.log"
    log.touch()
    with aiohttp_server(tmp_path / "app", 2 * MIB) as first:
        requests = {"probe_urls": [f"{first.url}/embed"], "limit": 2 * MIB}
        daemon = serve(*FAST, "--access-log", log, config={"requests": requests})
        daemon.wait_for(lambda: daemon.metric("headroom_request_limit_bytes", basis="probed"), "the probe")
        log.write_text(json.dumps({"path": "/embed", "status": 200, "request_body_bytes": MIB}) + "\n")
        daemon.wait_for(lambda: count(daemon), "the request")
    daemon.wait_for(lambda: "waiting to probe" in daemon.get("/api/v1/status")[1], "the outage")
    with aiohttp_server(tmp_path / "app", 50_000, port=first.port):
        daemon.wait_for(lambda: daemon.alerts(alert="HeadroomRequestLimitMismatch"), "the alert")


def test_a_raised_limit_never_meets_what_was_measured_of_the_old_one(tmp_path):
    def sample(pid):
        latest = Snapshot(0, workers=(Worker("tei", "tei", pid, 1),))
        reading = source.read(latest)
        facts = [*reading.facts, *(fact for child in reading.children for fact in child.read(latest).facts)]
        view, findings = RequestAnalysis(config).update(Snapshot(0, facts=tuple(facts)))
        assert "HeadroomRequestLimitMismatch" not in [finding.alert.name for finding in findings]
        last = view.endpoints[-1]
        return last.configured_bytes, last.observed_bytes, last.probed_bytes

    for pid, limit in ((1, 2 * MIB), (2, 200 * MIB)):
        (tmp_path / str(pid)).mkdir()
        (tmp_path / str(pid) / "environ").write_text(f"PAYLOAD_LIMIT={limit}\0")
    log = tmp_path / "access.log"
    with aiohttp_server(tmp_path / "app", 2 * MIB) as server:
        config = RequestsConfig(access_logs=(log,), probe_urls=(f"{server.url}/embed",))
        source = RequestsSource(config, tmp_path)
        sample(1)
        rejection = {"path": "/embed", "status": 413, "request_body_bytes": 3 * MIB}
        log.write_text(f"{LINE}{json.dumps(rejection)}\n")
        wait_for(lambda: sample(1) == (2 * MIB, 3 * MIB - 1, 2 * MIB), "all three limits")
    wait_for(lambda: sample(2) == (200 * MIB, None, None), "the new limit, while the server loads")
    for child in source.read(Snapshot(0)).children:
        child.close()


@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_other_line_ends_give_the_same_count(tmp_path, line_end):
    log = request_inputs.AccessLog(tmp_path / "access.log", RequestIntake(TrafficTotals(5, 300)))
    log.read(Snapshot(0))
    (tmp_path / "access.log").write_bytes(LINE.replace("\n", line_end).encode() * 5000)
    wait_for(lambda: log.inlet.counted == 5000, "every line", 20)
    log.close()
    assert log.inlet.unreadable == 0


@pytest.mark.extended
def test_torchserve_really_ignores_its_variable_and_headroom_says_so(tmp_path, serve):
    env = {"TS_MAX_REQUEST_SIZE": "90000000"}
    with torchserve(tmp_path / "ts", "max_request_size=1234567", env) as server:
        daemon = serve(*FAST, "--pid", server.process.pid)
        [alert] = daemon.wait_for(lambda: daemon.alerts(alert="HeadroomRequestLimitMismatch"), "the alert")
        assert (server.post("/ping", 1_234_567), server.post("/ping", 1_234_568)) == (200, 413)
    assert "1,234,567 bytes" in alert["description"]
    assert "enable_envvars_config=true" in alert["remedies"][0]


def test_a_log_that_stays_ahead_is_skipped_and_the_loss_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(request_inputs, "MAX_LAG_SECONDS", 0)
    log = request_inputs.AccessLog(tmp_path / "access.log", RequestIntake(TrafficTotals(5, 300)))
    log.read(Snapshot(0))
    (tmp_path / "burst").write_text(LINE * 100_000)
    (tmp_path / "burst").rename(tmp_path / "access.log")
    wait_for(lambda: log.inlet.counted + log.inlet.dropped == 100_000, "every line")
    dropped = log.inlet.dropped
    with (tmp_path / "access.log").open("a") as file:
        file.write(LINE)
    wait_for(lambda: log.inlet.counted + dropped == 100_001, "counting to resume")
    log.close()
    assert dropped > 0
    assert (log.skipped().kind, log.skipped().skipped_bytes) == ("access", dropped * len(LINE))


def test_datagrams_that_overflow_are_counted():
    port, intake = free_datagram_port(), RequestIntake(TrafficTotals(5, 300))
    listener = request_inputs.DatagramInput(f"127.0.0.1:{port}", intake)
    listener.read(Snapshot(0))
    with intake._parse_lock, socket.socket(type=socket.SOCK_DGRAM) as sender:  # Holds up parsing.
        for _ in range(20_000):
            sender.sendto(LINE.encode(), ("127.0.0.1", port))
    wait_for(lambda: listener.inlet.counted + listener.inlet.dropped == 20_000, "every datagram")
    listener.close()
    assert listener.inlet.dropped > 0


def test_takes_over_an_abandoned_socket_but_never_a_file_or_a_live_one(tmp_path_factory):
    folder = tmp_path_factory.mktemp("s")

    def listen(name):
        listener = request_inputs.DatagramInput(f"unix:{folder / name}", RequestIntake(TrafficTotals(5, 300)))
        listener.read(Snapshot(0))
        return listener

    (folder / "file").write_text("keep")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as earlier:
        earlier.bind(str(folder / "socket"))
        for name in ("file", "socket"):
            with pytest.raises(SourceError, match="already in use"):
                listen(name)
    listen("socket").close()
    assert (folder / "file").read_text() == "keep"


def test_a_log_that_never_appears_is_not_healthy(tmp_path):
    log = request_inputs.AccessLog(tmp_path / "mistyped.log", RequestIntake(TrafficTotals(5, 300)))
    assert log.read(Snapshot(1000)).notes == ["the file does not exist yet"]
    with pytest.raises(SourceError, match="check the path"):
        log.read(Snapshot(2000))
    log.close()


def test_probes_again_when_the_server_is_replaced_behind_its_port(tmp_path, monkeypatch):
    monkeypatch.setattr(request_probe, "PROBED_CHECK_SECONDS", 0.05)

    def running(pid):
        return Snapshot(0, workers=(Worker("tei", "tei", pid, 1), Worker("vllm-server", "vllm", 1, 1)))

    with aiohttp_server(tmp_path, MIB) as server:
        prober = request_probe.Prober(
            f"{server.url}/embed", RequestsConfig(), RequestIntake(TrafficTotals(5, 300))
        )
        [first] = wait_for(lambda: prober.read(running(2)).facts, "the first probe")
        wait_for(lambda: prober.read(running(3)).facts[0] is not first, "the second probe")
        prober.close()
    assert first.accepted == MIB


@pytest.mark.parametrize(("status", "limits"), [(413, [5000]), (500, []), (None, [])])
def test_only_a_refusal_that_blames_the_size_is_taken_for_the_limit(monkeypatch, status, limits):
    def send(size, content_type):
        return Answer(status if size > 5000 else 400)

    monkeypatch.setattr(request_probe, "Sender", lambda *_: send)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/embed"
        prober = request_probe.Prober(url, RequestsConfig(), RequestIntake(TrafficTotals(5, 300)))
        wait_for(lambda: prober.read(Snapshot(0)).notes != ["not probed yet"], "the probe")
        reading = prober.read(Snapshot(0))
        prober.close()
    assert [fact.accepted for fact in reading.facts] == limits
    assert limits or "above 5,000 bytes" in reading.notes[0]


def test_the_daemons_probe_stays_well_within_free_memory(tmp_path):
    tight = Snapshot(0, pools={HOST_MEMORY: Pool(HOST_MEMORY, 100 * MIB, 84 * MIB, 16 * MIB)})
    with aiohttp_server(tmp_path, 50 * MIB) as server:
        prober = request_probe.Prober(
            f"{server.url}/embed", RequestsConfig(), RequestIntake(TrafficTotals(5, 300))
        )
        [result] = wait_for(lambda: prober.read(tight).facts, "the probe")
        prober.close()
    assert (result.accepted, result.is_limit) == (2 * MIB, False)
