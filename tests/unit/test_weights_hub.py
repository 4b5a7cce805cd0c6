"""Models by Hub id, from a stand-in for the Hub's routes on loopback."""

import json
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from headroom import InputError
from headroom.weights import hub_client
from headroom.weights.hub import read_hub_model
from headroom.weights.local import read_model
from rigs import model_files as rig

PAGE = 3


class Hub(BaseHTTPRequestHandler):
    """Lists a folder a page at a time. As the Hub does, it redirects for files: weights to another host."""

    def log_message(self, *args):
        pass

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        hub, url = self.server, urlsplit(self.path)
        hub.tokens.add(self.headers["Authorization"])
        file = hub.folder / url.path.rpartition("/")[2]
        if "/tree/" in url.path and hub.answers:
            self.answer(*hub.answers.pop(0))
        elif "/tree/" in url.path:
            start, files = int(url.query.partition("cursor=")[2] or 0), sorted(hub.folder.iterdir())
            entries = [
                {"type": "file", "path": f.name, "size": f.stat().st_size, "oid": f.name} for f in files
            ]
            more = (
                {"Link": f'<{url.path}?cursor={start + PAGE}>; rel="next"'} if files[start + PAGE :] else {}
            )
            self.answer(200, json.dumps(entries[start : start + PAGE]).encode(), **more)
        elif not file.exists():
            self.answer(404)
        elif "/resolve/" in url.path:
            host = hub.storage if file.suffix == ".safetensors" else ""
            self.answer(302, Location=f"{host}/stored/{file.name}?signature=s3cret")
        else:
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            with file.open("rb") as opened:
                opened.seek(first)
                self.answer(206, opened.read(last - first + 1))


@pytest.fixture
def servers(tmp_path, monkeypatch):
    """The Hub, and the host that stores its large files."""
    rig.write_decoder(tmp_path / "remote", rig.decoder_config(), shards=5)
    for name in (
        "HF_TOKEN",
        "HF_TOKEN_PATH",
        "HUGGING_FACE_HUB_TOKEN",
        "HF_HUB_OFFLINE",
        "no_proxy",
        "http_proxy",
    ):
        monkeypatch.delenv(name, raising=False)
    with ExitStack() as stack:
        hub, storage = (stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Hub)) for _ in range(2))
        for server in (hub, storage):
            server.folder, server.tokens, server.answers = tmp_path / "remote", set(), []
            server.storage = f"http://127.0.0.1:{storage.server_port}"
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            stack.callback(server.shutdown)
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}/")
        monkeypatch.setenv("HF_HOME", str(tmp_path))
        monkeypatch.setenv("NO_PROXY", "*")
        yield hub, storage


@pytest.mark.parametrize("block_bytes", [100, hub_client.FIRST_BLOCK_BYTES])
def test_it_reads_what_a_download_would_hold(servers, tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(hub_client, "FIRST_BLOCK_BYTES", block_bytes)
    local = read_model(tmp_path / "remote")
    arrived = max(local.files, key=local.files.get)
    rig.write_sparse(tmp_path / "cached/blobs" / arrived, b"", 0)
    remote = read_hub_model("org/name", tmp_path / "cached")
    assert (remote.groups, remote.shape) == (local.groups, local.shape)
    assert remote.missing_bytes == local.disk_bytes - local.files[arrived]


@pytest.mark.parametrize("saved", [True, False])
def test_the_token_goes_to_the_hub_alone(servers, tmp_path, monkeypatch, saved):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfhf_saved\r\n")
    if not saved:
        monkeypatch.setenv("HF_TOKEN", "hf_stated")
    read_hub_model("org/name", tmp_path)
    assert [server.tokens for server in servers] == [{f"Bearer hf_{'saved' if saved else 'stated'}"}, {None}]


def test_it_goes_through_a_proxy(servers, tmp_path, monkeypatch):
    hub, proxy = servers
    monkeypatch.setenv("HTTP_PROXY", hub.storage)
    monkeypatch.setenv("NO_PROXY", "")
    assert read_hub_model("org/name", tmp_path).stored_bytes
    assert (hub.tokens, proxy.tokens) == (set(), {None})


def test_offline_it_asks_nothing(servers, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(InputError, match="HF_HUB_OFFLINE"):
        read_hub_model("org/name", tmp_path)
    assert not servers[0].tokens


@pytest.mark.parametrize(
    ("answers", "message"),
    [
        ([(401,)], "needs HF_TOKEN"),
        ([(503,), (429,), (404,)], "no such repository"),
        ([(503,)] * 3, "status 503"),
        ([(200, b"<html>")], "not a listing"),
        ([(200, b'[{"type": "file", "path": 3}]')], "not a listing"),
    ],
)
def test_a_failure_is_one_line_with_its_cause(servers, tmp_path, monkeypatch, answers, message):
    monkeypatch.setattr(hub_client, "_RETRY_SECONDS", (0, 0))
    servers[0].answers = list(answers)
    with pytest.raises(InputError, match=message):
        read_hub_model("org/name", tmp_path)


def test_no_signed_url_is_repeated(servers, tmp_path):
    servers[0].storage += " not a host"
    with pytest.raises(InputError, match="the Hub did not give it") as caught:
        read_hub_model("org/name", tmp_path)
    assert "s3cret" not in str(caught.value)
