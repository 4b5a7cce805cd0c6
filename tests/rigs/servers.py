"""Real web servers, each a process of its own on a loopback port."""

import contextlib
import http.client
import os
import socket
import subprocess
import sys
from pathlib import Path

from rigs.waiting import free_port, wait_for

APPS = Path(__file__).with_name("web_apps.py")


@contextlib.contextmanager
def held_port(kind=socket.SOCK_STREAM):
    """A port on which nothing answers, and which nothing else can take meanwhile."""
    with socket.socket(socket.AF_INET, kind) as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def free_datagram_port():
    with held_port(socket.SOCK_DGRAM) as port:
        return port


class Server:
    """A context manager, which waits until the port is open."""

    start_seconds = 180

    def __init__(self, folder, argv, port, env=None):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.argv, self.port, self.env = folder, list(map(str, argv)), port, env or {}
        self.url = f"http://127.0.0.1:{port}"

    def __enter__(self):
        output = self.folder / "server.out"
        with output.open("ab") as log:
            self.process = subprocess.Popen(
                self.argv, cwd=self.folder, env=os.environ | self.env, stdout=log, stderr=log
            )
        try:
            wait_for(self._is_listening, "the server to listen", self.start_seconds, explain=output.read_text)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.terminate()
        try:
            self.process.wait(30)
        finally:
            self.process.kill()

    def _is_listening(self):
        assert self.process.poll() is None, (self.folder / "server.out").read_text()
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", self.port)) == 0

    def post(self, path, size, chunked=False):
        """Send valid JSON of exactly `size` bytes, and return the status."""
        body = b'{"inputs":"' + b"a" * (size - 13) + b'"}'
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as client:
            with contextlib.suppress(ConnectionError):  # It may answer before it has read everything.
                client.request(
                    "POST", path, iter([body]) if chunked else body, {"Content-Type": "application/json"}
                )
            return client.getresponse().status


def aiohttp_server(folder, limit=None, name="server.py", env=None, port=None):
    """An embedding server that notes each inference in `folder / "inferences"`."""
    folder.mkdir(parents=True, exist_ok=True)
    script, port = folder / name, port or free_port()
    script.write_text(f"import runpy; runpy.run_path({str(APPS)!r})['serve_embeddings']({port}, {limit})")
    return Server(folder, [sys.executable, script], port, env)


def tei_stand_in(folder, configured, enforced, port=None):
    """aiohttp under TEI's name and with its variable, which it ignores as TEI 1.4 did."""
    return aiohttp_server(
        folder, enforced, "text-embeddings-router", {"PAYLOAD_LIMIT": str(configured)}, port
    )
