"""`headroom probe` against real servers, and against servers that misbehave on a real socket."""

import contextlib
import json
import socket
import struct
import subprocess
import threading
import tracemalloc
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from headroom.cli import main
from headroom.core.units import KIB, MIB
from rigs import nginx
from rigs.servers import aiohttp_server, held_port
from rigs.torchserve import torchserve


@pytest.fixture
def probe(capsys):
    """The result as JSON, or the exit status and message of a failure."""

    def run(url, *options):
        status = main(["probe", url, "--json", *map(str, options)])
        out, err = capsys.readouterr()
        assert not (status and out)
        return (status, err) if status else json.loads(out)

    return run


@pytest.mark.extended
@pytest.mark.parametrize(("setting", "limit"), [("", MIB), ("client_max_body_size 3333333;", 3_333_333)])
def test_finds_the_limit_of_nginx(tmp_path, probe, setting, limit):
    with nginx.answering(tmp_path, f"access_log off; {setting}") as server:
        result = probe(f"{server.url}/embed")
        assert (server.post("/embed", limit), server.post("/embed", limit + 1)) == (200, 413)
    assert (result["url"], result["limit_bytes"]) == (f"{server.url}/embed", limit)
    assert result["requests"] <= 35


@pytest.mark.parametrize(("setting", "limit"), [(None, MIB), (777_777, 777_777)])
def test_finds_the_limit_of_aiohttp_without_running_inference(tmp_path, probe, setting, limit):
    with aiohttp_server(tmp_path, setting) as server:
        result = probe(f"{server.url}/embed")
        assert not (tmp_path / "inferences").exists()
        assert (server.post("/embed", limit), server.post("/embed", limit + 1)) == (200, 413)
    assert result["limit_bytes"] == limit
    assert result["requests"] <= 35


@pytest.mark.extended
@pytest.mark.parametrize(("setting", "limit"), [("", 6_553_500), ("max_request_size=1234567", 1_234_567)])
def test_finds_the_limit_of_torchserve(tmp_path, probe, setting, limit):
    with torchserve(tmp_path, setting) as server:
        results = [probe(server.url + path) for path in ("/ping", "/predictions/absent")]
    assert [result["limit_bytes"] for result in results] == [limit, limit]
    assert results[0]["requests"] <= 35


@pytest.mark.extended
def test_sees_a_limit_behind_a_proxy_that_has_none(tmp_path, probe):
    with (
        aiohttp_server(tmp_path / "app", 300_000) as app,
        held_port(socket.SOCK_DGRAM) as log_port,
        nginx.shipped_proxy(tmp_path / "nginx", app.port, log_port) as proxy,
    ):
        assert probe(f"{proxy.url}/embed")["limit_bytes"] == 300_000


@pytest.mark.extended
def test_a_proxy_without_its_server_is_an_outage(tmp_path, probe):
    with (
        held_port() as port,
        held_port(socket.SOCK_DGRAM) as log_port,
        nginx.shipped_proxy(tmp_path, port, log_port) as proxy,
    ):
        status, message = probe(f"{proxy.url}/embed")
    assert status == 1
    assert "is not serving: HTTP 502" in message


@pytest.mark.extended
def test_checks_the_certificate_and_probes_over_tls(tmp_path, probe, monkeypatch):
    key = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key"
    command = f"openssl req -x509 {key} -out cert -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    block = """server { listen PORT ssl; ssl_certificate cert; ssl_certificate_key key; access_log off;
        ssl_protocols TLSv1.3; client_max_body_size 5m; location / { return 200; } }"""
    with nginx.Nginx(tmp_path, block) as server:
        url = server.url.replace("http", "https")
        assert "certificate verify failed" in probe(url)[1]
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
        assert probe(url)["limit_bytes"] == 5 * MIB


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        with contextlib.suppress(ConnectionError):
            self.server.behave(self, int(self.headers["Content-Length"]))

    def drain(self):
        left = int(self.headers["Content-Length"])
        while left and (chunk := self.rfile.read(min(left, 64 * KIB))):
            left -= len(chunk)

    def answer(self, status, text="", read=True):
        if read:
            self.drain()
        self.send_response(status)
        self.send_header("Content-Length", len(text))
        self.end_headers()
        self.wfile.write(text.encode())

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.rfile.close()
        self.connection.close()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(behave):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.behave = behave
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/embed"
        finally:
            server.shutdown()


REJECTIONS = {
    "413 and a close, unread": lambda request: request.answer(413, read=False),
    "a silent close": lambda request: None,
    "a reset": lambda request: request.reset(),
    "500": lambda request: request.answer(500),
    "a firewall's 403": lambda request: request.answer(403),
    "the usual status, naming size": lambda request: request.answer(400, "byte_size exceeds the maximum"),
    "the usual status, in other words": lambda request: request.answer(400, "zu viel auf einmal"),
}


@pytest.mark.parametrize("reject", REJECTIONS.values(), ids=REJECTIONS)
def test_understands_each_way_of_rejecting(probe, reject):
    def behave(request, size):
        reject(request) if size > 1_500_001 else request.answer(400, f"invalid JSON at column {size}")

    with serving(behave) as url:
        assert probe(url)["limit_bytes"] == 1_500_001


def test_streams_its_bodies_and_reports_no_limit(probe):
    with serving(lambda request, size: request.answer(400)) as url:
        tracemalloc.start()
        try:
            result = probe(url, "--max", "64MiB")
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert result["limit_bytes"] is None
    assert peak < 8 * MIB


def test_an_early_answer_that_ignores_the_body_is_no_limit(probe):
    with serving(lambda request, size: request.answer(404, "no such path", read=False)) as url:
        result = probe(url, "--max", "16MiB")
    assert result["limit_bytes"] is None
    assert "HTTP 404" in result["caveat"]


def test_logs_in_with_headers_and_shows_no_secret(tmp_path, probe):
    def behave(request, size):
        allowed = request.headers["Authorization"] in ("Bearer s3cret", "Basic bWU6czNjcmV0")
        request.answer(401 if not allowed else 413 if size > 5000 else 422)

    (tmp_path / "headers").write_bytes(b"\xef\xbb\xbf# Staging\r\n\r\nauthorization:Bearer s3cret \r\n")
    with serving(behave) as url:
        status, message = probe(f"{url}?key=s3cret", "-H", "Authorization: Bearer wr0ng")
        results = [
            probe(url, "-H", "Authorization: Bearer s3cret"),
            probe(url, "-H", f"@{tmp_path}/headers"),
            probe(url.replace("//", "//me:s3cret@") + "?key=s3cret"),
        ]
    assert (status, "refused the login" in message) == (1, True)
    assert [(result["url"], result["limit_bytes"]) for result in results] == [(url, 5000)] * 3
    assert "s3cret" not in message
    assert "wr0ng" not in message


def test_a_closed_port_and_a_silent_server_are_outages(probe):
    with held_port() as port:
        assert "is not serving: Connection refused" in probe(f"http://127.0.0.1:{port}/")[1]
    with socket.create_server(("127.0.0.1", 0)) as silent:
        status, message = probe(f"http://127.0.0.1:{silent.getsockname()[1]}/", "--timeout", "200ms")
    assert (status, "no answer in time" in message) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["127.0.0.1:8080"], "must look like"),
        (["ftp://127.0.0.1/"], "must look like"),
        (["http://127.0.0.1:port/"], "invalid host or port"),
        (["URL", "-H", "s3cret"], "one line of ASCII"),
        (["URL", "-H", "A: s3cret\r\nB: c"], "one line of ASCII"),
        (["URL", "-H", "Content-Length: 1"], "sets the Content-Length header itself"),
        (["URL", "-H", "@no-such-file"], "No such file"),
        (["URL", "--max", "0"], "--max must be"),
        (["URL", "--timeout", "0"], "--timeout must be"),
    ],
)
def test_refuses_bad_input(probe, arguments, complaint):
    with serving(lambda request, size: request.answer(400)) as url:
        status, message = probe(*(url if argument == "URL" else argument for argument in arguments))
    assert (status, complaint in message, "s3cret" in message) == (2, True, False)
