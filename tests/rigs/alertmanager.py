"""A real Alertmanager, and a receiver that keeps what it is sent."""

import json
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple

import pytest
import yaml

from rigs.daemon import http_get
from rigs.waiting import free_port, wait_for


class Message(NamedTuple):
    path: str
    headers: Any
    body: Any
    status: int
    time: float


class Receiver:
    """Answers with `status`, `headers` and `text`, once `answering` is set. `status` may be a function."""

    def __init__(self):
        self.attempts = []
        self.status = 200
        self.headers = {"Location": "/login"}
        self.text = ""
        self.answering = threading.Event()
        self.answering.set()
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                status = receiver.status(self.path) if callable(receiver.status) else receiver.status
                receiver.attempts.append(Message(self.path, self.headers, body, status, time.monotonic()))
                receiver.answering.wait()
                self._answer(status)

            def do_GET(self):
                self._answer(200)

            def _answer(self, status):
                if status is None:
                    return  # Hangs up without an answer.
                self.send_response(status)
                for name, value in receiver.headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(receiver.text.encode())

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None  # A sender that gave up.
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    @property
    def messages(self):
        return [message for message in self.attempts if message.status == 200]

    def alerts(self, status=None, path=None, **labels):
        """Every alert accepted in a webhook's payload, oldest first."""
        return [
            alert
            for message in self.messages
            if path in (None, message.path)
            for alert in message.body["alerts"]
            if status in (None, alert["status"]) and labels.items() <= alert["labels"].items()
        ]

    def close(self):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()


class Alertmanager:
    def __init__(self, folder, config):
        folder.mkdir(parents=True)
        (folder / "alertmanager.yml").write_text(yaml.safe_dump(config))
        self._folder = folder
        self.address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{self.address}"

    def start(self):
        log_file = self._folder / "alertmanager.log"
        with log_file.open("ab") as log:
            self._process = subprocess.Popen(
                [
                    "prometheus-alertmanager",
                    f"--config.file={self._folder}/alertmanager.yml",
                    f"--storage.path={self._folder}/data",
                    f"--web.listen-address={self.address}",
                    "--cluster.listen-address=",  # No gossip.
                ],
                stderr=log,
            )

        def is_ready():
            assert self._process.poll() is None, log_file.read_text()
            try:
                return http_get(f"{self.url}/-/ready")[0] == 200
            except OSError:
                return False

        wait_for(is_ready, "Alertmanager to start", explain=log_file.read_text)
        return self

    def alerts(self, **labels):
        """What is firing now."""
        found = json.loads(http_get(f"{self.url}/api/v2/alerts")[1])
        return [alert for alert in found if labels.items() <= alert["labels"].items()]

    def stop(self):
        self._process.terminate()
        try:
            self._process.wait(30)
        finally:
            self._process.kill()


@pytest.fixture
def receiver():
    """Start receivers: `receiver()`."""
    started = []

    def start():
        started.append(Receiver())
        return started[-1]

    yield start
    for server in started:
        server.close()


@pytest.fixture
def alertmanager(tmp_path):
    """Start Alertmanagers: `alertmanager(receiver, routes={name: route})`.

    Each alert goes at once to the receiver's /each, and by every route given to /NAME.
    """
    started = []

    def start(receiver=None, routes=None):
        routes = {"each": {"group_by": ["..."]}} | (routes or {})
        config = {
            "route": {
                "receiver": "each",
                "group_wait": "0s",
                "group_interval": "1s",
                "routes": [route | {"receiver": name, "continue": True} for name, route in routes.items()],
            },
            "receivers": [
                {"name": name, "webhook_configs": [{"url": f"{receiver.url}/{name}"}] if receiver else []}
                for name in routes
            ],
        }
        started.append(Alertmanager(tmp_path / f"alertmanager-{len(started)}", config))
        return started[-1].start()

    yield start
    for server in started:
        server.stop()
