"""Measures request size tracking, through the real daemon wherever it takes part.

    python benchmarks/request_sizes.py [probe] [logs] [paths] [middleware] [wrk] [overload]

Needs the test dependencies: nginx, wrk, Java and the `dev` extra. Takes about three minutes in all.
"""

import asyncio
import contextlib
import json
import os
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from prometheus_client import CollectorRegistry, Histogram

from headroom.core.facts.requests import BUCKETS
from headroom.core.units import MIB
from headroom.middleware import ASGIMiddleware, WSGIMiddleware
from headroom.sources import procfs
from headroom.traffic.intake import IntakeInput, RequestIntake
from headroom.traffic.totals import TrafficTotals

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from rigs import nginx
from rigs.daemon import RunningDaemon, headroom
from rigs.servers import aiohttp_server, free_datagram_port
from rigs.torchserve import torchserve

INTERVAL = 0.25
AGENT = "python-requests/2.32.3"
FORMATS = {
    "ingress-nginx": '10.1.2.3 - - [03/Mar/2025:10:00:00 +0000] "POST {path} HTTP/1.1" 200 77 "-" '
    f'"{AGENT}" {{size}} 0.012 [ml-tei-80] [] 10.4.0.9:80 77 0.012 200 9f2c41d07be3a6558c1e0f4ab2d97c63\n',
    "Envoy": '[2025-03-03T10:00:00.000Z] "POST {path} HTTP/2" 200 - {size} 77 12 11 "-" '
    f'"{AGENT}" "9f2c41d0-7be3-4655-8c1e-0f4ab2d97c63" "tei" "10.4.0.9:80"\n',
    "JSON": '{{"method":"POST","path":"{path}","status":"200","http_content_length":"{size}",'
    f'"request_length":"{{size}}","user_agent":"{AGENT}"}}}}\n',
}


def lines(name, count, first=0, distinct=False):
    return [
        FORMATS[name].format(path=f"/docs/page-{n}" if distinct else f"/v1/task-{n % 8}", size=n * 7919 % MIB)
        for n in range(first, first + count)
    ]


@contextlib.contextmanager
def running(folder, *flags, isolated=False, **settings):
    config = {"requests": settings}
    daemon = RunningDaemon(
        folder / "daemon", "--interval", INTERVAL, *flags, config=config, isolated=isolated
    )
    try:
        daemon.wait_until_listening().wait_for(lambda: daemon.status()["requests"]["inputs"])
        time.sleep(2 * INTERVAL)
        yield daemon
    finally:
        daemon.stop()


def records(daemon):
    [counts] = daemon.status()["requests"]["inputs"]
    return counts["counted"], counts["dropped"]


def append_and_wait(daemon, log, text):
    """Seconds until the daemon has counted it."""
    expected = records(daemon)[0] + text.count("\n")
    began = time.monotonic()
    with log.open("a") as file:
        file.write(text)
    daemon.wait_for(lambda: records(daemon)[0] == expected, "the lines")
    return time.monotonic() - began


def probe(folder):
    servers = {
        "nginx": lambda: nginx.answering(folder),
        "nginx at 3333333": lambda: nginx.answering(folder, "access_log off; client_max_body_size 3333333;"),
        "aiohttp": lambda: aiohttp_server(folder),
        "aiohttp at 777777": lambda: aiohttp_server(folder, 777_777),
        "TorchServe": lambda: torchserve(folder),
        "TorchServe at 1234567": lambda: torchserve(folder, "max_request_size=1234567"),
    }
    for name, make in servers.items():
        with make() as server:
            url = server.url + ("/ping" if "Torch" in name else "/embed")
            result = json.loads(headroom("probe", url, "--json").stdout)
        print(f"probe, {name}: {result['limit_bytes']:,} bytes in {result['requests']} requests")


def peer_histogram():
    return Histogram("size", "", ["endpoint"], buckets=BUCKETS, registry=CollectorRegistry())


def cpu_seconds(work):
    began = time.process_time()
    work()
    return time.process_time() - began


def daemon_cpu_seconds(daemon):
    fields = Path(f"/proc/{daemon.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def logs(folder):
    for name in FORMATS:
        with running(folder, "--access-log", folder / name) as daemon:
            before = daemon_cpu_seconds(daemon)
            seconds = append_and_wait(daemon, folder / name, "".join(lines(name, 500_000)))
            cpu = daemon_cpu_seconds(daemon) - before
        print(
            f"logs, {name}: {500_000 / seconds:,.0f} lines/s through the daemon at a load average of "
            f"{os.getloadavg()[0]:.0f}; {cpu / 500_000 * 1e6:.1f} µs of its CPU a line"
        )

    sample, histogram = lines("ingress-nginx", 200_000), peer_histogram()
    pattern = re.compile(r'"\w+ (\S+) [^"]*" \d+ \d+ "[^"]*" "[^"]*" (\d+)')

    def peer():
        for line in sample:
            path, size = pattern.search(line).groups()
            histogram.labels(path).observe(int(size))

    ours = cpu_seconds(lambda: RequestIntake(TrafficTotals(50, 300)).pour(IntakeInput("log"), sample))
    ratio = ours / cpu_seconds(peer)
    print(f"logs: {ours / len(sample) * 1e6:.1f} µs of CPU a line, {ratio:.2f}× a regex and a Histogram")


def paths(folder):
    for name, distinct in (("a million paths", True), ("eight paths", False)):
        log = folder / name
        # Isolated, so that the history of processes that come and go on this machine is not counted.
        with running(folder, "--access-log", log, isolated=True) as daemon:
            resident, seconds = [], 0
            for first in range(0, 1_000_000, 100_000):
                seconds += append_and_wait(daemon, log, "".join(lines("JSON", 100_000, first, distinct)))
                resident.append(f"{procfs.rss(Path('/proc'), daemon.process.pid) / MIB:.1f}")
            endpoints = len(daemon.samples("headroom_request_size_bytes_count"))
        print(f"paths, {name}: {endpoints} endpoints; {1e6 / seconds:,.0f} lines/s")
        print(f"paths, {name}: MiB resident after each 100,000 lines: {' '.join(resident)}")


async def receive():
    return {"type": "http.request", "body": b"a" * 5000}


async def send(message):
    pass


async def asgi(scope, receive, send):
    await receive()
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body"})


def wsgi(environ, start_response):
    start_response("200 OK", [])
    return [b""]


def middleware(folder):
    count = 20_000
    headers = [(b"host", b"a"), (b"user-agent", AGENT.encode()), (b"content-length", b"5000")]
    scope = {"type": "http", "method": "POST", "path": "/v1/completions", "headers": headers * 2}
    environ = {"REQUEST_METHOD": "POST", "PATH_INFO": "/v1/completions", "CONTENT_LENGTH": "5000"}
    histogram = peer_histogram()

    async def peer(scope, receive, send):
        await asgi(scope, receive, send)
        histogram.labels(scope["path"]).observe(int(dict(scope["headers"])[b"content-length"]))

    def each_asgi(app):
        async def calls():
            for _ in range(count):
                await app(scope, receive, send)

        return statistics.median(cpu_seconds(lambda: asyncio.run(calls())) for _ in range(5)) / count * 1e6

    def each_wsgi(app):
        def calls():
            for _ in range(count):
                app(environ, lambda status, headers: None)

        return statistics.median(cpu_seconds(calls) for _ in range(5)) / count * 1e6

    def report(state, address):
        added = each_asgi(ASGIMiddleware(asgi, address)) - each_asgi(asgi)
        ratio = added / (each_asgi(peer) - each_asgi(asgi))
        wsgi_added = each_wsgi(WSGIMiddleware(wsgi, address)) - each_wsgi(wsgi)
        print(
            f"middleware, daemon {state}: ASGI adds {added:.1f} µs ({ratio:.1f}× an in-process Histogram), "
            f"WSGI {wsgi_added:.1f} µs"
        )

    address = f"127.0.0.1:{free_datagram_port()}"
    with running(folder, listen=address):
        report("up", address)
    report("down", address)


def wrk(folder):
    server = nginx.answering(folder / "nginx", "access_log access.log headroom;", workers=2)
    with running(folder, "--access-log", server.access_log) as daemon:
        with server:
            load = nginx.start_wrk(f"{server.url}/embed", folder / "post.lua", seconds=6, body_bytes=3000)
            time.sleep(3)
            server.rotate()
            completed = nginx.wrk_completed(load)
            server.finish()
        logged = [path.read_bytes().count(b"\n") for path in sorted(server.folder.glob("access.log*"))]
        daemon.wait_for(lambda: sum(records(daemon)) >= sum(logged), "the lines", timeout=120)
        time.sleep(1)
        counted = daemon.metric("headroom_request_size_bytes_count", endpoint="/embed")
    print(
        f"wrk: {completed:,} completed; nginx logged {logged[1]:,} before the rotation and {logged[0]:,} "
        f"after, {sum(logged):,} in all; headroom counted {counted:,.0f}"
    )


def sample_gaps(daemon, seconds):
    times, end = set(), time.monotonic() + seconds
    while time.monotonic() < end:
        times.add(daemon.status()["time"])
        time.sleep(INTERVAL / 4)
    gaps = [(later - earlier) * 1000 for earlier, later in pairwise(sorted(times))]
    return f"median {statistics.median(gaps):.0f} ms, longest {max(gaps):.0f} ms"


def flood(port, seconds):
    """Run in a process of its own. Prints how many datagrams it sent."""
    datagram, sent, end = lines("JSON", 1)[0].encode(), 0, time.monotonic() + seconds
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        while time.monotonic() < end:
            sender.sendto(datagram, ("127.0.0.1", port))
            sent += 1
    print(sent)


def overload(folder):
    port = free_datagram_port()
    with running(folder, listen=f"127.0.0.1:{port}") as daemon:
        print(
            f"overload: between samples, due every {INTERVAL * 1000:.0f} ms, idle: {sample_gaps(daemon, 10)}"
        )
        code = f"import request_sizes; request_sizes.flood({port}, 11)"
        sender = subprocess.Popen(
            [sys.executable, "-c", code], cwd=Path(__file__).parent, stdout=subprocess.PIPE
        )
        time.sleep(1)
        print(f"overload: under a flood of datagrams: {sample_gaps(daemon, 10)}")
        sent = int(sender.communicate()[0])
        time.sleep(2)
        counted, dropped = records(daemon)
    print(f"overload: sent {sent:,}; counted {counted:,} + dropped {dropped:,} = {counted + dropped:,}")
    with running(folder, "--access-log", folder / "log") as daemon:
        (folder / "burst").write_text("".join(lines("JSON", 100_000)) * 15)
        (folder / "burst").rename(folder / "log")
        print(f"overload: behind on a log: {sample_gaps(daemon, 8)}")


if __name__ == "__main__":
    benchmarks = {each.__name__: each for each in (probe, logs, paths, middleware, wrk, overload)}
    if unknown := set(sys.argv[1:]) - benchmarks.keys():
        sys.exit(f"no benchmark called {unknown.pop()}\n{__doc__}")
    for chosen in sys.argv[1:] or benchmarks:
        with tempfile.TemporaryDirectory() as scratch:
            benchmarks[chosen](Path(scratch))
