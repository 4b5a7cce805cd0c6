"""The server's limits, on real sockets. Slow work is held on an event, so that nothing depends on timing."""

import base64
import select
import socket
import ssl
import subprocess
import threading
from contextlib import ExitStack, suppress

import bcrypt
import pytest
import yaml

from headroom.config.schema import Address
from headroom.web import connections
from headroom.web import security as guard
from headroom.web import server as http
from headroom.web.server import Response, WebServer
from rigs.waiting import wait_for

LARGE = bytes(16 * 2**20)  # More than a socket's buffers take.
USERS = {"me": bcrypt.hashpw(b"hunter2", bcrypt.gensalt(4)).decode()}


class Site:
    """A server whose `/held` does not answer until `release` is set."""

    def __init__(self, stack, web_config, host):
        self.stack, self.release, self.held, self.tls = stack, threading.Event(), [], None
        self.server = WebServer(Address(host, 0), self.respond, web_config)
        self.server.start()
        stack.callback(self.server.close)
        stack.callback(self.release.set)

    def hold(self, *_):
        self.held.append(True)
        self.release.wait()

    def respond(self, request):
        if request.path == "/held":
            self.hold()
        return Response(LARGE if request.path == "/large" else b"ok\n")

    def connect(self, data=b""):
        client = self.stack.enter_context(socket.create_connection(self.server.address, timeout=60))
        client.sendall(data)
        return client

    def ask(self, path, login=None, method="GET"):
        header = f"Authorization: Basic {base64.b64encode(login.encode()).decode()}\r\n" if login else ""
        client = self.connect()
        if self.tls:
            client = self.stack.enter_context(self.tls.wrap_socket(client, server_hostname="127.0.0.1"))
        client.sendall(f"{method} {path} HTTP/1.1\r\n{header}\r\n".encode())
        return client

    def probes(self, login=None):
        return [status(self.ask(path, login)) for path in ("/healthz", "/readyz")]


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setattr(connections, "CONNECTION_SECONDS", 3600)  # No test passes by outwaiting a client.

    def start(host="127.0.0.1", **web):
        (tmp_path / "web.yml").write_text(yaml.safe_dump(web))
        return Site(stack, tmp_path / "web.yml" if web else None, host)

    with ExitStack() as stack:
        yield start
    wait_for(lambda: not client_threads(), "the server's threads to end")


def status(client):
    return int(client.recv(1000).split()[1])


def read_all(client):
    received = bytearray()
    with suppress(ConnectionResetError):
        while chunk := client.recv(2**20):
            received += chunk
    return received


def answered(clients):
    return select.select(clients, [], [], 0)[0]


THREADS_OF_OTHER_TESTS = set()


@pytest.fixture(autouse=True)
def _note_other_threads():
    THREADS_OF_OTHER_TESTS.update(threading.enumerate())


def client_threads():
    ours = set(threading.enumerate()) - THREADS_OF_OTHER_TESTS
    return [thread for thread in ours if thread.name == "headroom-http-client"]


def test_probes_and_known_passwords_pass_while_logins_are_stuck(site, monkeypatch):
    web = site(basic_auth_users=USERS)
    assert status(web.ask("/metrics", "me:hunter2")) == 200
    monkeypatch.setattr(bcrypt, "checkpw", web.hold)

    logins = [web.ask("/metrics", f"me:guess{number}") for number in range(guard.MAX_WAITING_LOGINS + 5)]
    wait_for(lambda: len(answered(logins)) == 5 and web.held, "the logins past the limit to be refused")

    assert {status(client) for client in answered(logins)} == {429}
    assert web.probes() == web.probes("me:another guess") == [200, 200]
    assert status(web.ask("/metrics", "me:hunter2")) == 200
    assert len(web.held) == 1


def test_a_password_withdrawn_during_its_check_is_not_remembered(site, monkeypatch, tmp_path):
    web, check = site(basic_auth_users=USERS), bcrypt.checkpw
    monkeypatch.setattr(guard, "CHECK_FILES_SECONDS", 0)
    monkeypatch.setattr(bcrypt, "checkpw", lambda *both: web.hold() or check(*both))
    in_progress = web.ask("/metrics", "me:hunter2")
    wait_for(lambda: web.held)

    (tmp_path / "new.yml").write_text(yaml.safe_dump({"basic_auth_users": {"you": USERS["me"]}}))
    (tmp_path / "new.yml").replace(tmp_path / "web.yml")
    web.probes()
    web.release.set()

    assert (status(in_progress), status(web.ask("/metrics", "me:hunter2"))) == (200, 401)


def test_probes_pass_while_scrapes_are_stuck_and_idle_clients_take_the_rest(site):
    web = site()
    scrapes = [web.ask("/held") for _ in range(http.MAX_WAITING_REQUESTS + 5)]
    wait_for(lambda: len(answered(scrapes)) == 5 and web.held, "the requests past the limit to be refused")
    for _ in range(connections.MAX_CONNECTIONS):
        web.connect(b"GET /metrics HT")

    assert web.probes() == [200, 200]
    assert len(web.held) == 1
    web.release.set()
    assert sorted(map(status, scrapes)) == [200] * http.MAX_WAITING_REQUESTS + [503] * 5


@pytest.mark.extended
def test_probes_pass_among_unfinished_handshakes_and_threads_are_bounded(site, tmp_path):
    options = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -addext subjectAltName=IP:127.0.0.1"
    command = f"openssl req -x509 {options} -subj /CN=server -keyout key -out cert"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    web = site(tls_server_config={"cert_file": "cert", "key_file": "key"})
    web.tls = ssl.create_default_context(cafile=tmp_path / "cert")

    stalled = [web.connect(b"\x16\x03\x01\x02\x00\x01") for _ in range(2 * connections.MAX_CONNECTIONS)]

    assert web.probes() == [200, 200]
    assert len(client_threads()) <= connections.MAX_CONNECTIONS
    assert b"HTTP" not in read_all(stalled[0])
    for client in stalled:
        client.close()
    wait_for(lambda: len(client_threads()) == connections.SPARE_THREADS, "the extra threads to end")


def test_unread_responses_give_way_to_a_new_one_but_not_to_a_probe(site):
    web = site()
    unread = web.ask("/large")
    wait_for(lambda: answered([unread]))
    newer = web.ask("/large")
    wait_for(lambda: answered([newer]))

    assert web.probes() == [200, 200]
    assert len(read_all(unread)) < len(LARGE) < len(read_all(newer))


def test_a_client_that_never_finishes_is_closed(site, monkeypatch):
    monkeypatch.setattr(connections, "CONNECTION_SECONDS", 0.1)
    assert read_all(site().connect(b"GET /healthz HTTP/1.1\r\nHost: ")) == b""


def test_answers_when_no_thread_can_be_started(site, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    web = site()
    monkeypatch.setattr(threading.Thread, "start", refuse)

    assert [status(client) for client in [web.ask("/metrics") for _ in range(10)]] == [200] * 10


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_head_gives_the_headers_of_get_and_closes(site, host):
    web = site(host)
    head, whole = (read_all(web.ask("/", method=method)) for method in ("HEAD", "GET"))

    assert whole == head + b"ok\n"
    for header in (b"Content-Length: 3", b"X-Content-Type-Options: nosniff", b"Cache-Control: no-store"):
        assert header in head.splitlines()


ODD_REQUESTS = {
    "headers that add up": (b"GET / HTTP/1.1\r\n" + (b"A: " + b"a" * 1000 + b"\r\n") * 17, 431),
    "too many headers": (b"GET / HTTP/1.1\r\n" + b"A: a\r\n" * 101 + b"\r\n", 431),
    "a large cookie": (b"GET / HTTP/1.1\r\nCookie: " + b"a" * 16_000 + b"\r\n\r\n", 200),
    "no version": (b"GET /\r\n\r\n", 400),
    "markup": (b"<b>secret</b> / HTTP/1.1\r\n\r\n", 405),
    "a bad version": (b"GET / secret\r\n\r\n", 400),
}


@pytest.mark.parametrize(("request_bytes", "expected"), ODD_REQUESTS.values(), ids=ODD_REQUESTS)
def test_odd_requests_are_answered_and_not_quoted(site, request_bytes, expected):
    answer = read_all(site().connect(request_bytes))

    assert int(answer.split()[1]) == expected
    assert b"secret" not in answer
