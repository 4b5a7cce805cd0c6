"""Pods as the API holds them, and a scripted API server for the answers that a real one seldom gives."""

import json
import queue
import ssl
import subprocess
import threading
import time
from datetime import datetime, timezone
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

SECRET = "hunter2-do-not-repeat"


def pod(name="chat-0", node="node-1", limits=None, version="1", status=None, **spec):
    container = {
        "name": "server",
        "image": "server",
        "command": ["serve", f"--api-key={SECRET}"],
        "env": [{"name": "HF_TOKEN", "value": SECRET}],
        "resources": {"limits": limits or {}},
    }
    metadata = {"namespace": "ml", "name": name, "uid": f"uid-{name}", "resourceVersion": version}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata | {"annotations": {"note": SECRET}},
        "spec": {"nodeName": node, "containers": [container]} | spec,
        "status": status or {"phase": "Running"},
    }


def oom_killed(seconds_ago=0, state="lastState"):
    when = f"{datetime.fromtimestamp(time.time() - seconds_ago, timezone.utc):%Y-%m-%dT%H:%M:%SZ}"
    end = {"terminated": {"exitCode": 137, "reason": "OOMKilled", "finishedAt": when, "message": SECRET}}
    container = {"name": "server", "image": "server", "imageID": "", "ready": False, "restartCount": 1}
    return {"phase": "Running", "containerStatuses": [container | {state: end}]}


def evicted(message='Usage of EmptyDir volume "cache" exceeds the limit "20Mi". '):
    return {"phase": "Failed", "reason": "Evicted", "message": message}


class Exchange(NamedTuple):
    method: str
    path: str
    query: dict
    token: str
    body: object
    time: float
    answers: queue.Queue

    def answer(self, *documents, status=200, **headers):
        lines = (each if isinstance(each, bytes) else json.dumps(each).encode() + b"\n" for each in documents)
        self.answers.put(
            (status, {name.replace("_", "-"): v for name, v in headers.items()}, b"".join(lines))
        )
        return self

    def answer_list(self, *pods, version):
        assert "watch" not in self.query
        return self.answer({"metadata": {"resourceVersion": version}, "items": pods})


class ScriptedApi:
    """Each request waits until the test takes it with `next` and answers it."""

    def __init__(self, folder):
        self.credentials_dir, self._exchanges = folder, queue.Queue()
        (folder / "token").write_text("first\n")
        subprocess.run(
            [
                *(
                    "openssl",
                    "req",
                    "-x509",
                    "-newkey",
                    "ec",
                    "-pkeyopt",
                    "ec_paramgen_curve:P-256",
                    "-nodes",
                ),
                *("-keyout", "key", "-out", "ca.crt", "-subj", "/CN=api"),
                *("-addext", "subjectAltName=IP:127.0.0.1"),
            ],
            cwd=folder,
            check=True,
            capture_output=True,
        )
        exchanges = self._exchanges

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                url, body = urlsplit(self.path), self.rfile.read(int(self.headers["Content-Length"] or 0))
                token = self.headers["Authorization"].removeprefix("Bearer ")
                request = self.command, url.path, dict(parse_qsl(url.query)), token, body and json.loads(body)
                exchanges.put(exchange := Exchange(*request, time.monotonic(), queue.Queue()))
                status, headers, content = exchange.answers.get()
                self.send_response_only(status)
                for header in headers.items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(content)

            do_POST = do_PATCH = do_GET  # noqa: N815

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(folder / "ca.crt", folder / "key")
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.url = f"https://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def next(self):
        return self._exchanges.get(timeout=60)

    def close(self):
        self._server.shutdown()
        self._server.server_close()
