import asyncio
import io
import json
import socket
import subprocess
import sys
from wsgiref.util import setup_testing_defaults
from wsgiref.validate import validator

import pytest

from headroom import middleware
from headroom.middleware import ASGIMiddleware, WSGIMiddleware


class Listener:
    def __init__(self, path):
        self.address = f"unix:{path}"
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self.socket.bind(str(path))

    def reports(self):
        found = []
        while True:
            try:
                found.append(json.loads(self.socket.recv(65536)))
            except BlockingIOError:
                return [report for report in found if "headroom_memory" not in report]

    def outcomes(self):
        return [(report["status"], report["request_body_bytes"]) for report in self.reports()]


@pytest.fixture
def listener(tmp_path_factory):
    listener = Listener(tmp_path_factory.mktemp("m") / "s")
    with listener.socket:
        yield listener


def call_asgi(app, chunks=(b"",), headers=(), path="/embed"):
    """Returns what happened, in order."""
    events, left = [], list(chunks)

    async def receive():
        events.append("received")
        return {"type": "http.request", "body": left.pop(0), "more_body": bool(left)}

    async def send(message):
        events.append(message.get("status") or message["body"])

    asyncio.run(app({"type": "http", "method": "POST", "path": path, "headers": headers}, receive, send))
    return events


async def echo(scope, receive, send):
    await send({"type": "http.response.start", "status": 200})
    while (message := await receive())["more_body"]:
        await send({"type": "http.response.body", "body": message["body"]})


async def refuse(scope, receive, send):
    await send({"type": "http.response.start", "status": 413})


def test_asgi_counts_a_stream_as_it_passes(listener):
    events = call_asgi(ASGIMiddleware(echo, listener.address), [b"ab", b"cde", b"f"], path='/a"\udcff')
    assert events == [200, "received", b"ab", "received", b"cde", "received"]
    assert listener.reports() == [
        {"method": "POST", "path": '/a"\udcff', "status": 200, "request_body_bytes": 6}
    ]


@pytest.mark.parametrize(("declared", "size"), [(b"5000000", 5_000_000), (b"-1", 0), (b"9" * 20, 0)])
def test_asgi_takes_the_declared_size_of_an_unread_body(listener, declared, size):
    call_asgi(ASGIMiddleware(refuse, listener.address), headers=[(b"content-length", declared)])
    assert listener.outcomes() == [(413, size)]


def test_an_applications_error_passes_through(listener):
    def fail(*arguments):
        raise KeyError

    with pytest.raises(KeyError):
        call_asgi(ASGIMiddleware(fail, listener.address))
    with pytest.raises(KeyError):
        call_wsgi(WSGIMiddleware(fail, listener.address), CONTENT_LENGTH="7")
    assert listener.outcomes() == [(500, 0), (500, 7)]


def test_probes_and_lifespan_events_are_not_reported(listener):
    app = ASGIMiddleware(refuse, listener.address)
    assert call_asgi(app, headers=[(b"user-agent", b"headroom-probe/1")]) == [413]
    asyncio.run(app({"type": "lifespan"}, None, lambda message: asyncio.sleep(0)))
    assert call_wsgi(WSGIMiddleware(lines, listener.address), HTTP_USER_AGENT="headroom-probe/1")
    assert listener.reports() == []


@pytest.mark.parametrize("address", ["unix:{}/absent", "unix:{}/" + "long" * 50, "no port"])
def test_requests_succeed_without_headroom(tmp_path, address):
    assert call_asgi(ASGIMiddleware(refuse, address.format(tmp_path))) == [413]


def test_a_stalled_daemon_blocks_nothing_and_hears_of_what_it_missed(listener):
    app = WSGIMiddleware(lines, listener.address, memory=False)
    for _ in range(2000):
        call_wsgi(app)
    delivered = len(listener.reports())
    call_wsgi(app)
    assert delivered + listener.reports()[0]["headroom_dropped"] == 2000


def call_wsgi(app, **environ):
    environ |= {"REQUEST_METHOD": "POST", "QUERY_STRING": "", "wsgi.input": io.BytesIO(b"ab\ncd\nef\ngh")}
    setup_testing_defaults(environ)
    response = validator(app)(environ, lambda status, headers: None)
    try:
        return b"".join(response)
    finally:
        response.close()


def lines(environ, start_response):
    stream = environ["wsgi.input"]
    start_response("200 OK", [("Content-Type", "text/plain")])
    yield stream.read(3)
    yield stream.readline()
    yield from stream


def test_wsgi_counts_a_body_that_is_read_while_answering(listener):
    assert (
        call_wsgi(WSGIMiddleware(lines, listener.address), HTTP_TRANSFER_ENCODING="chunked")
        == b"ab\ncd\nef\ngh"
    )
    assert listener.outcomes() == [(200, 11)]


def test_asgi_refuses_a_body_over_the_limit_before_the_application_sees_it(listener):
    app = ASGIMiddleware(echo, listener.address, max_request_bytes=5)
    assert call_asgi(app, [b"abcde"], [(b"content-length", b"5")]) == [200, "received"]
    status, body = call_asgi(app, [b"abcdef"], [(b"content-length", b"6")])
    assert (status, json.loads(body)) == (
        413,
        {"detail": "The request body is larger than the limit of 5 bytes."},
    )
    assert call_asgi(app, headers=[(b"content-length", b"6"), (b"user-agent", b"headroom-probe")])[0] == 413
    assert listener.outcomes() == [(200, 5), (413, 6)]


def test_asgi_refuses_a_stream_once_it_passes_the_limit(listener):
    async def read_all(scope, receive, send):
        while (message := await receive()).get("more_body"):
            pass
        await send({"type": "http.response.start", "status": 400})
        raise ConnectionError(message["type"])

    events = call_asgi(ASGIMiddleware(read_all, listener.address, 5), [b"abc", b"def", b"ghi"])
    assert events[:3] == ["received", "received", 413]
    assert len(events) == 4
    assert listener.outcomes() == [(413, 6)]


@pytest.mark.parametrize(
    "environ",
    [{"CONTENT_LENGTH": "11"}, {"HTTP_TRANSFER_ENCODING": "chunked", "wsgi.input_terminated": True}],
)
def test_wsgi_refuses_a_body_over_the_limit(listener, environ):
    assert call_wsgi(WSGIMiddleware(lines, listener.address, 11), **environ) == b"ab\ncd\nef\ngh"
    assert b"limit of 10 bytes" in call_wsgi(WSGIMiddleware(lines, listener.address, 10), **environ)
    assert listener.outcomes() == [(200, 11), (413, 11)]


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("2000", 2000),
        (" 2,000\r", 2000),
        ("2_000", 2000),
        ("2 kB", 2000),
        ("1.5MiB", 1_572_864),
        ("2Mi", 2**21),
    ],
)
def test_the_limit_may_come_from_the_environment(listener, monkeypatch, text, limit):
    monkeypatch.setenv("HEADROOM_MAX_REQUEST_BYTES", text)
    app = ASGIMiddleware(echo, listener.address)
    sizes = (limit, limit + 1)
    assert [call_asgi(app, headers=[(b"content-length", b"%d" % size)])[0] for size in sizes] == [200, 413]


@pytest.mark.parametrize("text", ["big", "-5", "0", "1,5MB"])
def test_a_limit_that_is_no_size_is_logged_and_not_applied(listener, caplog, text):
    app = ASGIMiddleware(echo, listener.address, text)
    assert call_asgi(app, headers=[(b"content-length", b"99999999")])[0] == 200
    assert "not limiting requests" in caplog.text


def test_the_file_works_alone():
    subprocess.run([sys.executable, "-I", "-S", middleware.__file__], check=True)
